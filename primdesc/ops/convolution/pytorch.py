"""`conv` and `conv_transpose` on PyTorch's tensors, with PyTorch's types and memory formats.

The gradient of each of the three operators is made of the other two. Their last arguments are an `OpGeometry`'s fields.
"""

import os
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from primdesc.base.enums import ConvolutionMode, FpMathMode
from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import as_choice
from primdesc.calls.cache import Arrays, run
from primdesc.calls.pytorch.gate import Tensor, check_tensor, is_plain, recorded
from primdesc.calls.pytorch.operators import Operator, autocast, autocast_type, planned
from primdesc.calls.pytorch.tensors import (
    dense,
    dense_gradient,
    empty,
    memory_format,
    our_type,
    rounded,
    suggests_channels_last,
    with_gradient_in,
)
from primdesc.calls.windows import Sizes
from primdesc.ir.window import Padding, PerAxis
from primdesc.ops.convolution import equivalents, recipes
from primdesc.ops.convolution.recipes import OpGeometry, Options, geometry_of, output_padding_of, spatial_rank

# PyTorch 2.11 cannot trace the listing of an enum.
_MODES, _FPMATHS = tuple(ConvolutionMode), tuple(FpMathMode)
_GEOMETRY = (
    "int[] stride, int[] padding, int[] padding_end, int[] dilation, int groups, bool transposed, str padding_mode, "
    "bool channels_last"
)
_GROUPS, _TRANSPOSED, _CHANNELS_LAST = map(OpGeometry._fields.index, ("groups", "transposed", "channels_last"))


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """Compute PyTorch's `conv1d`, `conv2d` or `conv3d`, as the rank of `weight` says. A weight is cast to the input.

    `padding` may also be a (begin, end) pair for each axis, and `"same"` works at any stride. `padding_mode` is
    `"zeros"`, `"reflect"`, `"replicate"`, `"circular"` or `"symmetric"`.
    """
    return _convolve(input, weight, bias, Options(False, stride, padding, 0, dilation, groups, padding_mode))


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Compute PyTorch's `conv_transpose1d`, `conv_transpose2d` or `conv_transpose3d`, as the rank of `weight` says.

    `padding` may also be a (begin, end) pair for each axis, `"valid"` or `"same"`.
    """
    return _convolve(input, weight, bias, Options(True, stride, padding, output_padding, dilation, groups))


def tracked(input: Tensor, weight: Tensor, bias: Tensor, options: Options) -> Tensor:
    """Make a call of `primdesc.functional` that PyTorch has to see. It may have integers, flipped taps or a post-op."""
    if (node := recorded(tracked, input, weight, bias, options)) is not None:
        return node
    check_tensor(input, "input")
    check_tensor(weight, "weight")
    as_choice(options.fpmath, "fpmath", _FPMATHS)  # PyTorch's own setting decides
    if as_choice(options.mode, "mode", _MODES) == "convolution":
        weight = weight.flip(list(range(2, weight.ndim)))
    is_exact = weight.dtype == torch.int8 and input.dtype in (torch.int8, torch.uint8)
    if not input.is_floating_point() and not input.is_complex() and not weight.is_complex():
        input = input.to(torch.float64 if is_exact else _float_type(input, weight))
    result = _convolve(input, weight, bias, options)
    if options.activation is not None:
        if result.is_complex():
            recipes.refuse_activation(options.activation)
        result = equivalents.activate(result, options.activation)
    return rounded(result, torch.int32) if is_exact else result


def _float_type(input: Tensor, weight: Tensor) -> Any:
    """Return the type of a convolution of integers: as in NumPy, the weight's, widened until it holds the input."""
    if our_type(input) is None or input.dtype.itemsize > 2:
        return torch.float64
    if not weight.is_floating_point():
        return torch.float32
    narrowest = torch.float16 if input.dtype.itemsize == 1 else torch.float32
    return weight.dtype if weight.dtype.itemsize >= narrowest.itemsize else narrowest


