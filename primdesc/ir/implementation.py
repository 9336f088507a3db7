"""What an implementation is: a name, and a pure function that gives plans or refuses with a reason."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias


class Unsupported(Exception):
    """The refusal of a valid problem by one implementation. Dispatch catches it and keeps the reason."""


def require(condition: object, reason: str) -> None:
    """Refuse the problem unless `condition` holds. The reason names the value, the limit and what to change."""
    if not condition:
        raise Unsupported(reason)


class Plan(Protocol):
    """The way in which one implementation would run one problem, as plain data."""

    @property
    def variant(self) -> str:
        """The name that tells this plan from the implementation's others, or nothing where it has only one."""

    @property
    def summary(self) -> str:
        """The plan in words, for `explain()`."""

    @property
    def microseconds(self) -> float | None:
        """A cost model's estimate, or None where the order of the implementations decides."""

    @property
    def scratchpad_bytes(self) -> int:
        """The size of the `scratchpad` argument that the program expects."""


class Bound(NamedTuple):
    """A promise that no later plan is faster than this. Dispatch asks for those only if they might still win."""

    microseconds: float


Planner: TypeAlias = Callable[[Any, Any], Iterable[Plan | Bound]]  # of a problem and a device


class Implementation(NamedTuple):
    """A name, and a pure function of (problem, device) that gives plans, best first, or raises `Unsupported`."""

    name: str
    plans: Planner
