"""`max_pool` and `avg_pool` on PyTorch's tensors, with PyTorch's memory formats."""

from typing import Any

import torch

from primdesc.base.errors import InvalidArgumentError
from primdesc.calls.pytorch.formats import dense, empty, suggests_channels_last
from primdesc.calls.pytorch.gate import Tensor, check_tensor, is_plain, recorded
from primdesc.calls.pytorch.operators import autocast_type, planned
from primdesc.calls.windows import Sizes
from primdesc.ir.geometry import Padding, PerAxis
from primdesc.ops.pooling import equivalents, gradient
from primdesc.ops.pooling.recipes import OpWindow, average, max_of_uint64, spatial_rank, window_of


def max_pool(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Compute PyTorch's `max_pool1d`, `max_pool2d` or `max_pool3d`, as the rank of `input` says.

    An input with no batch axis needs a `kernel_size` for each axis. `padding` may also be `"same"`, `"valid"` or a
    (begin, end) pair for each axis.
    """
    return pool(input, return_indices, None, "max", kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Compute PyTorch's `avg_pool1d`, `avg_pool2d` or `avg_pool3d`, as the rank of `input` says.

    The window is given as in `max_pool`. An average of integers rounds to nearest, and one of int64 is f64.
    """
    algorithm = average(count_include_pad, divisor_override)
    return pool(input, False, divisor_override, algorithm, kernel_size, stride, padding, 1, ceil_mode)


def pool(input: Tensor, return_indices: bool, divisor: int | None, *options: Any) -> Any:
    """Pool with our kernels or with PyTorch's operations. `options` are those of `window_of`."""
    if (node := recorded(pool, input, return_indices, divisor, *options)) is not None:
        return node
    check_tensor(input, "input")
    algorithm, kernel_size = options[:2]
    if algorithm == "max" and input.dtype == torch.uint64:
        return max_of_uint64(lambda flipped: pool(flipped, return_indices, None, *options), input)
    if input.is_complex():
        raise InvalidArgumentError(f"input holds {input.dtype}; expected real numbers")
    if not input.is_floating_point():
        input = input.to(gradient.result_type(input, algorithm))
    # Our kernels have no divisor, and scaling a mean that has been rounded would not give the sum.
    if divisor is None and (result := try_pool(input, return_indices, *options)) is not None:
        return result
    window = window_of(input.shape[-spatial_rank(input.shape, kernel_size) :], *options)
    if algorithm == "max":
        return equivalents.max_pool(input, window, return_indices)
    return equivalents.avg_pool(input, window, divisor)


def try_pool(input: Tensor, return_indices: bool, *options: Any) -> Any:
    """Run our kernels, or return None if the gate refuses or PyTorch's result follows a rule that we lack."""
    window = planned(_plan, input.shape, input.stride(), *options) if is_plain(input) else None
    if window is None:
        return None
    rank = len(window.kernel)
    if rank == 3 and not input.is_cuda and autocast_type(input):  # PyTorch then pools in f32
        return None
    batch = input if input.ndim == rank + 2 else input[None]
    training = window.algorithm == "max" and (return_indices or (input.requires_grad and torch.is_grad_enabled()))
    result, taps = gradient.forward.run(dense(batch, window.channels_last), training, *window)
    if not return_indices:
        return result if batch is input else result.squeeze(0)
    indices = empty(result, result.shape, window.channels_last, torch.int64)
    indices.copy_(window.indices(taps, input.shape[-rank:]))
    return (result, indices) if batch is input else (result.squeeze(0), indices.squeeze(0))


def _plan(shape: Sizes, strides: Sizes, *options: Any) -> OpWindow | None:
    algorithm, kernel_size = options[:2]
    rank = spatial_rank(shape, kernel_size)
    is_last = _is_channels_last(shape, strides, rank, algorithm == "max")
    if is_last is None or 0 in shape:
        return None
    window = window_of(shape[-rank:], *options, is_last=is_last)
    # A window may hold only padding where it lies beside the input, or its taps step over it. Its maximum is then
    # minus infinity in PyTorch, and the lowest finite value in oneDNN.
    for size, k, _, begin, end, d in window.axes(shape[-rank:]):
        if algorithm == "max" and (max(begin, end) > (k - 1) * d or (begin > 0 and d > size)):
            return None
    return window


def _is_channels_last(shape: Sizes, strides: Sizes, rank: int, is_max: bool) -> bool | None:
    """Return whether PyTorch's result and gradient are channels last, or None if that depends on its kernel."""
    if rank == 3 and not is_max:
        return False
    if len(shape) == rank + 1:  # only in three dimensions does PyTorch look for channels last in a single image
        return None if rank == 3 and strides[0] < strides[1] else False
    is_last = suggests_channels_last(shape, strides)
    return None if is_last and rank == 1 else is_last
