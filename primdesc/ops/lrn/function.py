"""`local_response_norm`, on the arrays of any library."""

from typing import Any

from primdesc.base.errors import check
from primdesc.base.values import as_int
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array
from primdesc.ops.lrn.desc import LrnBackwardDesc, LrnForwardDesc


def _keywords(site: Site, size: int, alpha: float, beta: float, k: float) -> dict[str, Any]:
    src = site.tensors["src"]
    check(src.ndims >= 3, f"input has shape {src.dims}; expected at least 3 axes")
    check(not src.dtype.is_integer, f"input holds {src.dtype}; expected a floating-point type")
    numbers = {"local_size": as_int(size, "size", 1), "alpha": alpha, "beta": beta, "k": k}
    return {**site.tensors, **numbers, "extra_tap": "before", "attr": site.attr()}


def _forward(site: Site, *options: Any) -> LrnForwardDesc:
    return LrnForwardDesc(site.engine, **_keywords(site, *options))


def _backward(site: Site, *options: Any) -> LrnBackwardDesc:
    return LrnBackwardDesc(site.engine, diff_src=site.tensors["src"].like(), **_keywords(site, *options))


_normalize = Function(("src",), _forward, "nn.functional.local_response_norm", backward=_backward)


def local_response_norm(
    input: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, *, out: Array = None
) -> Array:
    """Return `input * (k + alpha / size * sum(input^2))^-beta`, where the sum is over `size` neighbouring channels."""
    return _normalize(input, size, alpha, beta, k, out=out)
