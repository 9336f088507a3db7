"""The operators with a sliding window: convolution, its transpose, and pooling."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from primdesc import functional as F
from primdesc.base.errors import check
from primdesc.calls.windows import padding_ends
from primdesc.ir.tensor import Ints
from primdesc.network.traced import Traced, primitive
from primdesc.onnx.values import check_host_size, literal
from primdesc.ops.pooling.desc import PoolingForwardDesc

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


def _window(x: Traced, kernel: Ints, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> dict[str, Any]:
    """Return the strides, the padding and the dilation of each spatial axis, under the descriptors' names."""
    rank = len(kernel)
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
    check(
        x.ndim - 2 == rank == len(strides) == len(dilations) == len(pads) / 2,
        f"the kernel is {kernel}, strides {strides}, dilations {dilations} and pads {pads}; expected each for all the "
        "spatial axes",
    )
    before, after = pads[:rank], pads[rank:]
    if auto_pad != "NOTSET":
        less, more = padding_ends("valid" if auto_pad == "VALID" else "same", x.shape[2:], kernel, strides, dilations)
        before, after = map(tuple, (more, less) if auto_pad == "SAME_LOWER" else (less, more))
    return {"strides": strides, "padding": tuple(zip(before, after, strict=True)), "dilation": dilations}


def _kernel(weights: Traced, kernel_shape: Ints) -> Ints:
    check(kernel_shape in ((), weights.shape[2:]), f"kernel_shape is {kernel_shape}; expected that of the weights")
    return weights.shape[2:]


def _conv(
    x: Traced,
    weights: Traced,
    bias: Traced | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    fpmath: str,
) -> Any:
    strides, padding, dilations = _window(
        x, _kernel(weights, kernel_shape), auto_pad, pads, strides, dilations
    ).values()
    return F.conv(x, weights, bias, strides, padding, dilations, group, fpmath=fpmath)


def _conv_transpose(
    x: Traced,
    weights: Traced,
    bias: Traced | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    fpmath: str,
) -> Any:
    kernel, sizes = _kernel(weights, kernel_shape), x.shape[2:]
    strides, given, dilations = _window(x, kernel, "NOTSET", pads, strides, dilations).values()
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = tuple(size * stride for size, stride in zip(sizes, strides, strict=True))
    padding, extras = [], []
    for axis, ((before, after), extra) in enumerate(zip(given, output_padding or (0,) * len(sizes), strict=True)):
        if output_shape:
            whole = (sizes[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
            total = whole + extra - output_shape[axis - len(sizes)]
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        padding.append((before, max(after - extra, 0)))
        extras.append(max(extra - after, 0))
    return F.conv_transpose(x, weights, bias, strides, padding, extras, group, dilations, fpmath=fpmath)


def _pooled(x: Traced, algorithm: str, kernel: Ints, window: dict[str, Any], ceil_mode: int) -> Traced:
    options = {"algorithm": algorithm, "kernel": kernel, "ceil_mode": bool(ceil_mode), "prop_kind": "forward_inference"}
    return primitive(PoolingForwardDesc, {"src": x}, **options, **window)


def _average_pool(
    x: Traced,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Traced:
    algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations)
    y = _pooled(x, algorithm, kernel_shape, window, ceil_mode and auto_pad == "NOTSET")
    if not (count_include_pad and max(window["dilation"]) > 1):
        return y
    # ONNX's tests count the overhang of a last window as padding if it is dilated. PyTorch has no such window.
    padding = []
    for size, outputs, taps, stride, (before, after), dilation in zip(
        x.shape[2:], y.shape[2:], kernel_shape, *window.values(), strict=True
    ):
        padding.append((before, max(after, (outputs - 1) * stride + (taps - 1) * dilation + 1 - size - before)))
    return _pooled(x, algorithm, kernel_shape, window | {"padding": padding}, ceil_mode=0)


def _max_pool(
    x: Traced,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> Any:
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations)
    y = _pooled(x, "max", kernel_shape, window, ceil_mode and auto_pad == "NOTSET")
    return y if outputs == 1 else (y, _indices(x, y, kernel_shape, window, storage_order))


def _indices(x: Traced, y: Traced, kernel: Ints, window: dict[str, Any], storage_order: int) -> Traced:
    """Return where each maximum first lies in the flattened input, by comparing it with all the taps of its window."""
    (batch, channels, *sizes), rank, taps = x.shape, len(kernel), math.prod(kernel)
    check_host_size(max(math.prod(y.shape[2:]) * taps, batch * channels), "the table of taps")
    grid = np.indices((*y.shape[2:], *kernel)).reshape(2 * rank, -1, taps)
    axes = zip(grid[:rank], grid[rank:], *window.values(), strict=True)
    at = [output * stride + tap * dilation - before for output, tap, stride, (before, _), dilation in axes]
    is_inside = np.all([(each >= 0) & (each < size) for each, size in zip(at, sizes, strict=True)], axis=0)

    read = x.reshape(batch, channels, -1).take(literal(np.ravel_multi_index(at, sizes, "clip")), 2)
    is_maximum = ((read == y.reshape(batch, channels, -1, 1)) | (read != read)) & literal(is_inside)
    winners = F.argmax(is_maximum.astype("u8"), -1) + literal(np.arange(len(is_inside)) * taps)
    positions = literal(np.ravel_multi_index(at, sizes, "clip", "F" if storage_order else "C").ravel())
    planes = literal(np.arange(batch * channels).reshape(batch, channels, 1) * math.prod(sizes))
    return (positions.take(winners, 0) + planes).reshape(y.shape)


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
}
