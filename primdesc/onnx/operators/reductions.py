"""The reductions, and softmax."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from primdesc import functional as F
from primdesc.base.dtypes import DataType
from primdesc.network.traced import Traced, apply, primitive
from primdesc.onnx.operators.shapes import along, flatten
from primdesc.onnx.values import Known
from primdesc.ops.reduction.desc import ReductionDesc

# The keywords of `ReductionDesc` for each reduction.
_REDUCTIONS: dict[str, dict[str, Any]] = {
    "L1": {"algorithm": "norm_lp_power_p_sum", "p": 1},
    "L2": {"algorithm": "norm_lp_sum", "p": 2},
    "Max": {"algorithm": "max"},
    "Mean": {"algorithm": "mean"},
    "Min": {"algorithm": "min"},
    "Prod": {"algorithm": "mul"},
    "Sum": {"algorithm": "sum"},
    "SumSquare": {"algorithm": "norm_lp_power_p_sum", "p": 2},
}


def reduced(kind: str, x: Traced, axes: Sequence[int]) -> Traced:
    """Return one of the reductions, with size 1 on these axes. With no axes, each element is reduced alone."""
    if not axes:
        return reduced(kind, x[..., None], [-1]).reshape(x.shape)
    dtype = held = x.node.dtype
    if dtype == DataType.bool:
        held = DataType.u8
    elif dtype.is_integer and kind not in ("Max", "Min"):  # so that results wrap round, and a mean is truncated
        held = DataType.s64 if kind in ("Prod", "Sum") else DataType.f64
    result = primitive(ReductionDesc, {"src": x.astype(held)}, axes=tuple(axes), **_REDUCTIONS[kind])
    return result.astype(dtype)


def _reduce(kind: str, x: Traced, axes: Known = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Traced:
    axes = normalize_axis_tuple(axes if axes or noop_with_empty_axes else range(x.ndim), x.ndim, "axes")
    result = reduced(kind, x, axes)
    return result if keepdims or not axes else result.squeeze(axes)


def _global_pool(kind: str, x: Traced) -> Traced:
    return reduced(kind, x, range(2, x.ndim))


def _position(algorithm: str, x: Traced, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Traced:
    axis = normalize_axis_index(axis, x.ndim)
    searched = x[along(axis, slice(None, None, -1))] if select_last_index else x
    found = primitive(ReductionDesc, {"src": searched}, algorithm=algorithm, axes=axis)
    found = x.shape[axis] - 1 - found if select_last_index else found
    return found if keepdims else found.squeeze(axis)


def _softmax(function: Callable[..., Traced], x: Traced, *, axis: int | None = None, opset: int) -> Traced:
    """Before opset 13, a row is all the axes from `axis` on."""
    axis = normalize_axis_index((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
    if opset >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    return function(flatten(x, axis=axis), 1).reshape(x.shape)


def _log_softmax(x: Traced, axis: int) -> Any:
    """The logarithm of a probability near 1 comes from the sum of the others, as ONNX wants all of its digits."""
    y = F.log_softmax(x, axis)
    if x.node.dtype.itemsize < 4:
        return y
    is_likely = y > -0.5
    others = reduced("Sum", F.where(is_likely, 0, F.exp(y)), [axis])
    return F.where(is_likely, apply("log1p", -others), y)


OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"Reduce{kind}": partial(_reduce, kind) for kind in _REDUCTIONS},
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "GlobalAveragePool": partial(_global_pool, "Mean"),
    "GlobalMaxPool": partial(_global_pool, "Max"),
    "LogSoftmax": partial(_softmax, _log_softmax),
    "Softmax": partial(_softmax, F.softmax),
}
