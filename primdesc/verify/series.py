"""Recipes of any operation: drawing series of them, reading one, making its case, and cutting a failing one down."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import Any, NamedTuple

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.base.values import FrozenModel, show
from primdesc.cases.draw import Fields, Recipe, Regime, View
from primdesc.cases.operation import Case
from primdesc.cases.settings import Direction
from primdesc.ops.registry import operations

_ODD_POINTERS_EVERY = 8
_EMPTY_EVERY = 24


class Series(NamedTuple):
    """One draw of a regime's kind."""

    family: str
    regime: Regime
    direction: Direction
    key: str  # seeds both generators
    stretch: float = 1  # multiplies its length, and not its share of kernels

    def recipes(self) -> Iterator[Recipe]:
        """Yield recipes without end. A few are not valid. Some are the one before again, at odd pointers or empty."""
        size, recipe_class = Random(f"{self.key} size"), operations()[self.family].recipe_class
        fields: Fields = {}
        for index in itertools.count():
            if index % _ODD_POINTERS_EVERY == 1:
                names = [name for name, value in fields.items() if isinstance(value, View)]
                for name in size.sample(names, size.randint(1, len(names))):
                    fields[name] = fields[name].model_copy(update={"shift": size.choice((1, 1, 2, 3, 4, 7))})
            elif index % _EMPTY_EVERY == 4:
                fields["dims"] = (0, *fields["dims"][1:])
            else:
                fields = {"primitive": self.family} | self.regime.draw(Random(self.key), size, self.direction)
            yield recipe_class(direction=self.direction, seed=index, **fields)


def families() -> list[str]:
    """Return the operations that have kernels of their own."""
    return [kind for kind, operation in operations().items() if operation.family == kind]


def all_series(seed: int, only: Iterable[str] | None = None) -> list[Series]:
    """Return the series of a run, or of `only` these families. A series is the same whichever others are drawn."""
    return [
        Series(family, regime, direction, f"{seed} {family} {regime.draw.__name__} {index}")
        for family in dict.fromkeys(only or families())
        for regime in operations()[family].regimes
        for index, direction in enumerate(regime.directions)
    ]


class _AnyRecipe(FrozenModel, extra="ignore"):
    primitive: str


def read_recipe(line: str) -> Recipe:
    """Read a `Recipe.line`, into the class that its operation has."""
    kind = _AnyRecipe.model_validate_json(line).primitive
    check(kind in operations(), f"primitive is {show(kind)}; expected one of {', '.join(operations())}")
    return operations()[kind].recipe_class.model_validate_json(line)


def case_of(recipe: Recipe) -> Case:
    """Return the case of a recipe. It takes its scratchpad as an argument, so that this can be guarded too."""
    operation, direction, views = operations()[recipe.primitive], recipe.direction, recipe.views
    known = ", ".join(operation.passes)
    check(direction in operation.passes, f"direction is {direction}; {operation.kind} has only {known}")
    dims = recipe.tensor_dims()
    tensors = {name: view.desc(dims[name.removeprefix("diff_")]) for name, view in views.items()}
    output = dims["dst" if direction == "forward" else "src"]
    attributes: Fields = {"scales": recipe.scales, "zero_points": recipe.zero_points, "fpmath": recipe.fpmath}
    attributes |= {"post_ops": [op.over(output) for op in recipe.post_ops], "scratchpad": "user"}
    views |= {f"post_op_{index}": op.operand for index, op in enumerate(recipe.post_ops) if op.operand}
    shifts = {name: view.shift for name, view in {**views, "workspace": recipe.dst}.items()}
    case = operation.case(direction, recipe.parameters() | tensors, recipe.inference)
    return Case(case.desc_class, case.keywords, attributes, recipe.in_place, shifts, recipe.numbers, recipe.seed)


def shrink(recipe: Recipe, fault: str, fault_of: Callable[[Recipe], str | None], seconds: float) -> tuple[Recipe, str]:
    """Return the simplest recipe found in that time for which `fault_of` still finds a fault, and that fault."""
    deadline, tried = time.monotonic() + seconds, {recipe.line}
    while True:
        for fields in _simpler(recipe.model_dump(exclude_defaults=True)):
            if time.monotonic() >= deadline:
                return recipe, fault
            try:
                candidate = recipe.model_validate(fields)
                found = None if candidate.line in tried else fault_of(candidate)
                tried.add(candidate.line)
            except (dnn.InvalidArgumentError, dnn.UnimplementedError):
                continue
            if found:
                recipe, fault = candidate, found
                break
        else:
            return recipe, fault


def _simpler(value: Any) -> Iterator[Any]:
    """Yield values with one part left out or one number lowered. Sizes come first, as they compile nothing."""
    if isinstance(value, dict):
        for key, part in sorted(value.items(), key=lambda item: not _is_size(item[1])):
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: simpler} for simpler in _simpler(part))
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield [*value[:index], *value[index + 1 :]]
            yield from ([*value[:index], simpler, *value[index + 1 :]] for simpler in _simpler(part))
    elif type(value) is int and value > 0:
        lower = (0, 1, value // 2, (value - 1) // 8 * 8, value - 1)  # fast kernels like multiples of 8
        yield from (number for number in dict.fromkeys(lower) if number < value)


def _is_size(value: Any) -> bool:
    return all(map(_is_size, value)) if isinstance(value, list | tuple) else type(value) is int
