"""The planner of map/copy.cu."""

import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.map.conversion import conversion_of, varying_operands
from primdesc.cuda.map.digits import KernelDigit, Loops, digits_field, loops_of
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.copy import CopyProblem
from primdesc.ir.implementation import require

_MAX_VECTORS = 2**31 - 2**16  # they are numbered in 32 bits, those of the last block too
# Measured on an H200.
_THREADS, _LOADS_IN_FLIGHT = 128, 2
_MIN_RUN_BYTES = 128


def plans(problem: CopyProblem, device: DeviceInfo) -> Iterator[Plan]:
    """With 16 bytes of the wider type in a vector. Its fallback moves single elements."""
    source, target = problem.input, problem.output
    require(target.size, f"dims are {target.dims}; there is nothing to copy")
    require(problem.spatial_remap is None, "spatial_remap is given; a copy keeps positions")
    varying = " and ".join(operand.name for operand in varying_operands(problem))
    require(not varying, f"the values of {varying} vary; a copy takes one scale or zero point of each kind")
    loops = loops_of(problem, ())
    require(not loops.limits, f"dims {target.dims} end inside a block; a copy needs whole blocks")
    run, *others = loops.digits
    narrow, wide = sorted((source.dtype.itemsize, target.dtype.itemsize))
    width = VECTOR_BYTES // wide
    run_bytes = run.size * narrow if run.offsets == (1, 1) else narrow
    require(
        run.offsets == (1, 1) and (run_bytes >= _MIN_RUN_BYTES or not others),
        f"src and dst share runs of {run_bytes} bytes; a copy needs {_MIN_RUN_BYTES}",
    )
    require(
        all(offset % width == 0 for digit in others for offset in digit.offsets),
        f"runs start inside vectors; a copy needs strides that are multiples of {width}",
    )
    yield replace(_plan(problem, loops, width), fallback=_plan(problem, loops, 1))


def _plan(problem: CopyProblem, loops: Loops, width: int) -> Plan:
    run, *others = loops.digits
    run_vectors = ceil_div(run.size, width)
    vectors = run_vectors * math.prod(digit.size for digit in others)
    require(vectors <= _MAX_VECTORS, f"there are {problem.output.size} elements; a copy takes up to {_MAX_VECTORS}")
    conversion = conversion_of(problem, (width, width))
    config = {"threads": _THREADS, "width": width, "loads_in_flight": _LOADS_IN_FLIGHT, **conversion.config}
    params = {
        **conversion.params,
        "vectors": fields.s32(vectors),
        "run_vectors": fields.divisor(run_vectors, 32),
        "run_length": fields.s64(run.size),
        "runs": digits_field([KernelDigit(digit.size, digit.offsets) for digit in others], "s64", 2),
    }
    blocks, headers = ceil_div(vectors, _THREADS * _LOADS_IN_FLIGHT), ("map/digits.cuh", "map/operands.cuh")
    launch = KernelLaunch("map/copy.cu", config, params, blocks, headers, (conversion.function,))
    return Plan(f"runs of {run.size} elements, {width} at a time.", (launch,))
