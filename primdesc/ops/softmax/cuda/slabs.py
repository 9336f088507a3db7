"""The planner for softmax/slabs.cu: short rows of dense tensors, regrouped in shared memory."""

import math
from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ops.softmax.cuda import teams
from primdesc.ops.softmax.cuda.tilings import WARP
from primdesc.ops.softmax.cuda.vectors import full_width, overhang, widest
from primdesc.ops.softmax.cuda.view import (
    arithmetic,
    by_rows,
    data_tensors,
    digits_field,
    log2_above,
    row_count,
    tensor_fields,
)
from primdesc.ops.softmax.problem import SoftmaxProblem

_THREADS = 128
_CAPACITIES = (4, 8, 13, 17, 21, 25, 33)  # elements in the registers of a thread; each is a kernel
_TILE_BYTES = 12 * 1024  # of one tensor, measured on an H200
_MAX_TILE_BYTES = 72 * 1024  # of all, which leaves room for other blocks on the SM


def plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """The one plan: as few lanes on a row as can hold it, and a tile that gives each thread equally many rows."""
    view = by_rows(problem)
    length, columns, longest = view.input.dims[0], _columns(view.input), _CAPACITIES[-1] * WARP
    require(length <= longest, f"rows have {length} elements, and it takes at most {longest}")
    for tensor in data_tensors(view):
        require(_is_slabs(tensor, columns), f"{tensor.name} is blocked, has gaps, or differs in layout from the input")
    require(not _suits_vectors(view), "the layout suits vectors, so regrouping it would only cost time")

    itemsizes = [tensor.dtype.itemsize for tensor in data_tensors(view)]
    lanes = 1 << log2_above(ceil_div(length, _CAPACITIES[-1]))
    rows = _nearest_multiple(_TILE_BYTES / (length * max(itemsizes)), _THREADS // lanes)
    whole_vectors = columns * VECTOR_BYTES // math.gcd(VECTOR_BYTES, length * columns * min(itemsizes))
    rows = _nearest_multiple(rows, whole_vectors)
    needed, most = _shared_memory(view, rows)[-1], min(_MAX_TILE_BYTES, device.shared_bytes)
    require(needed <= most, f"a tile of {rows} rows needs {needed} bytes of shared memory, and it takes at most {most}")
    summary = f"tiles of {rows} rows are read once into shared memory, and {lanes} lanes take each row from there."
    yield Plan(summary, (_launch(view, lanes, rows),), fallback=teams.unaligned_plan(view, device))


def _suits_vectors(view: SoftmaxProblem) -> bool:
    vectors = widest(view)
    if vectors.columns:
        return 2 * vectors.width >= full_width(view)
    return vectors.width == full_width(view) and overhang(view, vectors) == 0


def _nearest_multiple(value: float, unit: int) -> int:
    return max(1, round(value / unit)) * unit


def _shared_memory(view: SoftmaxProblem, tile_rows: int) -> tuple[int, int, int]:
    """Where the forward dst and the output start, and the bytes in all. The output replaces an input as wide."""
    *read, written = (tile_rows * view.input.dims[0] * tensor.dtype.itemsize for tensor in data_tensors(view))
    output_offset = 0 if written == read[0] else sum(read)
    return read[0], output_offset, max(sum(read), output_offset + written)


def _columns(tensor: Tensor) -> int:
    """Rows in a slab."""
    return tensor.dims[1] if tensor.strides[1] == 1 else 1


def _is_slabs(tensor: Tensor, columns: int) -> bool:
    order = [1, 0, *range(2, len(tensor.dims))] if columns > 1 else list(range(len(tensor.dims)))
    dense = (math.prod(tensor.dims[axis] for axis in order[:place]) for place in range(len(order)))
    fits = (tensor.dims[axis] == 1 or tensor.strides[axis] == stride for axis, stride in zip(order, dense, strict=True))
    return not tensor.blocks and all(fits)


def _launch(view: SoftmaxProblem, lanes: int, tile_rows: int) -> KernelLaunch:
    length, columns, rows = view.input.dims[0], _columns(view.input), row_count(view)
    forward_dst_offset, output_offset, shared_bytes = _shared_memory(view, tile_rows)
    run = length if lanes == 1 else ceil_div(length, lanes) | 1  # odd, so that lanes start in different banks
    config = arithmetic(view) | {
        "threads": _THREADS,
        "capacity": next(capacity for capacity in _CAPACITIES if capacity >= run),
        "columns": columns > 1,
    }
    lowered = lower(view.expression, view.math)
    params = tensor_fields(view, VECTOR_BYTES) | {
        "digits": digits_field(view.output.dims[1:]),
        "rows": fields.s64(rows),
        "columns": fields.divisor(columns, 32),
        "length": fields.s32(length),
        "tile_rows": fields.s32(tile_rows),
        "run": fields.s32(run),
        "log_lanes": fields.s32(log2_above(lanes)),
        "forward_dst_offset": fields.s32(forward_dst_offset),
        "output_offset": fields.s32(output_offset),
    }
    return KernelLaunch(
        "softmax/slabs.cu",
        config,
        params | lowered.params,
        ceil_div(rows, tile_rows),
        headers=("softmax/digits.cuh",),
        functions=(lowered.function,),
        shared_bytes=shared_bytes,
    )
