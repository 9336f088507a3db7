"""The planner for softmax/slabs.cu: short rows of dense tensors, regrouped in shared memory."""

import math
from collections.abc import Iterator

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch, Plan
from primdesc.cuda.softmax import teams
from primdesc.cuda.softmax.vectors import full_width, widest
from primdesc.cuda.softmax.view import (
    VECTOR_BYTES,
    arithmetic,
    by_rows,
    data_tensors,
    digits_field,
    inputs,
    log2_above,
    row_count,
    tensor_fields,
)
from primdesc.cuda.steps import chain
from primdesc.problems import SoftmaxProblem, Tensor

_CAPACITIES = (4, 8, 13, 17, 21, 25, 33)  # elements in the registers of a thread
_THREADS = 128
_TILE_BYTES = 14000
_MAX_LANES = 32
_MAX_TILE_BYTES = 48 * 1024


def plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """SWEEP"""
    view = by_rows(problem)
    length, columns = view.input.dims[0], _columns(view.input)
    for tensor in data_tensors(view):
        require(_is_slabs(tensor, columns), f"{tensor.name} is blocked, has gaps, or differs in layout from the input")
    require(not widest(view).columns or widest(view).width < full_width(view), "SWEEP")
    longest = _CAPACITIES[-1] * _MAX_LANES
    require(length <= longest, f"rows have {length} elements, and it takes at most {longest}")
    narrowest = min(tensor.dtype.itemsize for tensor in data_tensors(view))
    unit = columns * VECTOR_BYTES // math.gcd(VECTOR_BYTES, length * columns * narrowest)  # rows in whole vectors
    row_bytes = length * sum(tensor.dtype.itemsize for tensor in inputs(view))
    require(unit * row_bytes <= _MAX_TILE_BYTES, f"a tile needs {unit * row_bytes} bytes, over {_MAX_TILE_BYTES}")
    fallback = teams.unaligned_plan(view, device)
    fewest = 1 << log2_above(-(-length // _CAPACITIES[-1]))
    for lanes in (fewest, 2 * fewest):
        for tile in (_TILE_BYTES, 8192, 24000):
            if lanes <= _MAX_LANES:
                rows = max(1, round(tile * lanes / (row_bytes * _THREADS))) * _THREADS // lanes
                rows = max(1, rows // unit) * unit
                yield Plan("", (_launch(view, lanes, rows),), f"{lanes}x{rows}", fallback=fallback)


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
    sizes = [tile_rows * length * tensor.dtype.itemsize for tensor in data_tensors(view)]
    output_offset = 0 if sizes[0] == sizes[-1] else sum(sizes[:-1])
    run = length if lanes == 1 else -(-length // lanes) | 1  # odd, so that lanes start in different banks
    config = arithmetic(view) | {
        "threads": _THREADS,
        "capacity": next(capacity for capacity in _CAPACITIES if capacity >= run),
        "columns": columns > 1,
    }
    steps = chain(view.steps, view.math)
    params = tensor_fields(view, VECTOR_BYTES) | {
        "digits": digits_field(view.output.dims[1:]),
        "rows": fields.s64(rows),
        "columns": fields.divisor(columns, 32),
        "length": fields.s32(length),
        "tile_rows": fields.s32(tile_rows),
        "run": fields.s32(run),
        "log_lanes": fields.s32(log2_above(lanes)),
        "forward_dst_offset": fields.s32(sizes[0]),
        "output_offset": fields.s32(output_offset),
    }
    return KernelLaunch(
        "softmax/slabs.cu",
        config,
        params | steps.params,
        -(-rows // tile_rows),
        headers=("softmax/digits.cuh",),
        functions=(steps.function,),
        shared_bytes=max(sum(sizes[:-1]), output_offset + sizes[-1]),
    )
