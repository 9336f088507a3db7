"""Convolution and deconvolution from their definition, in f64 NumPy."""

from typing import Any

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cases.reference import Values, Windows, dequantized
from primdesc.core.descriptor import PrimitiveDesc


def convolve(desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
    """Return each output of any direction, as a matrix product for each tap."""
    src, weights, dst = (
        (desc.arguments.get(name) or desc.arguments[f"diff_{name}"]).dims for name in ("src", "weights", "dst")
    )
    groups, kernel, transposed = desc.query("groups"), weights[2 - len(src) :], desc.kind == "deconvolution"
    wide, narrow = (dst, src) if transposed else (src, dst)  # the windows slide over the wide side
    windows = Windows(desc, wide[2:], narrow[2:], kernel)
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
