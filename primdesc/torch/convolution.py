"""The custom ops of convolution, plain or transposed. The gradient of each of the three is made of the other two."""

import os
from collections.abc import Sequence
from typing import Any

import torch

import primdesc as dnn
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.functional.calls import Site, run
from primdesc.functional.convolution import transposed_view
from primdesc.functional.libraries import requested_type
from primdesc.torch import fallbacks
from primdesc.torch.formats import dense_gradient, empty, memory_format, tag
from primdesc.torch.gate import Tensor
from primdesc.torch.geometry import Geometry
from primdesc.torch.operators import Operator, autocast_type

_GEOMETRY = (
    "int[] stride, int[] padding, int[] padding_end, int[] dilation, int groups, bool transposed, str padding_mode, "
    "bool channels_last"
)
_GROUPS, _TRANSPOSED, _CHANNELS_LAST = map(Geometry._fields.index, ("groups", "transposed", "channels_last"))
_NO_GRADIENTS = (None,) * len(Geometry._fields)


def _options(geometry: Geometry, site: Site, fpmath: str) -> dict[str, Any]:
    """The keywords of a descriptor."""
    padding = list(zip(geometry.padding, geometry.padding_end, strict=True))
    return {
        "geometry": dnn.ConvolutionGeometry(geometry.stride, padding, geometry.dilation),
        "groups": geometry.groups,
        "padding_mode": geometry.padding_mode,
        "attr": site.attr(fpmath=fpmath),
    }


def _fpmath(data: Tensor) -> str:
    """TF32 exactly where PyTorch would call cuDNN and let it use TF32, and NVIDIA's variable does not forbid it."""
    if data.dtype != torch.float32 or not data.is_cuda:
        return "strict"
    cudnn = torch.backends.cudnn
    is_allowed = cudnn.enabled and cudnn.conv.fp32_precision == "tf32"
    return "tf32" if is_allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" else "strict"


def _weights(weight: Tensor, data: Tensor, geometry: Sequence[Any]) -> Tensor:
    """In the type of the data. Casting here lets autocast's f32 weights get their gradient in f32, with no rounding."""
    if weight.dtype != data.dtype:
        weight = weight.to(data.dtype)
    return transposed_view(weight, geometry[_GROUPS]) if geometry[_TRANSPOSED] else weight


def _describe_forward(
    site: Site, weight_shape: Sequence[int], held: Any, fpmath: str, *fields: Any
) -> dnn.PrimitiveDesc:
    geometry, src = Geometry(*fields), site.tensors["src"]
    check(held.is_floating_point, f"input holds {held}; expected a floating-point type")
    options = _options(geometry, site, fpmath)
    dims = geometry.result_shape(src.dims, weight_shape)
    check(
        min(dims[2:]) > 0,
        f"the result would have spatial size {dims[2:]}, from input {src.dims} and weight {tuple(weight_shape)}; "
        "expected 1 or more",
    )
    kind = dnn.DeconvolutionForwardDesc if geometry.transposed else dnn.ConvolutionForwardDesc
    return kind(
        site.engine, **site.tensors, dst=dnn.MemoryDesc(dims, src.dtype, tag(geometry.channels_last)), **options
    )


