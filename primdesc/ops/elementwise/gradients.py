"""The backward pass of each eltwise algorithm. No formula overflows where the gradient itself is finite."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from primdesc.ir.formula import Value, as_value

# It gives diff_src from diff_dst, the forward pass's src or dst, alpha and beta.
Gradient: TypeAlias = Callable[[Value, Value, float, float], Value]

_MAX_EXPONENT = 1e4  # beyond this, logistic is 0 or 1


def _relu(g: Value, x: Value, alpha: float, beta: float) -> Value:
    # With no leak a NaN goes through the forward pass, and so lets its gradient through.
    return g.where(x > 0, g * alpha) if alpha else as_value(0).where(x <= 0, g)


def _clip_v2(g: Value, x: Value, alpha: float, beta: float) -> Value:
    return g.where((x > alpha) * (x < beta), 0)


def _logistic_slope(x: Value, factor: float) -> Value:
    """Return the slope of logistic at `factor * x`. It is even, and nothing cancels on the negative side."""
    gate = (x.apply("abs") * -factor).apply("logistic")
    return gate - gate * gate


def _swish(g: Value, x: Value, alpha: float, beta: float) -> Value:
    z = (x * alpha).apply("clip", -_MAX_EXPONENT, _MAX_EXPONENT)
    gate = z.apply("logistic")
    return g * (gate + (gate - gate * gate) * z)


def _hardswish(g: Value, x: Value, alpha: float, beta: float) -> Value:
    z = x * alpha  # beta goes to the bounds, or a fused multiply-add would move the kinks
    return (g * z.apply("linear", 2, beta)).where(z < 1 - beta, g).where(z > -beta, 0)


FROM_DST: Mapping[str, Gradient] = {
    "clip_v2": _clip_v2,
    "elu": lambda g, y, a, b: g.where(y > 0, g * (y + a)),
    "exp": lambda g, y, a, b: g * y,
    "logistic": lambda g, y, a, b: g * y * (1 - y),
    "relu": _relu,
    "sqrt": lambda g, y, a, b: g / (y + y),
    "tanh": lambda g, y, a, b: g * (1 - y * y),
}

FROM_SRC: Mapping[str, Gradient] = {
    "abs": lambda g, x, a, b: g * ((x > 0) - (x < 0)),
    "clip": lambda g, x, a, b: g.where((x > a) * (x <= b), 0),
    "clip_v2": _clip_v2,
    "elu": lambda g, x, a, b: g.where(x > 0, g * x.apply("exp") * a),
    "exp": lambda g, x, a, b: g * x.apply("exp"),
    "gelu_erf": lambda g, x, a, b: g * x.apply("gelu_erf_slope"),
    "gelu_tanh": lambda g, x, a, b: g * x.apply("gelu_tanh_slope"),
    "hardsigmoid": lambda g, x, a, b: _clip_v2(g * a, x * a, -b, 1 - b),
    "hardswish": _hardswish,
    "linear": lambda g, x, a, b: g * a,
    "log": lambda g, x, a, b: g / x,
    "logistic": lambda g, x, a, b: g * _logistic_slope(x, 1),
    "mish": lambda g, x, a, b: g * x.apply("mish_slope"),
    "pow": lambda g, x, a, b: g * x.apply("pow", a * b, b - 1) if b else as_value(0),
    "relu": _relu,
    "soft_relu": lambda g, x, a, b: g * (x * a).apply("logistic"),
    "sqrt": lambda g, x, a, b: g * (x.apply("rsqrt") * 0.5),
    "square": lambda g, x, a, b: g * x * 2,
    "swish": _swish,
    "tanh": lambda g, x, a, b: g * (_logistic_slope(x, 2) * 4),
}
