"""A reduction in NumPy. Rows too long for one chunk are read in pieces, whose results are combined in order."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, shape_of, split
from primdesc.cpu.expression import Evaluator, Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ops.reduction.problem import ReductionProblem

_COMBINE: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

Pieces = Iterable[tuple[Box, Array]]  # boxes of the input that together hold some whole rows, each with its terms


def _run(problem: ReductionProblem, arguments: Arguments) -> None:
    source = View(problem.input, arguments)
    output = Output(problem.output, arguments, problem.math, problem.expression)
    prologue, epilogue = Evaluator(problem.prologue, arguments), Evaluator(problem.epilogue, arguments)
    dims, shape, accumulator = problem.input.dims, elementwise_shape(problem.input), problem.accumulator.numpy
    for box in boxes(problem.output.dims, shape):
        runs = [
            split(range(dims[axis]), shape[axis]) if axis in problem.axes else [run] for axis, run in enumerate(box)
        ]
        pieces = ((piece, prologue(source.read(piece, accumulator), piece)) for piece in itertools.product(*runs))
        initial = np.full(shape_of(box), problem.initial, accumulator)
        results = (_positions if problem.gives_index else _totals)(problem, pieces, initial)
        output.store(box, epilogue(results, box))
    output.clear_padding()


def _totals(problem: ReductionProblem, pieces: Pieces, totals: Array) -> Array:
    combine = _COMBINE[problem.combine]
    for _, terms in pieces:
        totals = combine(totals, combine.reduce(terms, problem.axes, keepdims=True))
    return totals if problem.divisor == 1 else totals / problem.divisor


def _positions(problem: ReductionProblem, pieces: Pieces, best: Array) -> Array:
    """Return the first position of each row's extremum. Pieces need not come in the order of their positions."""
    axes, combine = problem.axes, _COMBINE[problem.combine]
    row_dims, last_axes = [problem.input.dims[axis] for axis in axes], range(-len(axes), 0)
    positions = np.full(best.shape, problem.length, np.int64)
    for piece, values in pieces:
        rows = np.moveaxis(values, axes, last_axes).reshape(*best.shape, -1)
        found = (np.argmax if problem.combine == "max" else np.argmin)(rows, -1)
        extrema = np.take_along_axis(rows, found[..., None], -1)[..., 0]
        within = np.unravel_index(found.ravel(), [len(piece[axis]) for axis in axes])
        index = [each + piece[axis].start for axis, each in zip(axes, within, strict=True)]
        found = np.ravel_multi_index(index, row_dims).reshape(best.shape)
        merged = combine(best, extrema)
        old, new = ((each == merged) | np.isnan(each) for each in (best, extrema))
        best, positions = merged, np.where(new & (~old | (found < positions)), found, positions)
    return positions


IMPLEMENTATIONS = in_numpy(_run, "NumPy reductions over chunks")
