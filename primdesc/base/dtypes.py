"""Element types, and their NumPy counterparts. ml_dtypes can take a second to import, so it is loaded on first use."""

import functools
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from primdesc.base.errors import InvalidArgumentError

Array: TypeAlias = npt.NDArray[Any]


class DataType(StrEnum):
    """The type of a tensor's elements. Only the zero descriptor has `undef`."""

    undef = "undef"
    f64 = "f64"
    f32 = "f32"
    f16 = "f16"
    bf16 = "bf16"
    f8_e5m2 = "f8_e5m2"
    f8_e4m3 = "f8_e4m3"
    s64 = "s64"
    s32 = "s32"
    s16 = "s16"
    u16 = "u16"
    s8 = "s8"
    u8 = "u8"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy or ml_dtypes type."""
        return _numpy_type(self.numpy_name)

    @property
    def numpy_name(self) -> str:
        """The name of the NumPy or ml_dtypes type, which is PyTorch's name too."""
        return _STORAGE[self][0]

    @property
    def itemsize(self) -> int:
        """The size of an element, in bytes."""
        return _STORAGE[self][1]

    @property
    def is_integer(self) -> bool:
        """Whether this is a signed or unsigned integer type."""
        return "int" in self.numpy_name

    @property
    def is_int8(self) -> bool:
        """Whether this is s8 or u8."""
        return self in (DataType.s8, DataType.u8)

    @property
    def is_fp8(self) -> bool:
        """Whether this is one of the two 8-bit float types."""
        return self in (DataType.f8_e5m2, DataType.f8_e4m3)

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest finite value. Those of an integer type are ints, and so exact."""
        if self.is_integer:
            info = np.iinfo(self.numpy)
            return int(info.min), int(info.max)
        return -_LARGEST[self], _LARGEST[self]


_STORAGE = {  # NumPy's name, and the bytes
    DataType.undef: ("V0", 0),
    DataType.f64: ("float64", 8),
    DataType.f32: ("float32", 4),
    DataType.f16: ("float16", 2),
    DataType.bf16: ("bfloat16", 2),
    DataType.f8_e5m2: ("float8_e5m2", 1),
    DataType.f8_e4m3: ("float8_e4m3fn", 1),
    DataType.s64: ("int64", 8),
    DataType.s32: ("int32", 4),
    DataType.s16: ("int16", 2),
    DataType.u16: ("uint16", 2),
    DataType.s8: ("int8", 1),
    DataType.u8: ("uint8", 1),
}
_LARGEST = {
    DataType.f64: (2 - 2.0**-52) * 2.0**1023,
    DataType.f32: (2 - 2.0**-23) * 2.0**127,
    DataType.f16: 65504.0,
    DataType.bf16: (2 - 2.0**-7) * 2.0**127,
    DataType.f8_e5m2: 57344.0,
    DataType.f8_e4m3: 448.0,
}
BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DataType if dtype != DataType.undef}
_BY_NAME = {dtype.value: dtype for dtype in BY_NUMPY_NAME.values()}


@functools.cache
def _numpy_type(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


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
    elif isinstance(value, type) and issubclass(value, np.generic):
        found = BY_NUMPY_NAME.get("int64" if value is np.longlong else value.__name__)
    if found is None:
        raise InvalidArgumentError(f"{name} is {value!r}; expected one of {', '.join(_BY_NAME)}, or its NumPy type")
    return found
