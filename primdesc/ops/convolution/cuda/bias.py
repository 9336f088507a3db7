"""The gradient of a bias in two passes: kernels/conv/bias_sums.cu, then the sum of its splits."""

import math
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import Costs
from primdesc.cuda.epilogue.target import grid_field
from primdesc.cuda.gemm.ranking import NOTHING
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.plan.runs import lowest_stride, run_length
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda import direct
from primdesc.ops.convolution.cuda.targets import bias_target
from primdesc.ops.convolution.problem import ConvProblem

_THREADS = 256
_MAX_LANES, _MAX_WIDTH = 32, 8
_BLOCKS_PER_SM = 4
_MIN_LOADS = 4  # by each thread


def bias_gradient(conv: ConvProblem, device: DeviceInfo) -> Plan:
    """Return the plan that writes `conv.diff_bias`, if there is one. It asks no alignment of a tensor."""
    if conv.diff_bias is None or conv.bias_source is None:
        return NOTHING
    source = _with_long_rows(conv.bias_source)
    is_padded = conv.diff_bias.padded_dims != conv.diff_bias.dims
    if not source.size or source.size // source.dims[1] >= MAX_COUNT or is_padded:
        return Plan("one warp for each channel.", direct.bias_gradient(conv, device))

    channels, pixels = source.dims[1], source.size // source.dims[1]
    along_channels = channels > 1 and lowest_stride(source, 1) < (lowest_stride(source, 4) or math.inf)
    width = min(run_length(source, 1 if along_channels else 4), _MAX_WIDTH)
    columns, pixel_width = (channels // width, 1) if along_channels else (channels, width)
    channel_tiles = ceil_div(columns, _MAX_LANES if along_channels else 1)
    lanes = ceil_div(columns, channel_tiles)
    round_pixels = _THREADS // lanes * pixel_width
    rounds = ceil_div(pixels, round_pixels)
    split_rounds = max(ceil_div(rounds, max(device.sm_count * _BLOCKS_PER_SM // channel_tiles, 1)), _MIN_LOADS)
    splits = Splits(bias_target(conv), ceil_div(rounds, split_rounds), aligned=False)

    sums, costs = splits.final.accumulator, Costs.on(device.profile)
    config: dict[str, Constant] = {"threads": _THREADS, "Input": source.dtype, "Accumulator": sums}
    config |= {"width": width, "along_channels": along_channels}
    params = {
        "diff_dst": fields.tensor(source),
        "partials": fields.pointer(splits.name, sums, aligned=sums.itemsize, writable=True),
        "grid": grid_field(source.dims[2:]),
        "lanes": fields.divisor(lanes, 32),
        "channel_tiles": fields.divisor(channel_tiles, 32),
        "channels": fields.s32(channels),
        "pixels": fields.s32(pixels),
        "split_pixels": fields.s32(split_rounds * round_pixels),
        "row_stride": fields.s32(splits.row_stride),
    }
    first = KernelLaunch("conv/bias_sums.cu", config, params, channel_tiles * splits.count, ("epilogue/output.cuh",))
    return Plan(
        f"sums of {splits.count} ranges of pixels, added in a second pass.",
        (first, splits.sum_launch(device)),
        temporaries={splits.name: splits.nbytes},
        microseconds=costs.extra_pass(source.size * source.dtype.itemsize) + costs.extra_pass(splits.nbytes),
    )


def _with_long_rows(tensor: Tensor) -> Tensor:
    """View the elements with H and then D made part of W where they continue it."""
    if any(block.axis > 1 for block in tensor.blocks):
        return tensor
    dims, strides = list(tensor.dims), list(tensor.strides)
    for axis in (3, 2):
        if dims[4] == 1 or strides[axis] == dims[4] * strides[4]:
            strides[4] = strides[axis] if dims[4] == 1 else strides[4]
            dims[4], dims[axis], strides[axis] = dims[4] * dims[axis], 1, 0
    return replace(tensor, dims=tuple(dims), strides=tuple(strides))
