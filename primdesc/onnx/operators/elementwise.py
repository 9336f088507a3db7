"""Arithmetic, comparisons, activations, casts and quantization, as operations of `Expression`."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_int
from primdesc.network.traced import Traced, apply
from primdesc.onnx.values import Known, common_type, given, literal, number


def _unary(op: str, x: Traced) -> Traced:
    return apply(op, x)


def binary(op: str, a: Traced, b: Traced) -> Traced:
    """Return an operation on two values that have one type in the model."""
    return apply(op, a, b, dtype=common_type(a, b))


def _comparison(op: str, a: Traced, b: Traced) -> Traced:
    return apply(op, a, b, dtype=DataType.bool)


def _variadic(op: str, *values: Traced) -> Traced:
    return functools.reduce(partial(binary, op), values)


def _mean(*values: Traced) -> Traced:
    return apply("div", _variadic("add", *values), number(len(values), values[0]))


def _div(a: Traced, b: Traced) -> Traced:
    return binary("trunc_div" if a.node.dtype.is_integer else "div", a, b)


def _mod(a: Traced, b: Traced, *, fmod: int = 0) -> Traced:
    return binary("fmod" if fmod else "remainder", a, b)


def _pow(x: Traced, y: Traced) -> Traced:
    if x.node.dtype.is_integer and not y.node.dtype.is_integer:
        return apply("power", x, y, dtype=DataType.f64).astype(x.dtype)
    return apply("power", x, y)


def _where(condition: Traced, x: Traced, y: Traced) -> Traced:
    return apply("select", x, y, condition, dtype=common_type(x, y))


def _is_inf(x: Traced, *, detect_negative: int = 1, detect_positive: int = 1) -> Traced:
    if detect_negative and detect_positive:
        return _comparison("eq", apply("abs", x, dtype=number(0, x).node.dtype), number(math.inf, x))
    return _comparison("eq", x, number(math.inf if detect_positive else -math.inf if detect_negative else math.nan, x))


def _clip(x: Traced, low: Traced | None = None, high: Traced | None = None) -> Traced:
    if low is not None and high is not None and not x.node.dtype.is_integer:
        alpha, beta = low.node.number, high.node.number
        if alpha is not None and beta is not None and alpha <= beta:
            return apply("clip", x, dtype=common_type(x, low), alpha=alpha, beta=beta)
    x = x if low is None else binary("max", x, low)
    return x if high is None else binary("min", x, high)


def _leaky_relu(x: Traced, *, alpha: float = 0.01) -> Traced:
    return apply("relu", x, alpha=alpha)


def _elu(x: Traced, *, alpha: float = 1.0) -> Traced:
    return apply("elu", x, alpha=alpha)


def _selu(x: Traced, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Traced:
    return apply("linear", apply("elu", x, alpha=alpha), alpha=gamma)


def _celu(x: Traced, *, alpha: float = 1.0) -> Traced:
    return apply("linear", apply("elu", apply("div", x, number(alpha, x)), alpha=1), alpha=alpha)


def _gelu(x: Traced, *, approximate: Literal["none", "tanh"] = "none") -> Traced:
    return apply("gelu_erf" if approximate == "none" else "gelu_tanh", x)


def _hard_sigmoid(x: Traced, *, alpha: float = 0.2, beta: float = 0.5) -> Traced:
    return apply("hardsigmoid", x, alpha=alpha, beta=beta)


def _swish(x: Traced, *, alpha: float = 1.0) -> Traced:
    return apply("swish", x, alpha=alpha)


def _dropout(
    x: Traced, ratio: Known = (0.5,), training_mode: Known = (False,), *, seed: int = 0
) -> tuple[Traced, Traced]:
    check_implemented(not (any(training_mode) and any(ratio)), "training_mode is set, and primdesc has no dropout")
    return x, literal(True).broadcast_to(x.shape)


def _cast(x: Traced, *, to: DataType, saturate: Literal[1] = 1, round_mode: str = "up") -> Traced:
    """`round_mode` is only for a type that primdesc lacks."""
    return x.astype(to)


def _cast_like(x: Traced, target: Traced, *, saturate: Literal[1] = 1, round_mode: str = "up") -> Traced:
    return x.astype(target.dtype)


# The next two are spelled as network/passes/quantized.py expects them.
def _quantize_linear(
    x: Traced,
    scale: Traced,
    zero_point: Traced | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType | None = None,
    precision: DataType | None = None,
    saturate: Literal[1] = 1,
) -> Traced:
    dtype = (output_dtype or DataType.u8) if zero_point is None else zero_point.node.dtype
    scaled = apply("div", x, _spread(scale, x, axis, block_size), dtype=DataType.f32)
    if (shift := _shift(zero_point)) is not None:
        scaled = apply(
            "add", apply("round", scaled) if dtype.is_integer else scaled, _spread(shift, x, axis, block_size)
        )
    return apply("convert", scaled, dtype=dtype)


def _dequantize_linear(
    x: Traced,
    scale: Traced,
    zero_point: Traced | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType | None = None,
) -> Traced:
    if (shift := _shift(zero_point)) is not None:
        x = apply("sub", x, _spread(shift, x, axis, block_size), dtype=DataType.f32)
    return apply("mul", x, _spread(scale, x, axis, block_size), dtype=output_dtype or scale.node.dtype)


def _shift(zero_point: Traced | None) -> Traced | None:
    """Return a zero point, or None if it is known to be 0 throughout."""
    values = None if zero_point is None else given(zero_point)
    return None if values is not None and not values.astype(np.float32).any() else zero_point


def _spread(values: Traced, x: Traced, axis: int, block_size: int) -> Traced:
    """Return scales or zero points for the whole of `x`, for each index of its axis or for each block, to broadcast."""
    if values.size == 1:
        return values.reshape(())
    axis = as_int(axis, "axis", -x.ndim, x.ndim - 1) % x.ndim
    if not block_size:
        check(values.shape == (x.shape[axis],), f"scales or zero points have shape {values.shape}; expected a vector")
        return values.reshape([dim if index == axis else 1 for index, dim in enumerate(x.shape)])
    before, blocks, after = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
    repeated = values.reshape(*before, blocks, 1, *after).broadcast_to((*before, blocks, block_size, *after))
    return repeated.reshape(*before, blocks * block_size, *after)[(slice(None),) * axis + (slice(x.shape[axis]),)]


_UNARY = ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Mish", "Reciprocal", "Relu", "Round", "Sign", "Sin")
_COMPARISONS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
_LOGIC = {"And": "min", "Or": "max", "Xor": "ne"}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary, name.lower()) for name in (*_UNARY, "Sqrt", "Tanh")},
    **{name: partial(binary, name.lower()) for name in ("Add", "Mul", "PRelu", "Sub")},
    **{name: partial(_comparison, op) for name, op in (_COMPARISONS | _LOGIC).items()},
    "Cast": _cast,
    "CastLike": _cast_like,
    "Celu": _celu,
    "Clip": _clip,
    "DequantizeLinear": _dequantize_linear,
    "Div": _div,
    "Dropout": _dropout,
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: apply("hardswish", x, alpha=1 / 6, beta=0.5),
    "Identity": lambda x: x,
    "IsInf": _is_inf,
    "IsNaN": lambda x: _comparison("ne", x, x),
    "LeakyRelu": _leaky_relu,
    "Max": partial(_variadic, "max"),
    "Mean": _mean,
    "Min": partial(_variadic, "min"),
    "Mod": _mod,
    "Neg": lambda x: -x,
    "Not": lambda x: ~x,
    "Pow": _pow,
    "QuantizeLinear": _quantize_linear,
    "Selu": _selu,
    "Sigmoid": partial(_unary, "logistic"),
    "Softplus": lambda x: apply("soft_relu", x, alpha=1),
    "Softsign": lambda x: x / (abs(x) + 1),
    "Sum": partial(_variadic, "add"),
    "Swish": _swish,
    "Where": _where,
}
