"""Matmul in NumPy: BLAS products over tiles."""

import math

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu import chunks
from primdesc.cpu.chunks import Box, boxes, shape_of, split
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.matmul.problem import MatmulProblem

_ARRAYS = 16  # of a tile's size, that are alive at once


def _run(problem: MatmulProblem, arguments: Arguments) -> None:
    output = Output(problem.output, arguments, problem.math, problem.expression)
    is_integer = problem.accumulator.is_integer
    dtype = np.float64 if is_integer else problem.math.numpy

    def read(factor: Tensor, zero_point: Tensor | None, box: Box) -> Array:
        values = View(factor, arguments).read_broadcast(box, dtype)
        return values - View(zero_point, arguments).read_broadcast(box, dtype) if zero_point else values

    tile, terms = _tile(problem)
    for box in boxes(problem.output.dims, tile):
        *batch, rows, columns = box
        total = np.zeros(shape_of(box), np.int64 if is_integer else np.float64)
        for run in split(range(problem.src.dims[-1]), terms):
            left = read(problem.src, problem.src_zero_point, (*batch, rows, run))
            right = read(problem.weights, problem.weights_zero_point, (*batch, run, columns))
            total += _integer_product(left, right) if is_integer else left @ right
        output.store(box, total.astype(problem.accumulator.numpy, copy=False))  # from 64 bits, s32 wraps
    output.clear_padding()


def _tile(problem: MatmulProblem) -> tuple[Ints, int]:
    """Return the shape of a tile of the output, and the terms that one product sums."""
    room = max(chunks.BUDGET // _ARRAYS, 1)
    *batch, rows, columns = (max(dim, 1) for dim in problem.output.dims)
    rows, columns = min(rows, math.isqrt(room)), min(columns, math.isqrt(room))
    terms = max(min(problem.src.dims[-1], room // max(rows, columns)), 1)
    tile = [rows, columns]
    room //= max(rows * columns, rows * terms, columns * terms)
    for dim in reversed(batch):
        tile.insert(0, min(dim, room))
        room //= tile[0]
    return tuple(tile), terms


def _integer_product(left: Array, right: Array) -> Array:
    """Multiply integers that are held in f64. BLAS is exact on them, unless zero points make the sums pass 2^53."""
    if np.abs(left).max() * np.abs(right).max() * left.shape[-1] > 2**53:
        left, right = left.astype(np.int64), right.astype(np.int64)
    return np.asarray(left @ right).astype(np.int64, copy=False)


IMPLEMENTATIONS = in_numpy(_run, "BLAS matrix products over tiles")
