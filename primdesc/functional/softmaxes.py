"""`softmax` and `log_softmax`."""

from typing import Any

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.base.values import as_int
from primdesc.functional.arrays import check_out, into
from primdesc.functional.calls import Site, run
from primdesc.functional.libraries import Array, known, requested_type


def softmax(input: Array, dim: int | None = -1, dtype: Any = None, *, out: Array = None) -> Array:
    """Softmax along `dim`. `dtype` is by default the input's, f64 for int64, or f32 for other integers.

    It may run in place.
    """
    return _softmax(input, dim, False, dtype, out)


def log_softmax(input: Array, dim: int | None = -1, dtype: Any = None, *, out: Array = None) -> Array:
    """The logarithm of `softmax`, without the loss of small values."""
    return _softmax(input, dim, True, dtype, out)


def implicit_dim(ndim: int) -> int:
    """What PyTorch takes `dim=None` to mean."""
    return 0 if ndim in (0, 1, 3) else 1


def _softmax(input: Array, dim: int | None, log: bool, dtype: Any, out: Array) -> Array:
    input, library = known(input, "input")
    if library.is_tracked(input):
        from primdesc.torch.functions import tracked_softmax

        return into(out, tracked_softmax(input, dim, log, dtype))
    dim = implicit_dim(input.ndim) if dim is None else dim
    if input.ndim:
        return run(describe, (dim, log, dtype), out, src=input)[0]
    if out is not None:
        check_out(out)
    result = _softmax(input[None], dim, log, dtype, None if out is None else out[None])
    return result.reshape(()) if out is None else out


def describe(site: Site, dim: int, log: bool, dtype: Any) -> dnn.PrimitiveDesc:
    """The recipe of both."""
    src = site.tensors["src"]
    wanted = None if dtype is None else requested_type(dtype)
    default = "f64" if src.dtype == "s64" else "f32" if src.dtype.is_integer else src.dtype
    dst = site.tensors.get("dst") or src.like(dtype=wanted or default)
    check(wanted in (None, dst.dtype), f"dtype is {wanted}; expected that of out, {dst.dtype}")
    return dnn.SoftmaxForwardDesc(
        site.engine,
        src=src,
        dst=dst,
        axis=as_int(dim, "dim", -src.ndims, src.ndims - 1),
        algorithm="softmax_log" if log else "softmax_accurate",
        attr=site.attr(),
    )
