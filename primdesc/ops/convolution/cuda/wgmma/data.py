"""Fprop and dgrad by TMA and wgmma: the planner of kernels/conv/wgmma/data.cu and merge_phases.cu."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from primdesc.base.dtypes import DataType
from primdesc.cuda.cost.model import Costs
from primdesc.cuda.epilogue.target import Target, grid_field
from primdesc.cuda.gemm.ranking import Candidate
from primdesc.cuda.gemm.wgmma import schedules
from primdesc.cuda.gemm.wgmma.gemm import INSTRUCTION_K_BYTES, Gemm
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.cuda.plan.sliced import Sliced
from primdesc.cuda.plan.tensor_map import ALIGNMENT, K_INNERMOST, N_INNERMOST, Operand, in_place, temporary
from primdesc.ir.implementation import Unsupported, require
from primdesc.ops.convolution.cuda.groups import FILTER_HEADERS, filter_params, group_inputs, with_groups_axis
from primdesc.ops.convolution.cuda.limits import require_f32_sums, require_half_types
from primdesc.ops.convolution.cuda.phases import (
    AxisTaps,
    TapRun,
    axis_taps,
    gemm_weights,
    phase_counts,
    phases_differ,
    taps_by_phase,
    taps_field,
)
from primdesc.ops.convolution.cuda.targets import data_target, merged_target, zero_point_sums
from primdesc.ops.convolution.cuda.wgmma.im2col import Unfolding, reader, unshared_rows
from primdesc.ops.convolution.problem import ConvProblem

_MAX_MERGED_CHANNELS = 32  # above this, one phase fills more than half the columns of a tile


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Yield every way to run the GEMM of pixels by output channels, whose K has a run of channels for each tap."""
    _require_types(conv)
    conv = with_groups_axis(conv)
    axes, (weights, transposed) = axis_taps(conv), _weights(conv)
    offsets, table = zero_point_sums(conv, device)
    a, unfolded = reader(conv, conv.input, axes)
    a_transposed = isinstance(a, Sliced) and a.along_pixels

    def listed(
        axes: Sequence[AxisTaps], b: Operand, b_transposed: bool, target: Target, before: Plan, words: str
    ) -> Iterator[Candidate]:
        taps = taps_by_phase(axes)
        extra_rows = unshared_rows(target.channels, max(taps), conv.window.kernel[0])
        gemm = Gemm(a, b, target, group_inputs(conv), taps, (a_transposed, b_transposed), extra_rows)
        what = f"an implicit GEMM on tensor cores{' for each group' * (conv.groups > 1)}{words}"
        return schedules.candidates(gemm, device, partial(_launch, unfolded, axes), what, before)

    target = data_target(conv, phase_counts(axes), offsets)
    phases = math.prod(target.phases)
    yield from listed(axes, weights, transposed, target, table, f", in {phases} phases" * (phases > 1))
    if phases > 1 and all(taps_by_phase(axes)) and conv.groups == 1 and conv.group_ic <= _MAX_MERGED_CHANNELS:
        merged_axes, merged, merging = _merged_phases(conv, axes, device)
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


def _launch(unfolded: Unfolding, axes: Sequence[AxisTaps], schedule: schedules.Schedule) -> KernelLaunch:
    gemm = schedule.gemm
    a = unfolded.field(gemm.a, gemm.k_bytes // gemm.a.tensor.dtype.itemsize, schedule.pipeline.tiling.m)
    overhangs = isinstance(gemm.a, Operand) and gemm.target.groups > 1 and gemm.run_bytes % INSTRUCTION_K_BYTES > 0
    config = {"spatial_rank": unfolded.rank, "clears_overhang": overhangs}
    params = {
        "taps": taps_field(axes),
        "grid": grid_field(gemm.target.grid),
        "kernel": grid_field(gemm.b.tensor.dims[3:]),
        "lower": fields.dhw(unfolded.lower),
    }
    return schedule.launch("conv/wgmma/data.cu", a, config, params, "conv/wgmma/taps.cuh")


def _merged_phases(
    conv: ConvProblem, axes: Sequence[AxisTaps], device: DeviceInfo
) -> tuple[tuple[AxisTaps, ...], Operand, Plan]:
    """Put the phases side by side: return the taps of that dense problem, its weights, and the plan that fills them."""
    lower, highest = zip(*(axis.offset_range for axis in axes), strict=True)
    kernel = tuple(high - low + 1 for low, high in zip(lower, highest, strict=True))
    dims = (1, math.prod(phase_counts(axes)) * conv.group_ic, conv.group_oc, *kernel)
    merged = temporary("merged weights", replace(gemm_weights(conv), dims=dims), K_INNERMOST)
    params = {
        "walk": fields.walk(merged.tensor),
        "merged": fields.tensor(merged.tensor, aligned=16),
        **filter_params(conv),
        "lower": fields.dhw(lower),
    }
    launches = grid_stride.launch("conv/wgmma/merge_phases.cu", device, merged.tensor.size, {}, params, FILTER_HEADERS)
    runs = (TapRun(0, size, 0, low) for size, low in zip(kernel, lower, strict=True))
    taps = tuple(AxisTaps(axis.grid, 1, 1, 1, (run,)) for axis, run in zip(axes, runs, strict=True))
    time = Costs.on(device.profile).extra_pass(2 * merged.nbytes)
    return taps, merged, Plan("", launches, temporaries={merged.tensor.name: merged.nbytes}, microseconds=time)
