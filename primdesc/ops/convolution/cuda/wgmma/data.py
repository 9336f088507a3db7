"""The planner of kernels/conv/wgmma/data.cu: forward and backward-data convolution by TMA and wgmma."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.target import Target, grid_field
from primdesc.cuda.gemm.ranking import Candidate
from primdesc.cuda.gemm.wgmma import schedules
from primdesc.cuda.gemm.wgmma.gemm import INSTRUCTION_K_BYTES, Gemm
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.operands import K_INNERMOST, N_INNERMOST, Operand, in_place
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.plan.sliced import Sliced
from primdesc.cuda.plan.tensor_map import ALIGNMENT
from primdesc.ir.implementation import Unsupported, require
from primdesc.ops.convolution.cuda.groups import group_inputs, with_groups_axis
from primdesc.ops.convolution.cuda.limits import require_f32_sums, require_half_types
from primdesc.ops.convolution.cuda.phases import (
    AxisTaps,
    axis_taps,
    gemm_weights,
    phase_counts,
    phases_differ,
    taps_by_phase,
    taps_field,
)
from primdesc.ops.convolution.cuda.targets import data_target, merged_target
from primdesc.ops.convolution.cuda.wgmma.im2col import Unfolded, reader, unshared_rows
from primdesc.ops.convolution.cuda.wgmma.merged_phases import may_merge, merged_phases
from primdesc.ops.convolution.cuda.zero_point import zero_point_sums
from primdesc.ops.convolution.problem import ConvProblem


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Yield every way to run the GEMM of pixels by output channels, whose K has a run of channels for each tap."""
    _require_types(conv)
    conv = with_groups_axis(conv)
    axes, (weights, transposed) = axis_taps(conv), _weights(conv)
    offsets, table = zero_point_sums(conv, device)
    source = reader(conv, conv.input, axes)
    a, a_transposed = (source, source.along_pixels) if isinstance(source, Sliced) else (source.operand, False)

    def listed(
        axes: Sequence[AxisTaps], b: Operand, b_transposed: bool, target: Target, before: Plan, words: str
    ) -> Iterator[Candidate]:
        taps = taps_by_phase(axes)
        extra_rows = unshared_rows(target.channels, max(taps), conv.window.kernel[0])
        gemm = Gemm(a, b, target, group_inputs(conv), taps, (a_transposed, b_transposed), extra_rows)
        what = f"an implicit GEMM on tensor cores{' for each group' * (conv.groups > 1)}{words}"
        for each in schedules.candidates(gemm, device, partial(_launch, source, axes), what):
            yield each._replace(before=before)

    target, phases = replace(data_target(conv, phase_counts(axes)), sum_offsets=offsets), len(taps_by_phase(axes))
    yield from listed(axes, weights, transposed, target, table, f", in {phases} phases" * (phases > 1))
    if may_merge(conv, axes):
        merged_axes, merged, merging = merged_phases(conv, axes, device)
        target = merged_target(conv, has_zeros=phases_differ(axes))
        yield from listed(merged_axes, merged, False, target, merging, ", with its phases side by side")


def _require_types(conv: ConvProblem) -> None:
    a, b = conv.input.dtype, conv.weights.dtype
    if a == b == DataType.f32:
        require(conv.fpmath in ("tf32", "any"), "the data is f32; allow tensor cores with Attr(fpmath='tf32')")
    elif not (a.is_fp8 and b.is_fp8) and not b.is_int8:
        require_half_types(conv, ", both fp8, both 8-bit integers, or both f32 with TF32")
    require_f32_sums(conv)


def _weights(conv: ConvProblem) -> tuple[Operand, bool]:
    """Return the weights, and whether wgmma must read them transposed, which it can only for 16-bit types."""
    weights = gemm_weights(conv)
    if operand := in_place(weights, K_INNERMOST):
        return operand, False
    if weights.dtype.itemsize == 2 and (operand := in_place(weights, N_INNERMOST)):
        return operand, True
    raise Unsupported(f"TMA needs {weights.name} with channels innermost, in multiples of {ALIGNMENT} bytes")


def _launch(source: Unfolded | Sliced, axes: Sequence[AxisTaps], schedule: schedules.Schedule) -> KernelLaunch:
    gemm, dtype = schedule.gemm, schedule.gemm.a.tensor.dtype
    config: dict[str, Constant] = {"spatial_rank": 3}
    if isinstance(source, Sliced):
        a, lower = source.field, fields.dhw((0, 0, 0))
    else:
        a = source.field(gemm.k_bytes // dtype.itemsize, schedule.pipeline.tiling.m)
        lower = fields.dhw(source.unfolding.lower)
        config["spatial_rank"] = source.unfolding.rank
        config["clears_overhang"] = gemm.target.groups > 1 and gemm.run_bytes % INSTRUCTION_K_BYTES > 0
    params = {
        "taps": taps_field(axes),
        "grid": grid_field(gemm.target.grid),
        "kernel": grid_field(gemm.b.tensor.dims[3:]),
        "lower": lower,
    }
    return schedule.launch("conv/wgmma/data.cu", a, config, params, "conv/wgmma/taps.cuh")
