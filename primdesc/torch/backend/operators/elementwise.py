"""The rows of the elementwise operators, with PyTorch's promotion of types."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from primdesc.base.dtypes import DataType
from primdesc.base.errors import UnimplementedError, check_implemented
from primdesc.calls.libraries import requested_type
from primdesc.network.traced import Traced, apply
from primdesc.torch.backend.operators.table import Call, literal, row

Operand: TypeAlias = Traced | float

_ALIKE = "abs ceil cos erf exp expm1 floor log log1p mish reciprocal relu rsqrt sin sqrt tanh trunc"
_UNARY = {  # the operation of `Expression`, its alpha and its beta
    **{name: (name, 0.0, 0.0) for name in _ALIKE.split()},
    "hardsigmoid": ("hardsigmoid", 1 / 6, 1 / 2),
    "hardswish": ("hardswish", 1 / 6, 1 / 2),
    "round.default": ("round", 0, 0),
    "sigmoid": ("logistic", 0, 0),
    "silu": ("swish", 1, 0),
}
_BINARY = {
    "mul": "mul",
    "maximum max.other clamp_min": "max",
    "minimum min.other clamp_max": "min",
    "floor_divide": "floor_div",
    "fmod": "fmod",
    "remainder": "remainder",
    "_prelu_kernel": "prelu",
}
_LOGIC = {"and": "min", "or": "max", "xor": "ne"}
_DIVISIONS = {None: "div", "trunc": "trunc_div", "floor": "floor_div"}
_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def promoted(call: Call, operand: Operand) -> Traced:
    """Return an operand of arithmetic. A number, or a scalar of a wider type, is not rounded to 16 bits."""
    if not isinstance(operand, Traced):
        return literal(operand, call.math)
    is_wider = operand.node.dtype.itemsize > call.dtype.itemsize and not operand.node.dtype.is_integral
    return operand.astype(call.math if is_wider else call.dtype)


def _unary(op: str, call: Call, x: Traced, *, alpha: float = 0, beta: float = 0) -> Traced:
    return apply(op, x.astype(call.dtype), alpha=alpha, beta=beta)


def _binary(op: str, call: Call, x: Operand, y: Operand) -> Traced:
    return apply(op, promoted(call, x), promoted(call, y), dtype=call.dtype)


def _comparison(op: str, call: Call, x: Operand, y: Operand) -> Traced:
    def stand_in(value: Operand) -> Any:
        if not isinstance(value, Traced):
            return value
        return torch.empty([1][: value.ndim], dtype=getattr(torch, value.node.dtype.numpy_name), device="meta")

    common = requested_type(torch.result_type(stand_in(x), stand_in(y)))
    held = DataType.s64 if common.is_integral else common
    operands = (each.astype(common) if isinstance(each, Traced) else literal(each, held) for each in (x, y))
    return apply(op, *operands, dtype=DataType.bool)


def _logic(op: str, call: Call, *operands: Operand) -> Traced:
    truths = (x.astype(bool) if isinstance(x, Traced) else literal(bool(x), DataType.bool) for x in operands)
    return apply(op, *truths)


def _bitwise(op: str, call: Call, *operands: Operand) -> Traced:
    check_implemented(call.dtype == DataType.bool, f"the result holds {call.dtype}; primdesc has bitwise logic on bool")
    return _logic(op, call, *operands)


for _name, (_op, _alpha, _beta) in _UNARY.items():
    row(_name)(functools.partial(_unary, _op, alpha=_alpha, beta=_beta))
for _name, _op in _BINARY.items():
    row(_name)(functools.partial(_binary, _op))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    row(_name)(functools.partial(_comparison, _name))
for _name, _op in _LOGIC.items():
    row(f"logical_{_name}")(functools.partial(_logic, _op))
    row(f"bitwise_{_name}")(functools.partial(_bitwise, _op))


@row("logical_not")
def _logical_not(call: Call, x: Traced) -> Traced:
    return _logic("ne", call, x, True)


@row("bitwise_not")
def _bitwise_not(call: Call, x: Traced) -> Traced:
    return _logical_not(call, x) if call.dtype == DataType.bool else _binary("sub", call, -1, x)


def _scaled(call: Call, x: Operand, alpha: float) -> Traced:
    value = promoted(call, x)
    return value if alpha == 1 else apply("mul", value, literal(alpha, call.math), dtype=call.math)


@row("add")
def _add(call: Call, x: Operand, y: Operand, alpha: float = 1) -> Traced:
    op = "max" if call.dtype == DataType.bool else "add"
    return apply(op, promoted(call, x), _scaled(call, y, alpha), dtype=call.dtype)


@row("sub")
def _sub(call: Call, x: Operand, y: Operand, alpha: float = 1) -> Traced:
    return apply("sub", promoted(call, x), _scaled(call, y, alpha), dtype=call.dtype)


@row("rsub")
def _rsub(call: Call, x: Operand, y: Operand, alpha: float = 1) -> Traced:
    return _sub(call, y, x, alpha)


@row("neg")
def _neg(call: Call, x: Traced) -> Traced:
    return _binary("mul", call, x, -1)


@row("div")
@row("div", "prims")
def _div(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Traced:
    return _binary(_DIVISIONS[rounding_mode or ("trunc" if call.dtype.is_integral else None)], call, x, y)


@row("pow")
def _pow(call: Call, x: Operand, y: Operand) -> Traced:
    if not isinstance(x, Traced) or isinstance(y, Traced) or call.dtype.is_integral:
        return _binary("power", call, x, y)
    if y == 3:
        return _binary("mul", call, _unary("square", call._replace(dtype=call.math), x), x)
    return _unary(_POWERS[y], call, x) if y in _POWERS else _unary("pow", call, x, alpha=1, beta=y)


@row("exp2")
def _exp2(call: Call, x: Traced) -> Traced:
    return _binary("power", call, 2, x)


@row("sign sgn")
def _sign(call: Call, x: Traced) -> Traced:
    """Give 0 for NaN, as PyTorch does."""
    return _binary("sub", call, _comparison("gt", call, x, 0), _comparison("lt", call, x, 0))


@row("isnan")
def _isnan(call: Call, x: Traced) -> Traced:
    return _comparison("ne", call, x, x)


@row("where.self")
def _where(call: Call, condition: Traced, x: Operand, y: Operand) -> Traced:
    return apply("select", promoted(call, x), promoted(call, y), condition, dtype=call.dtype)


@row("masked_fill")
def _masked_fill(call: Call, x: Traced, mask: Traced, value: Operand) -> Traced:
    return _where(call, mask, value if isinstance(value, Traced) else literal(value, call.dtype), x)


@row("index_put")
def _masked_assignment(
    call: Call, x: Traced, indices: Sequence[Traced | None], value: Traced, accumulate: bool = False
) -> Traced:
    """Take `x[mask] = number`. Any other `index_put` is a scatter."""
    *skipped, mask = indices
    if mask is None or mask.node.dtype != DataType.bool or any(each is not None for each in skipped) or value.size > 1:
        raise UnimplementedError("primdesc has no scatter")
    mask, value = mask[(..., *[None] * (x.ndim - len(skipped) - mask.ndim))], value.reshape(())
    return _where(call, mask, _add(call, x, value) if accumulate else value, x)


@row("lerp")
def _lerp(call: Call, start: Traced, end: Traced, weight: Operand) -> Traced:
    wide = call._replace(dtype=call.math)
    step = _sub(wide, end, start)
    forwards = _add(wide, start, _binary("mul", wide, step, weight))
    backwards = _sub(wide, end, _binary("mul", wide, step, _sub(wide, 1, weight)))
    is_near = _comparison("lt", call, apply("abs", promoted(wide, weight)), 0.5)
    return _where(call, is_near, forwards, backwards)


@row("clamp")
def _clamp(call: Call, x: Traced, min: Operand | None = None, max: Operand | None = None) -> Traced:
    if isinstance(min, int | float) and isinstance(max, int | float) and min <= max and not call.dtype.is_integral:
        return _unary("clip", call, x, alpha=min, beta=max)
    x = x if min is None else _binary("max", call, x, min)
    return x if max is None else _binary("min", call, x, max)


@row("hardtanh")
def _hardtanh(call: Call, x: Traced, min_val: float = -1, max_val: float = 1) -> Traced:
    return _clamp(call, x, min_val, max_val)


@row("leaky_relu")
def _leaky_relu(call: Call, x: Traced, negative_slope: float = 0.01) -> Traced:
    return apply("relu", x, alpha=negative_slope)


@row("gelu")
def _gelu(call: Call, x: Traced, approximate: str = "none") -> Traced:
    return apply("gelu_erf" if approximate == "none" else "gelu_tanh", x)


@row("elu")
def _elu(call: Call, x: Traced, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Traced:
    check_implemented(input_scale == 1, f"input_scale is {input_scale}; expected 1")
    return _scaled(call, apply("elu", x, alpha=alpha), scale)


@row("softplus")
def _softplus(call: Call, x: Traced, beta: float = 1, threshold: float = 20) -> Traced:
    is_exact = threshold >= 20 and beta and call.math == DataType.f32
    check_implemented(is_exact, f"threshold is {threshold}; expected one at which f32 cannot tell it from a line")
    return apply("soft_relu", x, alpha=beta)
