"""The planner for softmax/slabs.cu: short rows of dense tensors, regrouped in shared memory."""

import math
from collections.abc import Iterator

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch, Plan
from primdesc.cuda.softmax import teams
from primdesc.cuda.softmax.vectors import full_width, overhang, widest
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

_CAPACITIES = (4, 8, 12, 16, 20, 24, 32)  # elements in the registers of a thread
_MAX_LANES = 32
_MAX_TILE_BYTES = 48 * 1024


def plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """SWEEP"""
    view = by_rows(problem)
    length, columns = view.input.dims[0], _columns(view.input)
    for tensor in data_tensors(view):
        require(_is_slabs(tensor, columns), f"{tensor.name} is blocked, has gaps, or differs in layout from the input")
    longest = _CAPACITIES[-1] * _MAX_LANES
    require(length <= longest, f"rows have {length} elements, and it takes at most {longest}")
    narrowest = min(tensor.dtype.itemsize for tensor in data_tensors(view))
    unit = columns * VECTOR_BYTES // math.gcd(VECTOR_BYTES, length * columns * narrowest)  # rows in whole vectors
    row_bytes = length * sum(tensor.dtype.itemsize for tensor in inputs(view))
    require(unit * row_bytes <= _MAX_TILE_BYTES, f"a tile needs {unit * row_bytes} bytes, over {_MAX_TILE_BYTES}")
    require(length <= 256 and (widest(view).width < full_width(view) or overhang(view, widest(view))), "SWEEP")
    fallback = teams.unaligned_plan(view, device)
    for most in (32, 16):
        lanes = 1 << log2_above(-(-length // most))
        for threads in (128, 256):
            for tile in (8192, 16384, 32768):
                if lanes > 32:
                    continue
                group = threads // lanes
                rows = max(1, round(tile / (row_bytes * group))) * group
                rows = max(1, rows // unit) * unit
                launch = _launch(view, threads, lanes, rows)
                yield Plan("", (launch,), f"{threads}t_{lanes}x{rows}", fallback=fallback)


def _columns(tensor: Tensor) -> int:
    """Rows in a slab."""
    return tensor.dims[1] if tensor.strides[1] == 1 else 1


def _is_slabs(tensor: Tensor, columns: int) -> bool:
    order = [1, 0, *range(2, len(tensor.dims))] if columns > 1 else list(range(len(tensor.dims)))
    dense = (math.prod(tensor.dims[axis] for axis in order[:place]) for place in range(len(order)))
    fits = (tensor.dims[axis] == 1 or tensor.strides[axis] == stride for axis, stride in zip(order, dense, strict=True))
    return not tensor.blocks and all(fits)


def _launch(view: SoftmaxProblem, threads: int, lanes: int, tile_rows: int) -> KernelLaunch:
    length, columns, rows = view.input.dims[0], _columns(view.input), row_count(view)
    sizes = [tile_rows * length * tensor.dtype.itemsize for tensor in data_tensors(view)]
    output_offset = 0 if sizes[0] == sizes[-1] else sum(sizes[:-1])
    config = arithmetic(view) | {
        "threads": threads,
        "capacity": next(capacity for capacity in _CAPACITIES if capacity * lanes >= length),
        "columns": columns > 1,
        "unit_step": columns * lanes == 1,
    }
    steps = chain(view.steps, view.math)
    params = tensor_fields(view, VECTOR_BYTES) | {
        "digits": digits_field(view.output.dims[1:]),
        "rows": fields.s64(rows),
        "columns": fields.divisor(columns, 32),
        "length": fields.s32(length),
        "tile_rows": fields.s32(tile_rows),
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
