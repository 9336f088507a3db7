"""The memory formats that PyTorch gives results and gradients. A model may `view` them, so ours must be the same."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from primdesc.torch.gate import PLAIN_TYPES, Tensor, is_plain

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def suggests_channels_last(shape: Sequence[Any], strides: Sequence[Any]) -> bool:
    """How PyTorch reads the format of a batch from its strides, those of axes of size 1 included.

    They must grow from the channels, through the spatial axes from last to first, to the batch.
    """
    span = strides[1] * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < span:
            return False
        span = strides[axis] * shape[axis]
    return bool(0 < strides[1] < span <= strides[0])


class ConvolutionFormats(NamedTuple):
    """Whether each is channels last. The gradient of the weight has the format of the result."""

    result: bool
    input_gradient: bool


def of_convolution(
    shape: Sequence[Any], strides: Sequence[Any], weight_is_last: bool, is_cuda: bool, dtype: Any, padding_mode: str
) -> ConvolutionFormats | None:
    """The formats for an input of this form. None says that they depend on PyTorch's choice of a backend."""
    rank, input_is_last = len(shape) - 2, suggests_channels_last(shape, strides)
    pads_first = padding_mode not in ("zeros", "symmetric")  # with a kernel that has a rule of its own
    if pads_first and (is_cuda or padding_mode == "circular" or rank == 1):
        input_is_last = False
    if rank == 1 and shape[1] > 1 and shape[2] > 1:  # PyTorch makes a contiguous copy
        input_is_last = False
    is_last = (input_is_last or weight_is_last) and not (is_cuda and dtype == torch.float64)
    if is_last and (rank == 1 or (rank == 3 and not is_cuda)):
        return None
    return ConvolutionFormats(is_last, input_is_last if pads_first else is_last)


def of_pooling(shape: Sequence[Any], strides: Sequence[Any], rank: int, is_max: bool) -> bool | None:
    """Whether the result and the gradient are channels last. None says that it depends on PyTorch's kernel."""
    if rank == 3 and not is_max:
        return False
    if len(shape) == rank + 1:  # only in three dimensions does PyTorch look for channels last in a single image
        return None if rank == 3 and strides[0] < strides[1] else False
    is_last = suggests_channels_last(shape, strides)
    return None if is_last and rank == 1 else is_last


def memory_format(tensor: Tensor, channels_last: bool) -> Any:
    """PyTorch's name for the format, at this tensor's rank."""
    return _CHANNELS_LAST[tensor.ndim] if channels_last else torch.contiguous_format


def dense(tensor: Tensor, channels_last: bool) -> Tensor:
    """The tensor in that format. The fast kernels take none that is expanded or sliced."""
    return tensor.contiguous(memory_format=memory_format(tensor, channels_last))


def dense_gradient(gradient: Tensor, channels_last: bool) -> Tensor:
    """The same for a gradient, which stays as it is if PyTorch will take it: a batched one has no format."""
    return dense(gradient, channels_last) if type(gradient) not in PLAIN_TYPES or is_plain(gradient) else gradient


def with_gradient_in(tensor: Tensor, channels_last: bool) -> Tensor:
    """A view of the tensor, through which its gradient arrives in that format. The compiler picks its own."""
    if not (tensor.requires_grad and torch.is_grad_enabled()) or torch.compiler.is_dynamo_compiling():
        return tensor
    view = tensor[...]
    view.register_hook(lambda gradient: None if gradient is None else dense_gradient(gradient, channels_last))
    return view


def empty(like: Tensor, shape: Any, channels_last: bool, dtype: Any = None) -> Tensor:
    """An empty tensor in that format, on the device of `like`."""
    layout = memory_format(like, channels_last)
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=layout)


def tag(channels_last: bool) -> str:
    """Our name for the format."""
    return "axb" if channels_last else "abx"
