"""The rows of the reductions, softmax and the norms. A norm's statistics are computed apart, if they are wanted."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from primdesc import functional
from primdesc.base.dtypes import DataType
from primdesc.base.errors import check_implemented
from primdesc.network.traced import Traced, apply, primitive
from primdesc.ops.reduction.desc import ReductionDesc
from primdesc.torch.backend.operators.table import Call, literal, row

Dim: TypeAlias = int | Sequence[int] | None
Optional: TypeAlias = Traced | None


def _reduced(algorithm: str, x: Traced, dim: Dim) -> Traced:
    """Return a reduction that keeps its axes. With none given it is over all."""
    x = x if x.ndim else x[None]
    x = x.astype(DataType.u8) if x.node.dtype == DataType.bool else x
    axes = dim if isinstance(dim, int) else tuple(dim or range(x.ndim))
    return primitive(ReductionDesc, {"src": x}, algorithm=algorithm, axes=axes)


def _arithmetic(algorithm: str, call: Call, x: Traced, dim: Dim = None, keepdim: bool = False, **_: Any) -> Traced:
    x = x.astype(call.dtype)
    return _reduced(algorithm, x.astype(call.math) if call.dtype.is_integral else x, dim)


def _selection(algorithm: str, call: Call, x: Traced, dim: Dim = None, keepdim: bool = False) -> Traced:
    return _reduced(algorithm, x, dim)


def _quantifier(algorithm: str, call: Call, x: Traced, dim: Dim = None, keepdim: bool = False) -> Traced:
    return x.astype(bool) if dim in ((), []) else _reduced(algorithm, x.astype(bool), dim)


def _extremum(algorithm: str, call: Call, x: Traced, dim: int, keepdim: bool = False) -> Iterator[Traced]:
    yield _reduced(algorithm, x, dim)
    yield _reduced(f"arg{algorithm}", x, dim)


for _name, _algorithm in {"sum": "sum", "mean": "mean", "prod": "mul"}.items():
    row(_name)(functools.partial(_arithmetic, _algorithm))
for _name, _algorithm in {"any": "max", "all": "min"}.items():
    row(_name)(functools.partial(_quantifier, _algorithm))
    row(f"a{_algorithm} {_algorithm}.default")(functools.partial(_selection, _algorithm))
    row(f"arg{_algorithm}")(functools.partial(_selection, f"arg{_algorithm}"))
    row(f"{_algorithm}.dim")(functools.partial(_extremum, _algorithm))


def _moments(call: Call, x: Traced, dim: Dim) -> tuple[Traced, Traced]:
    """Return the mean and the biased variance, in the type of the arithmetic."""
    x = x if x.ndim else x[None]
    mean = functional.mean(x, dim, True, dtype=call.math)
    return mean, _reduced("mean", apply("square", x - mean), dim)


def _corrected(variance: Traced, x: Traced, correction: float) -> Traced:
    count = x.size // variance.size
    return variance * (count / (count - correction) if count > correction else math.inf) if correction else variance


def _rstd(variance: Traced, eps: float) -> Traced:
    return apply("rsqrt", variance + eps)


@row("var_mean.correction")
def _var_mean(
    call: Call, x: Traced, dim: Dim = None, correction: float | None = None, keepdim: bool = False
) -> Iterator[Traced]:
    mean, variance = _moments(call, x, dim)
    yield _corrected(variance, x, 1 if correction is None else correction)
    yield mean


@row("var.correction")
def _var(call: Call, *args: Any, **kwargs: Any) -> Traced:
    return next(_var_mean(call, *args, **kwargs))


@row("_softmax")
def _softmax(call: Call, x: Traced, dim: int, half_to_float: bool) -> Any:
    return functional.softmax(x, dim, call.dtype)


@row("_log_softmax")
def _log_softmax(call: Call, x: Traced, dim: int, half_to_float: bool) -> Any:
    return functional.log_softmax(x, dim, call.dtype)


@row("native_layer_norm")
def _layer_norm(
    call: Call, x: Traced, shape: Sequence[int], weight: Optional, bias: Optional, eps: float
) -> Iterator[Traced]:
    yield functional.layer_norm(x, shape, weight, bias, eps)
    mean, variance = _moments(call, x, range(-len(shape), 0))
    yield from (mean, _rstd(variance, eps))


@row("_fused_rms_norm")
def _rms_norm(call: Call, x: Traced, shape: Sequence[int], weight: Optional, eps: float | None) -> Iterator[Traced]:
    yield functional.rms_norm(x, shape, weight, eps)
    if eps is not None:
        yield _rstd(_reduced("mean", apply("square", x, dtype=call.math), range(-len(shape), 0)), eps)


@row("native_group_norm")
def _group_norm(
    call: Call, x: Traced, weight: Optional, bias: Optional, batch: int, _: int, pixels: int, groups: int, eps: float
) -> Iterator[Traced]:
    yield functional.group_norm(x, groups, weight, bias, eps)
    mean, variance = _moments(call, x.reshape(batch, groups, -1, pixels), (2, 3))
    yield from (mean, _rstd(variance, eps))


@row("instance_norm", "primdesc")
def _instance_norm(call: Call, x: Traced, weight: Optional, bias: Optional, eps: float) -> Any:
    return functional.instance_norm(x, weight=weight, bias=bias, eps=eps)


@row("_native_batch_norm_legit_functional")
def _batch_norm(
    call: Call,
    x: Traced,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> Iterator[Traced]:
    """Yield the result, the statistics that it used, and the running statistics as they are afterwards."""
    if not training:
        assert running_mean is not None and running_var is not None
        yield functional.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
        yield from (running_mean, _rstd(running_var.astype(call.math), eps), running_mean, running_var)
        return
    mean, variance = (each.reshape(-1) for each in _moments(call, x, (0, *range(2, x.ndim))))
    yield from (functional.batch_norm(x, mean, variance, weight, bias, eps=eps), mean, _rstd(variance, eps))
    for running, new in (running_mean, mean), (running_var, _corrected(variance, x, 1)):
        if running is not None:
            yield new * momentum + running * literal(1 - momentum, call.math)


@row("native_batch_norm cudnn_batch_norm")
def _batch_norm_in_place(call: Call, x: Traced, *arguments: Any) -> Iterator[Traced]:
    check_implemented(not arguments[-3], "it writes to the running statistics")
    return _batch_norm(call, x, *arguments)


@row("_native_batch_norm_legit_no_training _batch_norm_no_update")
def _batch_norm_in_inference(call: Call, x: Traced, *arguments: Any) -> Iterator[Traced]:
    weight, bias, mean, variance, momentum, eps = arguments
    return _batch_norm(call, x, weight, bias, mean, variance, False, momentum, eps)


@row("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(call: Call, x: Traced, weight: Optional, bias: Optional, *rest: Any) -> Any:
    return _batch_norm(call, x, weight, bias, None, None, *rest)
