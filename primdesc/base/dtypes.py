"""Element types, and their NumPy counterparts. ml_dtypes can take a second to import, so it is loaded on first use."""

import builtins
import functools
import importlib
from enum import StrEnum
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from primdesc.base.errors import InvalidArgumentError

Array: TypeAlias = npt.NDArray[Any]


class DataType(StrEnum):
    """The type of a tensor's elements. Only the zero descriptor has `undef`."""

    numpy_name: str  # that of the NumPy or ml_dtypes type, which is PyTorch's name too
    itemsize: int  # in bytes
    _largest: float  # the highest finite value of a float type

    undef = "undef", "V0", 0
    f64 = "f64", "float64", 8, (2 - 2.0**-52) * 2.0**1023
    f32 = "f32", "float32", 4, (2 - 2.0**-23) * 2.0**127
    f16 = "f16", "float16", 2, 65504.0
    bf16 = "bf16", "bfloat16", 2, (2 - 2.0**-7) * 2.0**127
    f8_e5m2 = "f8_e5m2", "float8_e5m2", 1, 57344.0
    f8_e4m3 = "f8_e4m3", "float8_e4m3fn", 1, 448.0
    s64 = "s64", "int64", 8
    s32 = "s32", "int32", 4
    s16 = "s16", "int16", 2
    u16 = "u16", "uint16", 2
    s8 = "s8", "int8", 1
    u8 = "u8", "uint8", 1
    bool = "bool", "bool", 1  # it reads as 0 or 1, and a conversion to it is `x != 0`

    def __new__(cls, name: str, numpy_name: str = "", itemsize: int = 0, largest: float = 0.0) -> Self:
        dtype = str.__new__(cls, name)
        dtype._value_ = name
        dtype.numpy_name, dtype.itemsize, dtype._largest = numpy_name, itemsize, largest
        return dtype

    def __repr__(self) -> str:
        return repr(self.value)

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy or ml_dtypes type."""
        if self.is_fp8 or self == DataType.bf16:
            importlib.import_module("ml_dtypes")  # which teaches NumPy its names
        return np.dtype(self.numpy_name)

    @functools.cached_property
    def is_integer(self) -> builtins.bool:
        """Whether this is a signed or unsigned integer type."""
        return "int" in self.numpy_name

    @functools.cached_property
    def is_integral(self) -> builtins.bool:
        """Whether this is an integer type or bool."""
        return self.is_integer or self == DataType.bool

    @functools.cached_property
    def is_int8(self) -> builtins.bool:
        """Whether this is s8 or u8."""
        return self in (DataType.s8, DataType.u8)

    @functools.cached_property
    def is_fp8(self) -> builtins.bool:
        """Whether this is one of the two 8-bit float types."""
        return self in (DataType.f8_e5m2, DataType.f8_e4m3)

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest finite value. Those of an integer type are ints, and so exact."""
        if self == DataType.bool:
            return 0, 1
        if self.is_integer:
            info = np.iinfo(self.numpy)
            return int(info.min), int(info.max)
        return -self._largest, self._largest


BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DataType if dtype != DataType.undef}
_BY_NAME = {dtype.value: dtype for dtype in BY_NUMPY_NAME.values()}


@functools.lru_cache(maxsize=64)
def from_numpy(numpy: np.dtype[Any]) -> DataType | None:
    """Return our type for a NumPy or ml_dtypes type in this machine's byte order, or None."""
    found = BY_NUMPY_NAME.get(numpy.name)
    return found if found and found.numpy == numpy else None


def as_dtype(value: object, name: str = "dtype") -> DataType:
    """Return the type that `value` names: one of our names, or a NumPy or ml_dtypes type."""
    found: DataType | None = None
    if isinstance(value, str):  # never NumPy's reading of a string: its "f8" is a double
        found = _BY_NAME.get(value)
    elif isinstance(value, np.dtype):
        found = from_numpy(value)
    elif value is bool:
        found = DataType.bool
    elif isinstance(value, type) and issubclass(value, np.generic):
        found = BY_NUMPY_NAME.get("int64" if value is np.longlong else value.__name__)
    if found is None:
        raise InvalidArgumentError(f"{name} is {value!r}; expected one of {', '.join(_BY_NAME)}, or its NumPy type")
    return found
