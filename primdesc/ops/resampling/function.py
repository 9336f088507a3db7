"""`interpolate`, on the arrays of any library."""

from collections.abc import Sequence
from typing import Any

from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_bool, as_choice, as_ints, is_sequence, show
from primdesc.calls.arrays import result_tag
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array
from primdesc.core.signature import check_dims
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.resampling.desc import ResamplingBackwardDesc, ResamplingForwardDesc, as_factors, scaled_dims

_NEAREST = {"nearest": "pytorch_nearest", "nearest-exact": "pytorch_nearest_exact"}
_LINEAR = ("linear", "bilinear", "trilinear")


def _rule(rank: int, mode: str, align_corners: bool | None, antialias: bool) -> dict[str, Any]:
    """Return the descriptors' `algorithm` and `coordinates`."""
    check_implemented(mode not in ("area", "bicubic"), f"mode is {mode!r}; primdesc has the nearest and linear modes")
    check_implemented(not as_bool(antialias, "antialias"), "antialias is True; primdesc has no antialiasing")
    if as_choice(mode, "mode", [*_NEAREST, _LINEAR[rank - 1]]) in _NEAREST:
        check(align_corners is None, f"align_corners is {show(align_corners)}; expected None with mode {mode!r}")
        return {"algorithm": "nearest", "coordinates": _NEAREST[mode]}
    is_aligned = align_corners is not None and as_bool(align_corners, "align_corners")
    return {"algorithm": "linear", "coordinates": "align_corners" if is_aligned else "half_pixel"}


def _resolved(site: Site, *options: Any) -> tuple[Ints, dict[str, Any]]:
    """Return the dims of the result, and the parameters that the descriptors of both directions take."""
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias = options
    dims = site.tensors["src"].dims
    rank = len(dims) - 2
    check(1 <= rank <= 3, f"input has shape {dims}; expected a batch, channels and 1 to 3 spatial axes")
    check(
        (size is None) != (scale_factor is None),
        f"size is {show(size)} and scale_factor is {show(scale_factor)}; expected one of them",
    )
    keywords = _rule(rank, mode, align_corners, antialias) | {"attr": site.attr()}
    if size is not None:
        sizes = as_ints(size if is_sequence(size) else [size] * rank, "size", low=1)
        check(len(sizes) == rank, f"size is {show(size)}; expected one for each of the {rank} spatial axes")
        check(not recompute_scale_factor, "recompute_scale_factor is True; expected it only with scale_factor")
        return (*dims[:2], *sizes), keywords
    factors = as_factors(scale_factor, "scale_factor", rank)
    scaled = scaled_dims(dims, factors)
    check(all(scaled[2:]), f"scale_factor is {show(scale_factor)}, which leaves nothing of {dims[2:]}")
    if keywords["algorithm"] == "linear":  # PyTorch copies an axis that keeps its size
        factors = tuple(1.0 if scaled[axis] == dims[axis] else factor for axis, factor in enumerate(factors, start=2))
    return scaled, keywords | {"factors": None if recompute_scale_factor else factors}


def _forward(site: Site, *options: Any) -> ResamplingForwardDesc:
    src, (dims, keywords) = site.tensors["src"], _resolved(site, *options)
    dst = site.tensors.get("dst") or MemoryDesc(dims, src.dtype, result_tag(src))
    check_dims(dst, "out", dims, "size or scale_factor")
    return ResamplingForwardDesc(site.engine, src=src, dst=dst, **keywords)


def _backward(site: Site, *options: Any) -> ResamplingBackwardDesc:
    diff_src, diff_dst = site.tensors["src"].like(), site.tensors["diff_dst"]
    return ResamplingBackwardDesc(site.engine, diff_src=diff_src, diff_dst=diff_dst, **_resolved(site, *options)[1])


_interpolate = Function(("src",), _forward, "nn.functional.interpolate", backward=_backward)


def interpolate(
    input: Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Array = None,
) -> Array:
    """Return `input` with its spatial axes resized to `size`, or by `scale_factor`, in the input's memory format.

    `mode` is `nearest`, `nearest-exact`, or by the rank `linear`, `bilinear` or `trilinear`. There is no antialiasing.
    """
    return _interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, out=out)
