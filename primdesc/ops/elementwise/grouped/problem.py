"""The canonical form of a grouped map."""

from collections.abc import Sequence
from dataclasses import dataclass

from primdesc.ir.problem import CopyProblem, Problem
from primdesc.ir.tensor import Tensor


@dataclass(frozen=True)
class GroupedMapProblem(Problem):
    """Maps of which none reads or writes what another writes."""

    maps: tuple[CopyProblem, ...]

    @property
    def output(self) -> Tensor:
        return self.maps[0].output

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(each.output for each in self.maps)

    @property
    def is_math_given(self) -> bool:
        return True  # each map has been checked alone

    @property
    def flops(self) -> int:
        return sum(each.flops for each in self.maps)

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        return "grouped map", ()  # it has only one plan
