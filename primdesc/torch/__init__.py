"""primdesc inside PyTorch: differentiable functions, layers, and `convert`, which swaps a model's layers for ours.

The work runs on PyTorch's current stream, in memory from its allocator. Importing this registers the custom ops
`torch.ops.primdesc.*`, through which `torch.compile` sees it. Under any other tracer or transform, PyTorch
does the work.
"""

from primdesc.ops.convolution.pytorch import conv, conv_transpose
from primdesc.ops.pooling.pytorch import avg_pool, max_pool
from primdesc.ops.softmax.pytorch import log_softmax, softmax
from primdesc.torch.backend.explanation import Explanation, explain
from primdesc.torch.conversion import LayerReport, Report, convert, revert
from primdesc.torch.layers import (
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    LogSoftmax,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    Softmax,
)

__all__ = [
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Explanation",
    "LayerReport",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Report",
    "Softmax",
    "avg_pool",
    "conv",
    "conv_transpose",
    "convert",
    "explain",
    "log_softmax",
    "max_pool",
    "revert",
    "softmax",
]
