"""PyTorch's rules for the type of a result, and the arrays and numbers that take part in it."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType
from primdesc.base.values import as_int
from primdesc.calls.integers import held_type
from primdesc.calls.libraries import Array, known

_INTEGERS = DataType.u8, DataType.s8, DataType.s16, DataType.u16, DataType.s32, DataType.s64  # the narrowest first


def is_number(value: object) -> bool:
    """Return whether the value is a Python or NumPy number, and not an array."""
    return isinstance(value, (int, float, np.integer, np.floating, np.bool_))


def exact_array(value: object, name: str) -> Array:
    """Return the value as an array, in s64 if it holds uint32. A type that none of ours holds is refused."""
    array, library = known(value, name)
    return library.copy(array, "int64") if held_type(array) == "uint32" else array


def result_type(operands: Sequence[Array]) -> DataType:
    """Return the type of an operation on arrays and numbers.

    Floats outrank integers, and those bools. Among equals, arrays with axes decide, then those without, then numbers.
    """
    types = [type_of(each) for each in operands]
    ranks = [
        (not dtype.is_integral, dtype.is_integer, 0 if is_number(each) else 1 + bool(each.ndim))
        for dtype, each in zip(types, operands, strict=True)
    ]
    return functools.reduce(_common_type, (t for t, rank in zip(types, ranks, strict=True) if rank == max(ranks)))


def type_of(operand: Array) -> DataType:
    """Return the type of a number or an array. One that primdesc lacks counts as f64, to which it will be copied."""
    if isinstance(operand, bool | np.bool_):
        return DataType.bool
    if is_number(operand):
        return DataType.s64 if isinstance(operand, int | np.integer) else DataType.f32
    return BY_NUMPY_NAME.get(held_type(operand), DataType.f64)


def holds(wide: DataType, narrow: DataType) -> bool:
    """Return whether the range of one type contains that of another."""
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


def _common_type(a: DataType, b: DataType) -> DataType:
    if a == b:
        return a
    if not a.is_integer:
        return DataType.f64 if DataType.f64 in (a, b) else DataType.f32
    return next(each for each in _INTEGERS if holds(each, a) and holds(each, b))


def as_number(number: float, dtype: DataType) -> float:
    """Return an int that an integer type must hold, or for another type a float, which may overflow to infinity."""
    if dtype.is_integral:
        return as_int(int(number), "a number", *map(int, dtype.limits))
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf
