"""The formats, types and padding of tensors. A model may `view` a result, so ours must have PyTorch's format."""

from collections.abc import Sequence
from typing import Any

import torch

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType
from primdesc.calls.pytorch.gate import Tensor, is_plain, is_subclass

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def suggests_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Return whether PyTorch reads a batch as channels last from its strides, those of axes of size 1 included.

    They must grow from the channels, through the spatial axes from last to first, to the batch.
    """
    span = strides[1] * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < span:
            return False
        span = strides[axis] * shape[axis]
    return bool(0 < strides[1] < span <= strides[0])


def memory_format(tensor: Tensor, channels_last: bool) -> Any:
    """Return PyTorch's name for the format, at this tensor's rank."""
    return _CHANNELS_LAST[tensor.ndim] if channels_last else torch.contiguous_format


def dense(tensor: Tensor, channels_last: bool) -> Tensor:
    """Return the tensor dense in that format. The fast kernels take none that is expanded or sliced."""
    return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.ndim]) if channels_last else tensor.contiguous()


def dense_gradient(gradient: Tensor, channels_last: bool) -> Tensor:
    """Return the gradient dense in that format, or as it is if PyTorch will take it: a batched one has no format."""
    return dense(gradient, channels_last) if is_plain(gradient) or is_subclass(gradient) else gradient


def with_gradient_in(tensor: Tensor, channels_last: bool) -> Tensor:
    """Return a view of the tensor, through which its gradient arrives in that format. The compiler picks its own."""
    if not (tensor.requires_grad and torch.is_grad_enabled()) or torch.compiler.is_dynamo_compiling():
        return tensor
    view = tensor[...]
    view.register_hook(lambda gradient: None if gradient is None else dense_gradient(gradient, channels_last))
    return view


def empty(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: Any = None) -> Tensor:
    """Return an empty tensor in that format, on the device of `like`."""
    layout = memory_format(like, channels_last)
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=layout)


def our_type(tensor: Tensor) -> DataType | None:
    """Return the type of the tensor's elements, or None for bool and where primdesc lacks it."""
    name = str(tensor.dtype).removeprefix("torch.")  # the compiler warns of `type_name`'s cache
    return None if name == "bool" else BY_NUMPY_NAME.get(name)


def pad(tensor: Tensor, begin: Sequence[int], end: Sequence[int], value: float = 0) -> Tensor:
    """Pad the last axes with `value`. Negative padding crops."""
    widths = [width for pair in zip(reversed(begin), reversed(end), strict=True) for width in pair]
    return torch.nn.functional.pad(tensor, widths, value=value) if any(widths) else tensor


def rounded(values: Tensor, dtype: Any) -> Tensor:
    """Convert floats as our kernels do: to an integer type they round to nearest and saturate."""
    if dtype.is_floating_point:
        return values.to(dtype)
    return values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)
