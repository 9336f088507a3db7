"""What one thread sums in its registers, and how many instructions that takes."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from primdesc.cuda.conv.stencil.axes import Axis, PatchAxis, ceil_div
from primdesc.cuda.conv.stencil.stencil import Stencil
from primdesc.cuda.conv.stencil.views import VECTOR_BYTES, patch_access
from primdesc.dtypes import DataType

# Rows by columns, before they are rounded up to the strides of backward data.
SHAPES = ((2, 7), (4, 7), (7, 7), (7, 2), (4, 4), (2, 4), (1, 7), (2, 2), (1, 2))
PLANE_SHAPES = ((8, 8), (4, 8), (2, 8), (1, 8), (7, 4), (4, 4), (2, 4), (1, 4), (7, 2), (2, 2), (7, 1), (1, 1))
MAX_SUMS = 112
MAX_UNROLLED = 1500  # multiply-adds; with more, a tile's loop falls out of the instruction cache
_ALWAYS_UNROLLED = 600
_MAX_ROW = 64  # inputs in registers
_MAX_REGISTERS = 224


@dataclass(frozen=True)
class Patch:
    """`lanes` output channels at a box of positions."""

    stencil: Stencil
    lanes: int
    axes: tuple[PatchAxis, ...]

    by_warps: ClassVar[bool] = False
    workers: ClassVar[int] = 1  # the threads that share it
    batch: ClassVar[int] = 1  # the patches that they take at once

    @property
    def name(self) -> str:
        """Its part of a variant's name."""
        return "x".join(str(n) for n in (self.lanes, *(a.outputs for a in self.axes[not self.stencil.has_depth :])))

    @property
    def input_lanes(self) -> int:
        """The input channels that are read at once."""
        return self.lanes if self.stencil.depthwise else 1

    @functools.cached_property
    def outputs(self) -> int:
        """Its elements."""
        return self.lanes * math.prod(a.outputs for a in self.axes)

    @functools.cached_property
    def chunks(self) -> int:
        """Of the taps of all the input channels of a group."""
        return self.stencil.group_inputs * math.prod(a.chunks for a in self.axes)

    @functools.cached_property
    def chunk_taps(self) -> int:
        """Of a whole chunk."""
        return math.prod(a.chunk for a in self.axes)

    @functools.cached_property
    def sums(self) -> int:
        """Those that stay in registers."""
        return self.lanes * self.chunk_taps if self.stencil.for_weights else self.outputs

    @functools.cached_property
    def unrolled(self) -> int:
        """The multiply-adds of a chunk."""
        return self.outputs * self.chunk_taps // math.prod(a.axis.spread for a in self.axes)

    @property
    def row_weights(self) -> int:
        """The weights of a chunk's row, in whole vectors."""
        count = self.axes[2].chunk * self.lanes
        return count if count <= 2 else ceil_div(count, 4) * 4

    @property
    def set_weights(self) -> int:
        """The weights of all lanes: an odd number of vectors, so that neighbouring sets are in different banks."""
        return (ceil_div(self.chunks * self.axes[0].chunk * self.axes[1].chunk * self.row_weights, 4) | 1) * 4

    @functools.cached_property
    def registers(self) -> int:
        """About what a thread needs."""
        d, h, w = self.axes
        live_rows = min(d.chunk * h.chunk, d.outputs * h.outputs if d.chunk == 1 else d.outputs * h.chunk * h.outputs)
        other = live_rows * (w.outputs if self.stencil.for_weights else min(w.chunk, 8)) * self.lanes
        return self.sums + min(w.span(w.chunk) * self.input_lanes, 40) + min(other, 72) + 30

    @functools.cached_property
    def instructions(self) -> float:
        """For one patch, or in backward weights for one chunk of it."""
        s, (d, h, w) = self.stencil, self.axes
        columns = min(w.span(w.chunk), w.outputs * w.chunk)
        run = math.gcd(VECTOR_BYTES // s.input.dtype.itemsize, w.advance, w.chunk_advance) if s.in_planes else 1
        loads = (columns / run + (run > 1)) * self.input_lanes if s.in_planes else columns
        row = 1 + loads + columns * self.input_lanes * _conversion(s.input.dtype)
        chunk = self.unrolled + d.span(d.chunk) * h.span(h.chunk) * row
        if s.for_weights:
            return chunk + self.outputs * (_conversion(s.output.dtype) + 1 / self.lanes) + 45
        chunk += d.chunk * h.chunk * ceil_div(self.row_weights, 4) + 4
        taps = s.group_inputs * math.prod(a.axis.kernel for a in self.axes)
        stores = self.outputs / math.prod(patch_access(s.output, self.lanes, w))
        return chunk * taps / self.chunk_taps + self.outputs * (0.7 + 2 * len(s.conv.steps)) + 3 * stores + 60


def _conversion(dtype: DataType) -> float:
    return 0 if dtype == DataType.f32 else 2 if dtype.is_integer else 1


def patches(stencil: Stencil) -> Iterator[Patch]:
    """Those that fit in a thread's registers."""
    seen = set()
    for lanes, (rows, columns) in itertools.product(_lanes(stencil), PLANE_SHAPES if stencil.in_planes else SHAPES):
        outputs = _outputs(stencil, rows, columns)
        if (lanes, outputs) not in seen and (patch := _chunked(stencil, lanes, outputs)):
            seen.add((lanes, outputs))
            yield patch


def _lanes(stencil: Stencil) -> list[int]:
    if stencil.depthwise:
        options = (1,) if stencil.in_planes else (4, 2, 1)
        return [n for n in options if stencil.output.dims[1] % n == 0]
    divisors = [n for n in (12, 8, 6, 4, 3, 2, 1) if stencil.group_outputs % n == 0]
    return divisors[:3] if not stencil.for_weights else divisors


def _outputs(stencil: Stencil, rows: int, columns: int) -> tuple[int, ...]:
    """The rows lie along D where H has no taps to share, and along W where there are no others."""
    d, h, _ = stencil.axes
    if d.kernel > 1 and h.kernel == 1:
        box = rows, 1, columns
    elif h.length == 1 and h.kernel == 1:
        box = 1, 1, columns * (1 if stencil.in_planes else min(rows, 2))
    else:
        box = 1, rows, columns
    return tuple(ceil_div(n, a.spread) * a.spread for n, a in zip(box, stencil.axes, strict=True))


def _chunked(stencil: Stencil, lanes: int, outputs: tuple[int, ...]) -> Patch | None:
    """The patch with the largest chunks that fit. Taps are given up along D first, and along W last."""
    elements = lanes * math.prod(outputs)
    spread = math.prod(a.spread for a in stencil.axes)
    if elements > MAX_SUMS and not stencil.for_weights:
        return None
    room = MAX_UNROLLED * spread // elements
    if stencil.for_weights:
        room = min(room, MAX_SUMS // lanes)
    axes: list[PatchAxis] = []
    for axis, count in zip(reversed(stencil.axes), reversed(outputs), strict=True):
        shares_inputs = count > 1 or not axes or stencil.for_weights
        limit = room if shares_inputs or axis.kernel * MAX_UNROLLED <= room * _ALWAYS_UNROLLED else 1
        if not axes:
            row = _MAX_ROW // (lanes if stencil.depthwise else 1) * axis.spread
            limit = min(limit, (row - (count - 1) * axis.step - 1) // axis.dilation + 1)
        axes.insert(0, PatchAxis(axis, count, _chunk(axis, limit, 8 if stencil.in_planes and not axes else 1)))
        room //= axes[0].chunk
    patch = Patch(stencil, lanes, tuple(axes))
    return patch if patch.registers <= _MAX_REGISTERS and patch.unrolled <= MAX_UNROLLED else None


def _chunk(axis: Axis, limit: int, multiple: int) -> int:
    """Up to `limit` taps, in even shares."""
    if axis.kernel <= max(limit, axis.spread):
        return axis.kernel
    unit = math.lcm(axis.spread, multiple) if limit >= multiple * axis.spread else axis.spread
    most = max(limit // unit, 1)
    units = ceil_div(axis.kernel, unit)
    return min(ceil_div(units, ceil_div(units, most)) * unit, axis.kernel)
