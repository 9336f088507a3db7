"""Which convolutions the gathered GEMM takes, and the launches around it."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

from primdesc.base.dtypes import DataType
from primdesc.cuda.gemm.gathered.costs import costs_for
from primdesc.cuda.gemm.gathered.planner import Planner
from primdesc.cuda.gemm.ranking import GAPS_BYTES, NOTHING, ranked
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, Unsupported, require
from primdesc.ops.convolution.cuda import direct, limits
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.gathered.gemms import as_gemm
from primdesc.ops.convolution.cuda.groups import group_inputs
from primdesc.ops.convolution.cuda.zero_point import zero_point_sums
from primdesc.ops.convolution.problem import ConvProblem

_FEWEST_COLUMNS = 8  # that a tile multiplies


def mma_plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on tensor cores, by mma.sync, fastest first."""
    dtype = limits.factors(conv)[0].dtype
    require(
        _suits_tensor_cores(conv),
        f"the inputs are {dtype} with fpmath {conv.fpmath}; mma.sync takes f16, bf16, int8, or f32 with fpmath tf32",
    )
    yield from _plans(conv, device, tensor_cores=True)


def fma_plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on CUDA cores, fastest first."""
    yield from _plans(conv, device, tensor_cores=False)


def unaligned_plan(conv: ConvProblem, device: DeviceInfo) -> Plan:
    """Return the fastest plan that asks no alignment of any tensor, for the fallback of another family."""
    # A fallback's scratchpad is reported with every plan, so only backward weights, which must, splits K.
    return _unaligned_plan(conv, device, _suits_tensor_cores(conv), conv.direction == "backward_weights")


@lru_cache(maxsize=8)
def _unaligned_plan(conv: ConvProblem, device: DeviceInfo, tensor_cores: bool, may_split: bool) -> Plan:
    with contextlib.suppress(Unsupported):
        for plan in _plans(conv, device, tensor_cores, aligned=False):
            if isinstance(plan, Plan) and (may_split or not plan.temporaries):
                return plan
    return next(direct.plans(conv, device))


def _plans(conv: ConvProblem, device: DeviceInfo, tensor_cores: bool, aligned: bool = True) -> Iterator[Plan | Bound]:
    _require_legal(conv, tensor_cores)
    dtype, share = limits.factors(conv)[0].dtype, _fewest_multiply_adds(conv) / device.sm_count
    yield Bound(costs_for(dtype, tensor_cores, device).lower_bound(share, dtype.itemsize))

    gemm, (offsets, table) = as_gemm(conv), zero_point_sums(conv, device)
    planner = Planner(replace(gemm, target=replace(gemm.target, sum_offsets=offsets)), device, tensor_cores, aligned)
    bias, limit = bias_gradient(conv, device) if conv.diff_bias else NOTHING, limits.scratchpad_limit(conv)
    room = limit - table.scratchpad_bytes - bias.scratchpad_bytes - GAPS_BYTES
    candidates = (each._replace(before=table, after=bias) for each in planner.candidates(room))
    if aligned and not isinstance(conv, limits.ProblemOnCopies):
        yield from ranked(candidates, device, limit, partial(_unaligned_plan, conv, device, tensor_cores, True))
    else:
        yield from ranked(candidates, device, limit)


def _fewest_multiply_adds(conv: ConvProblem) -> float:
    """Count those that any tiling does, without making the GEMM."""
    if conv.direction == "backward_weights":
        return conv.flops / 2
    phases = math.prod(conv.window.strides) if conv.direction == "backward_data" else 1
    idle = max(_FEWEST_COLUMNS * conv.groups / conv.output.dims[1] / phases, 1)
    return conv.output.size * group_inputs(conv) * conv.window.taps / phases * idle


def _suits_tensor_cores(conv: ConvProblem) -> bool:
    dtype = limits.factors(conv)[0].dtype
    is_tf32 = dtype == DataType.f32 and conv.fpmath in ("tf32", "any")
    return dtype in limits.HALF_TYPES or is_tf32 or conv.weights.dtype == DataType.s8


def _require_legal(conv: ConvProblem, tensor_cores: bool) -> None:
    a, b = limits.factors(conv)
    require(
        tensor_cores or a.dtype in (DataType.f32, DataType.f64) or b.dtype == DataType.s32,
        f"{a.name} is {a.dtype}, and the kernel takes f32 or f64",
    )
    is_int8 = b.dtype == DataType.s8
    require(a.dtype == b.dtype or is_int8, f"{a.name} is {a.dtype} and {b.name} is {b.dtype}; give both one type")
    sums = DataType.s32 if is_int8 else DataType.f32 if tensor_cores else a.dtype
    require(conv.accumulator == sums, f"{conv.output.name} needs sums in {conv.accumulator}, and these are in {sums}")
    limits.require_zero_padding(conv)
    limits.require_countable(conv)
    for tensor in (a, b):
        require(not tensor.blocks, f"{tensor.name} has a blocked layout; use a plain one")
