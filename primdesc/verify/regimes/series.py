"""A series is many sizes of one kind of problem. Sizes travel at run time, so its trials share most of their kernels.

Hence a regime draws from two generators. `kind` starts afresh for each trial, and so repeats its choices: types,
layouts, post-ops and all else that is compiled in. `size` runs on. What is drawn from `kind` never depends on `size`.
"""

import itertools
from collections.abc import Callable, Iterator
from random import Random
from typing import Any, NamedTuple, TypeAlias

from primdesc.verify.trial import Direction, Trial, View

Fields: TypeAlias = dict[str, Any]  # of a Trial

F: Direction = "forward"
D: Direction = "backward_data"
W: Direction = "backward_weights"

_ODD_POINTERS_EVERY = 8
_EMPTY_EVERY = 24


class Regime(NamedTuple):
    """A kind of problem, and how much of it a run takes."""

    draw: Callable[[Random, Random, Direction], Fields]
    directions: tuple[Direction, ...]  # a series for each
    trials: int  # the most in a series
    spare_kernels: int  # that a series may compile beyond those of its first two trials
    aims: tuple[str, ...] = ()  # the implementations that each series must run, where the card has them

    @property
    def least_executions(self) -> int:
        """How often a series must run each of `aims`."""
        return self.trials // 2


class Series(NamedTuple):
    """One draw of a regime's kind."""

    regime: Regime
    direction: Direction
    key: str  # seeds both generators

    def trials(self) -> Iterator[Trial]:
        """Without end. A few are not valid. Some are the one before again, at odd pointers or with no images."""
        size = Random(f"{self.key} size")
        fields: Fields = {}
        for index in itertools.count():
            if index % _ODD_POINTERS_EVERY == 1:
                names = [name for name, value in fields.items() if isinstance(value, View)]
                for name in size.sample(names, size.randint(1, len(names))):
                    fields[name] = fields[name].model_copy(update={"shift": size.choice((1, 1, 2, 3, 4, 7))})
            elif index % _EMPTY_EVERY == 4:
                fields["dims"] = (0, *fields["dims"][1:])
            else:
                fields = self.regime.draw(Random(self.key), size, self.direction)
            yield Trial(direction=self.direction, seed=index, **fields)
