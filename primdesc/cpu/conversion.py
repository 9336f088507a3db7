"""Rounding a result to the type of its tensor."""

import numpy as np

from primdesc.base.dtypes import Array, DataType


def convert(values: Array, dtype: DataType, saturate_fp8: bool = True) -> Array:
    """Round f32, f64 or s64 `values` to `dtype`: once, and half to even. Integers saturate, and take NaN as 0."""
    if dtype.is_integer:
        return _saturated(values, dtype)
    if dtype.is_fp8 or dtype == DataType.bf16:
        values = _round_to_odd(values)  # ml_dtypes rounds wider types twice
        if dtype.is_fp8 and saturate_fp8:
            values = np.clip(values, *dtype.limits)
    return values.astype(dtype.numpy, copy=False)


def _saturated(values: Array, dtype: DataType) -> Array:
    low, high = dtype.limits
    if values.dtype.kind == "i":
        return values.clip(low, high).astype(dtype.numpy, copy=False)
    if dtype == DataType.s32:
        values = values.astype(np.float64, copy=False)  # f32 cannot hold the upper limit
    rounded: Array = np.clip(np.rint(values), float(low), float(high))
    rounded[np.isnan(rounded)] = 0
    if dtype != DataType.s64:
        return rounded.astype(dtype.numpy)
    too_large = rounded == 2.0**63  # no float holds the upper limit
    return np.where(too_large, np.int64(high), np.where(too_large, 0, rounded).astype(np.int64))


def _round_to_odd(values: Array) -> Array:
    """Truncate to f32, and set the lowest bit where that dropped anything.

    The result is a tie of a narrower type only if the value is, so rounding it again gives what rounding once would.
    """
    if values.dtype == np.float32:
        return values
    if values.dtype.kind == "i":  # f64 holds every integer up to 2^53. Beyond that, one bit stands for the lowest 11
        fits = (values >= -(2**53)) & (values <= 2**53)
        values = np.where(fits, values, (values | ((values & 0x7FF) + 0x7FF)) & ~0x7FF).astype(np.float64)
    nearest = values.astype(np.float32)
    bits: Array = (nearest.view(np.uint32) - (np.abs(nearest) > np.abs(values))) | (nearest != values)
    return bits.view(np.float32)
