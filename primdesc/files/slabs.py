"""Reordering and converting a stored tensor on the CPU, and refusing to lose more than the rounding of floats.

The result is made in slabs of its slowest axis. Where that is the source's slowest axis too, the source is read in
slabs as well, and a tensor of any size takes little memory. Otherwise the source is held whole.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from primdesc import layouts
from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import InvalidArgumentError
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine, Stream
from primdesc.files.selection import Change
from primdesc.files.tensors import Stored, spelled
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory
from primdesc.ops.reorder.copying import reorder
from primdesc.ops.reorder.desc import ReorderDesc

SLAB_BYTES = 1 << 24
CHUNK_ELEMENTS = 1 << 18

# Rounding to e5m2, the coarsest type, moves a value by at most 1/9 of itself. So only underflow gets past this.
_MAX_RELATIVE_ERROR = 1 / 8
# A few large values can hide the loss of all the rest. Trained weights have dead channels, though: f16 turns 43% of one
# tensor of timm's ResNet-50 to 0.
_MAX_SHARE_ZEROED = 0.9


def reordered(tensor: Stored, change: Change, allows_loss: bool) -> Iterator[Array]:
    """Make the result in consecutive flat pieces. Unless that is allowed, a loss of data raises on the way."""
    pieces = _moved(tensor, change, allows_loss)
    return converted(tensor.header.name, pieces, change.target.desc.dtype, allows_loss) if change.converts else pieces


def _moved(tensor: Stored, change: Change, allows_loss: bool) -> Iterator[Array]:
    """Change the layout alone, and keep every bit of every element."""
    src, remap = change.source.desc, _relative_remap(change)
    dst = change.target.desc.like(dtype=src.dtype)
    if not src.nbytes:
        return
    engine, axis = Engine("cpu"), _slowest_axis(dst)
    if axis is None or (remap and axis >= 2):
        axis, step = 0, dst.dims[0]
    else:
        step = _slab_size(src, dst, axis)
    streams = _slowest_axis(src) == axis
    held = src.like(_with(src.dims, axis, step)) if streams else src
    pieces = tensor.values(held.nbytes // held.dtype.itemsize)
    checks_padding = src.padded_dims != src.dims and not allows_loss
    dropped = 0  # the values other than 0 that were read, less those that were written

    for start in range(0, dst.dims[axis], step):
        if streams or start == 0:
            piece = next(pieces)
            dropped += int(np.count_nonzero(piece)) if checks_padding else 0
        dims = _with(dst.dims, axis, min(step, dst.dims[axis] - start))
        part = src.like(dims) if streams else src.submemory(dims, _with((0,) * src.ndims, axis, start))
        result = Memory(dst.like(dims), engine)
        primitive = Primitive(ReorderDesc(engine, src=part, dst=result.desc, spatial_remap=remap))
        primitive.execute(Stream(engine), src=Memory(part, engine, piece), dst=result)
        moved = result.buffer.view(piece.dtype)
        dropped -= int(np.count_nonzero(moved)) if checks_padding else 0
        yield moved
    if dropped:
        raise _refusal(tensor.header.name, f"dims {spelled(src.dims)} drop {dropped} values other than 0 as padding")


def _slowest_axis(desc: MemoryDesc) -> int | None:
    """Return the axis along which whole blocks are consecutive runs of memory, if there is one."""
    if desc.leading_block:
        return None
    return next((outer.axis for outer in layouts.physical_axes(desc)[: desc.ndims] if outer.size > 1), None)


def _slab_size(src: MemoryDesc, dst: MemoryDesc, axis: int) -> int:
    """Return the indices of `axis` in a slab: whole blocks of both layouts, and about `SLAB_BYTES`."""
    unit = math.lcm(*(desc.require_layout("the tensor").tag.block_size(axis) for desc in (src, dst)))
    index_bytes = max(desc.nbytes // desc.padded_dims[axis] for desc in (src, dst))
    return min(max(SLAB_BYTES // (unit * index_bytes), 1) * unit, dst.dims[axis])


def _relative_remap(change: Change) -> Ints | None:
    """Return the gather table that undoes the source's remap and applies the target's."""
    before, after = change.source.spatial_remap, change.target.spatial_remap
    if before is None:
        return after
    undo = np.argsort(before).tolist()
    return tuple(undo if after is None else (undo[position] for position in after))


def _with(values: Ints, axis: int, value: int) -> Ints:
    return (*values[:axis], value, *values[axis + 1 :])


def converted(name: str, pieces: Iterable[Array], dtype: DataType, allows_loss: bool) -> Iterator[Array]:
    """Convert the flat pieces of the tensor `name`. Underflow is judged on all of it, after the last piece."""
    totals = np.zeros(4)
    for piece in pieces:
        for start in range(0, piece.size, CHUNK_ELEMENTS):
            values = piece[start : start + CHUNK_ELEMENTS]
            with np.errstate(all="ignore"):
                result = reorder(values, MemoryDesc(values.shape, dtype)).buffer
                if not allows_loss:
                    _check_each_value(name, values, result, dtype)
                    totals += _underflow(values, result)
            yield result
    magnitude, error, nonzero, zeroed = totals
    too_small = f"its values are too small for {dtype}"
    if zeroed > _MAX_SHARE_ZEROED * nonzero:
        raise _refusal(name, f"{too_small}, which turns {zeroed:.0f} of the {nonzero:.0f} that are not 0 to 0")
    if error > _MAX_RELATIVE_ERROR * magnitude:
        raise _refusal(name, f"{too_small}, which changes them by {error / magnitude:.0%} of their mean magnitude")


def _underflow(values: Array, result: Array) -> tuple[Any, ...]:
    """Total the finite values: their magnitudes, their errors, those that are not 0, and those that have become 0."""
    before, after = values.astype(np.float64), result.astype(np.float64)
    finite = np.isfinite(before)
    magnitude, error = np.abs(before).sum(where=finite), np.abs(after - before).sum(where=finite)
    return magnitude, error, np.count_nonzero(finite & (before != 0)), np.count_nonzero((after == 0) & (before != 0))


def _check_each_value(name: str, values: Array, result: Array, dtype: DataType) -> None:
    """Refuse a value that changed. Only between two float types may a finite one be rounded."""
    if _is_integer(values) and _is_integer(result):
        kept = values == result
    elif _is_integer(values):
        kept = _equal(values, result.astype(np.float64))
    elif _is_integer(result):
        kept = _equal(result, values.astype(np.float64))
    else:
        before, after = values.astype(np.float64), result.astype(np.float64)
        kept = (np.isfinite(before) & np.isfinite(after)) | (before == after) | (np.isnan(before) & np.isnan(after))
    if not kept.all():
        first = kept.argmin()
        becomes = result[first].item()  # in full: its own type's shortest form can look like the value that it replaces
        raise _refusal(name, f"its value {values[first]!s} becomes {becomes} in {dtype}")


def _equal(integers: Array, floats: Array) -> Array:
    """Compare exactly. NumPy's own comparison would first round the integers to f64."""
    largest = 1 if integers.dtype.kind == "b" else np.iinfo(integers.dtype).max
    is_in_range = floats < float(largest + 1)
    equal: Array = is_in_range & (floats == integers) & (floats.astype(integers.dtype) == integers)
    return equal


def _is_integer(values: Array) -> bool:
    return values.dtype.kind in "biu"


def _refusal(name: str, loss: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name!r} would lose data: {loss}. Nothing was written; --allow-loss accepts the loss")
