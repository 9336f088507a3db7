"""Every normalization in NumPy, forward and backward.

It takes a set of whole rows at a time, in pieces that each fit a chunk. Sums are in f64. Only the last pass over a
set writes, and it reads each piece first, so the output may be an input's memory.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, shape_of, split
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View, convert
from primdesc.ir.backend import Arguments
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.normalization.problem import NormalizationProblem


class _RowSet(NamedTuple):
    """Some whole rows. Along each axis, a piece holds either all of them or a part of the only one."""

    rows: Box
    pieces: list[Box]

    def sums(self, terms: Callable[[Box], Array]) -> Array:
        """Return the sum of the terms of each row."""
        total = np.zeros(shape_of(self.rows))
        for piece in self.pieces:
            axes = zip(total.shape, shape_of(piece), strict=True)
            by_row = terms(piece).reshape([size for rows, whole in axes for size in (rows, whole // rows)])
            total += by_row.sum(tuple(range(1, by_row.ndim, 2)), np.float64)
        return total


def _row_sets(src: Tensor, counts: Ints, row_dims: Ints) -> Iterator[_RowSet]:
    """Cut src, which has `counts` rows of `row_dims` along its axes, into sets."""
    chunk = elementwise_shape(src)
    for rows in boxes(counts, [max(room // max(size, 1), 1) for room, size in zip(chunk, row_dims, strict=True)]):
        axes = zip(rows, row_dims, chunk, strict=True)
        runs = (split(range(run.start * size, run.stop * size), room) for run, size, room in axes)
        yield _RowSet(rows, list(itertools.product(*runs)))


def _spread(values: Array, piece: Box) -> Array:
    """Return a value for each row of a set as an array that broadcasts against one of its pieces."""
    for axis, (rows, whole) in enumerate(zip(values.shape, shape_of(piece), strict=True)):
        if 1 < rows < whole:
            values = values.repeat(whole // rows, axis)
    return values


class _Pass:
    """One execution of a problem."""

    def __init__(self, problem: NormalizationProblem, arguments: Arguments) -> None:
        self._problem, self._math = problem, problem.math.numpy
        self._view = functools.cache(lambda tensor: View(tensor, arguments))
        self._output = Output(problem.output, arguments, problem.math, problem.expression)
        self._length = max(problem.row_length, 1)  # the statistics of no elements are 0

    def run(self) -> None:
        problem = self._problem
        if parameter := problem.diff_scale or problem.diff_shift:  # first, as diff_src may overwrite diff_dst
            for each in _row_sets(problem.src, parameter.dims, problem.sharing(parameter)):
                self._parameter_gradients(each)
        for each in _row_sets(problem.src, problem.variance.dims, problem.row_dims):
            if problem.diff_dst:
                self._backward(each)
            else:
                self._forward(each)
        for tensor in filter(None, (problem.output, problem.diff_addend)):
            self._view(tensor).clear_padding()

    def _read(self, tensor: Tensor | None, box: Box, absent: float = 0.0) -> Any:
        return self._view(tensor).read_broadcast(box, self._math) if tensor else absent

    def _write(self, tensor: Tensor, box: Box, values: Array) -> None:
        self._view(tensor).write(box, convert(values, tensor.dtype))

    def _given_statistics(self, piece: Box) -> tuple[Any, Array]:
        """Return the mean and the reciprocal of the deviation, from the arguments."""
        problem = self._problem
        mean = self._read(problem.mean and problem.per_element(problem.mean), piece)
        return mean, self._reciprocal(self._read(problem.per_element(problem.variance), piece))

    def _reciprocal(self, variance: Array) -> Array:
        return np.asarray(1 / np.sqrt(variance + self._math.type(self._problem.epsilon)))

    def _computed_statistics(self, each: _RowSet) -> tuple[Array, Array]:
        """Return the mean and the reciprocal of the deviation of each row, and write the statistics if they show."""
        problem, src = self._problem, self._view(self._problem.src)
        read = functools.lru_cache(maxsize=1)(lambda piece: src.read(piece, np.float64))
        mean = each.sums(read) / self._length if problem.mean else np.zeros(shape_of(each.rows))
        variance = each.sums(lambda piece: np.square(read(piece) - _spread(mean, piece))) / self._length

        def stored(tensor: Tensor | None, values: Array) -> Array:
            if tensor and not problem.hides_stats:
                self._write(tensor, each.rows, values)
            return (convert(values, tensor.dtype) if tensor else values).astype(self._math)

        return stored(problem.mean, mean), self._reciprocal(stored(problem.variance, variance))

    def _forward(self, each: _RowSet) -> None:
        problem = self._problem
        computed = () if problem.global_stats else self._computed_statistics(each)
        for piece in each.pieces:
            mean, reciprocal = [_spread(values, piece) for values in computed] or self._given_statistics(piece)
            normalized = (self._read(problem.src, piece) - mean) * reciprocal
            scale, shift = self._read(problem.scale, piece, 1), self._read(problem.shift, piece)
            self._output.store(piece, normalized * scale + shift)

    def _normalized(self, piece: Box) -> Any:
        mean, reciprocal = self._given_statistics(piece)
        return (self._read(self._problem.src, piece) - mean) * reciprocal

    def _diff_dst(self, piece: Box) -> Any:
        values, mask = self._read(self._problem.diff_dst, piece), self._problem.mask
        return np.where(self._read(mask, piece), values, 0) if mask else values

    def _parameter_gradients(self, each: _RowSet) -> None:
        problem = self._problem
        if problem.diff_scale:
            sums = each.sums(lambda piece: self._diff_dst(piece) * self._normalized(piece))
            self._write(problem.diff_scale, each.rows, sums)
        if problem.diff_shift:
            self._write(problem.diff_shift, each.rows, each.sums(self._diff_dst))

    def _backward(self, each: _RowSet) -> None:
        problem, remember_last = self._problem, functools.lru_cache(maxsize=1)
        normalized = remember_last(self._normalized)
        scaled = remember_last(lambda piece: self._diff_dst(piece) * self._read(problem.scale, piece, 1))

        def average(terms: Callable[[Box], Array]) -> Array:
            return (each.sums(terms) / self._length).astype(self._math)

        if not problem.global_stats:
            offset = average(scaled) if problem.mean else np.zeros(shape_of(each.rows), self._math)
            slope = average(lambda piece: scaled(piece) * normalized(piece))
        for piece in each.pieces:
            gradient = scaled(piece)
            if not problem.global_stats:
                gradient = gradient - _spread(offset, piece) - normalized(piece) * _spread(slope, piece)
            if problem.diff_addend:
                self._write(problem.diff_addend, piece, self._diff_dst(piece))
            self._output.store(piece, gradient * self._given_statistics(piece)[1])


IMPLEMENTATIONS = in_numpy(lambda problem, arguments: _Pass(problem, arguments).run(), "NumPy over chunks of rows")
