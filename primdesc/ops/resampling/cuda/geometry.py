"""How kernels/resampling/tiles.cu divides a problem: into what a thread takes at once, and into tiles and boxes."""

import math
from typing import NamedTuple

import numpy as np

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.runs import VECTOR_BYTES, run_length
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.resampling.problem import ResamplingProblem
from primdesc.ops.resampling.taps import Taps

OUTER, LANE, D, H, W = AXES = range(5)

_ROW_BYTES = 32  # of the sums that a thread has for one row, of which it keeps several in registers
# A tile grows along these axes in turn, up to these sizes, so that its box has little halo.
_GROWTH = (H, 4), (W, 4), (D, 2), (H, 8), (W, 8), (D, 4), (H, 16), (W, 16), (H, 32)


class Mode(NamedTuple):
    """An axis along which a box has several runs. The steps are in bytes, in global and in shared memory."""

    size: int
    stride: int
    pitch: int


class Box(NamedTuple):
    """The part of the input that a tile reads, and how it lies in shared memory."""

    sizes: Ints
    pitch_bytes: Ints
    chunks: int  # of 16 bytes, that cover a contiguous run however it is aligned
    modes: list[Mode]
    shared_bytes: int


def fastest_first(tensor: Tensor) -> list[int]:
    """Return the axes that step through memory, in the order of their strides."""
    axes = (axis for axis in AXES if tensor.dims[axis] > 1 and tensor.strides[axis])
    return sorted(axes, key=tensor.strides.__getitem__)


class Geometry:
    """A problem in the kernel's axes, and the `lanes` and `columns` that a thread computes together.

    It has up to `max_columns` columns. With none, no access needs more alignment than an element has.
    """

    def __init__(self, problem: ResamplingProblem, max_columns: int) -> None:
        most = _ROW_BYTES // problem.math.itemsize

        def vector(tensor: Tensor, axis: int, limit: int) -> int:
            return run_length(tensor, axis, min(limit, VECTOR_BYTES // tensor.dtype.itemsize)) if max_columns else 1

        # Where channels lie side by side but make no vectors, neighbouring threads take them, and lanes are images.
        lanes = vector(problem.output, 1, most)
        scatters = lanes == 1 and (problem.output.strides[1] == 1 or problem.output.dims[1] == 1)
        order: list[int | None] = [1, 0, 2, 3, 4] if scatters else [0, 1, 2, 3, 4]
        self.taps = list(problem.taps)
        if not scatters and problem.input.dims[2:4] == problem.output.dims[2:4] == (1, 1):
            order, self.taps[1] = [3, 1, 2, 0, 4], Taps.identity(problem.output.dims[0])  # strips go down the batch
        self.input, self.output = problem.input.pick(order), problem.output.pick(order)
        self.expression = problem.expression.pick(order)

        self.stores_lanes = lanes > 1
        self.columns = 1 if self.stores_lanes else vector(self.output, W, min(max_columns, most))
        if not self.stores_lanes:
            lanes, size = vector(self.input, LANE, most // self.columns), self.output.dims[LANE]
            lanes = lanes if lanes > 1 else ceil_div(size, ceil_div(size, most // self.columns))
        self.lanes = lanes
        self.loads_lanes = max_columns > 0 and lanes in (2, 4, 8) and run_length(self.input, LANE, lanes) == lanes

    @property
    def units(self) -> Ints:
        """The sizes of what a thread computes at once."""
        return 1, self.lanes, 1, 1, self.columns

    def tile(self, box_bytes: int, tile_bytes: int, channel_bytes: int) -> Ints:
        """Return the sizes of a tile, whose box has up to `box_bytes`, and both together up to `tile_bytes`.

        Where channels lie side by side, it first takes `channel_bytes` of them. Then it spans twice as many bytes along
        w in each tensor, if there is room. Even the least tile may be too large.
        """
        dims, units = self.output.dims, self.units
        tile, spans = list(units), list(map(self._span, AXES, units))
        # An axis is cut into a power of two of nearly equal parts.
        halvings = [(ceil_div(dim, unit) - 1).bit_length() for dim, unit in zip(dims, units, strict=True)]
        input_size, output_size = self.input.dtype.itemsize, self.output.dtype.itemsize

        def grow(axis: int, wanted: int) -> None:
            while halvings[axis] and tile[axis] < wanted:
                size = round_up(ceil_div(dims[axis], 1 << halvings[axis] - 1), units[axis])
                span = self._span(axis, size)
                read = math.prod(spans) // spans[axis] * span * input_size
                if read > box_bytes or read + math.prod(tile) // tile[axis] * size * output_size > tile_bytes:
                    halvings[axis] = 0
                else:
                    tile[axis], spans[axis], halvings[axis] = size, span, halvings[axis] - 1

        for tensor in self.output, self.input:
            for axis in fastest_first(tensor)[:1]:
                if axis != W:
                    grow(axis, channel_bytes * 3 // 4 // tensor.dtype.itemsize)
        for size in 2, 4:  # before long rows use up the room
            grow(H, size)
            grow(D, size // 2)
        for tensor in self.output, self.input:
            pixel_bytes = max(tensor.strides[W], 1) * tensor.dtype.itemsize
            grow(W, 2 * channel_bytes * dims[W] // (tensor.dims[W] * pixel_bytes))
        for axis, size in (*_GROWTH, *((axis, dims[axis]) for axis in fastest_first(self.output))):
            grow(axis, size * 3 // 4 + 1 if size < dims[axis] else size)
        return tuple(tile)

    def box(self, tile: Ints) -> Box:
        """Return the box of tiles of these sizes. Axes that are contiguous in it make one run."""
        itemsize, sizes = self.input.dtype.itemsize, tuple(map(self._span, AXES, tile))
        pitches = [stride * itemsize for stride in self.input.strides]
        axes, run = [axis for axis in fastest_first(self.input) if sizes[axis] > 1], itemsize
        # Stores along w leave threads a pixel apart, so pixels get a pitch that spreads them over the banks.
        pads_pixels = self.loads_lanes and not self.stores_lanes
        while axes and pitches[axes[0]] == run and not (pads_pixels and run % (2 * VECTOR_BYTES) == 0):
            run *= sizes[axes.pop(0)]
        is_aligned = self.loads_lanes and self.lanes * itemsize >= VECTOR_BYTES
        slack = 0 if is_aligned else VECTOR_BYTES - itemsize
        chunks = ceil_div(run + slack, VECTOR_BYTES)
        extent, modes = (chunks | pads_pixels) * VECTOR_BYTES, []
        for axis in axes:
            stride = pitches[axis]
            pitches[axis] = extent + stride % VECTOR_BYTES
            modes.append(Mode(sizes[axis], stride, pitches[axis]))
            extent = round_up(sizes[axis] * pitches[axis], VECTOR_BYTES)
        pitch_bytes = tuple(pitch if size > 1 else 0 for pitch, size in zip(pitches, sizes, strict=True))
        return Box(sizes, pitch_bytes, chunks, modes, extent)

    def _span(self, axis: int, size: int) -> int:
        """Return the most inputs along `axis` that a tile of this size reads."""
        if axis < D:
            return min(size, self.input.dims[axis])
        first, weights = self.taps[axis - D]
        if size == 1:
            return int(weights.shape[1])
        starts, lasts = first[::size], first[size - 1 :: size]
        widest = first[-1] - starts[-1]  # of the last tile, which may be cut short
        return int(np.maximum.reduce(lasts - starts[: len(lasts)], initial=widest)) + int(weights.shape[1])
