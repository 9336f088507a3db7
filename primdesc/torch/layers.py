"""Subclasses of PyTorch's layers that run our kernels. They add no state, so a layer can change its class in place."""

from typing import Any

from torch import nn

from primdesc.errors import InvalidArgumentError
from primdesc.functional.windows import per_axis
from primdesc.torch import functions
from primdesc.torch.operators import Tensor, check_tensor


class _Conv:
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return functions.conv(input, weight, bias, *geometry)


class _ConvTranspose:
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        window = self.stride, self.padding, self.kernel_size, len(self.kernel_size), self.dilation
        extra = self._output_padding(input, output_size, *window)
        geometry = self.stride, self.padding, extra, self.groups, self.dilation
        return functions.conv_transpose(input, self.weight, self.bias, *geometry)


class _MaxPool:
    _rank: int

    def forward(self: Any, input: Tensor) -> Any:
        window = per_axis(self.kernel_size, self._rank, "kernel_size"), self.stride, self.padding, self.dilation
        return functions.max_pool(_checked(input, self._rank), *window, self.ceil_mode, self.return_indices)


class _AvgPool:
    _rank: int

    def forward(self: Any, input: Tensor) -> Tensor:
        window = per_axis(self.kernel_size, self._rank, "kernel_size"), self.stride, self.padding, self.ceil_mode
        divisor = getattr(self, "divisor_override", None)
        return functions.avg_pool(_checked(input, self._rank), *window, self.count_include_pad, divisor)


def _checked(input: Tensor, rank: int) -> Tensor:
    check_tensor(input, "input")
    if input.ndim - rank not in (1, 2):
        raise InvalidArgumentError(f"input has shape {tuple(input.shape)}; expected {rank + 1} or {rank + 2} axes")
    return input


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


class Softmax(nn.Softmax):
    """`torch.nn.Softmax` on our kernels."""

    def forward(self, input: Tensor) -> Tensor:
        """The result is contiguous, as PyTorch's is."""
        return functions.softmax(input, self.dim).contiguous()


class LogSoftmax(nn.LogSoftmax):
    """`torch.nn.LogSoftmax` on our kernels."""

    def forward(self, input: Tensor) -> Tensor:
        """The result is contiguous, as PyTorch's is."""
        return functions.log_softmax(input, self.dim).contiguous()


_LAYERS = (
    *(Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d),
    *(MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d, Softmax, LogSoftmax),
)
OURS: dict[type, type] = {layer.__bases__[-1]: layer for layer in _LAYERS}  # by PyTorch's class
THEIRS = {ours: theirs for theirs, ours in OURS.items()}
