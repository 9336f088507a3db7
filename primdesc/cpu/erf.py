"""The error function over arrays, which NumPy lacks: a short Taylor series around the nearest node of a table."""

import functools
import math

import numpy as np

from primdesc.base.dtypes import Array

_NODES_PER_UNIT = 128  # a power of two, so that the distance to a node is exact
_LIMIT = 6  # from here on, erf rounds to 1 in f64
# A node is at most 1/256 away. The first term left out is then below 1e-10 for f32, and 1e-18 for f64.
_DEGREE_BY_ITEMSIZE = {4: 3, 8: 6}


@functools.cache
def _coefficients(dtype: np.dtype[np.generic]) -> Array:
    """Return a table whose row `n` holds the nth derivative over n!, at each node."""
    nodes = np.arange(_LIMIT * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    rows = [np.array([math.erf(node) for node in nodes]), 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)]
    for n in range(2, _DEGREE_BY_ITEMSIZE[dtype.itemsize] + 1):  # from erf'' = -2 x erf'
        rows.append(-2 * (nodes * rows[n - 1] + (n - 2) / (n - 1) * rows[n - 2]) / n)
    return np.array(rows, dtype)


def erf(x: Array) -> Array:
    """Return erf of f32 or f64 values, to about one ulp."""
    magnitude = np.minimum(np.abs(x), _LIMIT)
    nearest = np.rint(magnitude * _NODES_PER_UNIT)
    distance = magnitude - nearest / _NODES_PER_UNIT
    node = nearest.astype(np.intp)
    total = np.zeros_like(x)
    for row in _coefficients(x.dtype)[::-1]:
        total *= distance
        total += row.take(node, mode="clip")  # NaN has no node, and reaches the result through `distance`
    return np.copysign(total, x, out=total)