def _forward(input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    options = weight.shape, input.dtype, _fpmath(input), *geometry  # `run` would make f64 of int64
    return run(_describe_forward, options, src=input, weights=_weights(weight, input, geometry), bias=bias)[0]


def _fallback_forward(input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    return fallbacks.convolution(input, weight, bias, Geometry(*geometry))


def _fake_forward(input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    if not input.is_meta and (weight.is_meta or (bias is not None and bias.is_meta)):  # the dispatcher sends it here
        raise InvalidArgumentError(f"weight or bias is on meta; expected it where the input is, {input.device}")
    return empty(input, Geometry(*geometry).result_shape(input.shape, weight.shape), geometry[_CHANNELS_LAST])


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = inputs[-len(_NO_GRADIENTS) :]


def _eager_forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
    """It also saves the weights that it had to cast, which spares the backward pass a launch."""
    cast = () if weight.dtype == input.dtype else (weight.to(input.dtype),)
    ctx.save_for_backward(input, weight, *cast)
    ctx.geometry = geometry
    return _forward(input, cast[0] if cast else weight, bias, *geometry)


def _bias_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    return gradient.sum([0, *range(2, gradient.ndim)], dtype=weight.dtype)


def _forward_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
    (input, weight, *cast), geometry = ctx.saved_tensors, ctx.geometry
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
    return of_input, of_weight, of_bias if needs_bias else None, *_NO_GRADIENTS


def _describe_data(site: Site, input_shape: Sequence[int], fpmath: str, *fields: Any) -> dnn.PrimitiveDesc:
    geometry = Geometry(*fields)
    diff_src = dnn.MemoryDesc(input_shape, site.tensors["diff_dst"].dtype, tag(geometry.channels_last))
    kind = dnn.DeconvolutionBackwardDataDesc if geometry.transposed else dnn.ConvolutionBackwardDataDesc
    return kind(site.engine, diff_src=diff_src, **site.tensors, **_options(geometry, site, fpmath))


def _data(gradient: Tensor, weight: Tensor, input_shape: Sequence[int], *geometry: Any) -> Tensor:
    options = input_shape, _fpmath(gradient), *geometry
    return run(_describe_data, options, diff_dst=gradient, weights=_weights(weight, gradient, geometry))[0]


def _fallback_data(gradient: Tensor, weight: Tensor, input_shape: Sequence[int], *geometry: Any) -> Tensor:
    input = empty(weight, input_shape, geometry[_CHANNELS_LAST], gradient.dtype)
    return fallbacks.convolution_gradient(gradient, input, weight, Geometry(*geometry), of_input=True)


def _fake_data(gradient: Tensor, weight: Tensor, input_shape: Sequence[int], *geometry: Any) -> Tensor:
    return empty(gradient, input_shape, geometry[_CHANNELS_LAST])


def _data_gradient(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
    (gradient, weight), geometry = ctx.saved_tensors, ctx.geometry
    outer = dense_gradient(outer, geometry[_CHANNELS_LAST])
    of_gradient = forward(outer, weight, None, *geometry) if ctx.needs_input_grad[0] else None
    of_weight = backward_weights(gradient, outer, weight, False, *geometry)[0] if ctx.needs_input_grad[1] else None
    return of_gradient, of_weight, None, *_NO_GRADIENTS


def _describe_weights(
    site: Site, shape: Sequence[int], dtype: Any, bias: bool, fpmath: str, *fields: Any
) -> dnn.PrimitiveDesc:
    geometry, dtype = Geometry(*fields), requested_type(dtype)
    diff_weights = dnn.MemoryDesc(shape, dtype, tag(geometry.channels_last))
    if geometry.transposed:
        dims = geometry.groups, shape[1], shape[0] // geometry.groups, *shape[2:]
        diff_weights = dnn.MemoryDesc(dims, dtype, "acxb" if geometry.channels_last else "acbx")
    diff_bias = dnn.MemoryDesc(site.tensors["diff_dst"].dims[1:2], dtype) if bias else None
    kind = dnn.DeconvolutionBackwardWeightsDesc if geometry.transposed else dnn.ConvolutionBackwardWeightsDesc
    options = _options(geometry, site, fpmath)
    return kind(site.engine, diff_weights=diff_weights, diff_bias=diff_bias, **site.tensors, **options)


def _weights_and_bias(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    options = weight.shape, weight.dtype, bias, _fpmath(input), *geometry
    of_weight, *of_bias = run(_describe_weights, options, diff_dst=gradient, src=input)
    if geometry[_TRANSPOSED]:  # its elements lie in PyTorch's order already
        like = torch.empty(weight.shape, device="meta", memory_format=memory_format(weight, geometry[_CHANNELS_LAST]))
        of_weight = of_weight.as_strided(like.shape, like.stride()).detach()
    return of_weight, of_bias[0] if bias else weight.new_empty(0)


def _fallback_weights(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    of_weight = fallbacks.convolution_gradient(gradient, input, weight.detach(), Geometry(*geometry), of_input=False)
    return of_weight, _bias_gradient(gradient, weight) if bias else weight.new_empty(0)


def _fake_weights(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    return empty(weight, weight.shape, geometry[_CHANNELS_LAST]), weight.new_empty(gradient.shape[1] if bias else 0)


def _weights_gradient(ctx: Any, outer: Tensor, outer_bias: Tensor) -> tuple[Tensor, ...]:
    (gradient, input), geometry = ctx.saved_tensors, ctx.geometry
    bias = outer_bias if outer_bias.numel() else None
    of_gradient = forward(input, outer, bias, *geometry) if ctx.needs_input_grad[0] else None
    of_input = backward_data(gradient, outer, input.shape, *geometry) if ctx.needs_input_grad[1] else None
    return of_gradient, of_input, None, None, *_NO_GRADIENTS


def _cast(input: Tensor, *rest: Any) -> tuple[Any, ...]:
    return input.to(autocast_type(input) or input.dtype), *rest


forward = Operator(
    f"convolution(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}) -> Tensor",
    *(_forward, _fallback_forward, _fake_forward, _save, _forward_gradient, _eager_forward),
)
backward_data = Operator(
    f"convolution_backward_data(Tensor gradient, Tensor weight, SymInt[] input_shape, {_GEOMETRY}) -> Tensor",
    *(_data, _fallback_data, _fake_data, _save, _data_gradient),
)
backward_weights = Operator(
    f"convolution_backward_weights(Tensor gradient, Tensor input, Tensor weight, bool bias, {_GEOMETRY}) "
    "-> (Tensor, Tensor)",
    *(_weights_and_bias, _fallback_weights, _fake_weights, _save, _weights_gradient),
)
forward.under_autocast(_cast)
