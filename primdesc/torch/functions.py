"""Differentiable functions with the arguments of `torch.nn.functional`, for any number of spatial axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as nn_functional

import primdesc as dnn
from primdesc.errors import InvalidArgumentError, check
from primdesc.functional import complex_numbers
from primdesc.functional.arrays import is_channels_last
from primdesc.functional.convolution import Options, as_post_op
from primdesc.functional.libraries import requested_type
from primdesc.functional.pooling import flat_indices, window
from primdesc.functional.softmaxes import implicit_dim
from primdesc.functional.windows import (
    Sizes,
    are_integers,
    padding_of_whole_windows,
    per_axis,
    pooling_rank,
    spatial_rank,
    split_output_padding,
)
from primdesc.ops.geometry import Padding
from primdesc.torch import convolution, pooling, softmaxes
from primdesc.torch.operators import (
    Tensor,
    autocast_type,
    check_tensor,
    dense,
    has_channels_last,
    has_our_type,
    memory_format,
)
from primdesc.values import as_choice, show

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


def _convolve(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
    check_tensor(input, "input")
    check_tensor(weight, "weight")
    if bias is not None:
        check_tensor(bias, "bias")
    if input.ndim == weight.ndim - 1 and 3 <= weight.ndim <= 5:
        return _convolve(input[None], weight, bias, *options)[0]
    form = input.shape, input.stride(), weight.shape, weight.stride(), *options
    try:
        geometry, zeros = _geometry(*form) if torch.compiler.is_compiling() else _remembered_geometry(*form)
    except TypeError:  # an option is a list, or a size is symbolic
        geometry, zeros = _geometry(*form)
    if input.is_complex() or weight.is_complex():
        with torch.autocast(input.device.type, enabled=False):
            return complex_numbers.convolve(
                lambda *real: _convolve(*real, *options), input, weight, bias, geometry.transposed, None
            )

    if zeros:
        input = nn_functional.pad(input, zeros)
    dtype = autocast_type(input)
    if dtype is not None and dtype != input.dtype:
        input = input.to(dtype, memory_format=memory_format(input, geometry.channels_last))
    return convolution.forward(dense(input, geometry.channels_last), weight, bias, *geometry)


def _geometry(
    shape: Sequence[int], strides: Sequence[int], kernel: Sequence[int], kernel_strides: Sequence[int], *options: Any
) -> tuple[convolution.Geometry, tuple[int, ...]]:
    """For an input and a weight of these forms. With it, the zeros to pad the input with first, if any."""
    stride, padding, dilation, groups, transposed, output_padding, padding_mode = options
    rank = spatial_rank(shape, kernel)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    begin, end = _padding(padding, shape[2:], kernel[2:], stride, dilation, transposed)
    zeros: tuple[int, ...] = ()
    if transposed:
        counts, extra = split_output_padding(per_axis(output_padding, rank, "output_padding"), stride, dilation)
        end = tuple([pad - more for pad, more in zip(end, extra, strict=True)])
        zeros = tuple([pad for count in reversed(counts) for pad in (0, count)]) if any(counts) else ()
    # As in PyTorch, either tensor asks for channels last.
    channels_last = rank > 1 and (is_channels_last(shape, strides) or is_channels_last(kernel, kernel_strides))
    return convolution.Geometry(stride, begin, end, dilation, groups, transposed, padding_mode, channels_last), zeros


_remembered_geometry = functools.lru_cache(maxsize=4096, typed=True)(_geometry)


def _padding(
    padding: Any, sizes: Sequence[int], kernel: Sequence[int], stride: Any, dilation: Any, transposed: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """That at the beginning and that at the end."""
    if not isinstance(padding, str):
        entries = per_axis(padding, len(kernel), "padding")
        if all([type(entry) is int for entry in entries]):  # noqa: C419 (faster than a generator)
            return entries, entries
        pairs = [per_axis(entry, 2, "an entry of padding") for entry in entries]
        if not all(are_integers(*pair) for pair in pairs):
            raise InvalidArgumentError(f"padding is {show(padding)}; expected integers, 'same' or 'valid'")
        return tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])
    if padding not in ("same", "valid"):
        raise InvalidArgumentError(f"padding is {padding!r}; expected numbers, 'same' or 'valid'")
    if not are_integers(*stride, *dilation):
        raise InvalidArgumentError(f"stride is {stride} and dilation is {dilation}; expected integers")
    totals = []
    for size, k, s, d in zip(sizes, kernel, stride, dilation, strict=True):
        last = s if transposed or s <= 1 else int(size - 1) % s + 1  # the positions under the last stride
        totals.append(max((k - 1) * d + 1 - last, 0) if padding == "same" else 0)
    begin = tuple([total // 2 for total in totals])
    if transposed and padding == "same":  # the result is the input times the stride, even for a shorter kernel
        totals = [(k - 1) * d + 1 - s for k, s, d in zip(kernel, stride, dilation, strict=True)]
    return begin, tuple([total - first for total, first in zip(totals, begin, strict=True)])


def tracked_convolution(input: Tensor, weight: Tensor, bias: Tensor, options: Options) -> Tensor:
    """What `primdesc.functional` does where autograd or autocast must see the call."""
    check_tensor(weight, "weight")
    as_choice(options.fpmath, "fpmath", _FPMATHS)  # PyTorch's own setting decides
    if as_choice(options.mode, "mode", _MODES) == "convolution":
        weight = weight.flip(list(range(2, weight.ndim)))
    if not input.is_floating_point() and not input.is_complex() and not weight.is_complex():
        input = input.to(weight.dtype if weight.is_floating_point() and has_our_type(input) else torch.float64)
    geometry = options.stride, options.padding, options.dilation, options.groups, options.transposed
    result = _convolve(input, weight, bias, *geometry, options.output_padding, options.padding_mode)
    if options.activation is None:
        return result
    if result.is_complex():
        complex_numbers.refuse_activation(options.activation)
    name, alpha, beta = _spelled_out(options.activation)
    return _ACTIVATIONS[name](result, alpha, beta) if name in _ACTIVATIONS else getattr(torch, name)(result)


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
    check_tensor(input, "input")
    if not input.ndim:
        return _softmax(input[None], dim, log, dtype)[0]
    if dtype is None:
        dtype = softmaxes.result_type(input)
    elif not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, requested_type(dtype).numpy_name)
    if not dtype.is_floating_point:
        raise InvalidArgumentError(f"the result would hold {dtype}; expected a floating-point input or dtype")
    return softmaxes.forward(input, implicit_dim(input.ndim) if dim is None else dim, log, dtype)


def max_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool1d`, `max_pool2d` or `max_pool3d`. An input with no batch axis needs a `kernel_size` for each axis."""
    check_tensor(input, "input")
    rank = pooling_rank(input.shape, kernel_size)
    kernel, stride, padding, dilation = window(rank, kernel_size, stride, padding, dilation)
    training = return_indices or (input.requires_grad and torch.is_grad_enabled())
    result, workspace = _pool(input, rank, training, "max", kernel, stride, padding, padding, dilation, ceil_mode)
    if not return_indices:
        return result
    indices = flat_indices(workspace, input.shape[-rank:], kernel, stride, padding, dilation)
    return result, indices.reshape(result.shape)


