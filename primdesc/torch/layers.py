"""Subclasses of PyTorch's layers that run our kernels. They add no state, so a layer can change its class in place.

A call that our kernels do not take goes to the method of PyTorch's class. Pickles of models name this module.
"""

from typing import Any, NoReturn

import torch
from torch import nn

from primdesc.base.errors import InvalidArgumentError, UnimplementedError
from primdesc.calls.pytorch.gate import Tensor, check_tensor, is_plain
from primdesc.calls.windows import per_axis
from primdesc.ops.convolution.pytorch import Options, try_convolve
from primdesc.ops.pooling.pytorch import avg_pool, try_pool
from primdesc.ops.softmax.pytorch import try_softmax

_INTEGERS_THAT_ONLY_WE_AVERAGE = torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32


def _has_floats(input: Tensor) -> bool:
    """Tell floats from integers, which PyTorch convolves exactly, and whose averages it truncates."""
    return isinstance(input, torch.Tensor) and (input.dtype.is_floating_point or input.dtype.is_complex)


class _Layer:
    def __prepare_scriptable__(self) -> NoReturn:
        raise UnimplementedError(
            f"torch.jit.script cannot compile primdesc's {type(self).__name__}; call primdesc.torch.revert(model) first"
        )

    def _theirs(self: Any, input: Tensor) -> Any:
        """Return the layer as one of PyTorch's, for an input that our kernels do not take."""
        if not isinstance(input, torch.Tensor) and not hasattr(input, "__torch_function__"):  # as fx's proxy has
            check_tensor(input, "input")
        return super()


class _Convolution(_Layer):
    def _theirs(self, input: Tensor) -> Any:
        if isinstance(input, torch.Tensor) and input.is_quantized:
            raise UnimplementedError(
                f"the input is quantized, but quantization has passed over primdesc's {type(self).__name__}; "
                "call primdesc.torch.revert(model) before you prepare the model"
            )
        return super()._theirs(input)


class _Conv(_Convolution):
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        result = None
        if _has_floats(input) and self.padding_mode != "constant":  # which only assigning to the attribute gives
            padding = self.padding
            if self.padding_mode != "zeros":  # PyTorch then goes by this list alone
                widths = self._reversed_padding_repeated_twice
                padding = tuple(zip(widths[-2::-2], widths[::-2], strict=True))
            options = Options(False, self.stride, padding, 0, self.dilation, self.groups, self.padding_mode)
            result = try_convolve(input, weight, bias, options)
        return self._theirs(input)._conv_forward(input, weight, bias) if result is None else result


class _ConvTranspose(_Convolution):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        result = None
        if _has_floats(input) and is_plain(input):
            window = self.stride, self.padding, self.kernel_size, len(self.kernel_size), self.dilation
            extra = tuple(self._output_padding(input, output_size, *window))
            options = Options(True, self.stride, self.padding, extra, self.dilation, self.groups)
            result = try_convolve(input, self.weight, self.bias, options)
        return self._theirs(input).forward(input, output_size) if result is None else result


