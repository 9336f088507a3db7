"""The operators that make constants and shapes, and those that only move elements. Most of the latter are views."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from primdesc import functional as F
from primdesc.base.dtypes import DataType
from primdesc.base.errors import check
from primdesc.base.values import as_int
from primdesc.network.traced import Traced, apply, primitive
from primdesc.onnx.values import Known, check_host_size, common_type, evaluated, given, literal
from primdesc.ops.indexing.desc import PadDesc

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def along(axis: int, index: int | slice) -> tuple[int | slice, ...]:
    """Return the index that takes this of one axis, and the whole of the others."""
    return *[slice(None)] * axis, index


def _constant(
    *,
    value: Traced | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Traced:
    floats = [literal(each, DataType.f32) for each in (value_float, value_floats) if each is not None]
    integers = [literal(each, DataType.s64) for each in (value_int, value_ints) if each is not None]
    values = [each for each in (value, *floats, *integers) if isinstance(each, Traced)]
    check(len(values) == 1, f"it has {len(values)} values; expected one")
    return values[0]


def _constant_of_shape(shape: Known, *, value: Traced | None = None) -> Traced:
    return (literal(0, DataType.f32) if value is None else value.reshape(())).broadcast_to(shape)


def _range(start: Known, limit: Known, delta: Known, *, first_type: DataType, stash_type: int = 1) -> Traced:
    (first,), (end,), (step,) = start, limit, delta
    check(step != 0, "delta is 0; expected another number")
    count = max(-((first - end) // step) if isinstance(step, int) else math.ceil((end - first) / step), 0)
    check_host_size(count, "the range")
    return literal(first + step * np.arange(count), first_type)


def _shape(x: Traced, *, start: int = 0, end: int | None = None) -> Traced:
    return literal(x.shape[start:end], DataType.s64)


def _reshape(x: Traced, shape: Known, *, allowzero: int = 0) -> Traced:
    y = x.reshape([x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(shape)])
    if x.node.op == "transpose" and x.ndim == 3 and x.mT.node.op == "reshape" and y.shape[-2:] == x.shape[-2:]:
        # PyTorch merges the batch axes of an attention's keys only to transpose them, which would take a copy.
        return x.mT.reshape(y.mT.shape).mT
    return y


def flatten(x: Traced, *, axis: int = 1) -> Traced:
    """Return a matrix with a row for each index of the axes before `axis`."""
    axis = as_int(axis, "axis", -x.ndim, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Traced, axes: Known = ()) -> Traced:
    return x.squeeze(axes or None)


def _unsqueeze(x: Traced, axes: Known) -> Traced:
    rank, dims = x.ndim + len(axes), iter(x.shape)
    new = normalize_axis_tuple(axes, rank, "axes")
    return x.reshape([1 if axis in new else next(dims) for axis in range(rank)])


def _transpose(x: Traced, *, perm: tuple[int, ...] | None = None) -> Traced:
    return x.transpose(perm)


def _expand(x: Traced, shape: Known) -> Traced:
    pairs = itertools.zip_longest(x.shape[::-1], shape[::-1], fillvalue=1)
    return x.broadcast_to([own if wanted == 1 else wanted for own, wanted in pairs][::-1])


def _tile(x: Traced, repeats: Known) -> Traced:
    check(len(repeats) == x.ndim, f"repeats is {repeats}; expected one for each axis")
    for axis, count in enumerate(repeats):
        before, (dim, *after) = x.shape[:axis], x.shape[axis:]
        if count != 1:
            copies = x.reshape(*before, 1, dim, *after).broadcast_to((*before, count, dim, *after))
            x = copies.reshape(*before, count * dim, *after)
    return x


def _depth_to_space(x: Traced, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Traced:
    (n, c, h, w), b = x.shape, as_int(blocksize, "blocksize", low=1)
    if mode == "DCR":
        blocks = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // b**2, h * b, w * b)


def _space_to_depth(x: Traced, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Traced:
    (n, c, h, w), b = x.shape, as_int(blocksize, "blocksize", low=1)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b**2, h // b, w // b)


def concat(*values: Traced, axis: int) -> Traced:
    """Return the values joined along an axis."""
    dtype, axis = common_type(*values), normalize_axis_index(axis, values[0].ndim)
    if all(value.node.op == "constant" and value.size <= 1 for value in values):  # a shape, from its sizes
        return literal(np.concatenate([evaluated(value) for value in values], axis))
    joined: Traced = F.cat([value.astype(dtype) for value in values], axis)
    return joined


def _split(x: Traced, split: Known = (), *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Traced]:
    axis = normalize_axis_index(axis, x.ndim)
    dim = x.shape[axis]
    if not split:
        check(num_outputs in (0, outputs), f"num_outputs is {num_outputs}; expected the node's {outputs}")
        size = -(-dim // outputs)
        split = tuple(max(min(size, dim - index * size), 0) for index in range(outputs))
    check(sum(split) == dim and min(split) >= 0, f"split is {split}; expected sizes that add up to {dim}")
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise(itertools.accumulate(split, initial=0))]


def _slice(x: Traced, starts: Known, ends: Known, axes: Known = (), steps: Known = ()) -> Traced:
    index, axes = [slice(None)] * x.ndim, normalize_axis_tuple(axes or range(len(starts)), x.ndim, "axes")
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        dim = x.shape[axis]  # ONNX clamps a start to the first element even going backwards, where Python does not
        index[axis] = slice(max(start, -dim), max(end, -dim - 1), max(step, -dim - 1))
    return x[tuple(index)]


def _pad(
    x: Traced,
    pads: Known,
    value: Known = (0,),
    axes: Known = (),
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Traced:
    pairs, axes = [(0, 0)] * x.ndim, normalize_axis_tuple(axes or range(x.ndim), x.ndim, "axes")
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        length = x.shape[axis] + before + after
        check(length >= 0, f"pads is {pads}; expected it to crop no more than there is")
        x = x[along(axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))]
        before = min(max(before, 0), length)
        pairs[axis] = before, length - x.shape[axis] - before
    if not any(map(any, pairs)):
        return x
    fill = np.ravel(value)[0].item() + 0 if mode == "constant" and np.size(value) else 0
    return primitive(PadDesc, {"src": x}, padding=pairs, mode=_PAD_MODES[mode], value=fill)


def _in_range(indices: Traced, dim: int) -> Traced:
    """Return indices from `-dim` to `dim - 1`. A constant out of that range is an error, and any other is clamped."""
    check(indices.node.dtype.is_integer, f"indices holds {indices.node.dtype}; expected integers")
    check(dim or not indices.size, "the axis is empty; expected elements to take")
    listed = given(indices)
    if listed is None:
        return apply("min", apply("max", indices, literal(-dim)), literal(dim - 1))
    for extreme in (listed.min(), listed.max()) if listed.size else ():
        as_int(extreme, "an index", -dim, dim - 1)
    return indices


def _gather(x: Traced, indices: Traced, *, axis: int = 0) -> Traced:
    axis = normalize_axis_index(axis, x.ndim)
    indices = _in_range(indices, x.shape[axis])
    if indices.node.number is None or indices.size != 1:
        return x.take(indices, axis)
    return x[along(axis, int(indices.node.number))].reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _gather_nd(x: Traced, indices: Traced, *, batch_dims: int = 0) -> Traced:
    """The indexed axes become one, after those of the batch."""
    batch = x.shape[: as_int(batch_dims, "batch_dims", 0, indices.ndim - 1)]
    end = batch_dims + as_int(indices.shape[-1], "the length of an index", 1, x.ndim - batch_dims)
    check(indices.shape[:batch_dims] == batch, f"indices has shape {indices.shape}; expected the batch {batch}")
    check_host_size(math.prod(batch), "the batch")
    flat = literal(np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - batch_dims)))
    for position, dim in enumerate(x.shape[batch_dims:end]):
        flat = flat * dim + _in_range(indices[..., position], dim) % dim
    return x.reshape(math.prod(x.shape[:end]), *x.shape[end:]).take(flat, 0)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": flatten,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda x: literal(x.size, DataType.s64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
