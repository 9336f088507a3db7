"""The functions of two arrays or numbers, which broadcast and are promoted to one type as in PyTorch."""

from typing import Any

from primdesc.base.dtypes import DataType
from primdesc.base.errors import UnimplementedError, check, check_implemented
from primdesc.calls.arrays import check_gradients_reach, into, settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.integers import check_takes_floats, holds_integers, wrapped
from primdesc.calls.libraries import Array, Torch, known, library_of, type_name
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.elementwise import equivalents
from primdesc.ops.elementwise.desc import BinaryDesc, broadcast_dims
from primdesc.ops.elementwise.promotion import arithmetic_type, as_sources, is_number, result_type

_NAMES = "input", "other", "condition"


def _describe(site: Site, algorithm: str, dtype: DataType) -> BinaryDesc:
    sources = {name: desc for name, desc in site.tensors.items() if name != "dst"}
    dims = broadcast_dims(sources)
    dst = site.tensors.get("dst") or MemoryDesc(dims, dtype, "any")
    return BinaryDesc(site.engine, **sources, dst=dst, algorithm=algorithm, attr=site.attr())


def _equivalent(torch: Any, x: Array, y: Array, condition: Array, algorithm: str, dtype: DataType) -> Array:
    return equivalents.binary(torch, algorithm, x, y, condition).to(getattr(torch, dtype.numpy_name))


def _linear_gradient(ctx: Any, gradient: Array) -> list[Array]:
    """Return the gradients of add or sub. Autograd sums them over the axes that were broadcast."""
    return [gradient, -gradient if ctx.options[0] == "sub" else gradient, None]


_SOURCES = "src_0", "src_1", "src_2"
_linear = Function(_SOURCES, _describe, _equivalent, gradient=_linear_gradient)
_other = Function(_SOURCES, _describe, _equivalent)


def _tracer(*operands: Array) -> Any:
    """Return `torch` if the compiler or a transform has to see the call. Shapes and types may then be unknown."""
    for operand in operands:
        library = None if is_number(operand) else known(operand, "an operand")[1]
        if isinstance(library, Torch) and (library.xp.compiler.is_dynamo_compiling() or not library.is_plain(operand)):
            return library.xp
    return None


def _call(algorithm: str, given: tuple[Array, ...], out: Array, alpha: float = 1) -> Array:
    """Run the primitive on two operands, of which the second is multiplied by `alpha`, and perhaps a condition."""
    operands = [each if is_number(each) else known(each, name)[0] for each, name in zip(given, _NAMES, strict=False)]
    check_gradients_reach(*(each for each in operands if not is_number(each)))
    dtype = result_type(operands[:2])
    dtype = DataType.f32 if algorithm == "div" and dtype.is_integer else dtype
    wide, selects = arithmetic_type(dtype), algorithm in ("max", "min", "select")
    if not dtype.is_integer:
        check_takes_floats(out)
    elif algorithm == "pow":
        raise UnimplementedError(f"the power would be {dtype}, and could lose bits; expected a float in one operand")
    elif selects:  # an operand with no axes may be of a wider type, which PyTorch casts first
        operands[:2] = [
            each if is_number(each) or each.ndim else library_of(each).copy(each, dtype.numpy_name)
            for each in operands[:2]
        ]
    x, y, condition = [*as_sources(operands, dtype if dtype.is_integer and selects else wide), None][:3]
    check(is_number(alpha), f"alpha is {alpha!r}; expected a number")
    if alpha != 1:
        check(not dtype.is_integer or result_type([alpha, 0]).is_integer, f"alpha is {alpha}; expected an integer")
        y = _other(*as_sources([y, alpha], wide), None, "mul", wide)
    function = _linear if algorithm in ("add", "sub") else _other
    if dtype.is_integer and _would_saturate(dtype, selects, out):
        result = wrapped(function(x, y, condition, algorithm, wide), dtype.numpy_name, out)
    else:
        result = function(x, y, condition, algorithm, dtype, out=out)
    return settled(result, *(each for each in given if not is_number(each)))


def _would_saturate(dtype: DataType, selects: bool, out: Array) -> bool:
    """Return whether the primitive could give other integers than PyTorch, whose arithmetic and casts wrap round."""
    is_cast = holds_integers(out) and type_name(out.dtype) != dtype.numpy_name
    return is_cast or not (selects or dtype == DataType.s64)


def add(input: Array, other: Array, *, alpha: float = 1, out: Array = None) -> Array:
    """Return `input + alpha * other`."""
    if torch := _tracer(input, other):
        return into(out, torch.add(input, other, alpha=alpha))
    return _call("add", (input, other), out, alpha)


def sub(input: Array, other: Array, *, alpha: float = 1, out: Array = None) -> Array:
    """Return `input - alpha * other`."""
    if torch := _tracer(input, other):
        return into(out, torch.sub(input, other, alpha=alpha))
    return _call("sub", (input, other), out, alpha)


def _plain(algorithm: str, input: Array, other: Array, out: Array) -> Array:
    if torch := _tracer(input, other):
        return into(out, equivalents.binary(torch, algorithm, input, other))
    return _call(algorithm, (input, other), out)


def mul(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input * other`."""
    return _plain("mul", input, other, out)


def div(input: Array, other: Array, *, rounding_mode: None = None, out: Array = None) -> Array:
    """Return `input / other`. Integers give f32."""
    check_implemented(rounding_mode is None, f"rounding_mode is {rounding_mode!r}; expected None")
    return _plain("div", input, other, out)


def pow(input: Array, exponent: Array, *, out: Array = None) -> Array:
    """Return `input ** exponent`. An integer result is refused, as it would not always be exact."""
    return _plain("pow", input, exponent, out)


def maximum(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return the larger of each pair of elements, or NaN if either is."""
    return _plain("max", input, other, out)


def minimum(input: Array, other: Array, *, out: Array = None) -> Array:
    """Return the smaller of each pair of elements, or NaN if either is."""
    return _plain("min", input, other, out)


def where(condition: Array, input: Array, other: Array, *, out: Array = None) -> Array:
    """Return `input` where the condition holds, and `other` elsewhere. The condition is bool, u8 or s8."""
    if torch := _tracer(condition, input, other):
        return into(out, equivalents.binary(torch, "select", input, other, condition))
    return _call("select", (input, other, condition), out)
