"""The planner of kernels/conv/zero_point.cu, which lets tensor cores take a src with a zero point."""

import math
import struct

from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import Costs
from primdesc.cuda.epilogue.target import Hook
from primdesc.cuda.gemm.ranking import NOTHING
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import any_operand
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import require
from primdesc.ops.convolution.cuda.groups import conv_filter
from primdesc.ops.convolution.problem import ConvProblem

_HEADER = "conv/zero_point.cuh"
_THREADS = 256
_MAX_TAPS = 8192  # each has a total in shared memory


def zero_point_sums(conv: ConvProblem, device: DeviceInfo) -> tuple[Hook | None, Plan]:
    """Return a target's `sum_offsets` and the plan that fills their table, if the input has a zero point."""
    if conv.input_zero_point is None:
        return None, NOTHING
    window, channels, name = conv.window, conv.group_oc, "zero point sums"
    require(conv.groups == 1, f"there are {conv.groups} groups and a src zero point, which takes only 1")
    require(conv.direction == "forward", "a deconvolution has a src zero point, and only a convolution may")
    require(
        window.taps <= _MAX_TAPS, f"there are {window.taps} taps and a src zero point, and the limit is {_MAX_TAPS}"
    )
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
    params = {
        "sums": sums,
        "zero_point": any_operand(conv.input_zero_point),
        "weights": fields.tensor(conv.weights),
        "window": fields.window(window, conv.src, conv.dst),
        "filter": conv_filter(conv),
    }
    headers = "conv/filter.cuh", _HEADER
    launch = KernelLaunch("conv/zero_point.cu", {"threads": _THREADS}, params, channels, headers, (), 4 * window.taps)
    time = Costs.on(device.profile).extra_pass(2 * 4 * count)
    return Hook(_HEADER, {"sum_offsets": sums}), Plan("", (launch,), temporaries={name: 4 * count}, microseconds=time)
