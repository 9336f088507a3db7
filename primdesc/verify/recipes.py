"""Reading a recipe of any operation, making its case, and cutting a failing one down."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ConfigDict

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.base.values import FrozenModel, show
from primdesc.cases.case import Case
from primdesc.cases.recipe import Recipe
from primdesc.ops.registry import operations


class _AnyRecipe(FrozenModel):
    model_config = ConfigDict(extra="ignore")

    primitive: str


def read_recipe(line: str) -> Recipe:
    """Read a `Recipe.line`, into the class that its operation has."""
    kind = _AnyRecipe.model_validate_json(line).primitive
    check(kind in operations(), f"primitive is {show(kind)}; expected one of {', '.join(operations())}")
    return operations()[kind].recipe_class.model_validate_json(line)


def case_of(recipe: Recipe) -> Case:
    """Return the case that a recipe makes."""
    return operations()[recipe.primitive].drawn_case(recipe)


def family_of(recipe: Recipe) -> str:
    """Return the operation whose kernels a recipe runs."""
    return operations()[recipe.primitive].family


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
