"""The canonical form of a resampling."""

import functools
import math
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import Problem, carrier_type, math_type
from primdesc.ir.tensor import Tensor
from primdesc.ops.resampling.coordinates import Axis
from primdesc.ops.resampling.taps import Taps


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
    def picks(self) -> bool:
        """Whether each element of the output is one of the input."""
        return not (self.backward or self.linear)

    @functools.cached_property
    def taps(self) -> tuple[Taps, ...]:
        """The matrix of each spatial axis, from the input to the output."""
        tables = {axis: axis.taps(self.backward) for axis in set(self.axes)}
        return tuple(tables[axis] for axis in self.axes)

    @property
    def math(self) -> DataType:
        """The type of the sums and of `expression`. It is s64 only where elements are merely picked."""
        return (carrier_type if self.picks and not self.expression else math_type)(self.input, self.output)

    @property
    def flops(self) -> int:
        """The operations: a multiplication and an addition for each tap, or none where elements are picked."""
        return 0 if self.picks else 2 * self.output.size * math.prod(taps.width for taps in self.taps)