def avg_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool1d`, `avg_pool2d` or `avg_pool3d`. An input with no batch axis needs a `kernel_size` for each axis."""
    check_tensor(input, "input")
    rank = pooling_rank(input.shape, kernel_size)
    kernel, stride, begin, dilation = window(rank, kernel_size, stride, padding, 1)
    if divisor_override is None:
        algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
        return _pool(input, rank, False, algorithm, kernel, stride, begin, begin, dilation, ceil_mode)[0]
    check(divisor_override, "divisor_override is 0; expected another integer")
    if not (are_integers(divisor_override, *kernel, *stride, *begin) and min(stride) > 0):
        raise InvalidArgumentError(
            f"kernel_size is {kernel}, stride is {stride}, padding is {begin} and divisor_override is "
            f"{divisor_override!r}; expected integers, and a positive stride"
        )
    axes = zip(input.shape[-rank:], kernel, stride, begin, strict=True)
    end = tuple([int(padding_of_whole_windows(*axis, ceil_mode)) for axis in axes])
    means = _pool(input, rank, False, "avg_include_padding", kernel, stride, begin, end, dilation, False)[0]
    return means * (math.prod(kernel) / divisor_override)


def _pool(input: Tensor, rank: int, *options: Any) -> tuple[Tensor, Tensor]:
    batched = input if input.ndim == rank + 2 else input[None]
    channels_last = has_channels_last(batched)
    result, workspace = pooling.forward(dense(batched, channels_last), *options, channels_last)
    return result if batched is input else result[0], workspace
