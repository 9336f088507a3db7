"""The functions of several arrays or numbers, which broadcast and are promoted to one type as in PyTorch."""

import math
from collections.abc import Callable
from typing import Any

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check
from primdesc.calls.libraries import Array
from primdesc.ir.formula import Value, as_value
from primdesc.ops.elementwise.formula import Formula, tracer
from primdesc.ops.elementwise.promotion import exact_array, is_number, result_type


def _on_tensors(name: str) -> Callable[..., Array]:
    """Return the equivalent for a function of PyTorch's that does not take a number in both places."""

    def equivalent(torch: Any, x: Array, y: Array) -> Array:
        tensors = (torch.tensor(each, dtype=torch.result_type(x, y)) if is_number(each) else each for each in (x, y))
        return getattr(torch, name)(*tensors)

    return equivalent


def _common_type(*operands: Array) -> DataType | None:
    """Return the promoted type, for checks. PyTorch makes its own on a call that it has to see."""
    if tracer(*operands):
        return None
    return result_type([each if is_number(each) else exact_array(each, "an operand") for each in operands])


def no_gradient(gradient: Array, *operands: Array) -> Array:
    """Return the gradient of a function that is constant between its jumps."""
    return where(False, gradient, 0)


def _same(gradient: Array, *operands: Array) -> Array:
    return gradient


_ADD = Formula("add", "arithmetic", "add", (_same, _same), saves=False)
_SUB = Formula("sub", "arithmetic", "sub", (_same, lambda g, x, y: mul(g, -1)), saves=False)
_ADD_SCALED = Formula(
    "add",
    "arithmetic",
    lambda x, y, alpha: x + as_value(y) * alpha,
    (_same, lambda g, x, y, alpha: mul(g, alpha)),
    lambda torch, x, y, alpha: torch.add(x, y, alpha=alpha),
    saves=False,
)


def _add_scaled(input: Array, other: Array, alpha: float, sign: int, out: Array) -> Array:
    check(is_number(alpha), f"alpha is {alpha!r}; expected a number")
    if isinstance(alpha, float) and (common := _common_type(input, other)):
        check(not common.is_integral, f"alpha is {alpha}; expected an integer")
    return _ADD_SCALED(input, other, sign * alpha, out=out)


def add(input: Array, other: Array, *, alpha: float = 1, out: Array = None) -> Array:
    """Return `input + alpha * other`."""
    return _ADD(input, other, out=out) if alpha == 1 else _add_scaled(input, other, alpha, 1, out)


def sub(input: Array, other: Array, *, alpha: float = 1, out: Array = None) -> Array:
    """Return `input - alpha * other`."""
    return _SUB(input, other, out=out) if alpha == 1 else _add_scaled(input, other, alpha, -1, out)


_MUL = Formula("mul", "arithmetic", "mul", (lambda g, x, y: mul(g, y), lambda g, x, y: mul(g, x)))


