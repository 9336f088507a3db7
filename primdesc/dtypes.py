"""Element types, and their NumPy counterparts."""

from enum import StrEnum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from primdesc.errors import InvalidArgumentError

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
        return _NUMPY[self]

    @property
    def itemsize(self) -> int:
        """Bytes an element."""
        return _NUMPY[self].itemsize

    @property
    def is_integer(self) -> bool:
        """Whether this is a signed or unsigned integer type."""
        return self.numpy.kind in "iu"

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
        """The lowest and the highest finite value."""
        info_of: Any = np.iinfo if self.is_integer else ml_dtypes.finfo
        info = info_of(self.numpy)
        return float(info.min), float(info.max)


_NUMPY: dict[DataType, np.dtype[Any]] = {
    DataType.undef: np.dtype("V0"),
    DataType.f64: np.dtype(np.float64),
    DataType.f32: np.dtype(np.float32),
    DataType.f16: np.dtype(np.float16),
    DataType.bf16: np.dtype(ml_dtypes.bfloat16),
    DataType.f8_e5m2: np.dtype(ml_dtypes.float8_e5m2),
    DataType.f8_e4m3: np.dtype(ml_dtypes.float8_e4m3fn),
    DataType.s32: np.dtype(np.int32),
    DataType.s16: np.dtype(np.int16),
    DataType.u16: np.dtype(np.uint16),
    DataType.s8: np.dtype(np.int8),
    DataType.u8: np.dtype(np.uint8),
}
BY_NUMPY = {numpy: dtype for dtype, numpy in _NUMPY.items() if dtype != DataType.undef}
_BY_NAME = {dtype.value: dtype for dtype in BY_NUMPY.values()}


def as_dtype(value: object, name: str = "dtype") -> DataType:
    """The type that `value` names: one of our names, or a NumPy or ml_dtypes type."""
    found = None
    if isinstance(value, str):  # never NumPy's reading of a string: its "f8" is a double
        found = _BY_NAME.get(value)
    elif isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        found = next((dtype for numpy, dtype in BY_NUMPY.items() if value in (numpy.type, numpy)), None)
    if found is None:
        raise InvalidArgumentError(f"{name} is {value!r}; expected one of {', '.join(_BY_NAME)}, or its NumPy type")
    return found
