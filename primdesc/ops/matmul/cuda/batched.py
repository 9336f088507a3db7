"""A batch of products on the shared GEMM. A factor that it cannot read where it lies is first copied."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.cost.model import Costs
from primdesc.cuda.gemm.gathered import gemm as gathered
from primdesc.cuda.gemm.gathered.planner import Planner
from primdesc.cuda.gemm.ranking import GAPS_BYTES, NOTHING, Candidate, ranked
from primdesc.cuda.gemm.wgmma import schedules
from primdesc.cuda.gemm.wgmma.gemm import Gemm
from primdesc.cuda.gemm.wgmma.pipeline import SLICE
from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.cuda.plan.tensor_map import TiledMap, in_place, temporary
from primdesc.ir.implementation import Bound, require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.products import can_merge, merged
from primdesc.ops.matmul.cuda import direct
from primdesc.ops.matmul.cuda.axes import batch_target
from primdesc.ops.matmul.problem import MatmulProblem

_HALVES = (DataType.f16, DataType.bf16)
_SPLITS_BYTES = 64 * 10**6  # the most that partial sums may take

# The axes of a tensor map, innermost first, over matrices (batch, outer, K).
_K_INNERMOST: list[Ints] = [(2,), (1,), (0,)]
_TRANSPOSED: list[Ints] = [(1,), (2,), (0,)]


class Factors(NamedTuple):
    """src as (batch or 1, M, K), the weights as (batch or 1, N, K), and the copies that make them so."""

    a: Tensor
    b: Tensor
    copies: Plan


def wgmma_plans(problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans of kernels/matmul/wgmma.cu, fastest first."""
    require(device.sm == 90, f"wgmma needs sm_90, and the device is sm_{device.sm}")
    is_fp8 = problem.src.dtype.is_fp8 and problem.weights.dtype.is_fp8 and problem.accumulator == DataType.f32
    dtype = None if is_fp8 else _tensor_core_type(problem)
    target, (a, b, copies) = batch_target(problem), _factors(problem, dtype, _suits_tma, device)
    transposed = not _has_k_innermost(a), not _has_k_innermost(b)
    a_axes, b_axes = (_TRANSPOSED if each else _K_INNERMOST for each in transposed)
    a_map, b_map = in_place(a, a_axes), in_place(b, [b_axes[0], (), *b_axes[1:]])  # B has one run
    assert a_map
    assert b_map
    gemm = Gemm(a_map, b_map, target, a.dims[2], transposed=transposed)

    def launch(schedule: schedules.Schedule) -> KernelLaunch:
        terms = gemm.k_bytes // a.dtype.itemsize
        box = (SLICE, terms, 1) if transposed[0] else (terms, SLICE, 1)
        field = fields.tensor_map(TiledMap(*a_map.map_fields, box, rounds_to_tf32=a.dtype == DataType.f32))
        steps = {"a_step": fields.s32(a.dims[0] > 1), "b_step": fields.s32(b.dims[0] > 1)}
        return schedule.launch("matmul/wgmma.cu", field, {}, steps)

    return _ranked(
        schedules.candidates(gemm, device, launch, "a batch of GEMMs on tensor cores"), copies, problem, device
    )


