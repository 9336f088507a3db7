"""Rounding a result to the type of its tensor."""

import numpy as np

from primdesc.dtypes import Array, DataType


def convert(values: Array, dtype: DataType, saturate_fp8: bool = True) -> Array:
    """Round f32 or f64 `values` to `dtype`, half to even. Integers saturate, and take NaN as 0."""
    if dtype.is_integer:
        if dtype == DataType.s32:
            values = values.astype(np.float64, copy=False)  # f32 cannot hold the upper limit
        values = np.clip(np.rint(values), *dtype.limits)
        values[np.isnan(values)] = 0
    elif dtype.is_fp8:
        if saturate_fp8:
            values = np.clip(values, *dtype.limits)
        values = values.astype(np.float16)  # oneDNN rounds twice
    elif dtype == DataType.bf16:
        values = values.astype(np.float32, copy=False)  # versions of ml_dtypes differ on f64
    return values.astype(dtype.numpy, copy=False)
