"""The rows of the operators that only make, view or move elements. A layout means nothing inside a network."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from primdesc import functional
from primdesc.base.dtypes import DataType
from primdesc.base.errors import check_implemented
from primdesc.network.traced import Traced, apply
from primdesc.torch.backend.operators.table import Bounds, Call, literal, row


@row("alias clone detach lift_fresh_copy _to_copy")
@row("view.default _unsafe_view _reshape_alias squeeze unsqueeze")
@row("convert_element_type squeeze split_dim collapse_view view_of", "prims")
def _same(call: Call, x: Traced, *_: Any, **__: Any) -> Traced:
    """Leave the work to the cast and the reshape that follow every row."""
    return x


@row("expand")
def _expand(call: Call, x: Traced, *_: Any, **__: Any) -> Traced:
    return x.broadcast_to(call.shape)


@row("broadcast_in_dim", "prims")
def _broadcast_in_dim(call: Call, x: Traced, shape: Sequence[int], axes: Sequence[int]) -> Traced:
    dims = dict(zip(axes, x.shape, strict=True))
    return x.reshape([dims.get(axis, 1) for axis in range(len(shape))]).broadcast_to(shape)


@row("copy fill")
def _copy(call: Call, old: Traced, new: Traced | float, non_blocking: bool = False) -> Traced:
    return _filled(call, new)


@row("permute")
def _permute(call: Call, x: Traced, dims: Sequence[int]) -> Traced:
    return x.transpose(dims) if dims else x


@row("t transpose")
def _transpose(call: Call, x: Traced, dim0: int = 0, dim1: int = -1) -> Traced:
    return x.swapaxes(dim0, dim1) if x.ndim else x


def _along(x: Traced, dim: int, index: slice | int) -> Traced:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


@row("slice")
def _slice(
    call: Call, x: Traced, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Traced:
    return _along(x, dim, slice(start, end, step))


@row("select")
def _select(call: Call, x: Traced, dim: int, index: int) -> Traced:
    return _along(x, dim, index)


@row("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(call: Call, x: Traced, sizes: int | Sequence[int], dim: int = 0) -> Iterator[Traced]:
    ends = itertools.accumulate(itertools.repeat(sizes) if isinstance(sizes, int) else sizes, initial=0)
    return (_along(x, dim, slice(*bounds)) for bounds in itertools.pairwise(ends))


@row("unbind")
def _unbind(call: Call, x: Traced, dim: int = 0) -> Iterator[Traced]:
    return (_along(x, dim, index) for index in range(x.shape[dim]))


@row("flip")
def _flip(call: Call, x: Traced, dims: Sequence[int]) -> Traced:
    for dim in dims if x.ndim else ():
        x = _along(x, dim, slice(None, None, -1))
    return x


@row("cat")
def _cat(call: Call, tensors: Sequence[Traced], dim: int = 0) -> Traced:
    first, *others = (x.astype(call.dtype) for x in tensors if x.size)
    joined: Traced = functional.cat([first, *others], dim) if others else first
    return joined


@row("slice_scatter")
def _slice_scatter(
    call: Call, x: Traced, new: Traced, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Traced:
    if step != 1:
        positions = np.arange(x.shape[dim])
        positions[start:end:step] = x.shape[dim] + np.arange(new.shape[dim])
        return _cat(call, [x, new], dim).take(literal(positions, DataType.s64), dim)
    start = slice(start, end).indices(x.shape[dim])[0]
    return _cat(call, [_along(x, dim, slice(start)), new, _along(x, dim, slice(start + new.shape[dim], None))], dim)


@row("select_scatter")
def _select_scatter(call: Call, x: Traced, new: Traced, dim: int, index: int) -> Traced:
    return _slice_scatter(call, x, new[(*[slice(None)] * (dim % x.ndim), None)], dim, index)


@row("roll")
def _roll(call: Call, x: Traced, shifts: Sequence[int], dims: Sequence[int] = ()) -> Traced:
    x = x if dims else x.reshape(-1)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        cut = -shift % x.shape[dim]
        x = _cat(call, [_along(x, dim, slice(cut, None)), _along(x, dim, slice(cut))], dim)
    return x


@row("repeat")
def _repeat(call: Call, x: Traced, repeats: Sequence[int]) -> Traced:
    x = x[(None,) * (len(repeats) - x.ndim)]
    for axis, count in enumerate(repeats):
        before, after = x.shape[:axis], x.shape[axis:]
        x = x.reshape(*before, 1, *after).broadcast_to((*before, count, *after)).reshape(*before, -1, *after[1:])
    return x


@row("unfold")
def _unfold(call: Call, x: Traced, dim: int, size: int, step: int) -> Traced:
    x = x if x.ndim else x[None]
    dim %= x.ndim
    positions = np.arange(0, x.shape[dim] - size + 1, step)[:, None] + np.arange(size)
    windows = x.take(literal(positions, DataType.s64), dim)
    return windows.transpose(*range(dim + 1), *range(dim + 2, windows.ndim), dim + 1)


@row("constant_pad_nd")
def _constant_pad(call: Call, x: Traced, pad: Sequence[int], value: float = 0) -> Any:
    return functional.pad(x, pad, value=value) if any(pad) else x


@row("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflection_pad(call: Call, x: Traced, pad: Sequence[int]) -> Any:
    return functional.pad(x, pad, "reflect")


@row("replication_pad1d replication_pad2d replication_pad3d")
def _replication_pad(call: Call, x: Traced, pad: Sequence[int]) -> Any:
    return functional.pad(x, pad, "replicate")


@row("embedding")
def _embedding(call: Call, weight: Traced, indices: Traced, *for_the_gradient: Any) -> Traced:
    return _index_select(call, weight, 0, indices)


@row("index_select")
def _index_select(call: Call, x: Traced, dim: int, index: Traced) -> Traced:
    x = x if x.ndim else x[None]
    call.bounds.append(Bounds(index.node, 0, x.shape[dim]))
    return x.take(index, dim)


@row("index")
def _index(call: Call, x: Traced, indices: Sequence[Traced | None]) -> Traced:
    taken = _unsafe_index(call, x, indices)
    axes = zip(indices, x.shape, strict=False)
    call.bounds.extend(Bounds(index.node, -length, length) for index, length in axes if index is not None)
    return taken


@row("_unsafe_index")
def _unsafe_index(call: Call, x: Traced, indices: Sequence[Traced | None]) -> Traced:
    """Make one axis of those that have indices, and gather along it. As in NumPy, it is first unless they adjoin."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    is_mask = any(index.node.dtype in (DataType.bool, DataType.u8) for index in given.values())
    check_implemented(not is_mask, "an index is a mask; expected positions")
    first, *_ = axes = list(given)
    if len(axes) == 1:
        return x.take(given[first], first)
    position = literal(0, DataType.s64)
    for axis, index in given.items():
        position = position * x.shape[axis] + apply("select", index + x.shape[axis], index, index < 0)
    others = [axis for axis in range(x.ndim) if axis not in given]
    at = first if axes[-1] - first < len(axes) else 0
    x = x.transpose(*others[:at], *axes, *others[at:])
    return x.reshape(*x.shape[:at], -1, *x.shape[at + len(axes) :]).take(position, at)


