"""The recipes behind the resampling functions: from PyTorch's arguments to descriptors."""

from typing import Any

from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_bool, as_choice, as_ints, is_sequence, show
from primdesc.calls.arrays import result_tag
from primdesc.calls.cache import Site
from primdesc.core.signature import check_dims
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.resampling.desc import Factors, ResamplingBackwardDesc, ResamplingForwardDesc, as_factors, scaled_dims

Keywords = dict[str, Any]  # the parameters that the descriptors of both directions take

_NEAREST = {"nearest": "pytorch_nearest", "nearest-exact": "pytorch_nearest_exact"}
_FILTERED = ("linear",), ("bilinear", "bicubic"), ("trilinear",)  # by the rank
_AREA = {"algorithm": "linear", "filter": "area"}
_MOST_SMALL_IMAGE_SIZES = 128  # the height and width together, up to which PyTorch has another kernel on the CPU


def forward(site: Site, *options: Any) -> ResamplingForwardDesc:
    """Describe `interpolate`, from its arguments after the input."""
    return _forward(site, *_resolved(site, *options))


def backward(site: Site, *options: Any) -> ResamplingBackwardDesc:
    """Describe the gradient of `interpolate`."""
    return _backward(site, _resolved(site, *options)[1])


def area_forward(site: Site, sizes: Ints) -> ResamplingForwardDesc:
    """Describe `adaptive_avg_pool` to these spatial sizes."""
    return _forward(site, sizes, _AREA)


def area_backward(site: Site, sizes: Ints) -> ResamplingBackwardDesc:
    """Describe the gradient of `adaptive_avg_pool`."""
    return _backward(site, _AREA)


def _forward(site: Site, sizes: Ints, keywords: Keywords) -> ResamplingForwardDesc:
    src = site.tensors["src"]
    dims, dtype = (*src.dims[:2], *sizes), "f64" if src.dtype == "s64" and keywords is _AREA else src.dtype
    dst = site.tensors.get("dst") or MemoryDesc(dims, dtype, result_tag(src))
    check_dims(dst, "out", dims, "the new sizes")
    return ResamplingForwardDesc(site.engine, src=src, dst=dst, attr=site.attr(), **keywords)


def _backward(site: Site, keywords: Keywords) -> ResamplingBackwardDesc:
    diff_src, diff_dst = site.tensors["src"].like(), site.tensors["diff_dst"]
    return ResamplingBackwardDesc(site.engine, diff_src=diff_src, diff_dst=diff_dst, attr=site.attr(), **keywords)


def _resolved(site: Site, *options: Any) -> tuple[Ints, Keywords]:
    """Return the spatial sizes of the result, and the descriptors' parameters."""
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias = options
    dims = site.tensors["src"].dims
    check(3 <= len(dims) <= 5, f"input has shape {dims}; expected a batch, channels and 1 to 3 spatial axes")
    mode = as_choice(mode, "mode", [*_NEAREST, *_FILTERED[len(dims) - 3], "area"])
    sizes, factors = _sizes(dims, size, scale_factor, recompute_scale_factor)
    antialias = as_bool(antialias, "antialias")
    check(not antialias or mode in _FILTERED[1], f"antialias is True; expected False with mode {mode!r}")
    if mode in _NEAREST or mode == "area":
        check(align_corners is None, f"align_corners is {show(align_corners)}; expected None with mode {mode!r}")
        return sizes, _AREA if mode == "area" else _nearest(site, mode, sizes, factors)

    is_aligned = align_corners is not None and as_bool(align_corners, "align_corners")
    check_implemented(not (is_aligned and antialias), "antialias and align_corners are both True; expected one at most")
    return sizes, {
        "algorithm": "linear",
        "coordinates": "align_corners" if is_aligned else "half_pixel",
        "factors": factors if mode == "bicubic" and not antialias else _whole(factors, dims[2:], sizes, (1,)),
        "filter": "cubic" if mode == "bicubic" else "triangle",
        "antialias": antialias,
        "exclude_outside": antialias,
        "cubic_coefficient": -0.5 if antialias else -0.75,
    }


def _sizes(dims: Ints, size: Any, scale_factor: Any, recomputes: bool | None) -> tuple[Ints, Factors | None]:
    """Return the new spatial sizes, and the factors if positions follow those rather than the sizes."""
    rank = len(dims) - 2
    check(
        (size is None) != (scale_factor is None),
        f"size is {show(size)} and scale_factor is {show(scale_factor)}; expected one of them",
    )
    if size is not None:
        sizes = as_ints(size if is_sequence(size) else [size] * rank, "size", low=1)
        check(len(sizes) == rank, f"size is {show(size)}; expected one for each of the {rank} spatial axes")
        check(not recomputes, "recompute_scale_factor is True; expected it only with scale_factor")
        return sizes, None
    factors = as_factors(scale_factor, "scale_factor", rank)
    sizes = scaled_dims(dims, factors)[2:]
    check(all(sizes), f"scale_factor is {show(scale_factor)}, which leaves nothing of {dims[2:]}")
    return sizes, None if recomputes else factors


def _whole(factors: Factors | None, old: Ints, new: Ints, ratios: Ints) -> Factors | None:
    """Return the factors of a kernel that ignores the given one where an axis grows by one of `ratios`."""
    return factors and tuple(o / i if i and o / i in ratios else f for f, i, o in zip(factors, old, new, strict=True))


def _nearest(site: Site, mode: str, sizes: Ints, factors: Factors | None) -> Keywords:
    """Return the arithmetic of the kernel that PyTorch would run. Its kernels disagree with each other at ties."""
    src, coordinates = site.tensors["src"], _NEAREST[mode]
    old, is_image = src.dims[2:], len(sizes) == 2
    has_vectors = len(sizes) > 1 and src.dims[1] > 3 and src.strides[1] == 1
    if site.engine.kind == "gpu":
        factors = _whole(factors, old, sizes, (1,)) if is_image else factors
    elif (has_vectors and src == src.like()) or (is_image and sum(sizes) <= _MOST_SMALL_IMAGE_SIZES):
        factors = _whole(factors, old, sizes, (1, 2)) if mode == "nearest" else factors
    elif src.dtype == "f64":
        coordinates += "_f64"
    elif mode == "nearest-exact":
        coordinates += "_fused"
    return {"algorithm": "nearest", "coordinates": coordinates, "factors": factors}
