"""Products of tensors as batched matrix products."""

import math

import numpy as np

from primdesc.base.dtypes import Array


def contract(formula: str, left: Array, right: Array, order: str) -> Array:
    """Compute `np.einsum(formula, left, right)` through BLAS, where all three terms have the batch axis `g`.

    `order` lists the other letters, slowest first. The result and any copy are laid out that way, which is the
    control that `einsum` does not give, and decides most of the time taken.
    """
    left_axes, right_axes, result_axes = formula.replace("->", ",").split(",")
    rows = [axis for axis in order if axis in left_axes and axis in result_axes]
    columns = [axis for axis in order if axis in right_axes and axis in result_axes]
    summed = [axis for axis in order if axis not in result_axes]
    sizes = dict(zip(left_axes + right_axes, left.shape + right.shape, strict=True))
    if order.index(rows[0]) > order.index(columns[0]):
        left, left_axes, rows, right, right_axes, columns = right, right_axes, columns, left, left_axes, rows
    a, b = _matrices(left, left_axes, rows, summed, order), _matrices(right, right_axes, summed, columns, order)
    product: Array = a * b if a.shape[2] == 1 else a @ b  # matmul is slow at outer products
    axes = ["g", *rows, *columns]
    return product.reshape([sizes[axis] for axis in axes]).transpose([axes.index(axis) for axis in result_axes])


def _matrices(array: Array, axes: str, rows: list[str], columns: list[str], order: str) -> Array:
    """Return the array as (g, rows, columns): a view where BLAS can take one, else a copy laid out in `order`."""
    if order.index(rows[0]) > order.index(columns[0]):
        return _matrices(array, axes, columns, rows, order).swapaxes(1, 2)
    array = array.transpose([axes.index(axis) for axis in ("g", *rows, *columns)])
    array = array.reshape(len(array), math.prod(array.shape[1 : 1 + len(rows)]), -1)
    return array if _suits_blas(array) else np.ascontiguousarray(array)


def _suits_blas(matrices: Array) -> bool:
    """Tell whether the rows, or else the columns, are dense and do not overlap."""
    (_, rows, columns), (_, row_stride, column_stride) = matrices.shape, matrices.strides
    size = matrices.itemsize
    row_major = column_stride == size and row_stride >= columns * size
    return row_major or (row_stride == size and column_stride >= rows * size)