def _convolve(input: Tensor, weight: Tensor, bias: Tensor, options: Options) -> Tensor:
    if (result := try_convolve(input, weight, bias, options)) is not None:
        return result
    if (node := recorded(_convolve, input, weight, bias, options)) is not None:
        return node
    for name, tensor in {"input": input, "weight": weight, "bias": input if bias is None else bias}.items():
        check_tensor(tensor, name)
        if tensor.device != input.device:
            raise InvalidArgumentError(
                f"weight or bias is on {tensor.device}; expected it where the input is, {input.device}"
            )
    if input.ndim == spatial_rank(input.shape, weight.shape) + 1:
        return _convolve(input[None], weight, bias, options).squeeze(0)
    if weight.is_complex() and not input.is_complex():
        input = input.to(torch.promote_types(input.dtype, torch.complex64))
    if not input.is_floating_point() and not input.is_complex():
        raise InvalidArgumentError(f"input holds {input.dtype}; expected a floating-point type")
    return equivalents.convolution(input, weight, bias, *geometry_of(input.shape, weight.shape, options))


def try_convolve(input: Tensor, weight: Tensor, bias: Tensor, options: Options) -> Tensor | None:
    """Run our kernels, or return None if the gate refuses or PyTorch's result follows a rule that we lack."""
    if input is None or weight is None or not is_plain(input, weight, bias):
        return None
    is_cuda, dtype, shape, kernel = input.is_cuda, input.dtype, input.shape, weight.shape
    if is_cuda and not is_dynamo_compiling() and not torch._C._get_cudnn_enabled():
        return None
    if len(shape) == len(kernel) - 1 and 3 <= len(kernel) <= 5:
        if options.padding_mode != "zeros" and not input.is_contiguous():  # PyTorch pads it as if it were a batch
            return None
        result = try_convolve(input[None], weight, bias, options)
        return None if result is None else result.squeeze(0)
    plan = planned(_plan, shape, input.stride(), kernel, weight.stride(), is_cuda, dtype, *options)
    if plan is None:
        return None
    geometry, gradient_is_last = plan
    is_last = geometry.channels_last
    if dtype.is_complex or weight.is_complex():
        input = with_gradient_in(input, gradient_is_last and geometry.padding_mode != "zeros")
        return _convolve_complex(input, weight, bias, geometry)
    if gradient_is_last != is_last:
        input = with_gradient_in(input, gradient_is_last)
    cast = autocast_type(input)
    if cast is not None and cast != dtype:
        input = input.to(cast, memory_format=memory_format(input, is_last))
    return _forward.run(dense(input, is_last), weight, bias, *geometry)


def _plan(
    shape: Sizes, strides: Sizes, kernel: Sizes, kernel_strides: Sizes, is_cuda: bool, dtype: Any, *fields: Any
) -> tuple[OpGeometry, bool] | None:
    """Return the geometry, with PyTorch's format for the result, and whether the input's gradient is channels last."""
    options, rank = Options(*fields), spatial_rank(shape, kernel)
    input_is_last = suggests_channels_last(shape, strides)
    pads_first = options.padding_mode not in ("zeros", "symmetric")  # with a kernel that has a rule of its own
    if pads_first and (is_cuda or options.padding_mode == "circular" or rank == 1):
        input_is_last = False
    if rank == 1 and shape[1] > 1 and shape[2] > 1:  # PyTorch makes a contiguous copy
        input_is_last = False
    is_last = input_is_last or suggests_channels_last(kernel, kernel_strides)
    is_last = is_last and not (is_cuda and dtype == torch.float64)
    depends_on_backend = is_last and (rank == 1 or (rank == 3 and not is_cuda))
    if depends_on_backend or 0 in shape or 0 in kernel:
        return None
    geometry = geometry_of(shape, kernel, options, is_last)
    if options.transposed:
        for extra, step in zip(output_padding_of(options, rank), geometry.stride, strict=True):
            if extra >= step:
                return None
    return geometry, input_is_last if pads_first else is_last


