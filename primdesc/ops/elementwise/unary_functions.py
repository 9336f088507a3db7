"""The activations and the other functions of one array, on the arrays of any library.

The result has the input's axis order and type. Integers give f32, except in a function that keeps them whole.
"""

import math
import numbers
from typing import Any

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_float, show
from primdesc.calls.arrays import settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.integers import NARROW, STAND_INS, held_type, wrapped
from primdesc.calls.libraries import Array, known
from primdesc.core.attributes import Eltwise
from primdesc.ops.elementwise import equivalents
from primdesc.ops.elementwise.desc import INTEGER_ALGORITHMS, EltwiseBackwardDesc, EltwiseForwardDesc


def _holds(wide: DataType, narrow: DataType) -> bool:
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


def _described(
    site: Site, keeps_integers: bool, post_ops: tuple[Eltwise, ...] = (), **keywords: Any
) -> EltwiseForwardDesc:
    src = site.tensors["src"]
    natural = src.like(dtype="f32" if src.dtype.is_integer and not keeps_integers else None)
    dst = site.tensors.get("dst") or natural
    check(
        not dst.dtype.is_integer or (natural.dtype.is_integer and _holds(dst.dtype, natural.dtype)),
        f"the result is {natural.dtype}, and would be written to {dst.dtype}; expected a type that holds it",
    )
    return EltwiseForwardDesc(site.engine, src=src, dst=dst, attr=site.attr(post_ops=post_ops), **keywords)


def _forward(site: Site, algorithm: str, alpha: float | None, beta: float | None) -> EltwiseForwardDesc:
    is_whole = all(as_float(each or 0, "an option").is_integer() for each in (alpha, beta))
    return _described(site, algorithm in INTEGER_ALGORITHMS and is_whole, algorithm=algorithm, alpha=alpha, beta=beta)


def _backward(site: Site, algorithm: str, alpha: float | None, beta: float | None) -> EltwiseBackwardDesc:
    tensors = {**site.tensors, "diff_src": site.tensors["src"].like()}
    return EltwiseBackwardDesc(site.engine, **tensors, algorithm=algorithm, alpha=alpha, beta=beta, attr=site.attr())


def _describe_clamp(site: Site, low: float | None, high: float | None, keeps_integers: bool) -> EltwiseForwardDesc:
    beta = math.inf if high is None else as_float(high, "max")
    alpha = -math.inf if low is None else min(as_float(low, "min"), beta)
    return _described(site, keeps_integers, algorithm="clip", alpha=alpha, beta=beta)


def _describe_rsqrt(site: Site) -> EltwiseForwardDesc:
    return _described(site, False, (Eltwise("pow", 1, -1),), algorithm="sqrt")  # a power of -0.5 is 0 at -inf


_eltwise = Function(("src",), _forward, equivalents.eltwise, backward=_backward)
# PyTorch differentiates these two. Its clamp passes the gradient at both bounds, which neither clip does.
_clamp = Function(("src",), _describe_clamp, lambda torch, x, low, high, _: torch.clamp(x, low, high))
_rsqrt = Function(("src",), _describe_rsqrt, "rsqrt")


def _apply(function: Function, input: Array, *options: Any, out: Array, may_overflow: bool = False) -> Array:
    """Call the function as PyTorch would on integers: bools count as s64, and a result that overflows wraps round."""
    array, library = known(input, "input")
    held = held_type(array)
    wraps = may_overflow and held in NARROW
    if not (wraps or held in STAND_INS) or library.is_tracked(array):
        return function(input, *options, out=out)
    wide = library.copy(array, "int64")
    return settled(wrapped(function(wide, *options), held, out) if wraps else function(wide, *options, out=out), input)


def _call(
    input: Array,
    out: Array,
    algorithm: str,
    alpha: float | None = None,
    beta: float | None = None,
    inplace: bool = False,
) -> Array:
    if not inplace:
        return _apply(_eltwise, input, algorithm, alpha, beta, out=out, may_overflow=algorithm in ("square", "abs"))
    check(out is None, "both inplace and out are given; expected only one")
    array, library = known(input, "input")
    if library.is_tracked(array):  # the backward pass needs the old values
        return input.copy_(_eltwise(input.clone(), algorithm, alpha, beta))
    return _eltwise(input, algorithm, alpha, beta, out=input)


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


def clamp(input: Array, min: float | None = None, max: float | None = None, *, out: Array = None) -> Array:
    """Return `input`, held between two numbers, of which one may be None. The gradient passes at them."""
    check(min is not None or max is not None, "min and max are None; expected at least one bound")
    keeps_integers = isinstance(min, numbers.Integral) or min is None
    keeps_integers &= isinstance(max, numbers.Integral) or max is None
    return _apply(_clamp, input, min, max, keeps_integers, out=out)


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


def rsqrt(input: Array, *, out: Array = None) -> Array:
    """Return `1 / sqrt(input)`."""
    return _apply(_rsqrt, input, out=out)


def square(input: Array, *, out: Array = None) -> Array:
    """Return the square of each element."""
    return _call(input, out, "square")


def abs(input: Array, *, out: Array = None) -> Array:
    """Return the magnitude of each element."""
    return _call(input, out, "abs")
