"""The activations and the other functions of one array, on the arrays of any library.

The result has the input's axis order and type. Integers give f32, except in a function that keeps them whole.
"""

import math
from collections.abc import Callable
from typing import Any

from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_float, show
from primdesc.calls.arrays import settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known
from primdesc.ir.formula import Value
from primdesc.ops.elementwise import equivalents
from primdesc.ops.elementwise.binary_functions import (
    add,
    div,
    ge,
    gt,
    le,
    logical_and,
    logical_or,
    lt,
    mul,
    no_gradient,
    pow,
    where,
)
from primdesc.ops.elementwise.desc import INTEGER_ALGORITHMS, EltwiseBackwardDesc, EltwiseForwardDesc
from primdesc.ops.elementwise.formula import Formula, tracer
from primdesc.ops.elementwise.promotion import exact_array, holds, type_of

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _forward(site: Site, algorithm: str, alpha: float | None, beta: float | None) -> EltwiseForwardDesc:
    is_whole = all(as_float(each or 0, "an option").is_integer() for each in (alpha, beta))
    src, keeps_integers = site.tensors["src"], algorithm in INTEGER_ALGORITHMS and is_whole
    natural = src.like(dtype="f32" if src.dtype.is_integral and not keeps_integers else None)
    dst = site.tensors.get("dst") or natural
    check(
        not dst.dtype.is_integral or (natural.dtype.is_integral and holds(dst.dtype, natural.dtype)),
        f"the result is {natural.dtype}, and would be written to {dst.dtype}; expected a type that holds it",
    )
    keywords: dict[str, Any] = {"algorithm": algorithm, "alpha": alpha, "beta": beta}
    return EltwiseForwardDesc(site.engine, src=src, dst=dst, **keywords, attr=site.attr())


def _backward(site: Site, algorithm: str, alpha: float | None, beta: float | None) -> EltwiseBackwardDesc:
    tensors = {**site.tensors, "diff_src": site.tensors["src"].like()}
    return EltwiseBackwardDesc(site.engine, **tensors, algorithm=algorithm, alpha=alpha, beta=beta, attr=site.attr())


_eltwise = Function(("src",), _forward, equivalents.eltwise, backward=_backward)


def _apply(function: Callable[..., Array], input: Array, *options: Any, out: Array, inplace: bool) -> Array:
    """Call a function, which with `inplace` overwrites its input."""
    array, library = known(input, "input")
    if not inplace:
        return settled(function(exact_array(array, "input"), *options, out=out), input)
    check(out is None, "both inplace and out are given; expected only one")
    if library.is_tracked(array):  # the backward pass needs the old values
        return input.copy_(function(input.clone(), *options))
    return function(input, *options, out=input)


def _call(
    input: Array,
    out: Array,
    algorithm: str,
    alpha: float | None = None,
    beta: float | None = None,
    inplace: bool = False,
) -> Array:
    return _apply(_eltwise, input, algorithm, alpha, beta, out=out, inplace=inplace)


def _is_integral(input: Array) -> bool:
    """Return whether we would compute on integers or bools, whose results wrap round where a primitive's saturate."""
    return not tracer(input) and type_of(exact_array(input, "input")).is_integral