def _convolve_complex(input: Tensor, weight: Tensor, bias: Tensor, geometry: OpGeometry) -> Tensor:
    """Run one real convolution over twice the channels. PyTorch's gives contiguous gradients."""
    is_last = len(geometry.stride) > 1

    def real(pixels: Tensor, matrix: Tensor, pairs: Tensor) -> Tensor:
        return _forward.run(dense(pixels, is_last), matrix, pairs, *geometry[:-1], is_last)

    weight = with_gradient_in(weight, False)
    with torch.autocast(input.device.type, enabled=False):
        result = recipes.convolve_complex(real, input, weight, bias, geometry.transposed, None)
    if 1 in result.shape:  # `contiguous` would keep the stride of such an axis, from which PyTorch reads a format
        return result.clone(memory_format=memory_format(result, geometry.channels_last))
    return dense(result, geometry.channels_last)


def fpmath(data: Tensor) -> str:
    """Return `"tf32"` exactly where PyTorch would let cuDNN use it, and NVIDIA's variable does not forbid it."""
    if data.dtype != torch.float32 or not data.is_cuda:
        return "strict"
    cudnn = torch.backends.cudnn
    is_allowed = cudnn.enabled and cudnn.conv.fp32_precision == "tf32"
    return "tf32" if is_allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" else "strict"


def _weights(weight: Tensor, geometry: tuple[Any, ...]) -> Tensor:
    return recipes.transposed_view(weight, geometry[_GROUPS]) if geometry[_TRANSPOSED] else weight


def _bias_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    return gradient.sum([0, *range(2, gradient.ndim)], dtype=weight.dtype)


