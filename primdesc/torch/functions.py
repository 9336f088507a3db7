"""Differentiable functions with the arguments of `torch.nn.functional`, for any number of spatial axes."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as nn_functional
from torch.fx import Proxy

import primdesc as dnn
from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import as_choice
from primdesc.core.geometry import Padding
from primdesc.functional import complex_numbers
from primdesc.functional.convolution import Options, as_post_op
from primdesc.functional.libraries import requested_type
from primdesc.functional.softmaxes import implicit_dim
from primdesc.functional.windows import Sizes, are_integers, pooling_rank, spatial_rank
from primdesc.torch import calls, fallbacks, geometry, pooling
from primdesc.torch.gate import Tensor
from primdesc.torch.operators import check_tensor, our_type

_TOP_BIT = -(2**63)
# PyTorch 2.11 cannot trace the listing of an enum.
_MODES, _FPMATHS = tuple(dnn.ConvolutionMode), tuple(dnn.FpMathMode)
# Of the result, alpha and beta.
_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "clip": lambda x, low, high: nn_functional.hardtanh(x, low, high),
    "elu": lambda x, alpha, _: nn_functional.elu(x, alpha),
    "gelu_erf": lambda x, *_: nn_functional.gelu(x),
    "gelu_tanh": lambda x, *_: nn_functional.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "hardswish": lambda x, alpha, beta: x * (alpha * x + beta).clamp(0, 1),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "logistic": lambda x, *_: x.sigmoid(),
    "mish": lambda x, *_: nn_functional.mish(x),
    "pow": lambda x, alpha, beta: alpha * x**beta,
    "relu": lambda x, alpha, _: nn_functional.leaky_relu(x, alpha) if alpha else x.relu(),
    "soft_relu": lambda x, alpha, _: nn_functional.softplus(x, alpha),
    "swish": lambda x, alpha, _: x * (alpha * x).sigmoid(),
}


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`. `padding` may be (begin, end) pairs, and `"same"` works at any stride."""
    return _convolve(input, weight, bias, stride, padding, dilation, groups, False, 0, padding_mode)


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`conv_transpose1d`, `conv_transpose2d` or `conv_transpose3d`."""
    return _convolve(input, weight, bias, stride, padding, dilation, groups, True, output_padding, "zeros")


def _recorded(function: Callable[..., Any], *arguments: Any) -> Tensor | None:
    """Under `torch.fx.symbolic_trace`, which knows no shapes, the call as one node of the graph. Otherwise None."""
    for argument in arguments:
        if isinstance(argument, Proxy):
            return argument.tracer.create_proxy("call_function", function, arguments, {})
    return None


def _convolve(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
    if (result := calls.convolve(input, weight, bias, *options)) is not None:
        return result
    if (node := _recorded(_convolve, input, weight, bias, *options)) is not None:
        return node
    _check_operands(input, weight, bias)
    if input.ndim == spatial_rank(input.shape, weight.shape) + 1:
        return _convolve(input[None], weight, bias, *options).squeeze(0)
    if weight.is_complex() and not input.is_complex():
        input = input.to(torch.promote_types(input.dtype, torch.complex64))
    if not input.is_floating_point() and not input.is_complex():
        raise InvalidArgumentError(f"input holds {input.dtype}; expected a floating-point type")
    return fallbacks.convolution(
        input, weight, bias, geometry.of_convolution(input.shape, weight.shape, options, False)
    )


def _check_operands(input: Tensor, weight: Tensor, bias: Tensor) -> None:
    check_tensor(input, "input")
    check_tensor(weight, "weight")
    if bias is not None:
        check_tensor(bias, "bias")
    for tensor in weight, bias:
        if tensor is not None and tensor.device != input.device:
            raise InvalidArgumentError(
                f"weight or bias is on {tensor.device}; expected it where the input is, {input.device}"
            )


def tracked_convolution(input: Tensor, weight: Tensor, bias: Tensor, options: Options) -> Tensor:
    """What `primdesc.functional` does where PyTorch must see the call."""
    if (node := _recorded(tracked_convolution, input, weight, bias, options)) is not None:
        return node
    check_tensor(input, "input")
    check_tensor(weight, "weight")
    as_choice(options.fpmath, "fpmath", _FPMATHS)  # PyTorch's own setting decides
    if as_choice(options.mode, "mode", _MODES) == "convolution":
        weight = weight.flip(list(range(2, weight.ndim)))
    is_exact = weight.dtype == torch.int8 and input.dtype in (torch.int8, torch.uint8)
    if not input.is_floating_point() and not input.is_complex() and not weight.is_complex():
        input = input.to(torch.float64 if is_exact else _float_type(input, weight))
    window = options.stride, options.padding, options.dilation, options.groups, options.transposed
    result = _convolve(input, weight, bias, *window, options.output_padding, options.padding_mode)
    if options.activation is not None:
        if result.is_complex():
            complex_numbers.refuse_activation(options.activation)
        name, alpha, beta = _spelled_out(options.activation)
        result = _ACTIVATIONS[name](result, alpha, beta) if name in _ACTIVATIONS else getattr(torch, name)(result)
    return fallbacks.rounded(result, torch.int32) if is_exact else result


def _float_type(input: Tensor, weight: Tensor) -> Any:
    """The type of a convolution of integers: as in NumPy, that of the weights, widened until it holds the input."""
    if our_type(input) is None or input.dtype.itemsize > 2:
        return torch.float64
    if not weight.is_floating_point():
        return torch.float32
    narrowest = torch.float16 if input.dtype.itemsize == 1 else torch.float32
    return weight.dtype if weight.dtype.itemsize >= narrowest.itemsize else narrowest


def _spelled_out(activation: str | dnn.Eltwise) -> tuple[str, float, float]:
    op = as_post_op(activation)
    return op.algorithm.short.removesuffix("_v2"), op.alpha, op.beta


# The compiler cannot trace a pydantic model. `assume_constant_result` sets this mark, but takes seconds to import.
vars(_spelled_out)["_dynamo_marked_constant"] = True


def softmax(input: Tensor, dim: int | None = -1, dtype: Any = None) -> Tensor:
    """Softmax along `dim`. Unlike PyTorch's, the result keeps the memory format of the input."""
    return _softmax(input, dim, False, dtype)


