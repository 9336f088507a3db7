"""Resize, and the Upsample that it replaced."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from primdesc.base.errors import check
from primdesc.memory.desc import MemoryDesc
from primdesc.network.traced import Traced, primitive
from primdesc.onnx.values import Known, check_host_size
from primdesc.ops.resampling.desc import ResamplingForwardDesc


def _resize(
    x: Traced,
    roi: Traced | None = None,
    scales: Known = (),
    sizes: Known = (),
    *,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    coordinate_transformation_mode: Literal[
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Traced:
    """`roi` and `extrapolation_value` are only for a mode that primdesc lacks."""
    axes = normalize_axis_tuple(axes or range(x.ndim), x.ndim, "axes")
    check(
        sorted([len(scales), len(sizes)]) == [0, len(axes)],
        f"scales is {scales} and sizes is {sizes}; expected only one of them, with {len(axes)} entries",
    )
    old = [x.shape[axis] for axis in axes]
    if scales:  # the product is rounded to f32, so that 10 * 0.7 is 7
        sizes = tuple(math.floor(np.float32(size * scale)) for size, scale in zip(old, scales, strict=True))
    elif keep_aspect_ratio_policy != "stretch":
        ratios = [new / size for size, new in zip(old, sizes, strict=True)]
        scales = (min(ratios) if keep_aspect_ratio_policy == "not_larger" else max(ratios),) * len(axes)
        sizes = tuple(math.floor(size * scales[0] + 0.5) for size in old)
    check_host_size(max(*old, *sizes), "an axis")

    options: dict[str, Any] = {"coordinates": coordinate_transformation_mode}
    if mode == "nearest":
        options |= {"algorithm": "nearest", "rounding": nearest_mode}
    else:
        options |= {"algorithm": "linear", "filter": "cubic" if mode == "cubic" else "triangle"}
        options |= {"antialias": bool(antialias), "exclude_outside": bool(exclude_outside)}
        options |= {"cubic_coefficient": cubic_coeff_a}
    shape = [dict(zip(axes, sizes, strict=True)).get(axis, dim) for axis, dim in enumerate(x.shape)]
    factors = [dict(zip(axes, scales, strict=True)).get(axis, 1) for axis in range(x.ndim)] if scales else None
    return _resampled(x, shape, factors, options)


def _resampled(x: Traced, shape: Sequence[int], factors: Sequence[float] | None, options: dict[str, Any]) -> Traced:
    """Resample the spatial axes of images together, and the axes of anything else one at a time."""
    changed = [axis for axis in range(x.ndim) if shape[axis] != x.shape[axis] or (factors and factors[axis] != 1)]
    if changed and 3 <= x.ndim <= 5 and min(changed) >= 2:
        dst = MemoryDesc(shape, x.node.dtype, "any")
        return primitive(ResamplingForwardDesc, {"src": x}, dst=dst, factors=factors and factors[2:], **options)
    for axis in changed:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        rows = x.reshape(math.prod(before), x.shape[axis], math.prod(after)).mT
        rows = _resampled(rows, (*rows.shape[:2], shape[axis]), factors and (1, 1, factors[axis]), options)
        x = rows.mT.reshape(*before, shape[axis], *after)
    return x


def _upsample(x: Traced, scales: Known, *, mode: Literal["nearest", "linear"] = "nearest") -> Traced:
    return _resize(x, scales=scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


OPERATORS: dict[str, Callable[..., Any]] = {"Resize": _resize, "Upsample": _upsample}
