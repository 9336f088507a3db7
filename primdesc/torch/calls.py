"""Calls of our kernels for the layers and the functions. Each gives None where the call is PyTorch's.

That is so where the gate turns it away, and where PyTorch's values, types or strides follow rules that we lack.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from primdesc.functional import complex_numbers
from primdesc.functional.pooling import flat_indices
from primdesc.functional.windows import per_axis, pooling_rank, spatial_rank
from primdesc.memory.tags import MAX_NDIMS
from primdesc.torch import convolution, formats, geometry, pooling, softmaxes
from primdesc.torch.formats import dense, memory_format, suggests_channels_last, with_gradient_in
from primdesc.torch.gate import Tensor, is_plain
from primdesc.torch.operators import autocast_type

_Plan = TypeVar("_Plan")


@functools.lru_cache(maxsize=4096, typed=True)
def _remembered(plan: Callable[..., Any], *form: Any) -> Any:
    return plan(*form)


def _planned(plan: Callable[..., _Plan], *form: Any) -> _Plan:
    """`plan(*form)`, which in eager mode is worked out only once."""
    if is_dynamo_compiling():
        return plan(*form)
    try:
        remembered: _Plan = _remembered(plan, *form)
    except TypeError:  # an option is a list
        return plan(*form)
    return remembered


def convolve(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor | None:
    """`options` are the stride, padding, dilation, groups, `transposed`, output padding and padding mode."""
    if input is None or weight is None or not is_plain(input, weight, bias):
        return None
    is_cuda, dtype, shape, kernel = input.is_cuda, input.dtype, input.shape, weight.shape
    if is_cuda and not is_dynamo_compiling() and not torch._C._get_cudnn_enabled():
        return None
    if len(shape) == len(kernel) - 1 and 3 <= len(kernel) <= 5:
        if options[-1] != "zeros" and not input.is_contiguous():  # PyTorch pads it as if it were a batch
            return None
        result = convolve(input[None], weight, bias, *options)
        return None if result is None else result.squeeze(0)
    plan = _planned(_plan_convolution, shape, input.stride(), kernel, weight.stride(), is_cuda, dtype, *options)
    if plan is None:
        return None
    fields, gradient_is_last = plan
    is_last = fields.channels_last
    if dtype.is_complex or weight.is_complex():
        input = with_gradient_in(input, gradient_is_last and fields.padding_mode != "zeros")
        return _convolve_complex(input, weight, bias, fields)
    if gradient_is_last != is_last:
        input = with_gradient_in(input, gradient_is_last)
    cast = autocast_type(input)
    if cast is not None and cast != dtype:
        input = input.to(cast, memory_format=memory_format(input, is_last))
    return convolution.forward.run(dense(input, is_last), weight, bias, *fields)


def _plan_convolution(
    shape: Sequence[int], strides: Sequence[int], kernel: Sequence[int], kernel_strides: Sequence[int], *rest: Any
) -> tuple[geometry.Geometry, bool] | None:
    """The geometry, and whether the gradient of the input is channels last."""
    is_cuda, dtype, *options = rest
    output_padding, padding_mode = options[-2:]
    rank = spatial_rank(shape, kernel)
    weight_is_last = suggests_channels_last(kernel, kernel_strides)
    chosen = formats.of_convolution(shape, strides, weight_is_last, is_cuda, dtype, padding_mode)
    if chosen is None or 0 in shape or 0 in kernel:
        return None
    fields = geometry.of_convolution(shape, kernel, options, chosen.result)
    if fields.transposed:
        for extra, step in zip(per_axis(output_padding, rank, "output_padding"), fields.stride, strict=True):
            if extra >= step:  # which PyTorch allows below the dilation
                return None
    return fields, chosen.input_gradient


def _convolve_complex(input: Tensor, weight: Tensor, bias: Tensor, fields: geometry.Geometry) -> Tensor:
    """One real convolution over twice the channels. PyTorch's gives contiguous gradients."""
    is_last = len(fields.stride) > 1

    def real(pixels: Tensor, matrix: Tensor, pairs: Tensor) -> Tensor:
        return convolution.forward.run(dense(pixels, is_last), matrix, pairs, *fields[:-1], is_last)

    weight = with_gradient_in(weight, False)
    with torch.autocast(input.device.type, enabled=False):
        result = complex_numbers.convolve(real, input, weight, bias, fields.transposed, None)
    if 1 in result.shape:  # `contiguous` would keep the stride of such an axis, from which PyTorch reads a format
        return result.clone(memory_format=memory_format(result, fields.channels_last))
    return dense(result, fields.channels_last)


def softmax(input: Tensor, dim: int, log: bool, dtype: Any) -> Tensor | None:
    """The result has the input's format. `dtype` is PyTorch's, or None."""
    if input is None or not is_plain(input) or not 0 < input.ndim <= MAX_NDIMS:
        return None
    return softmaxes.forward.run(input, dim, log, dtype or softmaxes.result_type(input))


def pool(input: Tensor, return_indices: bool, *options: Any) -> Any:
    """`options` are the algorithm, kernel size, stride, padding, dilation and ceil mode."""
    if input is None or not is_plain(input):
        return None
    window = _planned(_plan_pooling, input.shape, input.stride(), *options)
    if window is None:
        return None
    rank = len(window.kernel)
    if rank == 3 and not input.is_cuda and autocast_type(input):  # PyTorch then pools in f32
        return None
    batched = input if input.ndim == rank + 2 else input[None]
    training = window.algorithm == "max" and (return_indices or (input.requires_grad and torch.is_grad_enabled()))
    result, taps = pooling.forward.run(dense(batched, window.channels_last), training, *window)
    if not return_indices:
        return result if batched is input else result.squeeze(0)
    indices = flat_indices(taps, input.shape[-rank:], window.kernel, window.stride, window.padding, window.dilation)
    indices = formats.empty(result, result.shape, window.channels_last, torch.int64).copy_(indices)
    return (result, indices) if batched is input else (result.squeeze(0), indices.squeeze(0))


def _plan_pooling(shape: Sequence[int], strides: Sequence[int], *options: Any) -> geometry.Window | None:
    algorithm, kernel_size = options[:2]
    rank = pooling_rank(shape, kernel_size)
    is_last = formats.of_pooling(shape, strides, rank, algorithm == "max")
    if is_last is None or 0 in shape:
        return None
    window = geometry.of_pooling(shape[-rank:], options, is_last)
    # The maximum of no element is minus infinity in PyTorch, and the lowest finite value in oneDNN.
    return None if algorithm == "max" and window.may_miss(shape[-rank:]) else window
