"""Sliding windows: reading them out of src, and adding them back, with the border modes.

Three kinds of box over (D, H, W) appear here: `positions` of dst, `taps` of the kernel, and a `span` of src,
which may stick out into the padding. An array of windows is (N, C, *positions, *taps).
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, overlap, select, shape_of, split, whole
from primdesc.cpu.tensors import View, filled
from primdesc.ir.tensor import Ints, Tensor, memory_order
from primdesc.ir.window import Window

CHANNELS_FIRST: Ints = (0, 1, 2, 3, 4)
CHANNELS_LAST: Ints = (0, 2, 3, 4, 1)

# NumPy pays for each run of its innermost loop, so fewer channels than this should not be innermost.
_MIN_INNER_CHANNELS = 16


def is_channels_last(tensor: Tensor) -> bool:
    """Tell whether the channels are the fastest axis."""
    return memory_order(tensor)[-1] == 1


def working_order(src: Tensor, channels: int) -> Ints:
    """Return the memory order for temporaries that hold `channels` channels side by side."""
    return CHANNELS_LAST if is_channels_last(src) and channels >= _MIN_INNER_CHANNELS else CHANNELS_FIRST


def span_of(window: Window, positions: Box, taps: Box) -> Box:
    """Return the span of src from the first tap of the first position to the last tap of the last."""
    axes = zip(positions, taps, window.strides, window.dilations, window.pad_begin, strict=True)
    return tuple(range(o[0] * s + k[0] * d - pad, o[-1] * s + k[-1] * d - pad + 1) for o, k, s, d, pad in axes)


def positions_reaching(window: Window, span: Box, taps: Box, among: Box) -> Box:
    """Return the positions in `among` whose `taps` are neither all before `span` nor all after it."""
    axes = zip(span, taps, window.strides, window.dilations, window.pad_begin, strict=True)
    reaching = tuple(
        range(-((k[-1] * d - pad - i.start) // s), (i.stop - 1 + pad - k[0] * d) // s + 1) for i, k, s, d, pad in axes
    )
    return overlap(reaching, among)


def windows_reaching(window: Window, span: Box, taps_shape: Ints, dst: Tensor) -> Iterator[tuple[Box, Box]]:
    """Yield the positions and the taps, in boxes of `taps_shape`, that may fall in a span of src."""
    for taps in boxes(window.kernel, taps_shape):
        if all(positions := positions_reaching(window, span, taps, whole(dst.dims[2:]))):
            yield positions, taps


def read_shifted(source: View, box: Box, dtype: np.dtype[Any], zero_point: View | None) -> Array:
    """Return a box inside the tensor, less its zero point."""
    values = source.read(box, dtype)
    return values - zero_point.read_broadcast(box, dtype) if zero_point else values


def read_patch(
    src: View,
    box: Box,
    dtype: np.dtype[Any],
    order: Ints,
    border: str = "zeros",
    fill: float = 0,
    zero_point: View | None = None,
) -> Array:
    """Return a box (N, C, *span) of src, padding included. With the border `zeros`, the padding holds `fill`."""
    dims = src.tensor.dims
    inside = overlap(box, whole(dims))
    if inside == box and is_channels_last(src.tensor) == (order == CHANNELS_LAST):
        return read_shifted(src, box, dtype, zero_point)
    patch = filled(shape_of(box), order, dtype, fill)
    if inside != box and border != "zeros" and src.tensor.size:
        index = np.ix_(*(source_indices(run, dim, border) for run, dim in zip(box, dims, strict=True)))
        patch[...] = src.gather(index, dtype)
        if zero_point:
            patch -= zero_point.read_broadcast(box, dtype)
    elif all(inside):
        select(patch, box, inside)[...] = read_shifted(src, inside, dtype, zero_point)
    return patch


def unfold(patch: Array, window: Window, positions: Box, taps: Box) -> Array:
    """Return the windows of a patch that holds `span_of(window, positions, taps)`, as a view in which they overlap."""
    counts = shape_of(positions + taps)
    axes = zip(counts, window.strides + window.dilations, patch.strides[2:] * 2, strict=True)
    strides = tuple(step * stride if count > 1 else 0 for count, step, stride in axes)
    return as_strided(patch, patch.shape[:2] + counts, patch.strides[:2] + strides)


def add_windows(total: Array, span: Box, windows: Array, window: Window, positions: Box, taps: Box) -> None:
    """Add each tap of `windows` to its element of `total`, which holds `span`. This is the adjoint of `unfold`."""
    reach = span_of(window, positions, taps)
    common = overlap(reach, span)
    patch = np.zeros_like(total, shape=total.shape[:2] + shape_of(reach))
    targets = unfold(patch, window, positions, taps)
    # Targets are distinct once the tap or the position is fixed on each axis. Loop over whichever is shorter.
    every = slice(None)
    choices = [
        [(every, tap) for tap in range(len(k))] if len(k) <= len(o) else [(i, every) for i in range(len(o))]
        for o, k in zip(positions, taps, strict=True)
    ]
    for choice in itertools.product(*choices):
        position_index, tap_index = zip(*choice, strict=True)
        index = (..., *position_index, *tap_index)
        targets[index] += windows[index]
    select(total, span, common)[...] += select(patch, reach, common)


def source_indices(positions: range, size: int, border: str) -> Array:
    """Return the index that each position reads on an axis of `size` elements, for any border but `zeros`."""
    indices = np.arange(positions.start, positions.stop)
    if border == "replicate":
        return indices.clip(0, size - 1)
    if border == "circular":
        return indices % size
    repeats_edge = border == "symmetric"
    period = 2 * size if repeats_edge else max(2 * size - 2, 1)
    indices %= period
    return np.where(indices < size, indices, period - repeats_edge - indices)


def border_readers(target: range, padded: range, size: int, longest: int, border: str) -> list[range]:
    """Return disjoint runs of at most `longest` positions of `padded`, which hold all that read from `target`."""
    if len(padded) <= longest:
        return [padded]
    runs = [target]
    for run in split(range(padded.start, 0), longest) + split(range(size, padded.stop), longest):
        indices = source_indices(run, size, border)
        if (hits := np.flatnonzero((indices >= target.start) & (indices < target.stop))).size:
            runs.append(run[hits[0] : hits[-1] + 1])
    return runs


def fold_border(gradient: Array, axis: int, positions: range, target: range, size: int, border: str) -> Array:
    """Along `axis`, add the gradient of each of `positions` to the index that it reads, and keep `target`."""
    if positions == target:
        return gradient
    gradient = np.moveaxis(gradient, axis, 0)
    folded = np.zeros_like(gradient, shape=(len(target), *gradient.shape[1:]))
    own = np.arange(positions.start, positions.stop)
    indices = source_indices(positions, size, border)
    wanted = (indices >= target.start) & (indices < target.stop)
    # Positions inside the tensor read distinct elements, so only the others need the much slower `add.at`.
    inside, outside = wanted & (indices == own), wanted & (indices != own)
    folded[indices[inside] - target.start] = gradient[inside]
    np.add.at(folded, indices[outside] - target.start, gradient[outside])
    return np.moveaxis(folded, 0, axis)
