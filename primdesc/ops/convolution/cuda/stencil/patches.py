"""The patches that suit a stencil: their lanes, their boxes, and the chunks of taps that are unrolled."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.ops.convolution.cuda.stencil.axes import Axis, PatchAxis, even_share
from primdesc.ops.convolution.cuda.stencil.patch import Patch
from primdesc.ops.convolution.cuda.stencil.stencil import Stencil

# Rows by columns, before they are rounded up to the strides of backward data. They are few, so that new sizes seldom
# compile anything. Where channels lie side by side, an odd number of columns keeps a warp's patches in different banks.
_SHAPES = ((7, 7), (4, 7), (2, 7), (4, 4), (2, 2))
_PLANE_SHAPES = ((8, 8), (7, 4), (4, 4), (7, 2), (7, 1), (1, 4))
_BANK_SHAPES = ((1, 8), (2, 8), (4, 4), (1, 4), (1, 1))  # of planes whose lanes share an input
# Chosen on an H200, as are the shapes.
_MAX_SUMS = 112
_MAX_UNROLLED = 1500  # multiply-adds; with more, a tile's loop falls out of the instruction cache
_ALWAYS_UNROLLED = 600  # so few are unrolled even along an axis where that saves no load
_FEW_TAPS = 16
_MAX_ROW = 64  # inputs in registers
_MAX_REGISTERS = 224


def patches(stencil: Stencil) -> Iterator[Patch]:
    """Those that fit in a thread's registers."""
    shapes: tuple[tuple[int, int], ...]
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
    """Depthwise channels go in pairs, or alone where many weights crowd the registers. A group gives all it can."""
    if stencil.depthwise:
        if stencil.in_planes or stencil.output.dims[1] % 2:
            return [1]
        taps = math.prod(a.kernel / (a.step * a.spread) for a in stencil.axes[1:])  # that share each element
        phases = math.prod(a.spread for a in stencil.axes)
        return [2] if taps <= _FEW_TAPS and 4 * phases <= _MAX_SUMS else [2, 1]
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
    for unrolled in (_MAX_UNROLLED, _MAX_UNROLLED // 2, _MAX_UNROLLED // 4):
        patch = _with_chunks(stencil, lanes, outputs, unrolled)
        if patch.sums <= _MAX_SUMS and patch.registers <= _MAX_REGISTERS and patch.code <= _MAX_UNROLLED:
            return patch
    return None


def _with_chunks(stencil: Stencil, lanes: int, outputs: tuple[int, ...], unrolled: int) -> Patch:
    """Taps are given up along D first, and along W last."""
    elements = lanes * math.prod(outputs)
    spread = math.prod(a.spread for a in stencil.axes)
    room = unrolled * spread // elements
    if stencil.for_weights:
        room = min(room, _MAX_SUMS // lanes)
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
