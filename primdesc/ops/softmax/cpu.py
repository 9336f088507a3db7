"""Softmax and log-softmax, forward and backward.

Rows too long for one chunk are cut into pieces and read once for each pass. Only the last pass writes, and it
reads each piece first, so the output may be the input's memory.
"""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, split
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ops.softmax.problem import SoftmaxProblem

# Rows that fit a chunk have one piece, which all passes then share.
_remember_last = functools.lru_cache(maxsize=1)


def _run(problem: SoftmaxProblem, arguments: Arguments) -> None:
    source = View(problem.input, arguments)
    output = Output(problem.output, arguments, problem.math, problem.expression)
    forward_dst = View(problem.forward_dst, arguments) if problem.forward_dst else None
    for pieces in _rows(problem):
        if forward_dst is None:
            _forward(problem, pieces, source, output)
        else:
            _backward(problem, pieces, source, forward_dst, output)
    output.clear_padding()


def _rows(problem: SoftmaxProblem) -> Iterator[list[Box]]:
    """Yield sets of whole rows, each as its pieces along the axis."""
    axis, dims = problem.axis, problem.input.dims
    if problem.input.size == 0:
        return
    shape = elementwise_shape(problem.input, axis, dims[axis])
    for rows in boxes(dims, (*shape[:axis], dims[axis], *shape[axis + 1 :])):
        yield [(*rows[:axis], piece, *rows[axis + 1 :]) for piece in split(rows[axis], shape[axis])]


def _row_sums(pieces: Iterable[Array], axis: int) -> Array:
    total: Array = functools.reduce(np.add, (piece.sum(axis, np.float64, keepdims=True) for piece in pieces))
    return total


def _forward(problem: SoftmaxProblem, pieces: list[Box], src: View, dst: Output) -> None:
    axis, math = problem.axis, problem.math.numpy
    read = _remember_last(lambda box: src.read(box, math))
    # A maximum of NaN, +inf or -inf puts a NaN into the sum, and from there into the whole row.
    maximum = functools.reduce(np.maximum, (read(box).max(axis, keepdims=True) for box in pieces))
    shifted = _remember_last(lambda box: read(box) - maximum)
    exponential = _remember_last(lambda box: np.exp(shifted(box)))
    total = _row_sums(map(exponential, pieces), axis)
    normaliser = (np.log(total) if problem.log else total).astype(math)
    for box in pieces:
        dst.store(box, shifted(box) - normaliser if problem.log else exponential(box) / normaliser)


def _backward(problem: SoftmaxProblem, pieces: list[Box], diff_dst: View, dst: View, diff_src: Output) -> None:
    math = problem.math.numpy
    gradient = _remember_last(lambda box: diff_dst.read(box, math))
    result = _remember_last(lambda box: dst.read(box, math))
    terms = (gradient(box) if problem.log else gradient(box) * result(box) for box in pieces)
    total = _row_sums(terms, problem.axis).astype(math)
    for box in pieces:
        if problem.log:
            diff_src.store(box, gradient(box) - np.exp(result(box)) * total)
        else:
            diff_src.store(box, result(box) * (gradient(box) - total))


IMPLEMENTATIONS = in_numpy(_run, "NumPy reductions over chunks of rows")
