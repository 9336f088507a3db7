"""Resampling in NumPy, one spatial axis after another."""

import itertools

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, shape_of, split
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ops.resampling.problem import ResamplingProblem
from primdesc.ops.resampling.taps import Taps


def _picked(problem: ResamplingProblem, source: View, box: Box) -> Array:
    """Return a box of an output whose elements are each one of the input."""
    indices = (taps.first[run.start : run.stop] for taps, run in zip(problem.taps, box[2:], strict=True))
    return source.gather(np.ix_(*box[:2], *indices), problem.math.numpy)


def _blend_axis(values: Array, axis: int, taps: Taps, inputs: range, outputs: range) -> Array:
    """Return the shares that `values`, which lie at `inputs` along `axis`, have in `outputs`."""
    first, weights = (each[outputs.start : outputs.stop] for each in taps)
    indices = first[:, None] + np.arange(taps.width) - inputs.start
    used = (weights != 0) & (indices >= 0) & (indices < len(inputs))
    rows = np.moveaxis(values, axis, 0)
    total = np.zeros((len(outputs), *rows.shape[1:]))
    for tap in np.flatnonzero(used.any(0)):
        reached = used[:, tap]
        total[reached] += rows[indices[reached, tap]] * weights[reached, tap].reshape(-1, 1, 1, 1, 1)
    return np.moveaxis(total, 0, axis)


def _blended(problem: ResamplingProblem, source: View, box: Box) -> Array:
    """Return a box of the output, from a chunk of the input at a time. The sums are in f64."""
    total, taps = np.zeros(shape_of(box)), dict(enumerate(problem.taps, start=2))
    if not problem.input.size:
        return total
    read = (range(each.first[box[axis][0]], each.first[box[axis][-1]] + each.width) for axis, each in taps.items())
    for chunk in itertools.product(*map(split, (*box[:2], *read), elementwise_shape(problem.input))):
        values = source.read(chunk, np.float64)
        growth = {axis: len(box[axis]) / len(chunk[axis]) for axis in taps}
        for axis in sorted(taps, key=growth.__getitem__):  # so that no step is larger than both the chunk and the box
            values = _blend_axis(values, axis, taps[axis], chunk[axis], box[axis])
        total[tuple(slice(chunk[n].start - box[n].start, chunk[n].stop - box[n].start) for n in (0, 1))] += values
    return total.astype(problem.math.numpy, copy=False)


def _run(problem: ResamplingProblem, arguments: Arguments) -> None:
    source, compute = View(problem.input, arguments), _picked if problem.picks else _blended
    output = Output(problem.output, arguments, problem.math, problem.expression)
    for box in boxes(problem.output.dims, elementwise_shape(problem.output)):
        output.store(box, compute(problem, source, box))
    output.clear_padding()


IMPLEMENTATIONS = in_numpy(_run, "NumPy over chunks, one axis after another")