def log_softmax(input: Tensor, dim: int | None = -1, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`."""
    return _softmax(input, dim, True, dtype)


def _softmax(input: Tensor, dim: int | None, log: bool, dtype: Any) -> Tensor:
    if (node := _recorded(_softmax, input, dim, log, dtype)) is not None:
        return node
    check_tensor(input, "input")
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, requested_type(dtype).numpy_name)
    if not (dtype or input.dtype).is_floating_point:
        raise InvalidArgumentError(
            f"the result would hold {dtype or input.dtype}; expected a floating-point input or dtype"
        )
    dim = implicit_dim(input.ndim) if dim is None else dim
    result = calls.softmax(input, dim, log, dtype)
    return fallbacks.softmax(input, dim, log, dtype) if result is None else result


def tracked_softmax(input: Tensor, dim: int | None, log: bool, dtype: Any) -> Tensor:
    """What `primdesc.functional` does where PyTorch must see the call. Unlike `softmax`, it takes integers."""
    if (node := _recorded(tracked_softmax, input, dim, log, dtype)) is not None:
        return node
    if dtype is None and not input.is_floating_point() and not input.is_complex():
        dtype = torch.float64 if our_type(input) is None or input.dtype == torch.int64 else torch.float32
    return _softmax(input, dim, log, dtype)


def max_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool1d`, `max_pool2d` or `max_pool3d`. An input with no batch axis needs a `kernel_size` for each axis."""
    options = return_indices, None, "max", kernel_size, stride, padding, dilation, ceil_mode
    if not isinstance(input, torch.Tensor) or input.dtype != torch.uint64:
        return _pool(input, *options)
    flipped = _pool(input.to(torch.int64) ^ _TOP_BIT, *options)  # int64 values in the same order
    result = ((flipped[0] if return_indices else flipped) ^ _TOP_BIT).to(torch.uint64)
    return (result, flipped[1]) if return_indices else result


def avg_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool1d`, `avg_pool2d` or `avg_pool3d`. An input with no batch axis needs a `kernel_size` for each axis."""
    if divisor_override is not None and not (are_integers(divisor_override) and divisor_override != 0):
        raise InvalidArgumentError(f"divisor_override is {divisor_override!r}; expected an integer other than 0")
    algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return _pool(input, False, divisor_override, algorithm, kernel_size, stride, padding, 1, ceil_mode)


def _pool(input: Tensor, return_indices: bool, divisor: int | None, *options: Any) -> Any:
    if (node := _recorded(_pool, input, return_indices, divisor, *options)) is not None:
        return node
    check_tensor(input, "input")
    algorithm, kernel_size = options[:2]
    if not input.is_floating_point():
        input = input.to(pooling.result_type(input, algorithm))
    # Our kernels have no divisor, and scaling a mean that has been rounded would not give the sum.
    if divisor is None and (result := calls.pool(input, return_indices, *options)) is not None:
        return result
    sizes = input.shape[-pooling_rank(input.shape, kernel_size) :]
    window = geometry.of_pooling(sizes, options, False)
    if algorithm == "max":
        return fallbacks.max_pool(input, window, return_indices)
    return fallbacks.avg_pool(input, window, divisor)