def relu(input: Array, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `max(input, 0)`."""
    return _call(input, out, "relu", inplace=inplace)


def leaky_relu(input: Array, negative_slope: float = 0.01, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input` where it is positive, and `negative_slope * input` elsewhere."""
    return _call(input, out, "relu", negative_slope, inplace=inplace)


def relu6(input: Array, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input`, held between 0 and 6."""
    return _call(input, out, "clip_v2", 0, 6, inplace)


def hardtanh(
    input: Array, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False, *, out: Array = None
) -> Array:
    """Return `input`, held between the bounds. The gradient is 0 at them."""
    return _call(input, out, "clip_v2", min_val, max_val, inplace)


def elu(input: Array, alpha: float = 1.0, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _call(input, out, "elu", alpha, inplace=inplace)


def gelu(input: Array, approximate: str = "none", *, out: Array = None) -> Array:
    """Return `input` times the normal distribution function of it, or with `approximate="tanh"` the usual estimate."""
    if approximate != "none":
        check(approximate == "tanh", f"approximate is {approximate!r}; expected 'none' or 'tanh'")
    return _call(input, out, "gelu_erf" if approximate == "none" else "gelu_tanh")


def silu(input: Array, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input * sigmoid(input)`."""
    return _call(input, out, "swish", 1, inplace=inplace)


def mish(input: Array, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input * tanh(softplus(input))`."""
    return _call(input, out, "mish", inplace=inplace)


def hardsigmoid(input: Array, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input / 6 + 1 / 2`, held between 0 and 1."""
    return _call(input, out, "hardsigmoid", inplace=inplace)


def hardswish(input: Array, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input * hardsigmoid(input)`."""
    return _call(input, out, "hardswish", inplace=inplace)


def softplus(input: Array, beta: float = 1.0, threshold: float = 20.0, *, out: Array = None) -> Array:
    """Return `log(1 + exp(beta * input)) / beta`. It never overflows, so `threshold` changes nothing."""
    if threshold != 20:
        check_implemented(as_float(threshold, "threshold") > 20, f"threshold is {show(threshold)}; expected 20 or more")
    return _call(input, out, "soft_relu", beta)


def logsigmoid(input: Array, *, out: Array = None) -> Array:
    """Return `log(sigmoid(input))`, without the loss of small values."""
    return _call(input, out, "soft_relu", -1)


def sigmoid(input: Array, *, out: Array = None) -> Array:
    """Return `1 / (1 + exp(-input))`."""
    return _call(input, out, "logistic")


def tanh(input: Array, *, out: Array = None) -> Array:
    """Return the hyperbolic tangent of each element."""
    return _call(input, out, "tanh")


def exp(input: Array, *, out: Array = None) -> Array:
    """Return e to the power of each element."""
    return _call(input, out, "exp")


def log(input: Array, *, out: Array = None) -> Array:
    """Return the natural logarithm of each element."""
    return _call(input, out, "log")


def sqrt(input: Array, *, out: Array = None) -> Array:
    """Return the square root of each element."""
    return _call(input, out, "sqrt")


def square(input: Array, *, out: Array = None) -> Array:
    """Return the square of each element."""
    return pow(input, 2, out=out) if _is_integral(input) else _call(input, out, "square")


def abs(input: Array, *, out: Array = None) -> Array:
    """Return the magnitude of each element."""
    return _INTEGER_ABS(input, out=out) if _is_integral(input) else _call(input, out, "abs")


def _clamp(x: Value, low: Value | float, high: Value | float) -> Value:
    if isinstance(low, Value) or isinstance(high, Value) or not low <= high:
        return x.combine("max", low).combine("min", high)
    return x.apply("clip", low, high)


_CLAMP_MIN = Formula(
    "clamp_min",
    "selection",
    "max",
    (lambda g, x, low: where(ge(x, low), g, 0), lambda g, x, low: where(lt(x, low), g, 0)),
)
_CLAMP_MAX = Formula(
    "clamp_max",
    "selection",
    "min",
    (lambda g, x, high: where(le(x, high), g, 0), lambda g, x, high: where(gt(x, high), g, 0)),
)
_CLAMP = Formula(
    "clamp",
    "selection",
    _clamp,
    (
        lambda g, x, low, high: where(logical_and(ge(x, low), le(x, high)), g, 0),
        lambda g, x, low, high: where(logical_and(lt(x, low), lt(low, high)), g, 0),
        lambda g, x, low, high: where(logical_or(gt(x, high), lt(high, low)), g, 0),
    ),
    promoted=3,
)


def clamp(input: Array, min: Array = None, max: Array = None, *, out: Array = None) -> Array:
    """Return `input`, held between two numbers or arrays, of which one may be None. The gradient passes at them."""
    check(min is not None or max is not None, "min and max are None; expected at least one bound")
    if max is None:
        return _CLAMP_MIN(input, min, out=out)
    return _CLAMP_MAX(input, max, out=out) if min is None else _CLAMP(input, min, max, out=out)


def _smooth(op: str, slope: Callable[[Array], Array]) -> Formula:
    return Formula(op, "float", lambda x: x.apply(op), (lambda g, x: mul(g, slope(x)),))


def _stepped(op: str) -> Formula:
    return Formula(op, "selection", lambda x: x.apply(op), (no_gradient,), saves=False)


# These have no eltwise algorithm.
_INTEGER_ABS = Formula("abs", "arithmetic", lambda x: x.apply("abs"))
_NEG = Formula("neg", "arithmetic", lambda x: x * -1, (lambda g, x: neg(g),), saves=False)
_SIGN = Formula("sign", "selection", lambda x: (x > 0) - (x < 0), (no_gradient,), saves=False)
_FLOOR, _CEIL, _ROUND, _TRUNC = map(_stepped, ("floor", "ceil", "round", "trunc"))
_RECIPROCAL = _smooth("reciprocal", lambda x: neg(square(reciprocal(x))))
_RSQRT = _smooth("rsqrt", lambda x: mul(pow(rsqrt(x), 3), -0.5))
_ERF = _smooth("erf", lambda x: mul(exp(neg(square(x))), 2 / math.sqrt(math.pi)))
_EXPM1, _LOG1P = _smooth("expm1", exp), _smooth("log1p", lambda x: reciprocal(add(x, 1)))
_SIN, _COS = _smooth("sin", lambda x: cos(x)), _smooth("cos", lambda x: neg(sin(x)))
_SELU = Formula(
    "selu",
    "float",
    lambda x: x.apply("elu", _SELU_ALPHA) * _SELU_SCALE,
    (lambda g, x: mul(mul(g, _SELU_SCALE), where(gt(x, 0), 1, mul(exp(x), _SELU_ALPHA))),),
)
_CELU = Formula(
    "celu",
    "float",
    lambda x, alpha: x.where(x > 0, (x * (1 / alpha)).apply("expm1") * alpha),
    (lambda g, x, alpha: where(gt(x, 0), g, mul(g, exp(div(x, alpha)))),),
)
_SOFTSIGN = Formula(
    "softsign",
    "float",
    lambda x: x / (x.apply("abs") + 1),
    (lambda g, x: mul(g, pow(add(abs(x), 1), -2)),),
    lambda torch, x: torch.nn.functional.softsign(x),
)


def selu(input: Array, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `elu` with the alpha and the scale that keep a mean of 0 and a variance of 1."""
    return _apply(_SELU, input, out=out, inplace=inplace)


def celu(input: Array, alpha: float = 1.0, inplace: bool = False, *, out: Array = None) -> Array:
    """Return `input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    check(isinstance(alpha, int | float) and alpha != 0, f"alpha is {alpha!r}; expected a number other than 0")
    return _apply(_CELU, input, alpha, out=out, inplace=inplace)


def softsign(input: Array, *, out: Array = None) -> Array:
    """Return `input / (1 + abs(input))`."""
    return _SOFTSIGN(input, out=out)


def neg(input: Array, *, out: Array = None) -> Array:
    """Return `-input`."""
    return _NEG(input, out=out)


def sign(input: Array, *, out: Array = None) -> Array:
    """Return -1, 0 or 1 for each element, and 0 for NaN."""
    return _SIGN(input, out=out)


def floor(input: Array, *, out: Array = None) -> Array:
    """Return each element rounded downwards."""
    return _FLOOR(input, out=out)


def ceil(input: Array, *, out: Array = None) -> Array:
    """Return each element rounded upwards."""
    return _CEIL(input, out=out)


def round(input: Array, *, out: Array = None) -> Array:
    """Return each element rounded to the nearest whole number, and ties to the even one."""
    return _ROUND(input, out=out)


def trunc(input: Array, *, out: Array = None) -> Array:
    """Return each element rounded towards 0."""
    return _TRUNC(input, out=out)


def reciprocal(input: Array, *, out: Array = None) -> Array:
    """Return `1 / input`."""
    return _RECIPROCAL(input, out=out)


def rsqrt(input: Array, *, out: Array = None) -> Array:
    """Return `1 / sqrt(input)`."""
    return _RSQRT(input, out=out)


def erf(input: Array, *, out: Array = None) -> Array:
    """Return the error function of each element."""
    return _ERF(input, out=out)


def expm1(input: Array, *, out: Array = None) -> Array:
    """Return `exp(input) - 1`, without the loss of small values."""
    return _EXPM1(input, out=out)


def log1p(input: Array, *, out: Array = None) -> Array:
    """Return `log(1 + input)`, without the loss of small values."""
    return _LOG1P(input, out=out)


def sin(input: Array, *, out: Array = None) -> Array:
    """Return the sine of each element."""
    return _SIN(input, out=out)


def cos(input: Array, *, out: Array = None) -> Array:
    """Return the cosine of each element."""
    return _COS(input, out=out)
