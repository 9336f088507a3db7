"""Resampling in NumPy, one spatial axis after another."""

import bisect
import itertools

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, shape_of, split
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ops.resampling.coordinates import Axis
from primdesc.ops.resampling.problem import ResamplingProblem


def _along(values: Array, axis: int) -> Array:
    """Return a vector shaped to broadcast along one of the five axes."""
    return values.reshape(-1, *[1] * (4 - axis))


def _forward(problem: ResamplingProblem, src: View, box: Box) -> Array:
    """Return a box of dst. It gathers the elements of src that have a weight, which are at most 8 for each result."""
    taps = [axis.taps(indices) for axis, indices in zip(problem.axes, box[2:], strict=True)]
    pairs = [np.concatenate([first, first + (weight > 0)]) for first, weight in taps]
    needed = [np.unique(pair, return_inverse=True) for pair in pairs]
    values = src.gather(np.ix_(*box[:2], *(indices for indices, _ in needed)), problem.math.numpy)
    for axis, ((_, weight), (_, places)) in enumerate(zip(taps, needed, strict=True), start=2):
        low, high = np.split(places, 2)
        blended = values.take(low, axis)
        if weight.any():
            own, other = (_along(each.astype(values.dtype), axis) for each in (1 - weight, weight))
            blended = np.where(_along(weight > 0, axis), own * blended + other * values.take(high, axis), blended)
        values = blended
    return values


def _readers(axis: Axis, indices: range) -> range:
    """Return the indices of dst that may read these of src."""

    def first_from(index: int) -> int:
        return bisect.bisect_left(range(axis.dst_size), index, key=lambda at: axis.taps(range(at, at + 1))[0][0])

    return range(first_from(indices.start - 1), first_from(indices.stop))


def _spread(gradient: Array, axis: int, taps: tuple[Array, Array], indices: range) -> tuple[slice, Array]:
    """Add up the shares of `gradient` along one axis, and return the part of `indices` that they reach with them."""
    first, weight = taps
    reached = range(max(first[0], indices.start), min(first[-1] + 2, indices.stop))
    rows = np.moveaxis(gradient, axis, 0)
    total = np.zeros((len(reached), *rows.shape[1:]))
    for index, share in (first, 1 - weight), (first + 1, weight):
        used = (share > 0) & (reached.start <= index) & (index < reached.stop)
        targets, starts = np.unique(index[used], return_index=True)
        total[targets - reached.start] += np.add.reduceat(rows[used] * _along(share[used], 0), starts)
    return slice(reached.start - indices.start, reached.stop - indices.start), np.moveaxis(total, 0, axis)


def _backward(problem: ResamplingProblem, diff_dst: View, box: Box) -> Array:
    """Return a box of diff_src, from a chunk of diff_dst at a time. The sums are in f64."""
    total = np.zeros(shape_of(box))
    if not problem.input.size:
        return total
    readers = (*box[:2], *map(_readers, problem.axes, box[2:]))
    for chunk in itertools.product(*map(split, readers, elementwise_shape(problem.input))):
        values = diff_dst.read(chunk, np.float64)
        part = [slice(run.start - box[n].start, run.stop - box[n].start) for n, run in enumerate(chunk[:2])]
        for number, axis in enumerate(problem.axes, start=2):
            reached, values = _spread(values, number, axis.taps(chunk[number]), box[number])
            part.append(reached)
        total[tuple(part)] += values
    return total


def _run(problem: ResamplingProblem, arguments: Arguments) -> None:
    source, compute = View(problem.input, arguments), _backward if problem.backward else _forward
    output = Output(problem.output, arguments, problem.math, problem.expression)
    for box in boxes(problem.output.dims, elementwise_shape(problem.output)):
        output.store(box, compute(problem, source, box))
    output.clear_padding()


IMPLEMENTATIONS = in_numpy(_run, "NumPy over chunks, one axis after another")
