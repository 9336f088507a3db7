"""The output of each pass of a convolution as the `Target` of a GEMM, with the hooks that correct its sums."""

import math
import struct
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import Costs
from primdesc.cuda.epilogue.target import Hook, Target
from primdesc.cuda.gemm.ranking import NOTHING
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import any_operand
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.groups import filter_params, with_groups_folded
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.problem import ConvProblem

_MAX_TAPS = 8192  # with a zero point, as each has a total in shared memory


def data_target(conv: ConvProblem, phases: Ints, sum_offsets: Hook | None = None) -> Target:
    """Return the output of a forward or backward-data pass: one line of all its pixels, or one for each phase."""
    types = conv.accumulator, conv.math
    return Target(conv.output, *types, conv.expression, phases=phases, sum_offsets=sum_offsets, groups=conv.groups)


def merged_target(conv: ConvProblem, has_zeros: bool) -> Target:
    """Return diff_src with its phases side by side. If that has made zero weights, the NaN they cause is repaired."""
    repairs = has_zeros and not conv.accumulator.is_integer
    repair = Hook("conv/merged_phases.cuh", repair_params(conv)) if repairs else None
    return replace(data_target(conv, conv.window.strides), merged=True, repair=repair)


def weights_target(conv: ConvProblem) -> Target:
    """Return diff_weights, with a line for each tap, a pixel for each output channel, and the input channels."""
    weights, axis = with_groups_folded(conv)
    tensor = weights.pick((2, 1, 3, 4, 0))
    return Target(tensor, conv.accumulator, conv.math, line_rank=1, groups=conv.groups, group_axis=axis or 4)


def bias_target(conv: ConvProblem) -> Target:
    """Return diff_bias, as one pixel."""
    assert conv.diff_bias is not None
    tensor = conv.diff_bias.pick((None, 0, None, None, None))
    return Target(tensor, conv.accumulator, DataType.f64 if tensor.dtype == DataType.s32 else conv.math)


def zero_point_sums(conv: ConvProblem, device: DeviceInfo) -> tuple[Hook | None, Plan]:
    """Return a target's `sum_offsets` for any zero point of src, and the plan that fills their table."""
    if conv.input_zero_point is None:
        return None, NOTHING
    window, channels, name = conv.window, conv.group_oc, "zero point sums"
    require(conv.groups == 1, f"there are {conv.groups} groups and a src zero point, which takes only 1")
    require(conv.direction == "forward", "a deconvolution has a src zero point, and only a convolution may")
    require(window.taps <= _MAX_TAPS, f"there are {window.taps} taps, and a src zero point takes {_MAX_TAPS} at most")
    axes = []
    for size, outputs, stride, pad, extent in zip(
        conv.src.dims[2:], conv.dst.dims[2:], window.strides, window.pad_begin, window.extents, strict=True
    ):
        first, last = ceil_div(pad, stride), min((size + pad - extent) // stride, outputs - 1)
        axes.append((first, last, outputs - (last - first)) if first <= last else (0, 0, outputs))
    count = math.prod(entries for _, _, entries in axes) * channels
    require(count < 2**31, f"the src zero point needs a table of {count} sums, and the limit is 2**31")

    data = struct.pack("q10i", 0, *(number for axis in axes for number in axis), channels)
    sums = Field("ZeroPointSums", data, argument=name, address_alignment=4)
    params = {"sums": sums, "zero_point": any_operand(conv.input_zero_point), **filter_params(conv)}
    hook = Hook("conv/zero_point.cuh", {"sum_offsets": sums})
    headers = "conv/filter.cuh", hook.header
    launch = KernelLaunch("conv/zero_point.cu", {"threads": 256}, params, channels, headers, (), 4 * window.taps)
    time = Costs.on(device.profile).extra_pass(2 * 4 * count)
    return hook, Plan("", (launch,), temporaries={name: 4 * count}, microseconds=time)
