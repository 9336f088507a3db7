"""The backward pass of each eltwise algorithm. No formula overflows where the gradient itself is finite."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

from primdesc.ops.elementwise.graph import Value

# It gives diff_src from diff_dst, the forward pass's src or dst, alpha and beta.
Gradient: TypeAlias = Callable[[Value, Value, float, float], Value]

_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_GELU_FLAT = 30  # beyond this, the slope of GELU rounds to 0 or 1


def _relu(g: Value, x: Value, alpha: float, beta: float) -> Value:
    # With no leak a NaN goes through the forward pass, and so lets its gradient through.
    return g.where(x > 0, g * alpha) if alpha else g.apply("constant", 0).where(x <= 0, g)


def _clip_v2(g: Value, x: Value, alpha: float, beta: float) -> Value:
    return g.where((x > alpha) * (x < beta), 0)


def _gated(z: Value, x_times_slope_of_z: Value) -> Value:
    """Return the slope of `x * logistic(z)`."""
    return z.apply("logistic") * ((z * -1).apply("logistic") * x_times_slope_of_z + 1)


def _swish(g: Value, x: Value, alpha: float, beta: float) -> Value:
    z = (x * alpha).apply("clip", -1e4, 1e4)
    return g * _gated(z, z)


def _gelu_tanh(g: Value, x: Value, alpha: float, beta: float) -> Value:
    x = x.apply("clip", -_GELU_FLAT, _GELU_FLAT)
    square, cubic = x * x, _GELU_SCALE * _GELU_CUBIC
    return g * _gated(
        x * square.apply("linear", cubic, _GELU_SCALE), x * square.apply("linear", 3 * cubic, _GELU_SCALE)
    )


def _gelu_erf(g: Value, x: Value, alpha: float, beta: float) -> Value:
    z = x.apply("clip", -_GELU_FLAT, _GELU_FLAT) * math.sqrt(0.5)
    return g * (z.apply("erf").apply("linear", 0.5, 0.5) + z * (z * z * -1).apply("exp") * (1 / math.sqrt(math.pi)))


def _mish(g: Value, x: Value, alpha: float, beta: float) -> Value:
    gate = x.apply("soft_relu", 1).apply("tanh")
    return g * (gate + (1 - gate * gate) * x * x.apply("logistic"))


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
    "gelu_erf": _gelu_erf,
    "gelu_tanh": _gelu_tanh,
    "hardsigmoid": lambda g, x, a, b: _clip_v2(g * a, x * a, -b, 1 - b),
    "hardswish": _hardswish,
    "linear": lambda g, x, a, b: g * a,
    "log": lambda g, x, a, b: g / x,
    "logistic": lambda g, x, a, b: g * x.apply("logistic") * (x * -1).apply("logistic"),
    "mish": _mish,
    "pow": lambda g, x, a, b: g * x.apply("pow", a * b, b - 1) if b else g.apply("constant", 0),
    "relu": _relu,
    "soft_relu": lambda g, x, a, b: g * (x * a).apply("logistic"),
    "sqrt": lambda g, x, a, b: FROM_DST["sqrt"](g, x.apply("sqrt"), a, b),
    "square": lambda g, x, a, b: g * x * 2,
    "swish": _swish,
    "tanh": lambda g, x, a, b: FROM_DST["tanh"](g, x.apply("tanh"), a, b),
}
