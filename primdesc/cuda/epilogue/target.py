"""`Target`: where the results of a GEMM go: see kernels/epilogue/output.cuh."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.tensor import Ints, Tensor


class Hook(NamedTuple):
    """An operation's own code in the epilogue: a header that comes before `Params`, and the members that it reads."""

    header: str
    params: Mapping[str, Field]


@dataclass
class Target:
    """A tensor (N, C, D, H, W) seen as a batch of matrices, and the expression that is applied on the way to it.

    Each matrix is a line: its rows are the pixels of the last `line_rank` of the axes (N, D, H, W), and its columns
    are the channels. With `groups`, which divide the tensor along `group_axis`, each line is there once for a group.

    `phases` divides the pixels into interleaved grids, by their positions modulo those counts. Each phase is a line of
    its own, or if `merged`, the phases lie side by side in the columns.
    """

    tensor: Tensor
    accumulator: DataType
    math: DataType
    expression: Expression = IDENTITY
    line_rank: int = 4
    phases: Ints = (1, 1, 1)
    merged: bool = False
    owns_gaps: bool = False  # whether the gap after each pixel's channels may be overwritten
    sum_offsets: Hook | None = None  # its member `sum_offsets` is an operand to subtract from each integer sum
    repair: Hook | None = None  # it defines the functions that correct raw sums, which output.cuh declares
    flat: bool = False  # see `flattened`
    groups: int = 1
    group_axis: int = 1

    def __post_init__(self) -> None:
        dims, axis = self.tensor.dims, self.group_axis
        self.dims = *dims[:axis], dims[axis] // self.groups, *dims[axis + 1 :]  # of one group
        self.is_phased = self.phases != (1, 1, 1)
        self.grid = tuple(map(ceil_div, self.dims[2:], self.phases))  # the (D, H, W) sizes of one phase
        pixels = self.dims[0], *self.grid
        self.width = math.prod(pixels[-self.line_rank :])  # the pixels of a line
        self.lines = math.prod(pixels[: -self.line_rank]) * self.groups  # not counting phases
        self.channels = self.dims[1] * (math.prod(self.phases) if self.merged else 1)  # the columns of the GEMM
        self.residuals = [operand for operand in self.expression.operands if operand.size == self.tensor.size]

    @property
    def field(self) -> Field:
        """The `Output` of the kernel's params."""
        phased = "none" if not self.is_phased else "by_channel" if self.merged else "by_line"
        parts = [fields.s32(self.channels), fields.s32(self.width), grid_field(self.grid), grid_field(self.phases)]
        parts += [fields.dhw(self.dims[2:]), fields.divisor(self.dims[1], 32), fields.divisor(self.groups, 32)]
        parts.append(fields.s32(self.dims[self.group_axis]))
        ctype = f"Output<Phases::{phased}, {str(self.flat).lower()}, {self.group_axis if self.groups > 1 else -1}>"
        return Field(ctype, b"".join(part.data for part in parts), 4)


@lru_cache(maxsize=64)
def grid_field(sizes: Ints) -> Field:
    """Return the `Grid` of these (D, H, W) sizes."""
    return Field("Grid", b"".join(fields.divisor(size, 32).data for size in sizes), 4)


def flat_strides(tensor: Tensor, dims: Ints) -> Ints | None:
    """Return strides by which W counts all pixels of `dims`, if the tensor is channels last and spaces them evenly."""
    axes = [(dims[i], tensor.strides[i]) for i in (4, 3, 2, 0) if dims[i] > 1]
    even = all(outer == size * inner for (size, inner), (_, outer) in itertools.pairwise(axes))
    strides = (0, tensor.strides[1], 0, 0, axes[0][1] if axes else 0)
    return strides if even and not tensor.blocks and tensor.strides[1] <= 1 else None


def flattened(target: Target) -> Target:
    """Return a target that finds a pixel by its number, with no division, if all its tensors space pixels evenly."""

    def flat(tensor: Tensor) -> Tensor | None:
        strides = flat_strides(tensor, target.tensor.dims)
        return replace(tensor, strides=strides) if strides else None

    tensor = flat(target.tensor)
    operands = {operand: flat(operand) for operand in target.expression.operands}
    needs_index = target.is_phased or target.sum_offsets or (target.groups > 1 and target.group_axis != 1)
    if needs_index or tensor is None or None in operands.values():
        return target
    expression = target.expression.with_tensors(lambda operand: operands[operand] or operand)
    return replace(target, tensor=tensor, expression=expression, flat=True)
