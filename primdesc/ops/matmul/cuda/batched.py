"""A batch of products on the shared GEMM. A tensor that it cannot reach where it lies goes through a copy."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.cost.model import Costs
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.gathered import gemm as gathered
from primdesc.cuda.gemm.gathered.planner import Planner
from primdesc.cuda.gemm.ranking import GAPS_BYTES, NOTHING, Candidate, ranked
from primdesc.cuda.gemm.wgmma import schedules
from primdesc.cuda.gemm.wgmma.gemm import Gemm
from primdesc.cuda.gemm.wgmma.pipeline import SLICE
from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.cuda.plan.tensor_map import ALIGNMENT, SECTOR_BYTES, Operand, TiledMap, in_place, temporary
from primdesc.ir.expression import step
from primdesc.ir.implementation import Bound, Unsupported, require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.products import merged
from primdesc.ops.matmul.cuda import align, direct
from primdesc.ops.matmul.cuda.axes import HALVES, Factor, Product, as_product, require_whole
from primdesc.ops.matmul.problem import MatmulProblem

_SPLITS_BYTES = 64 * 10**6  # the most that partial sums may take
_COPY_WEIGHT = 2.0  # what a byte of a copy by the map pipeline counts as, since its rows are seldom aligned
_BAND_ROWS = 2048  # the side of the square that a wave of large tiles covers
_L2_SHARE = 0.25  # that one matrix of weights may take and still be there for the next wave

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
    return _plans(problem, device, dtype, _suits_tma, partial(_wgmma_candidates, device=device))


def mma_plans(problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on tensor cores, by mma.sync, fastest first."""
    candidates = partial(_gathered_candidates, device=device, tensor_cores=True)
    return _plans(problem, device, _tensor_core_type(problem), _suits_gathering, candidates)


