"""NumPy 2's rules for the type of an operator's result. A Python number has no type of its own."""

from typing import TypeAlias

import numpy as np

from primdesc.base.dtypes import DataType, from_numpy
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_int

Operand: TypeAlias = DataType | float  # the type of a value, or a Python number

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ON_BOOLS = {"add": "max", "mul": "min", "max": "max", "min": "min", "and": "min", "or": "max", "xor": "ne"}
_BITWISE = ("and", "or", "xor")


def is_python_number(value: object) -> bool:
    """Return whether this is a bool, an int or a float of Python's."""
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def common_type(left: Operand, right: Operand) -> DataType:
    """Return the type to which NumPy brings two operands."""
    types = [operand for operand in (left, right) if isinstance(operand, DataType)]
    if len(types) == 1 and not types[0].is_integral:  # NumPy does not know that bf16 and fp8 are floats
        return types[0]
    try:
        found = from_numpy(np.result_type(*(x.numpy if isinstance(x, DataType) else x for x in (left, right))))
    except TypeError:
        found = None
    if found is None:
        raise InvalidArgumentError(f"the operands are {left} and {right}; expected a common type, as from astype")
    return found


def resolve(op: str, left: Operand, right: Operand) -> tuple[str, DataType, DataType]:
    """Return the operation of `Expression` for an operator, the type of any number in it, and that of the result."""
    common = common_type(left, right)
    if op in _COMPARISONS:
        return op, DataType.s64 if common.is_integral else common, DataType.bool
    if common == DataType.bool and op in _ON_BOOLS:
        return _ON_BOOLS[op], common, common
    check(op not in _BITWISE, f"the operands of a bitwise {op} are {left} and {right}; expected two of bool")
    check(common != DataType.bool or op != "sub", "the operands of - hold bool; expected numbers, or the operator ^")
    if op == "div" and common.is_integral:
        return op, DataType.f64, DataType.f64
    is_negative = not isinstance(right, DataType) and right < 0
    check(
        op != "power" or not (common.is_integral and is_negative),
        f"the power of integers is {right}; expected 0 or more",
    )
    result = DataType.s8 if common == DataType.bool else common
    return op, result, result


def number_in(number: float, dtype: DataType) -> float:
    """Return a Python number for a constant of this type, which must hold it if it is an integer type."""
    return as_int(int(number), "a number", *map(int, dtype.limits)) if dtype.is_integer else number
