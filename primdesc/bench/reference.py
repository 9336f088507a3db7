"""What a primitive should compute, from its definition, in f64 NumPy. It shares no code with either engine."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array

Values = Mapping[str, Array]  # by argument name, in logical order

_NUMPY_MODES: Mapping[str, Any] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def raw_outputs(desc: dnn.PrimitiveDesc, values: Values) -> dict[str, Array]:
    """Each output before its post-ops and its own scale and zero point. Backward max pooling needs the forward src."""
    if desc.kind == "softmax":
        return _softmax(desc, values)
    if desc.kind == "reorder":
        src, remap = dequantized(desc, values, "src"), desc.query("spatial_remap")
        return {"dst": src if remap is None else src.reshape(*src.shape[:2], -1)[..., remap].reshape(src.shape)}
    return _pooling(desc, values) if desc.kind == "pooling" else _convolution(desc, values)


def quantization(desc: dnn.PrimitiveDesc, values: Values, name: str, dims: tuple[int, ...]) -> tuple[Any, Any]:
    """The scale and the zero point of a tensor, shaped to broadcast against it."""

    def shaped(suffix: str, masks: Mapping[str, int], default: int) -> Any:
        shape = [dim if masks.get(name, 0) >> axis & 1 else 1 for axis, dim in enumerate(dims)]
        return values[f"{name}_{suffix}"].reshape(shape) if name in masks else default

    return shaped("scale", desc.attr.scales, 1), shaped("zero_point", desc.attr.zero_points, 0)


def dequantized(desc: dnn.PrimitiveDesc, values: Values, name: str) -> Array:
    """The numbers that an input stands for."""
    scale, zero_point = quantization(desc, values, name, values[name].shape)
    return np.asarray((values[name] - zero_point) * scale)


class _Windows:
    """The windows of `counts` positions over `sizes`, as slices of a padded copy."""

    def __init__(
        self, desc: dnn.PrimitiveDesc, sizes: tuple[int, ...], counts: tuple[int, ...], kernel: tuple[int, ...]
    ):
        self._sizes, self._kernel = sizes, kernel
        self._axes = list(zip(counts, desc.query("strides"), desc.query("dilations"), strict=True))
        self._sources = []  # for each padded position its own, or one past the last for padding of zeros
        for size, taps, begin, (count, stride, dilation) in zip(
            sizes, kernel, desc.query("padding_l"), self._axes, strict=True
        ):
            ends = begin, max((count - 1) * stride + (taps - 1) * dilation + 1 - begin - size, 0)
            mode = _NUMPY_MODES.get(desc.query("padding_mode"))
            positions = np.arange(size)
            self._sources.append(
                np.pad(positions, ends, mode) if mode else np.pad(positions, ends, constant_values=size)
            )

    def taps(self) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...]]]:
        """Each tap, and the index of what it reads."""
        for tap in np.ndindex(*self._kernel):
            axes = zip(tap, self._axes, strict=True)
            yield tap, (..., *(slice(k * d, k * d + (count - 1) * s + 1, s) for k, (count, s, d) in axes))

    def padded(self, values: Array, fill: float = 0) -> Array:
        for axis, sources in enumerate(self._sources, start=2):
            values = np.insert(values, values.shape[axis], fill, axis).take(sources, axis)
        return values

    def spread(self, share: Callable[[tuple[int, ...]], Array], channels: tuple[int, ...]) -> Array:
        """The adjoint of reading: each position gets the sum of the shares of the taps that read it."""
        total = np.zeros((*channels, *map(len, self._sources)))
        for tap, index in self.taps():
            total[index] += share(tap)
        for axis, (size, sources) in enumerate(zip(self._sizes, self._sources, strict=True), start=2):
            order = np.argsort(sources, kind="stable")
            total = np.add.reduceat(total.take(order, axis), np.unique(sources[order], return_index=True)[1], axis)
            total = total.take(range(size), axis)
        return total


def _convolution(desc: dnn.PrimitiveDesc, values: Values) -> dict[str, Array]:
    src, weights, dst = (
        (desc.arguments.get(name) or desc.arguments[f"diff_{name}"]).dims for name in ("src", "weights", "dst")
    )
    groups, kernel, transposed = desc.query("groups"), weights[2 - len(src) :], desc.kind == "deconvolution"
    wide, narrow = (dst, src) if transposed else (src, dst)  # the windows slide over the wide side
    windows = _Windows(desc, wide[2:], narrow[2:], kernel)
    flip: Any = (..., *[slice(None, None, -1 if desc.geometry.mode == "convolution" else 1)] * len(kernel))

    def in_groups(data: Array) -> Array:
        return data.reshape(len(data), groups, data.shape[1] // groups, -1)

    if desc.query("prop_kind") == "backward_weights":
        slid, other = (values[name] for name in (("diff_dst", "src") if transposed else ("src", "diff_dst")))
        padded, other = windows.padded(slid), in_groups(other)
        sums = np.stack([(other @ in_groups(padded[index]).mT).sum(0) for _, index in windows.taps()], -1)
        sums = sums.swapaxes(1, 2) if transposed else sums
        bias = values["diff_dst"].sum((0, *range(2, len(dst))))
        gradients = {"diff_weights": sums.reshape(*sums.shape[:3], *kernel)[flip].reshape(weights), "diff_bias": bias}
        return {name: gradient for name, gradient in gradients.items() if name in desc.arguments}

    is_forward = "dst" in desc.arguments
    data = dequantized(desc, values, "src" if is_forward else "diff_dst")
    matrices = dequantized(desc, values, "weights").reshape(groups, dst[1] // groups, src[1] // groups, *kernel)[flip]
    matrices = matrices if is_forward else matrices.swapaxes(1, 2)

    def product(tap: Any, data: Array) -> Array:
        matrix = np.ascontiguousarray(matrices[(..., *tap)])
        return np.asarray(matrix @ in_groups(data)).reshape(len(data), -1, *narrow[2:])

    if is_forward != transposed:
        padded = windows.padded(data)
        result = np.asarray(sum(product(tap, padded[index]) for tap, index in windows.taps()))
    else:
        result = windows.spread(lambda tap: product(tap, data), wide[:2])
    if "bias" in desc.arguments:
        result += values["bias"].reshape(-1, *[1] * len(kernel))
    return {"dst" if is_forward else "diff_src": result}


def _pooling(desc: dnn.PrimitiveDesc, values: Values) -> dict[str, Array]:
    is_forward, kernel = "dst" in desc.arguments, desc.query("kernel")
    src, dst = (desc.arg_desc(name if is_forward else f"diff_{name}") for name in ("src", "dst"))
    windows = _Windows(desc, src.dims[2:], dst.dims[2:], kernel)
    inside = windows.padded(np.ones((1, 1, *src.dims[2:])))
    counts = sum(inside[index] for _, index in windows.taps())
    if desc.query("alg_kind") == "pooling_max":
        padded = windows.padded(values["src"], -np.inf)
        best, winners = np.full(dst.dims, -np.inf), np.zeros(dst.dims, np.int32)
        for tap, index in windows.taps():
            winners[padded[index] > best] = np.ravel_multi_index(tap, kernel)
            np.maximum(best, padded[index], out=best)
        if is_forward:
            return {"dst": np.where(counts, best, max(src.dtype.limits[0], dst.dtype.limits[0]))}
        return {
            "diff_src": windows.spread(
                lambda tap: values["diff_dst"] * (winners == np.ravel_multi_index(tap, kernel)), src.dims[:2]
            )
        }
    divisor = counts if desc.query("alg_kind") == "pooling_avg_exclude_padding" else math.prod(kernel)
    if is_forward:
        padded = windows.padded(values["src"])
        return {"dst": np.asarray(sum(padded[index] for _, index in windows.taps()) / divisor)}
    shares = values["diff_dst"] / divisor
    return {"diff_src": windows.spread(lambda tap: shares, src.dims[:2])}


def _softmax(desc: dnn.PrimitiveDesc, values: Values) -> dict[str, Array]:
    axis, log = desc.query("axis"), desc.query("alg_kind") == "softmax_log"
    if "src" in desc.arguments:
        shifted = values["src"] - values["src"].max(axis, keepdims=True)
        result = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        return {"dst": (result if log else np.exp(result)) * values.get("src_scale", 1)}
    dst, gradient = values["dst"], values["diff_dst"]
    if log:
        return {"diff_src": gradient - np.exp(dst) * gradient.sum(axis, keepdims=True)}
    return {"diff_src": dst * (gradient - (dst * gradient).sum(axis, keepdims=True))}
