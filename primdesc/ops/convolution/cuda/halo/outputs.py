"""The output of a forward or backward-data pass as a grid of pixels with phases: see kernels/conv/halo/store.cuh."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.integers import ceil_div
from primdesc.cuda.epilogue.operands import lying_as
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.halo.halos import PIECE, Source
from primdesc.ops.convolution.cuda.halo.tiles import Tile
from primdesc.ops.convolution.cuda.phases import AxisTaps, axis_taps, phase_counts
from primdesc.ops.convolution.problem import ConvProblem

_WIDENINGS = ((1, 1, 1), (1, 2, 1), (1, 4, 1), (2, 2, 1))
_MAX_MERGED_COLUMNS, _MAX_WIDENED_COLUMNS = 128, 32
_MAX_PHASES = 32  # along an axis

RUN = np.dtype([("offset", "i4"), ("at", "u4")])
COLUMN = np.dtype([("offset", "i8"), ("margin", "u4"), ("channel", "u2"), ("phase", "u2")])
_PLACE_BITS, _PHASE_BITS = (1 << 24, 1 << 17, 1 << 10, 1), (1 << 10, 1 << 5, 1)
_NO_CHANNEL = 2**16 - 1


@dataclass(frozen=True)
class Output:
    """Pixel `j` of the grid has the outputs `j * phases + phase`. If `merged`, a product's columns cover all phases."""

    conv: ConvProblem
    axes: tuple[AxisTaps, ...]
    merged: bool = False

    @cached_property
    def phases(self) -> Ints:
        """Along D, H and W."""
        return phase_counts(self.axes)

    @cached_property
    def grid(self) -> Ints:
        """(N, D, H, W)."""
        return self.conv.output.dims[0], *(axis.grid for axis in self.axes)

    @cached_property
    def source(self) -> Source:
        """The input, as these taps read it."""
        return Source.of(self.conv.input, self.axes, self.conv.groups, self.conv.border, self.merged)

    @property
    def merged_phases(self) -> int:
        """Those that share a product."""
        return math.prod(self.phases) if self.merged else 1

    @cached_property
    def grid_strides(self) -> Ints:
        """From one pixel of the grid to the next, along each axis."""
        batch, _, *strides = self.conv.output.strides
        return batch, *(stride * count for stride, count in zip(strides, self.phases, strict=True))

    @cached_property
    def spans_pixels(self) -> bool:
        """Whether a vector may go on from the channels of one phase along W to those of the next."""
        conv, output = self.conv, self.conv.output
        is_dense = output.strides[1] <= 1 and output.strides[4] == output.dims[1] and not output.blocks
        is_whole = conv.groups == 1 and output.dims[4] % self.phases[2] == 0
        reads_operands = bool(conv.expression.operands)
        return self.merged and is_dense and is_whole and output.dims[1] % PIECE > 0 and not reads_operands

    @cached_property
    def residual(self) -> Tensor | None:
        """The first operand of the steps that lies as the output does."""
        return lying_as(self.conv.output, self.conv.expression)

    def store_width(self, columns: int, channels: int) -> int:
        """The widest vectors that are always contiguous and aligned, where parts start at multiples of `channels`."""
        output = self.conv.output
        most = math.gcd(PIECE, 16 // output.dtype.itemsize, columns // 4, output.strides[0], *output.strides[2:4])
        if self.spans_pixels:
            return math.gcd(most, self.grid_strides[3])
        if output.blocks:
            return math.gcd(most, channels, output.blocks[0].size, output.strides[1], output.strides[4])
        return math.gcd(most, channels, output.dims[1], output.strides[4]) if output.strides[1] == 1 else 1

    def can_store(self, tile: Tile, cut: int) -> bool:
        """Whether a run's offset fits 31 bits, and slices of `cut` channels start at whole blocks."""
        output = self.conv.output
        span = sum((size - 1) * stride for size, stride in zip(tile, self.grid_strides, strict=True))
        return span < 2**31 and (cut >= output.dims[1] or all(cut % block.size == 0 for block in output.blocks))

    def runs(self, at: Array) -> Array:
        """`Run` for each of these (N, D, H, W) of a tile."""
        table = np.empty(len(at), RUN)
        table["offset"], table["at"] = at @ self.grid_strides, at @ _PLACE_BITS
        return table

    def columns(self, phases: Array, channels: Array, exists: Array) -> Array:
        """`Column` for each of these (D, H, W) phases and channels of a slice."""
        output, table = self.conv.output, np.empty(len(channels), COLUMN)
        lasts = (np.array(self.grid[1:]) - 1) * self.phases + phases
        offsets = [output.offset_along(1, channel) for channel in channels.tolist()]
        table["offset"] = offsets + phases @ output.strides[2:]
        table["margin"], table["phase"] = (lasts >= output.dims[2:]) @ _PLACE_BITS[1:], phases @ _PHASE_BITS
        table["channel"] = np.where(exists, channels, _NO_CHANNEL)
        return table


def outputs(conv: ConvProblem, pack_outputs: int) -> Iterator[Output]:
    """The phases one after another, and side by side where a pack has few outputs.

    With very few, neighbouring lines and planes count as phases too. Their taps overlap, so A is read less often.
    """
    axes = axis_taps(conv)
    yield Output(conv, axes)
    for factors in _WIDENINGS:
        widened = tuple(map(_widened, axes, factors))
        phases = phase_counts(widened)
        limit = _MAX_MERGED_COLUMNS if max(factors) == 1 else _MAX_WIDENED_COLUMNS
        overlaps = (max(axis.runs[0].taps, 1) > axis.step for axis, f in zip(axes, factors, strict=True) if f > 1)
        is_dense = all(len(axis.runs) == 1 or axis.offset_step == 1 for axis in widened)
        if 1 < math.prod(phases) <= limit // pack_outputs and max(phases) <= _MAX_PHASES and is_dense and all(overlaps):
            yield Output(conv, widened, merged=True)


def _widened(axis: AxisTaps, factor: int) -> AxisTaps:
    runs = (
        run._replace(phase=copy * len(axis.runs) + run.phase, first_offset=run.first_offset + copy * axis.step)
        for run in axis.runs
        for copy in range(factor)
    )
    return axis._replace(grid=ceil_div(axis.grid, factor), step=axis.step * factor, runs=tuple(runs))
