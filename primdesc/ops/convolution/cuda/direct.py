"""The implementation cuda:direct, which follows the definition and takes every convolution."""

from collections.abc import Iterator

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.expression import IDENTITY, step
from primdesc.ops.convolution.cuda.groups import conv_filter
from primdesc.ops.convolution.problem import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the one plan: a thread for each output element, or for diff_weights, a warp for each weight."""
    config: dict[str, Constant] = {"Math": conv.math, "border": f"Border::{conv.border}"}
    params = {
        "walk": fields.walk(conv.output),
        "window": fields.window(conv.window, conv.src, conv.dst),
        "filter": conv_filter(conv),
        "weights": fields.tensor(conv.weights),
    }
    outputs, headers = conv.output.padded_size, ("conv/filter.cuh",)
    if conv.direction == "backward_weights":
        pixels = fields.walk(conv.dst, without=1, padding=False)
        params |= {"src": fields.tensor(conv.src), "dst": fields.tensor(conv.dst), "pixels": pixels}
        launches = launch("conv/direct_weights.cu", device, outputs * WARP, config, params, headers)
        yield Plan("one warp for each weight, on CUDA cores.", launches + bias_gradient(conv, device))
        return
    config |= {"Accumulator": conv.accumulator, "backward": conv.direction == "backward_data"}
    params |= {"input": fields.tensor(conv.input), "output": fields.tensor(conv.output)}
    on_input = step("sub", conv.input_zero_point) if conv.input_zero_point else IDENTITY
    expressions = lower(on_input, conv.math, "evaluate_prologue"), lower(conv.expression, conv.math)
    launches = launch("conv/direct.cu", device, outputs, config, params, headers, expressions)
    yield Plan("one thread for each output element, on CUDA cores.", launches)


def bias_gradient(conv: ConvProblem, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    """Return the launch with one warp for each channel of diff_bias, if there is one."""
    if conv.diff_bias is None or conv.bias_source is None:
        return ()
    params = {
        "walk": fields.walk(conv.diff_bias),
        "pixels": fields.walk(conv.bias_source, without=1, padding=False),
        "diff_dst": fields.tensor(conv.bias_source),
        "diff_bias": fields.tensor(conv.diff_bias),
    }
    config = {"Math": DataType.f64}  # so that the sum is rounded once
    return launch("conv/direct_bias.cu", device, conv.diff_bias.padded_size * WARP, config, params)
