"""The output of a data pass as a grid of pixels with phases: see kernels/conv/halo/epilogue.cuh."""

import math
from collections.abc import Iterator
from functools import lru_cache

from primdesc.base.integers import ceil_div
from primdesc.base.memo import cached_property
from primdesc.cuda.epilogue.operands import lying_as, pixel_strides
from primdesc.ops.convolution.cuda.halo.halos import PIECE, Source
from primdesc.ops.convolution.cuda.halo.tiles import Tile
from primdesc.ops.convolution.cuda.phases import AxisTaps, axis_taps, phase_counts
from primdesc.ops.convolution.problem import ConvProblem

_WIDENINGS = ((1, 1, 1), (1, 2, 1), (1, 4, 1), (2, 2, 1))
_MAX_MERGED_COLUMNS, _MAX_WIDENED_COLUMNS = 128, 32
_MAX_PHASES = 32  # along an axis


class Output:
    """Pixel `j` of the grid has the outputs `j * phases + phase`. If `merged`, a product's columns cover all phases."""

    def __init__(self, conv: ConvProblem, taps: tuple[AxisTaps, ...], merged: bool = False) -> None:
        self.conv, self.taps, self.merged = conv, taps, merged
        self.tensor = tensor = conv.output
        self.phases = phase_counts(taps)
        self.merged_phases = math.prod(self.phases) if merged else 1
        self.grid = tensor.dims[0], *(axis.grid for axis in taps)
        self.grid_strides = [a * b for a, b in zip(pixel_strides(tensor), (1, *self.phases), strict=True)]
        operands = conv.expression.operands
        self.residual = lying_as(tensor, conv.expression)
        self.large_operands = sum(operand.size == tensor.size for operand in operands)
        self.only_per_channel = all(each.size == each.dims[1] for each in operands if each != self.residual)
        self.memory_bytes = 2 * conv.input.size + (1 + self.large_operands) * tensor.size * tensor.dtype.itemsize

        # Whether a vector may go on from the channels of one phase along W to those of the next.
        is_dense = tensor.strides[1] <= 1 and tensor.strides[4] == tensor.dims[1] and not tensor.blocks
        is_whole = conv.groups == 1 and tensor.dims[4] % self.phases[2] == 0
        self.spans_pixels = merged and is_dense and is_whole and tensor.dims[1] % PIECE > 0 and not operands

    @cached_property
    def source(self) -> Source:
        """The input, as these taps read it."""
        return Source.of(self.conv.input, self.taps, self.conv.groups, self.conv.border, self.merged)

    def store_width(self, columns: int, channels: int) -> int:
        """Return the widest vector that is always contiguous and aligned, if parts start at multiples of `channels`."""
        tensor = self.tensor
        most = math.gcd(PIECE, 16 // tensor.dtype.itemsize, columns // 4, tensor.strides[0], *tensor.strides[2:4])
        if self.spans_pixels:
            return math.gcd(most, self.grid_strides[3])
        if tensor.blocks:
            return math.gcd(most, channels, tensor.blocks[0].size, tensor.strides[1], tensor.strides[4])
        return math.gcd(most, channels, tensor.dims[1], tensor.strides[4]) if tensor.strides[1] == 1 else 1

    def can_store(self, tile: Tile, cut: int) -> bool:
        """Return whether a run's offset fits 31 bits, and slices of `cut` channels start at whole blocks."""
        tensor = self.tensor
        span = sum((size - 1) * stride for size, stride in zip(tile, self.grid_strides, strict=True))
        return span < 2**31 and (cut >= tensor.dims[1] or all(cut % block.size == 0 for block in tensor.blocks))


def outputs(conv: ConvProblem, pack_outputs: int) -> Iterator[Output]:
    """Yield the phases one after another, and then side by side where a pack has few outputs.

    With very few, neighbouring lines and planes count as phases too. Their taps overlap, so A is read less often.
    """
    taps = axis_taps(conv)
    yield Output(conv, taps)
    for merged in _merged_taps(taps, pack_outputs):
        yield Output(conv, merged, merged=True)


@lru_cache(maxsize=256)
def _merged_taps(taps: tuple[AxisTaps, ...], pack_outputs: int) -> list[tuple[AxisTaps, ...]]:
    counts, found = phase_counts(taps), []
    for factors in _WIDENINGS:
        limit = _MAX_MERGED_COLUMNS if max(factors) == 1 else _MAX_WIDENED_COLUMNS
        if not 1 < math.prod(counts + factors) <= limit // pack_outputs:
            continue
        phases = [count * factor for count, factor in zip(counts, factors, strict=True)]
        overlaps = (max(axis.runs[0].taps, 1) > axis.step for axis, f in zip(taps, factors, strict=True) if f > 1)
        dense = (count == 1 or axis.offset_step == 1 for axis, count in zip(taps, phases, strict=True))
        if max(phases) <= _MAX_PHASES and all((*dense, *overlaps)):
            found.append(tuple(map(_widened, taps, factors)))
    return found


def _widened(axis: AxisTaps, factor: int) -> AxisTaps:
    runs = (
        run._replace(phase=copy * len(axis.runs) + run.phase, first_offset=run.first_offset + copy * axis.step)
        for run in axis.runs
        for copy in range(factor)
    )
    return axis._replace(grid=ceil_div(axis.grid, factor), step=axis.step * factor, runs=tuple(runs))
