"""The canonical form of a concat."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import Expression
from primdesc.ir.problem import CopyProblem, Problem
from primdesc.ir.tensor import Ints, Tensor


@dataclass(frozen=True)
class ConcatProblem(Problem):
    """A copy of each of `inputs`, through its entry of `scalings`, to the next slice of `output` along `axis`."""

    axis: int
    inputs: tuple[Tensor, ...]
    scalings: tuple[Expression, ...]
    output: Tensor

    def slices(self) -> Iterator[tuple[int, CopyProblem]]:
        """Yield where each input starts on the axis, and its copy to a slice that has the output's strides and blocks.

        Empty inputs are left out. The slice at the end of the axis includes the padding there.
        """
        output, axis, start = self.output, self.axis, 0
        for source, scaling in zip(self.inputs, self.scalings, strict=True):
            end = start + source.dims[axis]
            padded_end = output.padded_dims[axis] if end == output.dims[axis] else end
            if source.size:
                padded_dims = with_length(output.padded_dims, axis, padded_end - start)
                yield start, CopyProblem(source, replace(output, dims=source.dims, padded_dims=padded_dims), scaling)
            start = end

    @property
    def math(self) -> DataType:
        """The type of the values between an input and the output."""
        return CopyProblem(self.inputs[0], self.output, max(self.scalings, key=bool)).math

    @property
    def flops(self) -> int:
        """The multiplications by scales."""
        return sum(copy.flops for _, copy in self.slices())

    @property
    def tuning_key(self) -> tuple[str, list[Tensor]]:
        # The tuning file stores this text, so it must never change.
        return f"concat axis={self.axis}", self.tensors


def with_length(dims: Ints, axis: int, length: int) -> Ints:
    """Return `dims` with another size on one axis."""
    return (*dims[:axis], length, *dims[axis + 1 :])
