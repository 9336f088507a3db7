"""Our operations in terms of PyTorch's, for the calls that the gate turns away. Every transform has rules for these.

Where PyTorch has a function with the arguments, that is the one call made. Others are composed.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as nn_functional

from primdesc.base.errors import InvalidArgumentError
from primdesc.functional.pooling import flat_indices
from primdesc.torch.gate import Tensor
from primdesc.torch.geometry import Geometry, Window


def _pad(tensor: Tensor, begin: Sequence[int], end: Sequence[int], value: float = 0) -> Tensor:
    """Pad the last axes with `value`. Negative padding crops."""
    widths = [width for pair in zip(reversed(begin), reversed(end), strict=True) for width in pair]
    return nn_functional.pad(tensor, widths, value=value) if any(widths) else tensor


def _crop(tensor: Tensor, begin: Sequence[int], end: Sequence[int]) -> Tensor:
    """The adjoint of padding with zeros."""
    return _pad(tensor, [-width for width in begin], [-width for width in end])


def _sources(size: int, begin: int, end: int, mode: str, device: Any) -> Tensor:
    """For each position of a padded axis, the position in the input that it copies."""
    positions = torch.arange(-begin, size + end, device=device)
    if mode == "replicate":
        return positions.clamp(0, size - 1)
    if mode == "circular":
        return positions % size
    if mode == "reflect":
        return size - 1 - (positions % max(2 * size - 2, 1) - (size - 1)).abs()
    if mode == "symmetric":
        return torch.minimum(positions % (2 * size), (-1 - positions) % (2 * size))
    raise InvalidArgumentError(f"padding_mode is {mode!r}; expected zeros, reflect, replicate, circular or symmetric")


def _padded(input: Tensor, geometry: Geometry) -> Tensor:
    """The input of a convolution with its padding."""
    if geometry.padding_mode == "zeros":
        return _pad(input, geometry.padding, geometry.padding_end)
    for axis, widths in enumerate(zip(geometry.padding, geometry.padding_end, strict=True), start=2):
        input = input.index_select(axis, _sources(input.shape[axis], *widths, geometry.padding_mode, input.device))
    return input


def _unpadded(gradient: Tensor, shape: Sequence[int], geometry: Geometry) -> Tensor:
    """The adjoint of `_padded`, for an input of `shape`."""
    if geometry.padding_mode == "zeros":
        return _crop(gradient, geometry.padding, geometry.padding_end)
    for axis, widths in enumerate(zip(geometry.padding, geometry.padding_end, strict=True), start=2):
        sources = _sources(shape[axis], *widths, geometry.padding_mode, gradient.device)
        zeros = gradient.new_zeros((*shape[: axis + 1], *gradient.shape[axis + 1 :]))
        gradient = zeros.index_add(axis, sources, gradient)
    return gradient


def _native_padding(geometry: Geometry) -> tuple[list[int], list[int]] | None:
    """The geometry's padding as PyTorch's `padding` and `output_padding`, if those can state it."""
    extras = [begin - end for begin, end in zip(geometry.padding, geometry.padding_end, strict=True)]
    for begin, extra, stride, dilation in zip(
        geometry.padding, extras, geometry.stride, geometry.dilation, strict=True
    ):
        if begin < 0 or not 0 <= extra < (max(stride, dilation) if geometry.transposed else 1):
            return None
    return (list(geometry.padding), extras) if geometry.padding_mode == "zeros" else None


def convolution(input: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
    """A plain or transposed convolution of a batch, in the type of the input."""
    weight, bias = weight.to(input.dtype), None if bias is None else bias.to(input.dtype)
    stride, dilation, groups, rank = geometry.stride, geometry.dilation, geometry.groups, len(geometry.stride)
    native = _native_padding(geometry)
    if not geometry.transposed:
        input, padding = (input, native[0]) if native else (_padded(input, geometry), [0] * rank)
        return getattr(torch, f"conv{rank}d")(input, weight, bias, stride, padding, dilation, groups)
    transposed = getattr(torch, f"conv_transpose{rank}d")
    if native:
        return transposed(input, weight, bias, stride, *native, groups, dilation)
    result = transposed(input, weight, None, stride, 0, 0, groups, dilation)
    result = _crop(result, geometry.padding, geometry.padding_end)
    return result if bias is None else result + bias.to(result.dtype).reshape(-1, *[1] * rank)


def convolution_gradient(gradient: Tensor, input: Tensor, weight: Tensor, geometry: Geometry, of_input: bool) -> Tensor:
    """The gradient of the input or else of the weight. The values of the one that is asked for do not matter."""
    native, shape, none = _native_padding(geometry), input.shape, [0] * len(geometry.stride)
    if not native and geometry.transposed:
        gradient = _pad(gradient, geometry.padding, geometry.padding_end)
    elif not native:
        input = _padded(input, geometry)
    padding, extras = native or (none, none)
    options = geometry.stride, padding, geometry.dilation, geometry.transposed, extras, geometry.groups
    results = torch.ops.aten.convolution_backward(
        gradient, input, weight.to(gradient.dtype), None, *options, [of_input, not of_input, False]
    )
    if not of_input:
        return results[1].to(weight.dtype)
    return results[0] if native or geometry.transposed else _unpadded(results[0], shape, geometry)


def softmax(input: Tensor, dim: int, log: bool, dtype: Any) -> Tensor:
    """Softmax or its logarithm."""
    return (torch.log_softmax if log else torch.softmax)(input, dim, dtype=dtype)


def softmax_gradient(gradient: Tensor, output: Tensor, dim: int, log: bool, dtype: Any) -> Tensor:
    """The gradient of its input, in `dtype`."""
    backward = torch._log_softmax_backward_data if log else torch._softmax_backward_data
    return backward(gradient, output, dim, output.dtype).to(dtype)


def _is_native(input: Tensor, window: Window) -> bool:
    """Whether PyTorch's pooling takes this type and this padding."""
    axes = zip(window.kernel, window.padding, window.padding_end, strict=True)
    is_usual = input.is_floating_point() and input.dtype.itemsize > 1
    return is_usual and all(begin == end and 0 <= begin <= kernel // 2 for kernel, begin, end in axes)


def _reach(sizes: Sequence[int], window: Window) -> list[int]:
    """The padding at the end of each axis that the last window just covers."""
    axes = zip(sizes, window.counts(sizes), window.kernel, window.stride, window.padding, window.dilation, strict=True)
    return [(count - 1) * s + (k - 1) * d + 1 - size - begin for size, count, k, s, begin, d in axes]


def max_pool(input: Tensor, window: Window, return_indices: bool) -> Any:
    """Max pooling, and if asked for, where each maximum lies."""
    rank = len(window.kernel)
    if _is_native(input, window):
        options = window.kernel, window.stride, window.padding, window.dilation, window.ceil_mode, return_indices
        return getattr(nn_functional, f"max_pool{rank}d")(input, *options)
    result, taps = max_pool_with_taps(input, window)
    if not return_indices:
        return result
    return result, flat_indices(
        taps, input.shape[-rank:], window.kernel, window.stride, window.padding, window.dilation
    )


def max_pool_with_taps(input: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """The maximum of each window, and its tap."""
    rank = len(window.kernel)
    lowest = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    is_comparable = input.dtype.itemsize > 1 if input.is_floating_point() else input.dtype != torch.uint16
    windows = input if is_comparable else input.float()
    windows = _pad(windows, window.padding, _reach(input.shape[-rank:], window), lowest)
    for kernel, stride, dilation in zip(window.kernel, window.stride, window.dilation, strict=True):
        windows = windows.unfold(-rank, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
    windows = windows.reshape(*windows.shape[:-rank], math.prod(window.kernel))
    result, taps = windows.max(-1)
    last_nan = (windows.isnan() * torch.arange(windows.shape[-1], device=input.device)).amax(-1)
    return result.to(input.dtype), torch.where(result.isnan(), last_nan, taps)


def max_pool_gradient(gradient: Tensor, taps: Tensor, shape: Sequence[int], window: Window) -> Tensor:
    """The gradient of a batch of `shape`, from the taps of the maxima."""
    indices = flat_indices(taps, shape[2:], window.kernel, window.stride, window.padding, window.dilation).flatten(2)
    zeros = gradient.new_zeros((*shape[:2], math.prod(shape[2:])))
    return zeros.scatter_add(2, indices, gradient.reshape(indices.shape)).reshape(shape)


def _divisors(sizes: Sequence[int], window: Window, device: Any) -> Tensor:
    """The number of positions that each window averages over."""
    divisors: Any = torch.ones((), dtype=torch.int64, device=device)
    axes = zip(
        sizes, window.counts(sizes), window.kernel, window.stride, window.padding, window.padding_end, strict=True
    )
    for size, count, kernel, stride, begin, end in axes:
        low, high = (-begin, size + end) if window.algorithm == "avg_include_padding" else (0, size)
        starts = torch.arange(count, device=device) * stride - begin
        divisors = divisors[..., None] * ((starts + kernel).clamp(low, high) - starts.clamp(low, high))
    return divisors


def avg_pool(input: Tensor, window: Window, divisor: int | None = None) -> Tensor:
    """Average pooling, or sums over `divisor`. As in our kernels, integers round to nearest and saturate."""
    rank = len(window.kernel)
    if _is_native(input, window) and (rank > 1 or divisor is None) and _has_native_average(input, window):
        includes = window.algorithm == "avg_include_padding"
        options = window.kernel, window.stride, window.padding, window.ceil_mode, includes, *[divisor] * (rank > 1)
        return getattr(nn_functional, f"avg_pool{rank}d")(input, *options)
    sizes = input.shape[-rank:]
    sums = input.float() if input.is_floating_point() and input.dtype != torch.float64 else input.double()
    sums = _pad(sums, window.padding, _reach(sizes, window))
    for axis, kernel, stride in zip(range(-rank, 0), window.kernel, window.stride, strict=True):
        sums = sums.unfold(axis, kernel, stride).sum(-1)
    return rounded(sums / (divisor or _divisors(sizes, window, input.device)), input.dtype)


def _has_native_average(input: Tensor, window: Window) -> bool:
    """In three dimensions, PyTorch takes no input that is smaller than the kernel, nor 16 bits on the CPU."""
    if len(window.kernel) < 3:
        return True
    fits = all(size >= kernel for size, kernel in zip(input.shape[-3:], window.kernel, strict=True))
    return fits and (input.is_cuda or input.dtype.itemsize > 2)


def avg_pool_gradient(gradient: Tensor, shape: Sequence[int], window: Window) -> Tensor:
    """The gradient of a batch of `shape`."""
    reach = _reach(shape[2:], window)
    shares = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
    shares = shares / _divisors(shape[2:], window, gradient.device)
    axes = zip(shape[2:], window.kernel, window.stride, window.padding, reach, strict=True)
    for axis, (size, kernel, stride, begin, end) in enumerate(axes, start=2):
        padded = *shares.shape[:axis], begin + size + end, *shares.shape[axis + 1 :]
        shares = torch.ops.aten.unfold_backward(
            shares.unsqueeze(-1).expand(*shares.shape, kernel), padded, axis, kernel, stride
        )
    return _crop(shares, window.padding, reach).to(gradient.dtype)


def rounded(values: Tensor, dtype: Any) -> Tensor:
    """Floats in another type. For an integer type they round to nearest and saturate, where PyTorch truncates."""
    if dtype.is_floating_point:
        return values.to(dtype)
    return values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)
