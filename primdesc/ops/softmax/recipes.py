"""The recipes behind the softmax functions: from PyTorch's arguments to descriptors."""

from typing import Any

from primdesc.base.errors import check
from primdesc.base.values import as_int
from primdesc.calls.cache import Site
from primdesc.calls.libraries import Array, requested_type
from primdesc.ops.softmax.desc import SoftmaxForwardDesc


def axis_of(dim: int | None, ndim: int) -> int:
    """Return `dim`, or for None the axis that PyTorch takes at this rank."""
    return int(ndim not in (0, 1, 3)) if dim is None else dim


def forward(site: Site, dim: int | None, log: bool, dtype: Any) -> SoftmaxForwardDesc:
    """Describe softmax or its logarithm. The result keeps the input's axis order."""
    src = site.tensors["src"]
    wanted = None if dtype is None else requested_type(dtype)
    default = "f64" if src.dtype == "s64" else "f32" if src.dtype.is_integer else src.dtype
    dst = site.tensors.get("dst") or src.like(dtype=wanted or default)
    check(wanted in (None, dst.dtype), f"dtype is {wanted}; expected that of out, {dst.dtype}")
    return SoftmaxForwardDesc(site.engine, src=src, dst=dst, **keywords(site, src.ndims, dim, log))


def equivalent(torch: Any, input: Array, dim: int, log: bool, dtype: Any) -> Array:
    """Compute the forward pass with PyTorch."""
    return (torch.log_softmax if log else torch.softmax)(input, dim, dtype=dtype)


def keywords(site: Site, rank: int, dim: int | None, log: bool) -> dict[str, Any]:
    """Return the parameters that the descriptors of both directions take."""
    axis = as_int(axis_of(dim, rank), "dim", -rank, rank - 1)
    return {"axis": axis, "algorithm": "softmax_log" if log else "softmax_accurate", "attr": site.attr()}
