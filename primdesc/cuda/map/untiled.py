"""The planner of kernels/map/copy.cu, whose threads move elements straight from memory to memory."""

import math
import struct
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.map.direct import or_direct
from primdesc.cuda.map.loops import MAX_MODES, layout_field
from primdesc.cuda.map.operands import Map, map_launch, map_of
from primdesc.cuda.map.walks import THREADS, Walk, choose_walk, full_width
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.modes import Mode, coalesce
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Tensor

_MIN_RUN_BYTES = 128  # where the tensors lie in different orders. Measured on an H200
_MIN_UNALIGNED_RUN_BYTES = 32
_NO_LOOKUP = Field("NoLookup", bytes(4), 4)


class Lookup(NamedTuple):
    """Indices, broadcast like an operand, each of which picks one of the input's `rows`, or else gives zeros."""

    indices: Tensor
    rows: int
    row_stride: int


def copy_plans(
    problem: CopyProblem, device: DeviceInfo, max_width: int = VECTOR_BYTES, is_light: bool = False
) -> Iterator[Plan]:
    """Yield the plan for large tensors that lie in one order, or that have the same long runs.

    An expression that `is_light` gets no more loads in flight than a plain copy.
    """
    map = _checked_map(problem)
    width = full_width(map)
    transposed = [column for column in range(map.column_count) if map.is_transposed(column)]
    if transposed:
        _require_runs(map, transposed, _MIN_RUN_BYTES)
    walk = choose_walk(map, device, min(width, max_width), is_light)
    if walk.width < min(width, map.problem.output.size):
        require(not transposed, f"runs start inside vectors; a copy needs strides that are multiples of {width}")
        _require_runs(map, transposed, _MIN_UNALIGNED_RUN_BYTES)
    yield _plan(map, device, walk)


def plan_untiled(
    problem: CopyProblem, device: DeviceInfo, max_width: int = VECTOR_BYTES, lookup: Lookup | None = None
) -> Plan:
    """Return the plan of the same kernel however short the runs are. Strides may be negative.

    With a lookup, the problem has no expression, and its input is the first row, broadcast along the indices' axes.
    """
    map = _checked_map(problem, lookup)
    width = math.gcd(full_width(map), max_width, lookup.row_stride if lookup else 0)
    return _plan(map, device, choose_walk(map, device, width, has_lookup=bool(lookup)), lookup)


def _require_runs(map: Map, transposed: list[int], least_bytes: int) -> None:
    """Refuse unless the tensors that are full or transposed have contiguous runs of this length in common."""
    large = [column for column in range(map.column_count) if map.is_full(column) or column in transposed]
    run, *_ = coalesce(Mode(loop.size, tuple(loop.strides[column] for column in large)) for loop in map.nest.loops)
    itemsize = min(t.dtype.itemsize for t, column in zip(map.tensors, map.columns, strict=True) if column in large)
    run_bytes = itemsize * (run.size if set(run.strides) == {1} else 1)
    require(run_bytes >= least_bytes, f"the tensors share runs of {run_bytes} bytes; a copy needs {least_bytes}")


def _checked_map(problem: CopyProblem, lookup: Lookup | None = None) -> Map:
    dims = problem.output.dims
    require(problem.output.size, f"dims are {dims}; there is nothing to copy")
    require(problem.spatial_remap is None, "spatial_remap is given; a copy keeps positions")
    map = map_of(problem, extra=[lookup.indices] if lookup else [])
    require(not map.nest.limits, f"dims {dims} end inside a block; a copy needs whole blocks")
    return map


def _plan(map: Map, device: DeviceInfo, walk: Walk, lookup: Lookup | None = None) -> Plan:
    loops, columns, is_flat = map.nest.loops, map.column_count, len(map.nest.loops) == 1
    inner, walked, outer = loops[: walk.loop], loops[walk.loop], loops[walk.loop + 1 :]
    chunk_vectors = walk.chunk_length // walk.width
    threads = chunk_vectors * walk.spans * math.prod(loop.size for loop in outer)
    require(threads <= MAX_COUNT, f"there are {map.problem.output.size} elements; a copy has up to {MAX_COUNT} threads")
    last_steps, last_rest = divmod(walked.size - (walk.spans - 1) * walk.steps * walk.chunk_steps, walk.chunk_steps)
    picks = _NO_LOOKUP
    if lookup:
        data = struct.pack("3q", 0, lookup.rows, lookup.row_stride)
        picks = Field(f"Lookup<{lookup.indices.dtype}, {map.columns[-1]}>", data, argument=lookup.indices.name)
    chunk_strides = (stride * walk.chunk_steps for stride in walked.strides)
    config = {"threads": THREADS, "width": walk.width, "loads_in_flight": walk.loads_in_flight, "is_flat": is_flat}
    params = {
        "lookup": picks,
        "thread_count": fields.s32(threads),
        "chunk_vectors": fields.divisor(chunk_vectors, 32),
        "spans": fields.divisor(walk.spans, 32),
        "steps": fields.s32(walk.steps),
        "last_steps": fields.s32(last_steps),
        "last_length": fields.s32(last_rest * walk.chunk_length // walk.chunk_steps),
        "inner_loops": fields.s32(len(inner)),
        "chunk_strides": Field(f"Array<s32, {columns}>", struct.pack(f"{columns}i", *chunk_strides), 4),
        "walk_strides": Field(f"Array<s32, {columns}>", struct.pack(f"{columns}i", *walked.strides), 4),
        "loops": layout_field((*inner, *outer), "s32", columns, 1 if is_flat else MAX_MODES),
    }
    launches = (map_launch(map, walk.accesses, "map/copy.cu", config, params, ceil_div(threads, THREADS)),)
    summary = f"vectors of {walk.width} from memory to memory, {walk.steps} for each thread."
    if walk.width == 1:
        return Plan(summary, launches)
    unaligned = partial(plan_untiled, map.problem, device, 1, lookup)
    if not lookup:
        return Plan(summary, launches, fallback=or_direct(unaligned, map.problem, device))
    return Plan(summary, launches, fallback=unaligned())  # the direct kernel has no lookup, so a refusal must come now
