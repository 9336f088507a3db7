"""The planner of kernels/conv/wgmma/merge_phases.cu: all phases of backward data side by side, for few src channels."""

import math
from collections.abc import Sequence
from dataclasses import replace

from primdesc.cuda.cost.model import Costs
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.operands import K_INNERMOST, Operand, temporary
from primdesc.cuda.plan.plan import Plan
from primdesc.ops.convolution.cuda.groups import conv_filter
from primdesc.ops.convolution.cuda.phases import AxisTaps, TapRun, gemm_weights, phase_counts
from primdesc.ops.convolution.problem import ConvProblem

_MAX_CHANNELS = 32  # above this, one phase fills more than half the columns of a tile


def may_merge(conv: ConvProblem, axes: Sequence[AxisTaps]) -> bool:
    """Return whether to try merging. It multiplies some zeros, so it needs few channels, and taps in every phase."""
    every_phase_has_taps = all(run.taps for axis in axes for run in axis.runs)
    has_few_channels = conv.groups == 1 and conv.group_ic <= _MAX_CHANNELS
    return math.prod(phase_counts(axes)) > 1 and has_few_channels and every_phase_has_taps


def merged_phases(
    conv: ConvProblem, axes: Sequence[AxisTaps], device: DeviceInfo
) -> tuple[tuple[AxisTaps, ...], Operand, Plan]:
    """Return the taps of the one dense problem, its weights, and the plan that fills those."""
    lower, highest = zip(*(axis.offset_range for axis in axes), strict=True)
    kernel = tuple(high - low + 1 for low, high in zip(lower, highest, strict=True))
    dims = (1, math.prod(phase_counts(axes)) * conv.group_ic, conv.group_oc, *kernel)
    merged = temporary("merged weights", replace(gemm_weights(conv), dims=dims), K_INNERMOST)
    params = {
        "walk": fields.walk(merged.tensor),
        "merged": fields.tensor(merged.tensor, aligned=16),
        "weights": fields.tensor(conv.weights),
        "window": fields.window(conv.window, conv.src, conv.dst),
        "filter": conv_filter(conv),
        "lower": fields.dhw(lower),
    }
    launches = grid_stride.launch(
        "conv/wgmma/merge_phases.cu", device, merged.tensor.size, {}, params, ("conv/filter.cuh",)
    )
    runs = (TapRun(0, size, 0, low) for size, low in zip(kernel, lower, strict=True))
    taps = tuple(AxisTaps(axis.grid, 1, 1, 1, (run,)) for axis, run in zip(axes, runs, strict=True))
    time = Costs.on(device.profile).extra_pass(2 * merged.nbytes)
    return taps, merged, Plan("", launches, temporaries={merged.tensor.name: merged.nbytes}, microseconds=time)
