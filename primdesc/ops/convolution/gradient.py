"""The three operators of a convolution, plain or transposed. The gradient of each is made of the other two.

The last arguments of each are the fields of `OpGeometry`.
"""

import os
from typing import Any

import torch

from primdesc.base.errors import InvalidArgumentError
from primdesc.calls.cache import run
from primdesc.calls.pytorch.formats import dense_gradient, empty, memory_format
from primdesc.calls.pytorch.gate import Tensor
from primdesc.calls.pytorch.operators import Operator, autocast_type
from primdesc.calls.windows import Sizes
from primdesc.ops.convolution import equivalents, recipes
from primdesc.ops.convolution.recipes import OpGeometry

_GEOMETRY = (
    "int[] stride, int[] padding, int[] padding_end, int[] dilation, int groups, bool transposed, str padding_mode, "
    "bool channels_last"
)
_GROUPS, _TRANSPOSED, _CHANNELS_LAST = map(OpGeometry._fields.index, ("groups", "transposed", "channels_last"))


def fpmath(data: Tensor) -> str:
    """Return `"tf32"` exactly where PyTorch would let cuDNN use it, and NVIDIA's variable does not forbid it."""
    if data.dtype != torch.float32 or not data.is_cuda:
        return "strict"
    cudnn = torch.backends.cudnn
    is_allowed = cudnn.enabled and cudnn.conv.fp32_precision == "tf32"
    return "tf32" if is_allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" else "strict"


def _weights(weight: Tensor, data: Tensor, geometry: tuple[Any, ...]) -> Tensor:
    """Return the weight as a descriptor takes it. Casting it here lets autocast's f32 weights get f32 gradients."""
    if weight.dtype != data.dtype:
        weight = weight.to(data.dtype)
    return recipes.transposed_view(weight, geometry[_GROUPS]) if geometry[_TRANSPOSED] else weight


def _bias_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    return gradient.sum([0, *range(2, gradient.ndim)], dtype=weight.dtype)


def _forward(input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    inputs = {"src": input, "weights": _weights(weight, input, geometry), "bias": bias}
    return run(recipes.forward, (weight.shape, input.dtype, fpmath(input), *geometry), inputs)["dst"]


def _eager_forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    """Run the forward pass, and save a weight that was cast too, which spares the backward pass a launch."""
    cast = () if weight.dtype == input.dtype else (weight.to(input.dtype),)
    ctx.save_for_backward(input, weight, *cast)
    ctx.options = geometry
    return _forward(input, cast[0] if cast else weight, bias, *geometry)


def _fake_forward(input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    if not input.is_meta and (weight.is_meta or (bias is not None and bias.is_meta)):  # the dispatcher sends it here
        raise InvalidArgumentError(f"weight or bias is on meta; expected it where the input is, {input.device}")
    return empty(input, OpGeometry(*geometry).result_shape(input.shape, weight.shape), geometry[_CHANNELS_LAST])


def _forward_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
    (input, weight, *cast), geometry = ctx.saved_tensors, ctx.options
    needs_input, needs_weight, needs_bias = ctx.needs_input_grad[:3]
    gradient = dense_gradient(gradient, geometry[_CHANNELS_LAST])
    of_input = of_weight = of_bias = None
    if needs_input:
        weights = cast[0] if cast and not torch.is_grad_enabled() else weight  # a second derivative needs the leaf
        of_input = backward_data(gradient, weights, input.shape, *geometry)
    if needs_weight:
        of_weight, of_bias = backward_weights(gradient, input, weight, needs_bias, *geometry)
    elif needs_bias:
        of_bias = _bias_gradient(gradient, weight)
    return of_input, of_weight, of_bias if needs_bias else None


def _data(gradient: Tensor, weight: Tensor, input_shape: Sizes, *geometry: Any) -> Tensor:
    inputs = {"diff_dst": gradient, "weights": _weights(weight, gradient, geometry)}
    return run(recipes.backward_data, (input_shape, fpmath(gradient), *geometry), inputs)["diff_src"]


def _fake_data(gradient: Tensor, weight: Tensor, input_shape: Sizes, *geometry: Any) -> Tensor:
    return empty(gradient, input_shape, geometry[_CHANNELS_LAST])


def _equivalent_data(gradient: Tensor, weight: Tensor, input_shape: Sizes, *geometry: Any) -> Tensor:
    input = _fake_data(gradient, weight, input_shape, *geometry)
    return equivalents.gradient_of("input", gradient, input, weight, OpGeometry(*geometry))


def _data_gradient(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
    (gradient, weight), (_, *geometry) = ctx.saved_tensors, ctx.options
    outer = dense_gradient(outer, geometry[_CHANNELS_LAST])
    of_gradient = forward(outer, weight, None, *geometry) if ctx.needs_input_grad[0] else None
    of_weight = backward_weights(gradient, outer, weight, False, *geometry)[0] if ctx.needs_input_grad[1] else None
    return of_gradient, of_weight


def _weights_and_bias(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    options = weight.shape, weight.dtype, bias, fpmath(input), *geometry
    outputs = run(recipes.backward_weights, options, {"diff_dst": gradient, "src": input})
    of_weight = outputs["diff_weights"]
    if geometry[_TRANSPOSED]:  # its elements lie in PyTorch's order already
        like = torch.empty(weight.shape, device="meta", memory_format=memory_format(weight, geometry[_CHANNELS_LAST]))
        of_weight = of_weight.as_strided(like.shape, like.stride()).detach()
    return of_weight, outputs["diff_bias"] if bias else weight.new_empty(0)


def _fake_weights(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    return empty(weight, weight.shape, geometry[_CHANNELS_LAST]), weight.new_empty(gradient.shape[1] if bias else 0)


def _equivalent_weights(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    of_weight = equivalents.gradient_of("weight", gradient, input, weight.detach(), OpGeometry(*geometry))
    return of_weight, _bias_gradient(gradient, weight) if bias else weight.new_empty(0)


def _weights_gradient(ctx: Any, outer: Tensor, outer_bias: Tensor) -> tuple[Tensor, ...]:
    (gradient, input), (_, *geometry) = ctx.saved_tensors, ctx.options
    bias = outer_bias if outer_bias.numel() else None
    of_gradient = forward(input, outer, bias, *geometry) if ctx.needs_input_grad[0] else None
    of_input = backward_data(gradient, outer, input.shape, *geometry) if ctx.needs_input_grad[1] else None
    return of_gradient, of_input, None


def _save_two(ctx: Any, tensors: tuple[Tensor, ...], output: Any) -> None:
    ctx.save_for_backward(*tensors[:2])


forward = Operator("convolution", 3, _forward, equivalents.convolution, _forward_gradient, _save_two, _eager_forward)
forward.register(
    f"(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}) -> Tensor",
    _fake_forward,
    cast=lambda input, *rest: (input.to(autocast_type(input) or input.dtype), *rest),
)
backward_data = Operator("convolution_backward_data", 2, _data, _equivalent_data, _data_gradient)
backward_data.register(f"(Tensor gradient, Tensor weight, SymInt[] input_shape, {_GEOMETRY}) -> Tensor", _fake_data)
backward_weights = Operator(
    "convolution_backward_weights", 3, _weights_and_bias, _equivalent_weights, _weights_gradient, _save_two
)
backward_weights.register(
    f"(Tensor gradient, Tensor input, Tensor weight, bool bias, {_GEOMETRY}) -> (Tensor, Tensor)", _fake_weights
)
