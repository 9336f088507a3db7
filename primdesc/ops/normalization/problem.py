"""The canonical form of every normalization."""

import functools
from dataclasses import dataclass, replace
from math import prod

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import Problem, math_type
from primdesc.ir.tensor import Block, Ints, Tensor


@dataclass(frozen=True)
class NormalizationProblem(Problem):
    """`output = scale * (src - mean) / sqrt(variance + epsilon) + shift`, or with a `diff_dst` its gradient.

    src is cut into rows, which are boxes of `row_dims`, and each row has one mean and one variance. A row spans each
    axis whole or not at all, except that it may take a group of channels. All tensors have src's rank. The statistics
    count the rows along each axis, and the scale, the shift and their gradients have src's dims or 1.

    `output` is dst or diff_src, and may be the memory of src or of diff_dst.
    """

    src: Tensor
    output: Tensor
    row_dims: Ints
    epsilon: float
    global_stats: bool  # whether the statistics are constants that the caller gives, and no functions of src
    mean: Tensor | None  # RMS normalization has none
    variance: Tensor
    scale: Tensor | None = None

    # Forward only.
    shift: Tensor | None = None
    hides_stats: bool = False  # whether the statistics are no arguments, so that an engine keeps them where it likes
    expression: Expression = IDENTITY

    # Backward only.
    diff_dst: Tensor | None = None
    mask: Tensor | None = None  # diff_dst counts as 0 where this is 0
    diff_addend: Tensor | None = None  # takes diff_dst after the mask, and has the layout of `output`
    diff_scale: Tensor | None = None
    diff_shift: Tensor | None = None

    @property
    def row_length(self) -> int:
        """The number of elements in a row."""
        return prod(self.row_dims)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        computes_stats = not (self.diff_dst or self.global_stats or self.hides_stats)
        statistics = (self.mean, self.variance) if computes_stats else ()
        gradients = self.diff_addend, self.diff_scale, self.diff_shift
        return self.output, *filter(None, (*statistics, *gradients)), *self.expression.stores

    @property
    def flops(self) -> int:
        """The operations: four on each element forward and eight backward, and four more where statistics vary."""
        return self.src.size * ((8 if self.diff_dst else 4) + (0 if self.global_stats else 4))

    @functools.cached_property
    def math(self) -> DataType:
        return math_type(*self.tensors)

    def sharing(self, parameter: Tensor) -> Ints:
        """Return the dims of a box of elements that share one value of the scale or the shift."""
        return tuple(whole if dim == 1 else 1 for dim, whole in zip(parameter.dims, self.src.dims, strict=True))

    def per_element(self, values: Tensor) -> Tensor:
        """Return a tensor that has a value for each row as one that is read at the indices of src."""
        values = values.broadcast()
        if all(count == 1 or size == 1 for count, size in zip(values.dims, self.row_dims, strict=True)):
            return values
        axes = list(enumerate(zip(values.dims, self.row_dims, strict=True)))
        dims = tuple(count * size if count > 1 else count for _, (count, size) in axes)
        groups = tuple(Block(axis, size, 0) for axis, (count, size) in axes if count > 1 and size > 1)
        return replace(values, dims=dims, padded_dims=dims, blocks=groups + values.blocks)
