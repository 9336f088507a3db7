"""The planners of kernels/reduce/lanes.cu and slabs.cu, which hold a short row in the registers of a few lanes."""

import math
from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.cuda.reduce.rows import Rows, ceil_log2, widest
from primdesc.cuda.reduce.staged import unaligned_plan
from primdesc.ir.implementation import require

_THREADS = 128
# Measured on an H200. A short row has a lane for each vector, and a thread takes two rows; a longer one shares.
_SHORT_VECTORS, _SHORT_ROWS = 16, 2
_LONG_SLOTS = 4

_CAPACITIES = (4, 8, 13, 17, 21, 25, 33)  # elements in the registers of a thread; each is a kernel
_TILE_BYTES = 12 * 1024  # of one tensor, measured on an H200
_MAX_TILE_BYTES = 72 * 1024  # of all, which leaves room for other blocks on the SM


def lanes_plans(rows: Rows, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan for rows of whole vectors, whose kernel depends on the length only through whether it is short."""
    width, padded_length = rows.full_width, rows.output.padded_dims[0]
    is_whole = all((t.padded_dims[0] if t.blocks else rows.length) % width == 0 for t in rows.tensors)
    require(
        is_whole and widest(rows).start_rows,
        f"rows of {rows.length} elements must be runs of whole, aligned vectors of {width}",
    )
    vectors = padded_length // width
    most = _SHORT_VECTORS if rows.inputs[0].blocks else WARP * _LONG_SLOTS  # many lanes would scatter over the blocks
    require(vectors <= most, f"rows have {vectors * width} elements, and it takes at most {most * width}")
    slots, thread_rows = (1, _SHORT_ROWS) if vectors <= _SHORT_VECTORS else (_LONG_SLOTS, 1)
    log_lanes = ceil_log2(ceil_div(vectors, slots))
    masks = padded_length != rows.length or not rows.reduction.input_holds_neutral
    config = {"threads": _THREADS, "width": width, "slots": slots, "rows": thread_rows, "masks": masks}
    params = {
        "rows": fields.s64(rows.count),
        "length": fields.s32(rows.length),
        "padded_length": fields.s32(padded_length),
        "log_lanes": fields.s32(log_lanes),
    }
    blocks = ceil_div(rows.count << log_lanes, _THREADS * thread_rows)
    launch = rows.launch("reduce/lanes.cu", config, params, blocks, width)
    summary = f"{1 << log_lanes} lanes on each row, which is read once, in vectors of {width}, and stays in registers."
    yield Plan(summary, (launch,), fallback=unaligned_plan(rows, device))


def slabs_plans(rows: Rows, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan for dense rows: as few lanes on each as can hold it, and equally many rows for each thread."""
    source, length, longest = rows.inputs[0], rows.length, _CAPACITIES[-1] * WARP
    columns = source.dims[1] if source.strides[1] == 1 else 1  # the rows in a slab
    require(length <= longest, f"rows have {length} elements, and it takes at most {longest}")
    dims = rows.output.dims
    dense = dense_strides(dims, (*range(len(dims) - 1, 1, -1), *((0, 1) if columns > 1 else (1, 0))))
    for tensor in rows.tensors:
        is_slabs = not tensor.blocks and tensor.broadcast().strides == dense
        require(is_slabs, f"{tensor.name} is blocked, has gaps, or differs in layout from the input")
    vectors = widest(rows)
    suits_vectors = 2 * vectors.width >= rows.full_width if vectors.columns else vectors.start_rows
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
