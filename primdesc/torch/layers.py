"""Subclasses of PyTorch's layers that run our kernels. They add no state, so a layer can change its class in place.

A call that our kernels do not take goes to the method of PyTorch's class. Pickles of models name this module.
"""

from typing import Any, NoReturn

import torch
from torch import nn

from primdesc.base.errors import InvalidArgumentError, UnimplementedError
from primdesc.calls.pytorch.gate import Tensor, check_tensor, is_plain
from primdesc.calls.windows import per_axis
from primdesc.ops.convolution.pytorch import try_convolve
from primdesc.ops.convolution.recipes import Options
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
        is_ours = isinstance(input, torch.Tensor) and input.dtype in _INTEGERS_THAT_ONLY_WE_AVERAGE
        if result is None and (is_ours or self._has_wrong_gradient(input)):
            options = self._kernel(input), self.stride, self.padding, self.ceil_mode, self.count_include_pad, divisor
            result = avg_pool(input, *options)
        return self._theirs(input).forward(input) if result is None else result

    def _has_wrong_gradient(self: Any, input: Tensor) -> bool:
        """Return whether PyTorch's layer may ignore the padding in its gradient, which our function works around."""
        if not (_has_floats(input) and input.is_cuda and self._rank < 3):
            return False
        return any(per_axis(self.padding, self._rank, "padding"))


class _Softmax(_Layer):
    def forward(self: Any, input: Tensor) -> Tensor:
        result = None
        if _has_floats(input) and is_plain(input):  # PyTorch's result and gradient are contiguous
            result = try_softmax(input.contiguous(), self.dim, isinstance(self, nn.LogSoftmax), None)
        return self._theirs(input).forward(input) if result is None else result


OURS: dict[type, type] = {}  # by PyTorch's class


def _layer(ours: type, theirs: type, **constants: Any) -> Any:
    doc = f"The layer `torch.nn.{theirs.__name__}`, with the same arguments, on primdesc's kernels."
    OURS[theirs] = type(theirs.__name__, (ours, theirs), {"__doc__": doc, **constants})
    return OURS[theirs]


Conv1d = _layer(_Conv, nn.Conv1d)
Conv2d = _layer(_Conv, nn.Conv2d)
Conv3d = _layer(_Conv, nn.Conv3d)
ConvTranspose1d = _layer(_ConvTranspose, nn.ConvTranspose1d)
ConvTranspose2d = _layer(_ConvTranspose, nn.ConvTranspose2d)
ConvTranspose3d = _layer(_ConvTranspose, nn.ConvTranspose3d)
MaxPool1d = _layer(_MaxPool, nn.MaxPool1d, _rank=1)
MaxPool2d = _layer(_MaxPool, nn.MaxPool2d, _rank=2)
MaxPool3d = _layer(_MaxPool, nn.MaxPool3d, _rank=3)
AvgPool1d = _layer(_AvgPool, nn.AvgPool1d, _rank=1)
AvgPool2d = _layer(_AvgPool, nn.AvgPool2d, _rank=2)
AvgPool3d = _layer(_AvgPool, nn.AvgPool3d, _rank=3)
Softmax = _layer(_Softmax, nn.Softmax)
LogSoftmax = _layer(_Softmax, nn.LogSoftmax)

THEIRS = {ours: theirs for theirs, ours in OURS.items()}
