"""The planners of kernels/map/copy.cu and direct.cu, whose threads move elements straight from memory to memory."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.map.loops import Nest, converting_launch, layout_field, nest_of, varying_operands
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.problem import CopyProblem

_MAX_VECTORS = 2**31 - 2**16  # they are numbered in 32 bits, those of the last block too
# Measured on an H200.
_THREADS, _LOADS_IN_FLIGHT = 128, 2
_MIN_RUN_BYTES = 128


def copy_plans(problem: CopyProblem, device: DeviceInfo, any_scalars: bool = False) -> Iterator[Plan]:
    """Yield the plan for tensors that have the same long runs, with 16 bytes of the wider type in a vector.

    With `any_scalars` it takes every operand of one element, and not only scales and zero points.
    """
    source, target = problem.input, problem.output
    require(target.size, f"dims are {target.dims}; there is nothing to copy")
    require(problem.spatial_remap is None, "spatial_remap is given; a copy keeps positions")
    varying = " and ".join(each.name for each in varying_operands(problem) if not (any_scalars and each.size == 1))
    require(not varying, f"the values of {varying} vary; a copy takes one scale or zero point of each kind")
    nest = nest_of(problem, ())
    require(not nest.limits, f"dims {target.dims} end inside a block; a copy needs whole blocks")
    run, *others = nest.loops
    narrow, wide = sorted((source.dtype.itemsize, target.dtype.itemsize))
    width = VECTOR_BYTES // wide
    run_bytes = run.size * narrow if run.strides == (1, 1) else narrow
    require(
        run.strides == (1, 1) and (run_bytes >= _MIN_RUN_BYTES or not others),
        f"src and dst share runs of {run_bytes} bytes; a copy needs {_MIN_RUN_BYTES}",
    )
    require(
        all(stride % width == 0 for loop in others for stride in loop.strides),
        f"runs start inside vectors; a copy needs strides that are multiples of {width}",
    )
    yield replace(_plan(problem, nest, width), fallback=_plan(problem, nest, 1))


def _plan(problem: CopyProblem, nest: Nest, width: int) -> Plan:
    run, *others = nest.loops
    run_vectors = ceil_div(run.size, width)
    vectors = run_vectors * math.prod(loop.size for loop in others)
    require(vectors <= _MAX_VECTORS, f"there are {problem.output.size} elements; a copy takes up to {_MAX_VECTORS}")
    config = {"threads": _THREADS, "width": width, "loads_in_flight": _LOADS_IN_FLIGHT}
    params = {
        "vectors": fields.s32(vectors),
        "run_vectors": fields.divisor(run_vectors, 32),
        "run_length": fields.s64(run.size),
        "runs": layout_field(others, "s64", 2),
    }
    blocks = ceil_div(vectors, _THREADS * _LOADS_IN_FLIGHT)
    launch = converting_launch(problem, (width, width), "map/copy.cu", config, params, blocks)
    return Plan(f"runs of {run.size} elements, {width} at a time.", (launch,))


def direct_plans(problem: CopyProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan with one thread for each output element, which takes every copy."""
    remap = problem.spatial_remap or ()
    config: dict[str, Constant] = {
        "Math": problem.math,
        "rank": len(problem.output.dims),
        "remaps": bool(remap),
        "keeps_bits": problem.keeps_bits,
    }
    params = {
        "walk": fields.walk(problem.output),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(problem.output),
        "remap": fields.pointer("remap" if remap else None, "s64"),
    }
    expressions = lower(problem.prologue, problem.math, "evaluate_prologue"), lower(problem.epilogue, problem.math)
    launches = launch("map/direct.cu", device, problem.output.padded_size, config, params, expressions=expressions)
    constants = {"remap": struct.pack(f"{len(remap)}q", *remap)} if remap else {}
    yield Plan("one thread for each output element.", launches, constants=constants)
