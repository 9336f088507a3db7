"""Reordering a stored tensor on the CPU, in slabs of the result's slowest axis.

Where that is the source's slowest axis too, the source is read in slabs as well, and a tensor of any size takes
little memory. Otherwise the source is held whole.
"""

import math
from collections.abc import Iterator

import numpy as np

from primdesc import layouts
from primdesc.base.dtypes import Array
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine, Stream
from primdesc.files.conversion import converted, refusal
from primdesc.files.selection import Change
from primdesc.files.tensors import Stored, spelled
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory
from primdesc.ops.reorder.desc import ReorderDesc

SLAB_BYTES = 1 << 24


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
    engine = Engine("cpu")
    stream = Stream(engine)
    axis = _slowest_axis(dst)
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
        primitive.execute(stream, src=Memory(part, engine, piece), dst=result)
        moved = result.buffer.view(piece.dtype)
        dropped -= int(np.count_nonzero(moved)) if checks_padding else 0
        yield moved
    if dropped:
        raise refusal(tensor.header.name, f"dims {spelled(src.dims)} drop {dropped} values other than 0 as padding")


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
