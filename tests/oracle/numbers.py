"""Element types and rounding. Values are held as float64; ml_dtypes only stores what is already rounded."""

import ml_dtypes
import numpy as np

NUMPY = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "s64": np.dtype(np.int64),
    "s32": np.dtype(np.int32),
    "s16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
# Significant bits, the exponent of the smallest subnormal, and the largest finite value.
FORMATS = {
    "f64": (53, -1074, float(np.finfo(np.float64).max)),
    "f32": (24, -149, (2 - 2**-23) * 2.0**127),
    "f16": (11, -24, 65504.0),
    "bf16": (8, -133, (2 - 2**-7) * 2.0**127),
    "f8_e5m2": (3, -16, 57344.0),
    "f8_e4m3": (4, -9, 448.0),
}
FLOATS = tuple(FORMATS)
INTEGERS = tuple(dtype for dtype in NUMPY if dtype not in FORMATS)


def limits(dtype):
    """The lowest and the highest finite value."""
    if dtype in INTEGERS:
        return float(np.iinfo(NUMPY[dtype]).min), float(np.iinfo(NUMPY[dtype]).max)
    return -FORMATS[dtype][2], FORMATS[dtype][2]


@np.errstate(all="ignore")
def convert(values, dtype, saturate_fp8=False):
    """`values` rounded once, half to even, to `dtype`. Every primitive but the reorder saturates fp8."""
    values = np.asarray(values).astype(np.float64)
    if dtype in INTEGERS:
        return np.where(np.isnan(values), 0.0, np.clip(np.rint(values), *limits(dtype)))
    if saturate_fp8 and dtype.startswith("f8"):
        values = np.clip(values, *limits(dtype))
    bits, smallest, largest = FORMATS[dtype]
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - bits, smallest))
    rounded = np.rint(values / spacing) * spacing
    overflow = np.nan if dtype == "f8_e4m3" else np.copysign(np.inf, values)
    return np.where(np.abs(rounded) > largest, overflow, rounded)


@np.errstate(all="ignore")
def encode(values, dtype):
    """An array of `dtype` that holds `values`, rounded."""
    rounded = convert(values, dtype)
    stored = rounded.astype(NUMPY[dtype])
    return np.where(rounded == 2.0**63, 2**63 - 1, stored) if dtype == "s64" else stored  # float64 lacks that limit


@np.errstate(all="ignore")
def decode(array):
    """The values of an array of any type."""
    return np.asarray(array).astype(np.float64)
