"""Local response normalization in NumPy. What lies around a chunk is read in pieces, so a window may have any size."""

import itertools
from collections.abc import Callable

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, shape_of, split
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ops.lrn.problem import LrnProblem


def _run(problem: LrnProblem, arguments: Arguments) -> None:
    src, output = View(problem.src, arguments), Output(problem.output, arguments, problem.math)
    diff_dst = View(problem.diff_dst, arguments) if problem.diff_dst else None
    math, dims = problem.math.numpy, problem.src.dims
    shape = elementwise_shape(problem.src, 1, dims[1] if 1 in problem.axes else 1)

    def window_sums(terms: Callable[[Box], Array], box: Box, before: int, after: int) -> Array:
        runs = [[run] for run in box]
        for axis in problem.axes:
            reach = range(max(box[axis].start - before, 0), min(box[axis].stop + after, dims[axis]))
            runs[axis] = split(reach, shape[axis])
        total = np.zeros(shape_of(box), math)
        for piece in itertools.product(*runs):
            sums = terms(piece)
            for axis in problem.axes:
                sums = _sums_along(axis, sums, piece[axis], box[axis], before, after)
            total += sums
        return total

    def base(box: Box) -> Array:
        squares = window_sums(lambda piece: np.square(src.read(piece, math)), box, problem.before, problem.after)
        return problem.k + problem.scale * squares

    def shares(box: Box) -> Array:
        assert diff_dst
        result: Array = diff_dst.read(box, math) * src.read(box, math) * base(box) ** (-problem.beta - 1)
        return result

    for box in boxes(dims, shape):
        result = (diff_dst or src).read(box, math) * base(box) ** -problem.beta
        if diff_dst:  # the windows that hold an element lie in the mirror image of its own
            total = window_sums(shares, box, problem.after, problem.before)
            result -= 2 * problem.scale * problem.beta * src.read(box, math) * total
        output.store(box, result)
    output.clear_padding()


def _sums_along(axis: int, values: Array, held: range, wanted: range, before: int, after: int) -> Array:
    """Return what `values`, which hold the indices `held` of an axis, add to the window of each index of `wanted`."""
    values = values.swapaxes(0, axis)
    sums = np.zeros_like(values, shape=(len(wanted), *values.shape[1:]))
    for tap in range(max(-before, held.start - wanted[-1]), min(after, held[-1] - wanted.start) + 1):
        start, stop = max(wanted.start, held.start - tap), min(wanted.stop, held.stop - tap)
        sums[start - wanted.start : stop - wanted.start] += values[start + tap - held.start : stop + tap - held.start]
    return sums.swapaxes(0, axis)


IMPLEMENTATIONS = in_numpy(_run, "NumPy sums of shifted chunks")
