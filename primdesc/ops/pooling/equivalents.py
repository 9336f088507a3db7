"""Pooling and its gradients in PyTorch's operations: one where PyTorch has the arguments, else composed."""

import math
from typing import Any

import torch
import torch.nn.functional as nn_functional

from primdesc.calls.pytorch.composing import pad, rounded
from primdesc.calls.pytorch.gate import Tensor
from primdesc.calls.pytorch.operators import vjp
from primdesc.calls.windows import Sizes
from primdesc.ops.pooling.recipes import OpWindow


def max_pool(input: Tensor, window: OpWindow, return_indices: bool) -> Any:
    """Return the maximum of each window, and if asked for, where it lies."""
    rank = len(window.kernel)
    if _is_native(input, window):
        options = window.kernel, window.stride, window.padding, window.dilation, window.ceil_mode, return_indices
        return getattr(nn_functional, f"max_pool{rank}d")(input, *options)
    result, taps = maxima_and_taps(input, window)
    return (result, window.indices(taps, input.shape[-rank:])) if return_indices else result


def maxima_and_taps(input: Tensor, window: OpWindow) -> tuple[Tensor, Tensor]:
    """Return the maximum of each window, and its tap. Of several NaNs, the last one counts."""
    rank = len(window.kernel)
    lowest = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    is_comparable = input.dtype.itemsize > 1 if input.is_floating_point() else input.dtype != torch.uint16
    windows = pad(input if is_comparable else input.float(), window.padding, window.reach(input.shape[-rank:]), lowest)
    for kernel, stride, dilation in zip(window.kernel, window.stride, window.dilation, strict=True):
        windows = windows.unfold(-rank, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
    windows = windows.reshape(*windows.shape[:-rank], math.prod(window.kernel))
    result, taps = windows.max(-1)
    last_nan = (windows.isnan() * torch.arange(windows.shape[-1], device=input.device)).amax(-1)
    return result.to(input.dtype), torch.where(result.isnan(), last_nan, taps)


def avg_pool(input: Tensor, window: OpWindow, divisor: int | None = None) -> Tensor:
    """Return the mean of each window, or its sum divided by `divisor`."""
    rank = len(window.kernel)
    is_native = _is_native(input, window) and (rank > 1 or divisor is None)
    if rank == 3:  # PyTorch then takes no input that is smaller than the kernel, nor 16 bits on the CPU
        fits = all(size >= kernel for size, kernel in zip(input.shape[-3:], window.kernel, strict=True))
        is_native = is_native and fits and (input.is_cuda or input.dtype.itemsize > 2)
    if not is_native:
        return _composed_average(input, window, divisor)
    includes = window.algorithm == "avg_include_padding"
    options = window.kernel, window.stride, window.padding, window.ceil_mode, includes, *[divisor] * (rank > 1)
    return getattr(nn_functional, f"avg_pool{rank}d")(input, *options)


def input_gradient(gradient: Tensor, taps: Tensor, shape: Sizes, *fields: Any) -> Tensor:
    """Return the gradient of a batch of `shape`, from the fields of `OpWindow`. Only maxima have `taps`."""
    window = OpWindow(*fields)
    if window.algorithm != "max":  # an average is linear, so any input gives its gradient
        zeros = torch.zeros(shape, dtype=gradient.dtype, device=gradient.device)
        return vjp(lambda input: _composed_average(input, window, None), [zeros], gradient)[0]
    indices = window.indices(taps, shape[2:]).flatten(2)
    zeros = gradient.new_zeros((*shape[:2], math.prod(shape[2:])))
    return zeros.scatter_add(2, indices, gradient.reshape(indices.shape)).reshape(shape)


def _is_native(input: Tensor, window: OpWindow) -> bool:
    """Return whether PyTorch's pooling takes this type and this padding."""
    axes = zip(window.kernel, window.padding, window.padding_end, strict=True)
    is_usual = input.is_floating_point() and input.dtype.itemsize > 1
    return is_usual and all(begin == end and 0 <= begin <= kernel // 2 for kernel, begin, end in axes)


def _composed_average(input: Tensor, window: OpWindow, divisor: int | None) -> Tensor:
    rank = len(window.kernel)
    sizes = input.shape[-rank:]
    sums = input.float() if input.is_floating_point() and input.dtype != torch.float64 else input.double()
    sums = pad(sums, window.padding, window.reach(sizes))
    for axis, kernel, stride in zip(range(-rank, 0), window.kernel, window.stride, strict=True):
        sums = sums.unfold(axis, kernel, stride).sum(-1)
    return rounded(sums / (divisor or _divisors(sizes, window, input.device)), input.dtype)


def _divisors(sizes: Sizes, window: OpWindow, device: Any) -> Tensor:
    """Return the number of positions that each window averages over."""
    divisors = torch.ones((), dtype=torch.int64, device=device)
    for count, (size, kernel, stride, begin, end, _) in zip(window.counts(sizes), window.axes(sizes), strict=True):
        low, high = (-begin, size + end) if window.algorithm == "avg_include_padding" else (0, size)
        starts = torch.arange(count, device=device) * stride - begin
        divisors = divisors[..., None] * ((starts + kernel).clamp(low, high) - starts.clamp(low, high))
    return divisors
