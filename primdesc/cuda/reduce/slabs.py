"""The planner of kernels/reduce/slabs.cu: short rows of dense tensors, regrouped in shared memory."""

import math
from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.cuda.reduce.rows import Rows, ceil_log2
from primdesc.cuda.reduce.staged import unaligned_plan
from primdesc.cuda.reduce.vectors import full_width, widest
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor

_THREADS = 128
_CAPACITIES = (4, 8, 13, 17, 21, 25, 33)  # elements in the registers of a thread; each is a kernel
_TILE_BYTES = 12 * 1024  # of one tensor, measured on an H200
_MAX_TILE_BYTES = 72 * 1024  # of all, which leaves room for other blocks on the SM


def plans(rows: Rows, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the one plan: as few lanes on a row as can hold it, and a tile that gives each thread equally many rows."""
    source, length, longest = rows.inputs[0], rows.length, _CAPACITIES[-1] * WARP
    columns = source.dims[1] if source.strides[1] == 1 else 1  # the rows in a slab
    require(length <= longest, f"rows have {length} elements, and it takes at most {longest}")
    for tensor in rows.tensors:
        require(_is_slabs(tensor, columns), f"{tensor.name} is blocked, has gaps, or differs in layout from the input")
    vectors = widest(rows)
    suits_vectors = 2 * vectors.width >= full_width(rows) if vectors.columns else vectors.start_rows
    require(not suits_vectors, "the layout suits vectors, so regrouping it would only cost time")

    itemsizes = [tensor.dtype.itemsize for tensor in rows.tensors]
    lanes = 1 << ceil_log2(ceil_div(length, _CAPACITIES[-1]))
    tile_rows = _nearest_multiple(_TILE_BYTES / (length * max(itemsizes)), _THREADS // lanes)
    whole_vectors = columns * VECTOR_BYTES // math.gcd(VECTOR_BYTES, length * columns * min(itemsizes))
    tile_rows = _nearest_multiple(tile_rows, whole_vectors)
    *read, written = (tile_rows * length * itemsize for itemsize in itemsizes)
    output_offset = 0 if written == read[0] else sum(read)  # the output overwrites an input that is as wide
    needed, most = max(sum(read), output_offset + written), min(_MAX_TILE_BYTES, device.shared_bytes)
    require(needed <= most, f"a tile of {tile_rows} rows needs {needed} bytes of shared memory; the limit is {most}")

    run = length if lanes == 1 else ceil_div(length, lanes) | 1  # odd, so that lanes start in different banks
    config = {"threads": _THREADS, "capacity": next(n for n in _CAPACITIES if n >= run), "columns": columns > 1}
    params = {
        "rows": fields.s64(rows.count),
        "columns": fields.divisor(columns, 32),
        "length": fields.s32(length),
        "tile_rows": fields.s32(tile_rows),
        "run": fields.s32(run),
        "log_lanes": fields.s32(ceil_log2(lanes)),
        "y_offset": fields.s32(read[0]),
        "output_offset": fields.s32(output_offset),
    }
    launch = rows.launch("reduce/slabs.cu", config, params, ceil_div(rows.count, tile_rows), VECTOR_BYTES, needed)
    summary = f"tiles of {tile_rows} rows are read once into shared memory, and {lanes} lanes take each row from there."
    yield Plan(summary, (launch,), fallback=unaligned_plan(rows, device))


def _nearest_multiple(value: float, unit: int) -> int:
    return max(1, round(value / unit)) * unit


def _is_slabs(tensor: Tensor, columns: int) -> bool:
    """Return whether the tensor is dense and unblocked, with `columns` rows interleaved."""
    order = [1, 0, *range(2, len(tensor.dims))] if columns > 1 else list(range(len(tensor.dims)))
    dense = (math.prod(tensor.dims[axis] for axis in order[:count]) for count in range(len(order)))
    fits = (tensor.dims[axis] == 1 or tensor.strides[axis] == stride for axis, stride in zip(order, dense, strict=True))
    return not tensor.blocks and all(fits)
