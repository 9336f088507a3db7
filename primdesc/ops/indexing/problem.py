"""The canonical forms of pad and gather."""

from dataclasses import dataclass
from enum import auto
from typing import Any

from primdesc.base.dtypes import DataType
from primdesc.base.enums import Name
from primdesc.ir.problem import Problem, carrier_type
from primdesc.ir.tensor import Ints, Tensor


class PadMode(Name):
    """What lies outside a tensor, with NumPy's meanings (`replicate` is its edge, and `circular` its wrap)."""

    constant = auto()
    reflect = auto()
    replicate = auto()
    circular = auto()
    symmetric = auto()

    def source(self, positions: Any, length: int) -> Any:
        """Return the index that each of an array of positions reads on an axis. `constant` reads the nearest one."""
        last = length - 1
        if self == PadMode.reflect:
            return last - abs(positions % max(2 * last, 1) - last)
        if self == PadMode.symmetric:
            return last - abs(2 * (positions % (2 * length) - last) - 1) // 2
        return positions % length if self == PadMode.circular else positions.clip(0, last)


@dataclass(frozen=True)
class IndexingProblem(Problem):
    """A copy in which each element of `output` is one of `input`, or else `fill`."""

    input: Tensor
    output: Tensor
    fill: bytes  # one element of the output's type

    @property
    def keeps_bits(self) -> bool:
        """Whether elements are moved with no conversion."""
        return self.input.dtype == self.output.dtype

    @property
    def math(self) -> DataType:
        """The type of the values between the two tensors."""
        return carrier_type(self.input, self.output)

    @property
    def flops(self) -> int:
        """The arithmetic operations, of which there are none."""
        return 0


@dataclass(frozen=True)
class PadProblem(IndexingProblem):
    """`output[i] = input[i - before]`, where `mode` gives what lies outside the input."""

    before: Ints
    mode: PadMode


@dataclass(frozen=True)
class GatherProblem(IndexingProblem):
    """`output[i, j, k] = input[i, indices[j], k]`, where `i` is the axes before `axis`, and `j` those of `indices`.

    A negative index counts from the end. One that is still out of range gives `fill`.
    """

    indices: Tensor
    axis: int
