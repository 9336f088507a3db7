"""Arrays of uint64, the one integer type of which neither s64 nor f64 holds every value."""

import sys
from typing import Any

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check

_S64_MAX = 2**63 - 1


def from_uint64(array: Any, target: DataType | None, name: str) -> Any:
    """Return a copy in s64 or f64, which converts to `target` as it would the values themselves.

    With no target the copy is the result, so values that f64 may change are refused.
    """
    bits = _cast(array, "int64")  # PyTorch computes little on uint64
    if target is not None and target.is_integer:
        return (bits | bits >> 63) & _S64_MAX  # a value with the top bit set saturates
    too_long = bits >> 53 != 0
    if target is None:
        check(not too_long.any(), f"{name} holds uint64 values from 2^53 on; expected a type to convert them to")
    elif target != DataType.f64:  # one bit stands for the lowest 11, so that f64 does not round before the target does
        bits = bits + too_long * (((bits | ((bits & 0x7FF) + 0x7FF)) & ~0x7FF) - bits)
    return _cast(_cast(bits, "uint64"), "float64")


def _cast(array: Any, dtype: str) -> Any:
    return array.astype(dtype) if hasattr(array, "astype") else array.to(getattr(sys.modules["torch"], dtype))