class _Pool(_Layer):
    _rank: int

    def __init_subclass__(cls, rank: int | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if rank:
            cls._rank = rank

    def _kernel(self: Any, input: Tensor) -> tuple[int, ...]:
        """Return the kernel's size for each axis, for an input with that many."""
        rank, size = self._rank, self.kernel_size
        if input.ndim - rank not in (1, 2):
            raise InvalidArgumentError(f"input has shape {tuple(input.shape)}; expected {rank + 1} or {rank + 2} axes")
        return (size,) * rank if isinstance(size, int) else per_axis(size, rank, "kernel_size")


class _MaxPool(_Pool):
    def forward(self: Any, input: Tensor) -> Any:
        result = None
        # On a GPU, PyTorch has no kernel for integers.
        is_ours = _has_floats(input) or (isinstance(input, torch.Tensor) and input.is_cuda)
        if is_ours and not self.return_indices:  # PyTorch's kernel gives the indices, and ours only the taps
            window = self._kernel(input), self.stride, self.padding, self.dilation, self.ceil_mode
            result = try_pool(input, False, "max", *window)
        return self._theirs(input).forward(input) if result is None else result


class _AvgPool(_Pool):
    def forward(self: Any, input: Tensor) -> Tensor:
        result, divisor = None, getattr(self, "divisor_override", None)
        if _has_floats(input) and divisor is None:
            algorithm = "avg_include_padding" if self.count_include_pad else "avg_exclude_padding"
            window = self._kernel(input), self.stride, self.padding, 1, self.ceil_mode
            result = try_pool(input, False, algorithm, *window)
        elif isinstance(input, torch.Tensor) and input.dtype in _INTEGERS_THAT_ONLY_WE_AVERAGE:
            options = self._kernel(input), self.stride, self.padding, self.ceil_mode, self.count_include_pad, divisor
            result = avg_pool(input, *options)
        return self._theirs(input).forward(input) if result is None else result


class _Softmax(_Layer):
    def forward(self: Any, input: Tensor) -> Tensor:
        result = None
        if _has_floats(input) and is_plain(input):  # PyTorch's result and gradient are contiguous
            result = try_softmax(input.contiguous(), self.dim, isinstance(self, nn.LogSoftmax), None)
        return self._theirs(input).forward(input) if result is None else result


class Conv1d(_Conv, nn.Conv1d):
    """The layer `torch.nn.Conv1d`, with the same arguments, on primdesc's kernels."""


class Conv2d(_Conv, nn.Conv2d):
    """The layer `torch.nn.Conv2d`, with the same arguments, on primdesc's kernels."""


class Conv3d(_Conv, nn.Conv3d):
    """The layer `torch.nn.Conv3d`, with the same arguments, on primdesc's kernels."""


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """The layer `torch.nn.ConvTranspose1d`, with the same arguments, on primdesc's kernels."""


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """The layer `torch.nn.ConvTranspose2d`, with the same arguments, on primdesc's kernels."""


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """The layer `torch.nn.ConvTranspose3d`, with the same arguments, on primdesc's kernels."""


class MaxPool1d(_MaxPool, nn.MaxPool1d, rank=1):
    """The layer `torch.nn.MaxPool1d`, with the same arguments, on primdesc's kernels."""


class MaxPool2d(_MaxPool, nn.MaxPool2d, rank=2):
    """The layer `torch.nn.MaxPool2d`, with the same arguments, on primdesc's kernels."""


class MaxPool3d(_MaxPool, nn.MaxPool3d, rank=3):
    """The layer `torch.nn.MaxPool3d`, with the same arguments, on primdesc's kernels."""


class AvgPool1d(_AvgPool, nn.AvgPool1d, rank=1):
    """The layer `torch.nn.AvgPool1d`, with the same arguments, on primdesc's kernels."""


class AvgPool2d(_AvgPool, nn.AvgPool2d, rank=2):
    """The layer `torch.nn.AvgPool2d`, with the same arguments, on primdesc's kernels."""


class AvgPool3d(_AvgPool, nn.AvgPool3d, rank=3):
    """The layer `torch.nn.AvgPool3d`, with the same arguments, on primdesc's kernels."""


class Softmax(_Softmax, nn.Softmax):
    """The layer `torch.nn.Softmax`, with the same arguments, on primdesc's kernels."""


class LogSoftmax(_Softmax, nn.LogSoftmax):
    """The layer `torch.nn.LogSoftmax`, with the same arguments, on primdesc's kernels."""


_LAYERS = (
    *(Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d),
    *(MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d, Softmax, LogSoftmax),
)
OURS: dict[type, type] = {layer.__bases__[-1]: layer for layer in _LAYERS}  # by PyTorch's class
THEIRS = {ours: theirs for theirs, ours in OURS.items()}