def mma_plans(problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on tensor cores, by mma.sync, fastest first."""
    return _gathered_plans(problem, device, _tensor_core_type(problem), tensor_cores=True)


def fma_plans(problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on CUDA cores, fastest first."""
    dtype = _common_type(problem)
    require(dtype in (DataType.f32, DataType.f64), f"src is {problem.src.dtype}, and the kernel takes f32 or f64")
    return _gathered_plans(problem, device, dtype, tensor_cores=False)


def _gathered_plans(
    problem: MatmulProblem, device: DeviceInfo, dtype: DataType | None, tensor_cores: bool
) -> Iterator[Plan | Bound]:
    def operand(matrices: Tensor) -> gathered.Operand:
        outer, inner = gathered.Mode(matrices.dims[1], 4), gathered.Mode(matrices.dims[2], 1)
        tensor = matrices.pick((0, 2, None, None, 1))
        return gathered.Operand(tensor, (outer,), (inner,), batch_stride=matrices.strides[0])

    target, (a, b, copies) = batch_target(problem), _factors(problem, dtype, _suits_gathering, device)
    planner = Planner(gathered.Gemm(operand(a), operand(b), target), device, tensor_cores)
    return _ranked(planner.candidates(_SPLITS_BYTES), copies, problem, device)


def _ranked(
    candidates: Iterable[Candidate], copies: Plan, problem: MatmulProblem, device: DeviceInfo
) -> Iterator[Plan | Bound]:
    after_copies = (each._replace(summary=each.summary + copies.summary, before=copies) for each in candidates)
    limit = copies.scratchpad_bytes + _SPLITS_BYTES + GAPS_BYTES
    return ranked(after_copies, device, limit, lambda: next(direct.plans(problem, device)))


def _common_type(problem: MatmulProblem) -> DataType | None:
    """Return the narrowest type that holds both factors and is summed as they are. None keeps two 8-bit integers."""
    if problem.accumulator != DataType.f32:
        return None if problem.accumulator.is_integer else problem.accumulator
    wide = {factor.dtype for factor in (problem.src, problem.weights) if factor.dtype.itemsize > 1}
    return next((half for half in _HALVES if wide <= {half}), DataType.f32)  # either half holds every 8-bit type


def _tensor_core_type(problem: MatmulProblem) -> DataType | None:
    """Return `_common_type`, or refuse a problem that tensor cores cannot sum."""
    dtype, src, weights = _common_type(problem), problem.src.dtype, problem.weights.dtype
    is_tf32 = dtype == src == weights == DataType.f32 and problem.fpmath in ("tf32", "any")
    require(
        dtype in _HALVES or is_tf32 or (dtype is None and weights == DataType.s8),
        f"src is {src} and weights are {weights}, summed in {problem.accumulator} with fpmath {problem.fpmath}; "
        "tensor cores take f16, bf16, fp8, 8-bit integers with s8 weights, or f32 with fpmath tf32",
    )
    return dtype


def _has_k_innermost(matrices: Tensor) -> bool:
    return in_place(matrices, _K_INNERMOST) is not None


def _suits_tma(matrices: Tensor) -> bool:
    """Return whether wgmma can read the matrices where they lie. It transposes only 16-bit types."""
    return _has_k_innermost(matrices) or (matrices.dtype.itemsize == 2 and in_place(matrices, _TRANSPOSED) is not None)


def _suits_gathering(matrices: Tensor) -> bool:
    return _has_k_innermost(matrices) if matrices.dtype.is_int8 else not matrices.blocks


def _factors(
    problem: MatmulProblem, dtype: DataType | None, suits: Callable[[Tensor], bool], device: DeviceInfo
) -> Factors:
    """Return both factors in `dtype` and in a layout that `suits`, with one axis for the batch."""
    *batch, rows, columns = problem.output.dims
    largest = max(math.prod(batch) * max(rows, columns), problem.src.dims[-1])
    require(largest < MAX_COUNT, f"there are {largest} rows, columns or terms, and the kernel counts them in 31 bits")
    require(not (problem.src_zero_point or problem.weights_zero_point), "a factor of a batch has a zero point")

    outer = tuple(range(len(batch)))
    groups: list[Ints] = [outer, (len(batch),), (len(batch) + 1,)]
    found, copies = [], NOTHING
    for given in problem.src, problem.weights.pick((*outer, len(batch) + 1, len(batch))):
        factor = _over_batch(given, tuple(batch))
        wanted = replace(factor, dtype=dtype or factor.dtype)
        if factor != wanted or not can_merge(factor, outer) or not suits(merged(factor, groups)):
            copy = temporary(f"copy of {factor.name}", wanted, groups[::-1])
            copies = Plan(
                f"{copies.summary} Each call first makes a {copy.tensor.name}, in {wanted.dtype} with K innermost.",
                copies.launches + plan_copy(CopyProblem(factor, copy.tensor), device).launches,
                temporaries={**copies.temporaries, copy.tensor.name: copy.nbytes},
                microseconds=(copies.microseconds or 0) + Costs.on(device.profile).extra_pass(2 * copy.nbytes),
            )
            factor = copy.tensor
        found.append(merged(factor, groups))
    return Factors(found[0], found[1], copies)


def _over_batch(factor: Tensor, batch: Ints) -> Tensor:
    """Return the factor with a matrix for each product, by strides of 0, or with just one if they all share it."""
    read, count = factor.broadcast(), len(batch)
    is_shared = not any(read.strides[:count]) and all(block.axis >= count for block in read.blocks)
    dims = (1,) * count if is_shared else batch
    padded = (
        whole if own == dim > 1 else dim for own, whole, dim in zip(factor.dims, factor.padded_dims, dims, strict=False)
    )
    matrix = (
        whole if own > 1 else 1 for own, whole in zip(factor.dims[count:], factor.padded_dims[count:], strict=True)
    )
    return replace(read, dims=(*dims, *factor.dims[count:]), padded_dims=(*padded, *matrix))