@row("gather")
def _gather(call: Call, x: Traced, dim: int, index: Traced, sparse_grad: bool = False) -> Traced:
    x, index = (each if each.ndim else each[None] for each in (x, index))
    indices = [literal(grid, DataType.s64) for grid in np.indices(index.shape, sparse=True)]
    indices[dim] = index
    call.bounds.append(Bounds(index.node, 0, x.shape[dim]))
    return _unsafe_index(call, x, indices)


def _filled(call: Call, value: Traced | float) -> Traced:
    if not isinstance(value, Traced):
        value = literal(value, DataType.s64 if call.dtype.is_integer else call.dtype)
    return value.astype(call.dtype).broadcast_to(call.shape)


@row("zeros zeros_like new_zeros empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
def _zeros(call: Call, *_: Any, **__: Any) -> Traced:
    return _filled(call, 0)


@row("ones ones_like new_ones")
def _ones(call: Call, *_: Any, **__: Any) -> Traced:
    return _filled(call, 1)


@row("full full_like new_full scalar_tensor")
def _full(call: Call, *arguments: Any, **_: Any) -> Traced:
    return _filled(call, arguments[-1])


@row("arange")
def _arange(call: Call, *bounds: float, **_: Any) -> Traced:
    start, step = bounds[0] if len(bounds) > 1 else 0, math.prod(bounds[2:])
    return literal(start + step * np.arange(call.shape[0]), call.dtype)


@row("iota", "prims")
def _iota(call: Call, length: int, start: int, step: int, **_: Any) -> Traced:
    return _arange(call, start, start + length * step, step)
