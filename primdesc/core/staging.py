"""`Staging`: the hook for a primitive that has some of its inputs copied before it runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from primdesc.engine.engine import Engine
from primdesc.memory.transfer import Region


@dataclass(frozen=True)
class Staging:
    """The rule for where arguments may lie. By default all are on one engine, and none is copied."""

    runs_on: Engine
    nbytes: int = 0  # what the copies need of the scratchpad

    changes_layout_in_place: ClassVar[bool] = False  # whether in place needs only one address, and not one layout

    def engines(self, name: str) -> tuple[Engine, ...]:
        """Return the engines that the argument `name` may be on, the usual one first."""
        return (self.runs_on,)

    def staged(self, regions: Mapping[str, Region]) -> dict[str, Region]:
        """Return those of a call's arguments that must first be copied to the scratchpad."""
        return {}
