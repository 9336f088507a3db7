"""The implementation cuda:direct, which follows the definition and takes every convolution."""

import math
import struct
from collections.abc import Iterator

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.expression import IDENTITY, step
from primdesc.ir.implementation import Bound
from primdesc.ops.convolution.cuda.groups import FILTER_HEADERS, bias_as_weights, filter_params
from primdesc.ops.convolution.problem import ConvProblem

_ONES = Field("Scalar<f64>", struct.pack("Qd", 0, 1))


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the one plan, which comes after those of all other families."""
    yield Bound(math.inf)
    yield plan(conv, device)


def plan(conv: ConvProblem, device: DeviceInfo) -> Plan:
    """Return the plan with a thread for each output element, or for diff_weights, a warp for each weight."""
    if conv.direction == "backward_weights":
        launches = _wgrad(conv, fields.tensor(conv.src), conv.math, device) + bias_gradient(conv, device)
        return Plan("one warp for each weight, on CUDA cores.", launches)
    config: dict[str, Constant] = {"Math": conv.math, "border": f"Border::{conv.border}"}
    config |= {"Accumulator": conv.accumulator, "backward": conv.direction == "backward_data"}
    params = {"walk": fields.walk(conv.output), **filter_params(conv)}
    params |= {"input": fields.tensor(conv.input), "output": fields.tensor(conv.output)}
    on_input = step("sub", conv.input_zero_point) if conv.input_zero_point else IDENTITY
    expressions = lower(on_input, conv.math, "evaluate_prologue"), lower(conv.expression, conv.math)
    launches = launch("conv/direct.cu", device, conv.output.padded_size, config, params, FILTER_HEADERS, expressions)
    return Plan("one thread for each output element, on CUDA cores.", launches)


def bias_gradient(conv: ConvProblem, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    """Return the launch for any diff_bias, which is the wgrad of a src of ones. In f64, each sum is rounded once."""
    return _wgrad(bias_as_weights(conv), _ONES, DataType.f64, device) if conv.diff_bias and conv.diff_bias.size else ()


def _wgrad(conv: ConvProblem, src: Field, dtype: DataType, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    config = {"Math": dtype, "border": f"Border::{conv.border}"}
    params = {"walk": fields.walk(conv.weights), **filter_params(conv), "src": src, "dst": fields.tensor(conv.dst)}
    params["pixels"] = fields.walk(conv.dst, without=1, padding=False)
    return launch("conv/direct_weights.cu", device, conv.weights.padded_size * WARP, config, params, FILTER_HEADERS)
