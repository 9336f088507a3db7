"""A series is many sizes of one kind of problem, drawn from a regime."""

import itertools
from collections.abc import Iterable, Iterator
from random import Random
from typing import NamedTuple

from primdesc.cases.draw import Fields, Regime
from primdesc.cases.recipe import Recipe, View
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
