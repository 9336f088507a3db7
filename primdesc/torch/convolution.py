"""The custom ops of convolution, plain or transposed. The gradient of each of the three is made of the other two."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

import primdesc as dnn
from primdesc.errors import InvalidArgumentError, check
from primdesc.functional.calls import Site, run
from primdesc.functional.convolution import transposed_view
from primdesc.functional.libraries import requested_type
from primdesc.torch.operators import Operator, Tensor, autocast_type, dense, empty, has_channels_last, tag

_GEOMETRY = (
    "int[] stride, int[] padding, int[] padding_end, int[] dilation, int groups, bool transposed, str padding_mode, "
    "bool channels_last"
)


class Geometry(NamedTuple):
    """The last arguments of each op. PyTorch's `output_padding` is taken off `padding_end`."""

    stride: Sequence[int]
    padding: Sequence[int]
    padding_end: Sequence[int]
    dilation: Sequence[int]
    groups: int
    transposed: bool
    padding_mode: str
    channels_last: bool  # the format of the result

    def result_shape(self, input: Sequence[int], weight: Sequence[int]) -> tuple[int, ...]:
        """That of the forward pass."""
        axes = zip(input[2:], weight[2:], self.stride, self.padding, self.padding_end, self.dilation, strict=True)
        if self.transposed:
            sizes = [(n - 1) * s + (k - 1) * d + 1 - begin - end for n, k, s, begin, end, d in axes]
        else:
            sizes = [(n + begin + end - (k - 1) * d - 1) // s + 1 for n, k, s, begin, end, d in axes]
        return input[0], weight[1] * self.groups if self.transposed else weight[0], *sizes

    def options(self, site: Site, fpmath: str) -> dict[str, Any]:
        """The keywords of a descriptor."""
        padding = list(zip(self.padding, self.padding_end, strict=True))
        geometry = dnn.ConvolutionGeometry(self.stride, padding, self.dilation)
        attr = site.attr(fpmath=fpmath)
        return {"geometry": geometry, "groups": self.groups, "padding_mode": self.padding_mode, "attr": attr}


_GROUPS, _TRANSPOSED, _CHANNELS_LAST = map(Geometry._fields.index, ("groups", "transposed", "channels_last"))
_NO_GRADIENTS = (None,) * len(Geometry._fields)


def _fpmath(data: Tensor) -> str:
    """TF32 exactly where PyTorch would let cuDNN use it."""
    if data.dtype != torch.float32 or not data.is_cuda:
        return "strict"
    cudnn = torch.backends.cudnn
    return "tf32" if (cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32) else "strict"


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
    options = geometry.options(site, fpmath)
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


def _forward_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
    (input, weight, *cast), geometry = ctx.saved_tensors, ctx.geometry
    needs_input, needs_weight, needs_bias = ctx.needs_input_grad[:3]
    gradient = dense(gradient, geometry[_CHANNELS_LAST])
    of_input = of_weight = of_bias = None
    if needs_input:
        weights = cast[0] if cast and not torch.is_grad_enabled() else weight  # a second derivative needs the leaf
        of_input = backward_data(gradient, weights, input.shape, *geometry)
    if needs_weight:
        of_weight, of_bias = backward_weights(gradient, input, weight, needs_bias, *geometry)
    elif needs_bias:
        of_bias = gradient.sum([0, *range(2, gradient.ndim)], dtype=weight.dtype)
    return of_input, of_weight, of_bias if needs_bias else None, *_NO_GRADIENTS


def _describe_data(site: Site, input_shape: Sequence[int], fpmath: str, *fields: Any) -> dnn.PrimitiveDesc:
    geometry = Geometry(*fields)
    diff_src = dnn.MemoryDesc(input_shape, site.tensors["diff_dst"].dtype, tag(geometry.channels_last))
    kind = dnn.DeconvolutionBackwardDataDesc if geometry.transposed else dnn.ConvolutionBackwardDataDesc
    return kind(site.engine, diff_src=diff_src, **site.tensors, **geometry.options(site, fpmath))


def _data(gradient: Tensor, weight: Tensor, input_shape: Sequence[int], *geometry: Any) -> Tensor:
    options = input_shape, _fpmath(gradient), *geometry
    return run(_describe_data, options, diff_dst=gradient, weights=_weights(weight, gradient, geometry))[0]


def _fake_data(gradient: Tensor, weight: Tensor, input_shape: Sequence[int], *geometry: Any) -> Tensor:
    return empty(gradient, input_shape, geometry[_CHANNELS_LAST])


def _data_gradient(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
    (gradient, weight), geometry = ctx.saved_tensors, ctx.geometry
    outer = dense(outer, geometry[_CHANNELS_LAST])
    of_gradient = forward(outer, weight, None, *geometry) if ctx.needs_input_grad[0] else None
    of_weight = backward_weights(gradient, outer, weight, False, *geometry)[0] if ctx.needs_input_grad[1] else None
    return of_gradient, of_weight, None, *_NO_GRADIENTS


def _describe_weights(
    site: Site, shape: Sequence[int], dtype: Any, is_last: bool, bias: bool, fpmath: str, *fields: Any
) -> dnn.PrimitiveDesc:
    geometry, dtype = Geometry(*fields), requested_type(dtype)
    diff_weights = dnn.MemoryDesc(shape, dtype, tag(is_last))
    if geometry.transposed:
        dims = geometry.groups, shape[1], shape[0] // geometry.groups, *shape[2:]
        diff_weights = dnn.MemoryDesc(dims, dtype, "acxb" if is_last else "acbx")
    diff_bias = dnn.MemoryDesc(site.tensors["diff_dst"].dims[1:2], dtype) if bias else None
    kind = dnn.DeconvolutionBackwardWeightsDesc if geometry.transposed else dnn.ConvolutionBackwardWeightsDesc
    options = geometry.options(site, fpmath)
    return kind(site.engine, diff_weights=diff_weights, diff_bias=diff_bias, **site.tensors, **options)


def _weights_and_bias(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    options = weight.shape, weight.dtype, has_channels_last(weight), bias, _fpmath(input), *geometry
    of_weight, *of_bias = run(_describe_weights, options, diff_dst=gradient, src=input)
    if geometry[_TRANSPOSED]:
        of_weight = of_weight.swapaxes(1, 2).view(weight.shape).detach()
    return of_weight, of_bias[0] if bias else weight.new_empty(0)


def _fake_weights(gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
    of_bias = weight.new_empty(gradient.shape[1] if bias else 0)
    return empty(weight, weight.shape, has_channels_last(weight)), of_bias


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
    *(_forward, _fake_forward, _save, _forward_gradient, _eager_forward),
)
backward_data = Operator(
    f"convolution_backward_data(Tensor gradient, Tensor weight, SymInt[] input_shape, {_GEOMETRY}) -> Tensor",
    *(_data, _fake_data, _save, _data_gradient),
)
backward_weights = Operator(
    f"convolution_backward_weights(Tensor gradient, Tensor input, Tensor weight, bool bias, {_GEOMETRY}) "
    "-> (Tensor, Tensor)",
    *(_weights_and_bias, _fake_weights, _save, _weights_gradient),
)
forward.under_autocast(_cast)
