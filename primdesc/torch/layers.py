"""Subclasses of PyTorch's layers that run our kernels. They add no state, so a layer can change its class in place.

A call that our kernels do not take goes to the method of PyTorch's class.
"""

from typing import Any, NoReturn

import torch
from torch import nn

from primdesc.base.errors import InvalidArgumentError, UnimplementedError
from primdesc.functional.softmaxes import implicit_dim
from primdesc.functional.windows import per_axis
from primdesc.torch import calls, functions
from primdesc.torch.gate import Tensor, is_plain
from primdesc.torch.operators import check_tensor


class _Layer:
    def __prepare_scriptable__(self) -> NoReturn:
        raise UnimplementedError(
            f"torch.jit.script cannot compile primdesc's {type(self).__name__}; call primdesc.torch.revert(model) first"
        )

    def _theirs(self: Any, input: Tensor) -> Any:
        """The layer as one of PyTorch's, for an input that our kernels do not take."""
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
            options = self.stride, padding, self.dilation, self.groups, False, 0, self.padding_mode
            result = calls.convolve(input, weight, bias, *options)
        return self._theirs(input)._conv_forward(input, weight, bias) if result is None else result


class _ConvTranspose(_Convolution):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        result = None
        if _has_floats(input) and is_plain(input):
            window = self.stride, self.padding, self.kernel_size, len(self.kernel_size), self.dilation
            extra = tuple(self._output_padding(input, output_size, *window))
            options = self.stride, self.padding, self.dilation, self.groups, True, extra, "zeros"
            result = calls.convolve(input, self.weight, self.bias, *options)
        return self._theirs(input).forward(input, output_size) if result is None else result


class _Pool(_Layer):
    _rank: int

    def _kernel(self: Any, input: Tensor) -> tuple[int, ...]:
        """The kernel's size for each axis, for an input with that many."""
        if input.ndim - self._rank not in (1, 2):
            raise InvalidArgumentError(
                f"input has shape {tuple(input.shape)}; expected {self._rank + 1} or {self._rank + 2} axes"
            )
        return per_axis(self.kernel_size, self._rank, "kernel_size")


class _MaxPool(_Pool):
    def forward(self: Any, input: Tensor) -> Any:
        result = None
        # On a GPU, PyTorch has no kernel for integers.
        is_ours = _has_floats(input) or (isinstance(input, torch.Tensor) and input.is_cuda)
        if is_ours and not self.return_indices:  # PyTorch's kernel gives the indices, and ours only the taps
            window = self._kernel(input), self.stride, self.padding, self.dilation, self.ceil_mode
            result = calls.pool(input, False, "max", *window)
        return self._theirs(input).forward(input) if result is None else result


class _AvgPool(_Pool):
    def forward(self: Any, input: Tensor) -> Tensor:
        result, divisor = None, getattr(self, "divisor_override", None)
        if _has_floats(input) and divisor is None:
            algorithm = "avg_include_padding" if self.count_include_pad else "avg_exclude_padding"
            window = self._kernel(input), self.stride, self.padding, 1, self.ceil_mode
            result = calls.pool(input, False, algorithm, *window)
        elif isinstance(input, torch.Tensor) and input.dtype in _INTEGERS_THAT_ONLY_WE_AVERAGE:
            options = self._kernel(input), self.stride, self.padding, self.ceil_mode, self.count_include_pad, divisor
            result = functions.avg_pool(input, *options)
        return self._theirs(input).forward(input) if result is None else result


class _Softmax(_Layer):
    _log: bool

    def forward(self: Any, input: Tensor) -> Tensor:
        result = None
        if _has_floats(input) and is_plain(input):  # PyTorch's result and gradient are contiguous
            dim = implicit_dim(input.ndim) if self.dim is None else self.dim
            result = calls.softmax(input.contiguous(), dim, self._log, None)
        return self._theirs(input).forward(input) if result is None else result


_INTEGERS_THAT_ONLY_WE_AVERAGE = torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32


def _has_floats(input: Tensor) -> bool:
    """PyTorch has rules of its own for integers: it convolves them exactly, and truncates their averages."""
    return isinstance(input, torch.Tensor) and (input.dtype.is_floating_point or input.dtype.is_complex)


class Conv1d(_Conv, nn.Conv1d):
    """`torch.nn.Conv1d` on our kernels."""


class Conv2d(_Conv, nn.Conv2d):
    """`torch.nn.Conv2d` on our kernels."""


class Conv3d(_Conv, nn.Conv3d):
    """`torch.nn.Conv3d` on our kernels."""


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d` on our kernels."""


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on our kernels."""


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d` on our kernels."""


class MaxPool1d(_MaxPool, nn.MaxPool1d):
    """`torch.nn.MaxPool1d` on our kernels."""

    _rank = 1


class MaxPool2d(_MaxPool, nn.MaxPool2d):
    """`torch.nn.MaxPool2d` on our kernels."""

    _rank = 2


class MaxPool3d(_MaxPool, nn.MaxPool3d):
    """`torch.nn.MaxPool3d` on our kernels."""

    _rank = 3


class AvgPool1d(_AvgPool, nn.AvgPool1d):
    """`torch.nn.AvgPool1d` on our kernels."""

    _rank = 1


class AvgPool2d(_AvgPool, nn.AvgPool2d):
    """`torch.nn.AvgPool2d` on our kernels."""

    _rank = 2


class AvgPool3d(_AvgPool, nn.AvgPool3d):
    """`torch.nn.AvgPool3d` on our kernels."""

    _rank = 3


class Softmax(_Softmax, nn.Softmax):
    """`torch.nn.Softmax` on our kernels."""

    _log = False


class LogSoftmax(_Softmax, nn.LogSoftmax):
    """`torch.nn.LogSoftmax` on our kernels."""

    _log = True


_LAYERS = (
    *(Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d),
    *(MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d, Softmax, LogSoftmax),
)
OURS: dict[type, type] = {layer.__bases__[-1]: layer for layer in _LAYERS}  # by PyTorch's class
THEIRS = {ours: theirs for theirs, ours in OURS.items()}
