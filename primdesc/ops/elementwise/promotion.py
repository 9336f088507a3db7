"""PyTorch's rules for the type of a result, and arrays and numbers as the sources of a binary primitive."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType
from primdesc.base.errors import check
from primdesc.base.values import as_int
from primdesc.calls.libraries import Array, library_of, type_name

_INTEGERS = DataType.u8, DataType.s8, DataType.s16, DataType.u16, DataType.s32, DataType.s64  # the narrowest first


def is_number(value: object) -> bool:
    """Return whether the value is a Python or NumPy number, and not an array."""
    return isinstance(value, (int, float, np.integer, np.floating))


def result_type(operands: Sequence[Array]) -> DataType:
    """Return the type of an operation on arrays and numbers.

    Floats outrank integers, and those bools. Among equals, arrays with axes decide, then those without, then numbers.
    """
    typed = [(dtype, 0 if is_number(each) else 1 + bool(each.ndim)) for each in operands if (dtype := _type_of(each))]
    check(typed, "both operands hold bool; expected numbers in one of them")
    ranks = [(not dtype.is_integer, weight) for dtype, weight in typed]
    return functools.reduce(
        _common_type, (dtype for (dtype, _), rank in zip(typed, ranks, strict=True) if rank == max(ranks))
    )


def _type_of(operand: Array) -> DataType | None:
    """Return None for bool, and f64 for another type that primdesc lacks, as the array will be copied to that."""
    if is_number(operand):
        return (
            None
            if isinstance(operand, bool)
            else DataType.s64
            if isinstance(operand, int | np.integer)
            else DataType.f32
        )
    name = type_name(operand.dtype)
    return None if name == "bool" else BY_NUMPY_NAME.get(name, DataType.f64)


def _common_type(a: DataType, b: DataType) -> DataType:
    if a == b:
        return a
    if not a.is_integer:
        return DataType.f64 if DataType.f64 in (a, b) else DataType.f32
    low, high = min(a.limits[0], b.limits[0]), max(a.limits[1], b.limits[1])
    return next(each for each in _INTEGERS if each.limits[0] <= low and high <= each.limits[1])


def arithmetic_type(result: DataType) -> DataType:
    """Return the type that holds a number, or a product, on its way to a result of this type."""
    return DataType.s64 if result.is_integer else DataType.f64 if result == DataType.f64 else DataType.f32


def as_sources(operands: Sequence[Array], numbers: DataType) -> list[Array]:
    """Return the operands as arrays of one rank. Numbers take the type `numbers`, and bools become u8."""
    like = next((each for each in operands if not is_number(each)), np.empty(()))
    arrays = [
        library_of(like).scalar(_held(each, numbers), numbers.numpy_name, like) if is_number(each) else each
        for each in operands
    ]
    arrays = [library_of(each).copy(each, "uint8") if type_name(each.dtype) == "bool" else each for each in arrays]
    rank = max(each.ndim for each in arrays)
    return [each[(None,) * (rank - each.ndim)] if each.ndim < rank else each for each in arrays]


def _held(number: float, dtype: DataType) -> float:
    """Return a number that an array of the type takes. One beyond the range of a float type is infinite."""
    if dtype.is_integer:
        return as_int(int(number), "a number", *map(int, dtype.limits))
    number = number.item() if isinstance(number, np.generic) else number
    if abs(number) > dtype.limits[1]:
        return math.inf if number > 0 else -math.inf
    return float(number)