class _Forward(Operator):
    """The weight is cast here, so that autocast's f32 weights get f32 gradients. Saving the cast spares a launch."""

    schema = f"convolution(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}) -> Tensor"
    inputs = ("src", "weights", "bias")
    equivalent = staticmethod(equivalents.convolution)

    def compute(self, input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Arrays:
        cast = None if weight.dtype == input.dtype else weight.to(input.dtype)
        inputs = {"src": input, "weights": _weights(weight if cast is None else cast, geometry), "bias": bias}
        outputs = run(recipes.forward, (weight.shape, input.dtype, fpmath(input), *geometry), inputs)
        return outputs if cast is None else outputs | {"cast": cast}

    def fake(self, input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Tensor:
        if not input.is_meta and (weight.is_meta or (bias is not None and bias.is_meta)):  # the dispatcher sends it
            raise InvalidArgumentError(f"weight or bias is on meta; expected it where the input is, {input.device}")
        return empty(input, OpGeometry(*geometry).result_shape(input.shape, weight.shape), geometry[_CHANNELS_LAST])

    def cast(self, input: Tensor, *rest: Any) -> tuple[Any, ...]:
        return autocast(input), *rest

    def save(self, ctx: Any, arguments: Any, outputs: Arrays) -> None:
        ctx.save_for_backward(arguments[0], arguments[1], outputs.get("cast"))

    def gradient(self, ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        (input, weight, cast), geometry = ctx.saved_tensors, ctx.options
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        gradient = dense_gradient(gradient, geometry[_CHANNELS_LAST])
        of_input = of_weight = of_bias = None
        if needs_input:
            weights = weight if cast is None or torch.is_grad_enabled() else cast  # a second derivative needs the leaf
            of_input = _backward_data(gradient, weights, input.shape, *geometry)
        if needs_weight:
            of_weight, of_bias = _backward_weights(gradient, input, weight, needs_bias, *geometry)
        elif needs_bias:
            of_bias = _bias_gradient(gradient, weight)
        return of_input, of_weight, of_bias if needs_bias else None


class _BackwardData(Operator):
    schema = f"convolution_backward_data(Tensor gradient, Tensor weight, SymInt[] input_shape, {_GEOMETRY}) -> Tensor"
    inputs = saves = ("diff_dst", "weights")
    outputs = ("diff_src",)

    def compute(self, gradient: Tensor, weight: Tensor, input_shape: Sizes, *geometry: Any) -> Arrays:
        cast = weight if weight.dtype == gradient.dtype else weight.to(gradient.dtype)
        inputs = {"diff_dst": gradient, "weights": _weights(cast, geometry)}
        return run(recipes.backward_data, (input_shape, fpmath(gradient), *geometry), inputs)

    def fake(self, gradient: Tensor, weight: Tensor, input_shape: Sizes, *geometry: Any) -> Tensor:
        return empty(gradient, input_shape, geometry[_CHANNELS_LAST])

    def equivalent(self, gradient: Tensor, weight: Tensor, input_shape: Sizes, *geometry: Any) -> Tensor:
        input = self.fake(gradient, weight, input_shape, *geometry)
        return equivalents.gradient_of("input", gradient, input, weight, OpGeometry(*geometry))

    def gradient(self, ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
        (gradient, weight), (_, *geometry) = ctx.saved_tensors, ctx.options
        outer = dense_gradient(outer, geometry[_CHANNELS_LAST])
        of_gradient = _forward(outer, weight, None, *geometry) if ctx.needs_input_grad[0] else None
        of_weight = _backward_weights(gradient, outer, weight, False, *geometry)[0] if ctx.needs_input_grad[1] else None
        return of_gradient, of_weight


class _BackwardWeights(Operator):
    """Of `weight` only the shape and the type matter. Without `bias`, the second result is empty."""

    schema = (
        f"convolution_backward_weights(Tensor gradient, Tensor input, Tensor weight, bool bias, {_GEOMETRY}) "
        "-> (Tensor, Tensor)"
    )
    inputs, saves = ("diff_dst", "src", "weights"), ("diff_dst", "src")
    outputs = ("diff_weights", "diff_bias")

    def compute(self, gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Arrays:
        options = weight.shape, weight.dtype, bias, fpmath(input), *geometry
        outputs = run(recipes.backward_weights, options, {"diff_dst": gradient, "src": input})
        if geometry[_TRANSPOSED]:  # its elements lie in PyTorch's order already
            layout = memory_format(weight, geometry[_CHANNELS_LAST])
            like = torch.empty(weight.shape, device="meta", memory_format=layout)
            outputs["diff_weights"] = outputs["diff_weights"].as_strided(like.shape, like.stride()).detach()
        return outputs if bias else outputs | {"diff_bias": weight.new_empty(0)}

    def fake(self, gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
        return empty(weight, weight.shape, geometry[_CHANNELS_LAST]), weight.new_empty(gradient.shape[1] if bias else 0)

    def equivalent(self, gradient: Tensor, input: Tensor, weight: Tensor, bias: bool, *geometry: Any) -> Any:
        of_weight = equivalents.gradient_of("weight", gradient, input, weight.detach(), OpGeometry(*geometry))
        return of_weight, _bias_gradient(gradient, weight) if bias else weight.new_empty(0)

    def gradient(self, ctx: Any, outer: Tensor, outer_bias: Tensor) -> tuple[Tensor, ...]:
        (gradient, input), (_, *geometry) = ctx.saved_tensors, ctx.options
        bias = outer_bias if outer_bias.numel() else None
        of_gradient = _forward(input, outer, bias, *geometry) if ctx.needs_input_grad[0] else None
        of_input = _backward_data(gradient, outer, input.shape, *geometry) if ctx.needs_input_grad[1] else None
        return of_gradient, of_input, None


_forward, _backward_data, _backward_weights = _Forward(), _BackwardData(), _BackwardWeights()
