"""The planner of kernels/map/direct.cu, which has a thread for each element and takes every map."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, Plan, deferred
from primdesc.ir.implementation import Unsupported
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints


class IndexMap(NamedTuple):
    """A struct that gives the input's position for each of the output's, as map/index_maps.cuh describes."""

    field: Field
    header: str = "map/index_maps.cuh"
    fill: bytes = b""  # an element of the output, for positions that have none in the input. By default it is zero


def plans(problem: CopyProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the one plan."""
    yield plan(problem, device)


def plan(problem: CopyProblem, device: DeviceInfo, index_map: IndexMap | None = None, origin: Ints = ()) -> Plan:
    """Return the plan for a copy, whose input may have other dims if there is an `index_map`.

    With an `origin`, the output is the part of its argument that starts at that position.
    """
    output, remap = problem.output, problem.spatial_remap or ()
    rank = len(output.dims)
    if remap:
        index_map = IndexMap(Field(f"SpatialRemap<{rank}>", bytes(8) + index(output.dims).data, argument="remap"))
    field, header, fill = index_map or IndexMap(Field("SamePosition", bytes(4), 4))
    config: dict[str, Constant] = {
        "Math": problem.math,
        "keeps_bits": problem.keeps_bits,
        "input_rank": len(problem.input.dims),
    }
    params = {
        "walk": fields.walk(output),
        "origin": index(origin or (0,) * rank),
        "index_map": field,
        "input": fields.tensor(problem.input),
        "output": fields.tensor(output),
        "fill": Field(str(output.dtype), fill or bytes(output.dtype.itemsize), output.dtype.itemsize),
    }
    expressions = lower(problem.prologue, problem.math, "evaluate_prologue"), lower(problem.epilogue, problem.math)
    launches = grid_stride.launch("map/direct.cu", device, output.padded_size, config, params, (header,), expressions)
    constants = {"remap": index(remap).data} if remap else {}
    return Plan("one thread for each output element.", launches, constants=constants)


def index(values: Ints) -> Field:
    """Return the kernel's `Index`."""
    return Field(f"Index<{len(values)}>", struct.pack(f"{len(values)}q", *values))


def or_direct(make: Callable[[], Plan], problem: CopyProblem, device: DeviceInfo) -> Plan:
    """Return a fallback that is planned on first use: that of `make`, or if it refuses, the direct kernel."""

    def first_that_runs() -> Plan:
        try:
            return make()
        except Unsupported:
            return plan(problem, device)

    return deferred(first_that_runs)