def mul(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input * other`."""
    return _MUL(input, other, out=out)


def _rounded_division(mode: str) -> Formula:
    return Formula(
        f"{mode}_div",
        "arithmetic",
        lambda x, y: x.combine(f"{mode}_div", y),
        (no_gradient, no_gradient),
        lambda torch, x, y: torch.div(x, y, rounding_mode=mode),
        saves=False,
    )


def _remainder(name: str, mode: str) -> Formula:
    gradients = _same, lambda g, x, y: mul(mul(g, -1), div(x, y, rounding_mode=mode))
    return Formula(name, "arithmetic", lambda x, y: x.combine(name, y), gradients, _on_tensors(name))


_DIV = Formula("div", "float", "div", (lambda g, x, y: div(g, y), lambda g, x, y: mul(mul(g, -1), div(div(x, y), y))))
_DIVISIONS = {None: _DIV, "trunc": _rounded_division("trunc"), "floor": _rounded_division("floor")}
_FMOD, _REMAINDER = _remainder("fmod", "trunc"), _remainder("remainder", "floor")


def div(input: Array, other: Array, *, rounding_mode: str | None = None, out: Array = None) -> Array:
    """Return `input / other`. Integers give f32, or with a `rounding_mode` integers, which are 0 where `other` is."""
    if rounding_mode is not None:
        check(rounding_mode in ("trunc", "floor"), f"rounding_mode is {rounding_mode!r}; expected 'trunc' or 'floor'")
    return _DIVISIONS[rounding_mode](input, other, out=out)


def floor_divide(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input // other`. Integers give 0 where `other` is 0."""
    return div(input, other, rounding_mode="floor", out=out)


def fmod(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return the remainder that has the sign of `input`, as in C. Integers give 0 where `other` is 0."""
    return _FMOD(input, other, out=out)


def remainder(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return the remainder that has the sign of `other`, as in Python. Integers give 0 where `other` is 0."""
    return _REMAINDER(input, other, out=out)


def _gradient_of_base(gradient: Array, x: Array, y: Array) -> Array:
    if is_number(y):
        return mul(gradient, mul(pow(x, y - 1), y)) if y else no_gradient(gradient)
    return where(eq(y, 0), 0, mul(gradient, mul(pow(x, sub(y, 1)), y)))


def _gradient_of_exponent(gradient: Array, x: Array, y: Array) -> Array:
    logarithm = (math.log(x) if x > 0 else math.nan if x else -math.inf) if is_number(x) else _LOG(x)
    is_flat = logical_and(ge(y, 0), x == 0 if is_number(x) else eq(x, 0))
    return mul(gradient, where(is_flat, 0, mul(pow(x, y), logarithm)))


_LOG = Formula("log", "float", lambda x: x.apply("log"), (lambda g, x: div(g, x),))
_POW = Formula(
    "pow",
    "arithmetic",
    lambda x, y: x.combine("power", y) if isinstance(y, Value) else x.apply("pow", 1, y),
    (_gradient_of_base, _gradient_of_exponent),
)


def pow(input: Array, exponent: Array, *, out: Array = None) -> Array:
    """Return `input ** exponent`. Between integers, a negative power is rounded towards 0, or refused as a number."""
    if is_number(exponent) and exponent < 0 and (common := _common_type(input, exponent)):
        check(
            not common.is_integral, f"exponent is {exponent}; expected a float, or 0 or more, as input holds integers"
        )
    return _POW(input, exponent, out=out)


def _share(gradient: Array, loses: Array, ties: Array) -> Array:
    """Return an operand's share of the gradient of a maximum or a minimum."""
    return where(loses, 0, where(ties, mul(gradient, 0.5), gradient))


_MAXIMUM = Formula(
    "maximum",
    "selection",
    "max",
    (lambda g, x, y: _share(g, lt(x, y), eq(x, y)), lambda g, x, y: _share(g, gt(x, y), eq(x, y))),
    _on_tensors("maximum"),
)
_MINIMUM = Formula("minimum", "selection", "min", _MAXIMUM.gradients[::-1], _on_tensors("minimum"))


def maximum(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return the larger of each pair of elements, or NaN if either is. Equal ones share the gradient."""
    return _MAXIMUM(input, other, out=out)


def minimum(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return the smaller of each pair of elements, or NaN if either is. Equal ones share the gradient."""
    return _MINIMUM(input, other, out=out)


_WHERE = Formula(
    "where",
    "selection",
    lambda x, y, condition: x.combine("select", y, condition),
    (lambda g, x, y, condition: where(condition, g, 0), lambda g, x, y, condition: where(condition, 0, g)),
    lambda torch, x, y, condition: torch.where(
        torch.as_tensor(condition) if is_number(condition) else condition != 0, x, y
    ),
)


def where(condition: Array, input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input` where the condition is not 0, and `other` elsewhere."""
    return _WHERE(input, other, bool(condition) if is_number(condition) else condition, out=out)


def _comparison(name: str) -> Formula:
    return Formula(name, "predicate", name, equivalent=_on_tensors(name), saves=False)


def _logic(name: str, op: str) -> Formula:
    def write(x: Value, y: Value | float) -> Value:
        return x.apply("nonzero").combine(op, as_value(y).apply("nonzero"))

    return Formula(name, "predicate", write, equivalent=_on_tensors(name), saves=False)


_EQ, _NE, _LT, _LE, _GT, _GE = map(_comparison, ("eq", "ne", "lt", "le", "gt", "ge"))
_AND, _OR, _XOR = _logic("logical_and", "min"), _logic("logical_or", "max"), _logic("logical_xor", "ne")


def eq(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input == other`, as bools."""
    return _EQ(input, other, out=out)


def ne(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input != other`, as bools."""
    return _NE(input, other, out=out)


def lt(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input < other`, as bools."""
    return _LT(input, other, out=out)


def le(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input <= other`, as bools."""
    return _LE(input, other, out=out)


def gt(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input > other`, as bools."""
    return _GT(input, other, out=out)


def ge(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input >= other`, as bools."""
    return _GE(input, other, out=out)


def logical_and(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return bools that are true where both operands are not 0."""
    return _AND(input, other, out=out)


def logical_or(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return bools that are true where at least one operand is not 0."""
    return _OR(input, other, out=out)


def logical_xor(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return bools that are true where exactly one operand is not 0."""
    return _XOR(input, other, out=out)


def logical_not(input: Array, *, out: Array = None) -> Array:
    """Return bools that are true where `input` is 0."""
    return eq(input, 0, out=out)
