"""The canonical form of a resampling."""

from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import Problem, carrier_type, math_type
from primdesc.ir.tensor import Tensor
from primdesc.ops.resampling.coordinates import Axis


@dataclass(frozen=True)
class ResamplingProblem(Problem):
    """A resampling of three spatial `axes` from `input` to `output`, which backward are diff_dst and diff_src."""

    backward: bool
    linear: bool
    axes: tuple[Axis, ...]
    input: Tensor
    output: Tensor
    expression: Expression = IDENTITY

    @property
    def math(self) -> DataType:
        """The type of the sums and of `expression`. It is s64 only where elements are merely picked."""
        computes = self.backward or self.linear or self.expression
        return (math_type if computes else carrier_type)(self.input, self.output)

    @property
    def flops(self) -> int:
        """The operations: a multiplication and an addition for each tap if linear, else an addition backward."""
        taps = 2 ** sum(axis.src_size > 1 for axis in self.axes)
        return (self.input if self.backward else self.output).size * (2 * taps if self.linear else self.backward)