def fma_plans(problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on CUDA cores, fastest first."""
    dtype = _common_type(problem)
    require(dtype not in (None, *HALVES), f"src is {problem.src.dtype}, and the kernel takes f32 or f64")
    candidates = partial(_gathered_candidates, device=device, tensor_cores=False)
    return _plans(problem, device, dtype, _suits_gathering, candidates)


@lru_cache(maxsize=8)
def tma_reads(problem: MatmulProblem) -> tuple[bool, bool]:
    """Return whether TMA can read src, and the weights, as they are, with nothing to convert or subtract."""
    try:
        a, b, _ = as_product(problem)
    except Unsupported:
        return False, False
    dtype = _common_type(problem)
    return _is_ready(a, dtype, _suits_tma), _is_ready(b, dtype, _suits_tma)


def has_aligned_rows(output: Tensor) -> bool:
    """Return whether TMA can write a dst."""
    pitch = math.gcd(*output.strides[:-1], output.dims[-1]) * output.dtype.itemsize
    return output.strides[-1] == 1 and not output.blocks and pitch % ALIGNMENT == 0


def outgrows_l2(weights: Tensor, device: DeviceInfo) -> bool:
    """Return whether a matrix of weights is too large for every wave of tiles to read all of it."""
    return math.prod(weights.dims[-2:]) * weights.dtype.itemsize > _L2_SHARE * device.profile.l2_bytes


def _plans(
    problem: MatmulProblem,
    device: DeviceInfo,
    dtype: DataType | None,
    suits: Callable[[Tensor], bool],
    candidates: Callable[[Tensor, Tensor, Target], Iterable[Candidate]],
) -> Iterator[Plan | Bound]:
    """Rank the `candidates` for each way to write dst, on factors that have `dtype` and a layout that `suits`."""
    found: list[Candidate] = []
    for product, after in _destinations(problem, device):
        a, b, before = _factors(problem, product, dtype, suits, device)
        copied = "".join(f"+{name.removeprefix('copy of ')}" for name in (*before.temporaries, *after.temporaries))
        for each in candidates(a, b, product.target):
            variant, summary = f"{each.variant}-batch{copied}", each.summary + before.summary + after.summary
            found.append(each._replace(variant=variant, summary=summary, before=before, after=after))
    limit = before.scratchpad_bytes + after.scratchpad_bytes + _SPLITS_BYTES + GAPS_BYTES
    return ranked(found, device, limit, lambda: deferred(partial(_unaligned_plan, problem, device)))


def _wgmma_candidates(a: Tensor, b: Tensor, target: Target, device: DeviceInfo) -> Iterator[Candidate]:
    transposed = not _has_k_innermost(a), not _has_k_innermost(b)
    a_axes, b_axes = (_TRANSPOSED if each else _K_INNERMOST for each in transposed)
    a_map, b_map = in_place(a, a_axes), in_place(b, [b_axes[0], (), *b_axes[1:]])  # B has one run
    assert a_map
    assert b_map
    gemm = Gemm(a_map, b_map, target, a.dims[2], transposed=transposed, is_layer=False)

    def a_field(rows: int, k_bytes: int) -> Field:
        itemsize = a.dtype.itemsize
        box = (SLICE, k_bytes // itemsize, 1) if transposed[0] else (gemm.k_bytes // itemsize, rows, 1)
        return fields.tensor_map(TiledMap(*a_map.map_fields, box, rounds_to_tf32=a.dtype == DataType.f32))

    def launch(schedule: schedules.Schedule) -> KernelLaunch:
        params = {
            "last_a": a_field((a.dims[1] - 1) % SLICE + 1, gemm.short_k_bytes),
            "a_step": fields.s32(a.dims[0] > 1),
            "b_step": fields.s32(b.dims[0] > 1),
            "row_tiles": fields.divisor(schedule.down, 32),
        }
        in_bands = outgrows_l2(b, device) and schedule.tiles > schedule.sms and not schedule.pipeline.kept_steps
        config = {"band": _BAND_ROWS // schedule.pipeline.tiling.m if in_bands else 1}
        return schedule.launch("matmul/wgmma.cu", a_field(SLICE, gemm.k_bytes), config, params)

    what = "a batch of GEMMs" if target.lines > 1 else "a GEMM"
    return schedules.candidates(gemm, device, launch, f"{what} on tensor cores")


def _gathered_candidates(
    a: Tensor, b: Tensor, target: Target, device: DeviceInfo, tensor_cores: bool, aligned: bool = True
) -> Iterator[Candidate]:
    def operand(matrices: Tensor) -> gathered.Operand:
        outer, inner = gathered.Mode(matrices.dims[1], 4), gathered.Mode(matrices.dims[2], 1)
        tensor = matrices.pick((0, 2, None, None, 1))
        return gathered.Operand(tensor, (outer,), (inner,), batch_stride=matrices.strides[0])

    planner = Planner(gathered.Gemm(operand(a), operand(b), target, is_layer=False), device, tensor_cores, aligned)
    return planner.candidates(_SPLITS_BYTES if aligned else 0)


def _unaligned_plan(problem: MatmulProblem, device: DeviceInfo) -> Plan:
    """Return what runs when a pointer is aligned only as its elements are. It may use no scratchpad."""
    dtype = _common_type(problem)
    with contextlib.suppress(Unsupported):
        require(problem.src.dtype == problem.weights.dtype == dtype, "the factors need converting")
        require(not (problem.src_zero_point or problem.weights_zero_point), "a factor has a zero point")
        require_whole(problem)
        a, b, target = as_product(problem)
        candidates = _gathered_candidates(a.in_place(), b.in_place(), target, device, dtype in HALVES, aligned=False)
        return next(plan for plan in ranked(candidates, device, GAPS_BYTES) if isinstance(plan, Plan))
    return next(direct.plans(problem, device))


def _common_type(problem: MatmulProblem) -> DataType | None:
    """Return the narrowest type that holds both factors and is summed as they are. None keeps two 8-bit integers."""
    is_centred = problem.src_zero_point or problem.weights_zero_point
    if problem.accumulator.is_integer and problem.weights.dtype == DataType.s8 and not is_centred:
        return None
    if problem.accumulator != DataType.f32 or is_centred:
        return problem.accumulator
    wide = {factor.dtype for factor in (problem.src, problem.weights) if factor.dtype.itemsize > 1}
    return next((half for half in HALVES if wide <= {half}), DataType.f32)  # either half holds every 8-bit type


def _tensor_core_type(problem: MatmulProblem) -> DataType | None:
    """Return `_common_type`, or refuse a problem that tensor cores cannot sum."""
    dtype, src, weights = _common_type(problem), problem.src.dtype, problem.weights.dtype
    require(not (problem.src_zero_point or problem.weights_zero_point), "a factor of a batch has a zero point")
    is_tf32 = dtype == src == weights == DataType.f32 and problem.fpmath in ("tf32", "any")
    require(
        dtype in (None, *HALVES) or is_tf32,
        f"src is {src} and weights are {weights}, summed in {problem.accumulator} with fpmath {problem.fpmath}; "
        "tensor cores take f16, bf16, fp8, 8-bit integers with s8 weights, or f32 with fpmath tf32",
    )
    return dtype


def _is_ready(factor: Factor, dtype: DataType | None, suits: Callable[[Tensor], bool]) -> bool:
    has_type = dtype in (None, factor.tensor.dtype)
    return has_type and not factor.zero_point and factor.merges and suits(factor.matrices)


def _has_k_innermost(matrices: Tensor) -> bool:
    return in_place(matrices, _K_INNERMOST) is not None


def _suits_tma(matrices: Tensor) -> bool:
    """Return whether wgmma can read the matrices where they lie. It transposes only 16-bit types."""
    return _has_k_innermost(matrices) or (matrices.dtype.itemsize == 2 and in_place(matrices, _TRANSPOSED) is not None)


def _suits_gathering(matrices: Tensor) -> bool:
    return _has_k_innermost(matrices) if matrices.dtype.is_int8 else not matrices.blocks


def _destinations(problem: MatmulProblem, device: DeviceInfo) -> Iterator[tuple[Product, Plan]]:
    """Yield the product that writes dst itself, and unless that has aligned rows, one whose results are then copied."""
    output, last = problem.output, len(problem.output.dims) - 1
    with contextlib.suppress(Unsupported):
        require_whole(problem)
        yield as_product(problem), NOTHING
        if has_aligned_rows(output):
            return
    copy = temporary(f"copy of {output.name}", output, [(last,), tuple(range(last))], SECTOR_BYTES)
    a, b, target = as_product(replace(problem, output=copy.tensor))
    note = f" Each call first writes a {copy.tensor.name}, with aligned rows."
    after = _copying(copy, lambda: plan_copy(CopyProblem(copy.tensor, output), device).launches, note, device)
    yield Product(a, b, replace(target, owns_gaps=True)), after


def _factors(
    problem: MatmulProblem,
    product: Product,
    dtype: DataType | None,
    suits: Callable[[Tensor], bool],
    device: DeviceInfo,
) -> Factors:
    """Return both factors in `dtype`, less their zero points, and in a layout that `suits`."""
    target = product.target
    largest = max(target.lines * max(target.width, target.channels), problem.src.dims[-1])
    require(largest < MAX_COUNT, f"there are {largest} rows, columns or terms, and the kernel counts them in 31 bits")
    found, copies = [], NOTHING
    for factor in product.a, product.b:
        if not _is_ready(factor, dtype, suits):
            factor, copying = _copied(factor, dtype or factor.tensor.dtype, problem.math, device)
            microseconds = (copies.microseconds or 0) + (copying.microseconds or 0)
            copies = copies.then(copying).but(summary=copies.summary + copying.summary, microseconds=microseconds)
        found.append(factor.matrices)
    return Factors(found[0], found[1], copies)


def _copied(factor: Factor, dtype: DataType, math_type: DataType, device: DeviceInfo) -> tuple[Factor, Plan]:
    """Return a copy with aligned rows, and the plan that makes it. K is innermost, unless a 16-bit factor's is not."""
    source, (batch, outer, terms) = factor.tensor, factor.groups
    keeps_order = dtype.itemsize == 2 and source.strides[outer[-1]] == 1
    order = [outer, terms, batch] if keeps_order else [terms, outer, batch]
    copy = temporary(f"copy of {source.name}", replace(source, dtype=dtype), order, SECTOR_BYTES)
    copied = Factor(copy.tensor, factor.groups, None)
    note = f" Each call first makes a {copy.tensor.name}, in {dtype} with aligned rows."
    if factor.merges and not factor.zero_point:
        matrices = merged(source, order[::-1])
        if align.takes(matrices, copy):
            return copied, _copying(copy, lambda: (align.launch(matrices, copy),), note, device, weight=1)

    def launches() -> tuple[KernelLaunch, ...]:
        if not factor.zero_point:
            return plan_copy(CopyProblem(source, copy.tensor), device).launches
        config: dict[str, Constant] = {"Accumulator": dtype, "rank": len(source.dims)}
        params = {"walk": fields.walk(copy.tensor), "factor": fields.tensor(source), "copy": fields.tensor(copy.tensor)}
        centre = lower(step("sub", factor.zero_point), math_type, "centre")
        return grid_stride.launch("matmul/centre.cu", device, source.size, config, params, (), (centre,))

    return copied, _copying(copy, launches, note, device)


def _copying(
    copy: Operand,
    launches: Callable[[], tuple[KernelLaunch, ...]],
    note: str,
    device: DeviceInfo,
    weight: float = _COPY_WEIGHT,
) -> Plan:
    microseconds = Costs.on(device.profile).extra_pass(2 * copy.nbytes * weight)
    return Plan(note, launches, temporaries={copy.tensor.name: copy.nbytes}, microseconds=microseconds)
