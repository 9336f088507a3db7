"""What one thread sums in its registers, and how many instructions that takes."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from primdesc.cuda.conv.stencil.axes import Axis, PatchAxis, ceil_div, even_share
from primdesc.cuda.conv.stencil.stencil import Stencil
from primdesc.cuda.conv.stencil.views import VECTOR_BYTES, patch_access
from primdesc.dtypes import DataType

# Rows by columns, before they are rounded up to the strides of backward data. They are few, so that new sizes seldom
# compile anything. Where channels lie side by side, an odd number of columns keeps a warp's patches in different banks.
_SHAPES = ((7, 7), (4, 7), (2, 7), (4, 4), (2, 2))
_PLANE_SHAPES = ((8, 8), (7, 4), (4, 4), (7, 2), (7, 1), (1, 4))
_BANK_SHAPES = ((1, 8), (2, 8), (4, 4), (1, 4), (1, 1))  # of planes whose lanes share an input
MAX_SUMS = 112
MAX_UNROLLED = 1500  # multiply-adds; with more, a tile's loop falls out of the instruction cache
_ALWAYS_UNROLLED = 600
_FEW_TAPS = 16
_MAX_ROW = 64  # inputs in registers
_MAX_REGISTERS = 224


@dataclass(frozen=True)
class Patch:
    """`lanes` output channels at a box of positions."""

    stencil: Stencil
    lanes: int
    axes: tuple[PatchAxis, ...]
    whole_planes: bool = False  # whether it is read from those, and not from a tile with a halo

    by_warps: ClassVar[bool] = False
    workers: ClassVar[int] = 1  # the threads that share it
    batch: ClassVar[int] = 1  # the patches that they take at once

    @property
    def name(self) -> str:
        """Its part of a variant's name."""
        box = "x".join(str(a.outputs) for a in self.axes[not self.stencil.has_depth :])
        return f"{'planes' if self.whole_planes else self.lanes}x{box}"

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
    def code(self) -> int:
        """The multiply-adds that are compiled. Outside backward weights, a short last chunk has its own."""
        taps = (a.chunk + (0 if self.stencil.for_weights else a.axis.kernel % a.chunk) for a in self.axes)
        return self.unrolled * math.prod(taps) // self.chunk_taps

    @functools.cached_property
    def tile_bytes(self) -> float:
        """A thread's share of a tile, without the halo."""
        s = self.stencil
        inputs = math.prod(a.advance for a in self.axes) * self.lanes * s.group_inputs / s.group_outputs
        nbytes = inputs * s.input.dtype.itemsize
        return (nbytes + self.outputs * s.output.dtype.itemsize) / self.chunks if s.for_weights else nbytes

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
        has_operands = any(step.operand and step.operand.dims[4] > 1 for step in self.stencil.conv.steps)
        extras = self.stencil.for_weights + self.whole_planes + has_operands
        return self.sums + min(w.span(w.chunk) * self.input_lanes, 40) + min(other, 72) + 30 + 24 * extras

    @functools.cached_property
    def instructions(self) -> float:
        """For one patch, or in backward weights for one chunk of it."""
        s, (d, h, w) = self.stencil, self.axes
        columns = min(w.span(w.chunk), w.outputs * w.chunk)
        run = math.gcd(VECTOR_BYTES // s.input.dtype.itemsize, w.advance, w.chunk_advance) if s.in_planes else 1
        run, masks = (1, 1) if self.whole_planes else (run, 0)
        loads = (columns / run + (run > 1)) * self.input_lanes if s.in_planes else columns
        row = 1 + loads + columns * self.input_lanes * (_conversion(s.input.dtype) + masks)
        chunk = self.unrolled + d.span(d.chunk) * h.span(h.chunk) * row
        if s.for_weights:
            return chunk + self.outputs * (_conversion(s.output.dtype) + 1 / self.lanes + masks) + 45
        chunk += d.chunk * h.chunk * ceil_div(self.row_weights, 4) + 4
        taps = s.group_inputs * math.prod(a.axis.kernel for a in self.axes)
        stores = self.outputs / (1 if self.whole_planes else math.prod(patch_access(s.output, self.lanes, w)))
        return chunk * taps / self.chunk_taps + self.outputs * (0.7 + 2 * len(s.conv.steps)) + 3 * stores + 60

    @property
    def tensor_instructions(self) -> int:
        """Those of them that run on tensor cores."""
        return 0


def _conversion(dtype: DataType) -> float:
    return 0 if dtype == DataType.f32 else 2 if dtype.is_integer else 1


def patches(stencil: Stencil) -> Iterator[Patch]:
    """Those that fit in a thread's registers."""
    if not stencil.in_planes:
        shapes = _SHAPES if stencil.depthwise and stencil.axes[1].step == 1 else (*_SHAPES[1:], (1, 7))
    else:
        shapes = _PLANE_SHAPES if stencil.group_outputs <= 2 else _BANK_SHAPES
    boxes = dict.fromkeys(_outputs(stencil, *shape) for shape in shapes)
    return filter(None, (_chunked(stencil, lanes, box) for lanes, box in itertools.product(_lanes(stencil), boxes)))


def whole_plane_patches(stencil: Stencil) -> Iterator[Patch]:
    """Those for small planes. Neighbouring threads take neighbouring channels, as where those lie side by side."""
    boxes = dict.fromkeys(_outputs(stencil, *shape) for shape in _SHAPES[:-1])
    return (replace(patch, whole_planes=True) for box in boxes if (patch := _chunked(stencil, 1, box)))


def _lanes(stencil: Stencil) -> list[int]:
    """Pairs of depthwise channels, unless their weights would crowd the registers. A group gives as many as it can."""
    if stencil.depthwise:
        if stencil.in_planes or stencil.output.dims[1] % 2:
            return [1]
        return [2] if math.prod(a.kernel for a in stencil.axes[1:]) <= _FEW_TAPS else [2, 1]
    divisors = [n for n in (12, 8, 6, 4, 3, 2, 1) if stencil.group_outputs % n == 0]
    return sorted({divisors[0], next(n for n in divisors if n <= 4)}, reverse=True)


def _outputs(stencil: Stencil, rows: int, columns: int) -> tuple[int, ...]:
    """The rows lie along D where H has no taps to share, and along W where neither has."""
    d, h, w = stencil.axes
    if h.kernel > 1:
        box = 1, rows, columns
    elif d.kernel > 1:
        box = rows, 1, columns
    elif h.length == 1 or (stencil.in_planes and w.kernel > _FEW_TAPS):
        box = 1, 1, columns * min(rows, 2)
    else:
        box = 1, rows, columns
    return tuple(ceil_div(n, a.spread) * a.spread for n, a in zip(box, stencil.axes, strict=True))


def _chunked(stencil: Stencil, lanes: int, outputs: tuple[int, ...]) -> Patch | None:
    """The patch with the largest chunks that fit."""
    for unrolled in (MAX_UNROLLED, MAX_UNROLLED // 2, MAX_UNROLLED // 4):
        patch = _with_chunks(stencil, lanes, outputs, unrolled)
        if patch.sums <= MAX_SUMS and patch.registers <= _MAX_REGISTERS and patch.code <= MAX_UNROLLED:
            return patch
    return None


def _with_chunks(stencil: Stencil, lanes: int, outputs: tuple[int, ...], unrolled: int) -> Patch:
    """Taps are given up along D first, and along W last."""
    elements = lanes * math.prod(outputs)
    spread = math.prod(a.spread for a in stencil.axes)
    room = unrolled * spread // elements
    if stencil.for_weights:
        room = min(room, MAX_SUMS // lanes)
    axes: list[PatchAxis] = []
    for axis, count in zip(reversed(stencil.axes), reversed(outputs), strict=True):
        shares_inputs = count > 1 or not axes or stencil.for_weights
        limit = room if shares_inputs or axis.kernel * unrolled <= room * _ALWAYS_UNROLLED else 1
        if not axes:
            row = _MAX_ROW // (lanes if stencil.depthwise else 1) * axis.spread
            limit = min(limit, (row - (count - 1) * axis.step - 1) // axis.dilation + 1)
        axes.insert(0, PatchAxis(axis, count, _chunk(axis, limit, 8 if stencil.in_planes and not axes else 1)))
        room //= axes[0].chunk
    return Patch(stencil, lanes, tuple(axes))


def _chunk(axis: Axis, limit: int, multiple: int) -> int:
    """Up to `limit` taps, in even shares."""
    if axis.kernel <= max(limit, axis.spread):
        return axis.kernel
    unit = math.lcm(axis.spread, multiple) if limit >= multiple * axis.spread else axis.spread
    most = max(limit // unit, 1)
    return min(even_share(ceil_div(axis.kernel, unit), most) * unit, axis.kernel)
