"""The recipes behind the normalization functions, and PyTorch's equivalents: from its arguments to descriptors."""

import math
from typing import Any

import numpy as np

from primdesc.base.errors import check
from primdesc.base.values import as_ints, is_sequence
from primdesc.calls.cache import Recipe, Site
from primdesc.calls.libraries import Array
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ops.normalization import desc

_BACKWARD: dict[type, Any] = {
    desc.BatchNormalizationForwardDesc: desc.BatchNormalizationBackwardDesc,
    desc.LayerNormalizationForwardDesc: desc.LayerNormalizationBackwardDesc,
    desc.GroupNormalizationForwardDesc: desc.GroupNormalizationBackwardDesc,
}


def _keywords(site: Site, eps: float, *flags: str) -> dict[str, Any]:
    """Return the keywords of any forward descriptor. The result keeps the input's axis order."""
    tensors = {name: tensor for name, tensor in site.tensors.items() if name != "diff_dst"}
    src = tensors["src"]
    tensors.setdefault("dst", src.like(dtype="f32" if src.dtype.is_integer else src.dtype))
    used = [f"use_{name}" for name in ("scale", "shift") if name in tensors]
    return {**tensors, "epsilon": eps, "flags": (*used, *flags), "attr": site.attr()}


def layer(site: Site, normalized_shape: Any, eps: float | None, is_rms: bool) -> PrimitiveDesc:
    """Describe layer or RMS normalization."""
    src = site.tensors["src"]
    shape = as_ints(normalized_shape if is_sequence(normalized_shape) else [normalized_shape], "normalized_shape")
    check(shape and src.dims[-len(shape) :] == shape, f"normalized_shape is {shape}; expected the end of {src.dims}")
    if is_rms and eps is None:
        eps = float(np.finfo(np.float64 if src.dtype == "f64" else np.float32).eps)
    keywords = _keywords(site, eps, *["rms_norm"] * is_rms)  # type: ignore[arg-type]
    return desc.LayerNormalizationForwardDesc(site.engine, axis=-len(shape), **keywords)


def group(site: Site, num_groups: int, eps: float) -> PrimitiveDesc:
    """Describe group normalization."""
    return desc.GroupNormalizationForwardDesc(site.engine, groups=num_groups, **_keywords(site, eps))


def channel(site: Site, per_image: bool, eps: float) -> PrimitiveDesc:
    """Describe batch normalization in training, or with `per_image` instance normalization."""
    dims = site.tensors["src"].dims
    check(len(dims) >= 2, f"input has shape {dims}; expected a batch and channels, and then any spatial axes")
    check(
        samples(dims, per_image) != 1,
        f"input has shape {dims}; expected more than one value for each channel, to take statistics from",
    )
    if per_image:
        return group(site, max(dims[1], 1), eps)
    return desc.BatchNormalizationForwardDesc(site.engine, **_keywords(site, eps))


def frozen(site: Site, eps: float) -> PrimitiveDesc:
    """Describe batch normalization by running statistics."""
    return desc.BatchNormalizationForwardDesc(site.engine, **_keywords(site, eps, "use_global_stats"))


def backward_of(forward: Recipe) -> Recipe:
    """Return the recipe of the gradients of one of the above."""

    def backward(site: Site, *options: Any) -> PrimitiveDesc:
        hint, src, diff_dst = forward(site, *options), site.tensors["src"], site.tensors["diff_dst"]
        made: PrimitiveDesc = _BACKWARD[type(hint)](site.engine, src=src, diff_dst=diff_dst, hint=hint, attr=hint.attr)
        return made

    return backward


def samples(shape: tuple[int, ...], per_image: bool) -> int:
    """Return the number of values behind each statistic of `channel`."""
    return math.prod(shape[2:]) * (1 if per_image else shape[0])


def layer_in_pytorch(torch: Any, input: Array, weight: Array, bias: Array, shape: Any, eps: Any, is_rms: bool) -> Array:
    """Compute `layer` with PyTorch."""
    shape, functional = (shape,) if isinstance(shape, int) else shape, torch.nn.functional
    if is_rms:
        return functional.rms_norm(input, shape, weight, eps)
    return functional.layer_norm(input, shape, weight, bias, eps)


def group_in_pytorch(torch: Any, input: Array, weight: Array, bias: Array, num_groups: int, eps: float) -> Array:
    """Compute `group` with PyTorch."""
    return torch.group_norm(input, num_groups, weight, bias, eps)


def channel_in_pytorch(
    torch: Any,
    input: Array,
    weight: Array,
    bias: Array,
    per_image: bool,
    eps: float,
    running: tuple[Array, Array] = (None, None),
    momentum: float = 0.0,
) -> Array:
    """Compute `channel` with PyTorch, which also updates any running statistics."""
    function = torch.nn.functional.instance_norm if per_image else torch.nn.functional.batch_norm
    return function(input, *running, weight, bias, True, momentum, eps)


def frozen_in_pytorch(torch: Any, input: Array, weight: Array, bias: Array, mean: Array, var: Array, eps: Any) -> Array:
    """Compute `frozen` with PyTorch."""
    return torch.nn.functional.batch_norm(input, mean, var, weight, bias, False, 0.0, eps)
