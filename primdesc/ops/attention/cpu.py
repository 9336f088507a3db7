"""Attention in NumPy, by an online softmax over tiles. Lengths and widths are all cut, so any of them may be large."""

import math

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu import chunks
from primdesc.cpu.chunks import Box, boxes, shape_of, split
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ir.tensor import Ints
from primdesc.ops.attention.problem import AttentionProblem

_TILES_ALIVE = 16  # with room for NumPy's own copies


def _run(problem: AttentionProblem, arguments: Arguments) -> None:
    query, key, value = (View(tensor, arguments) for tensor in (problem.query, problem.key, problem.value))
    mask = View(problem.mask, arguments) if problem.mask else None
    output = Output(problem.output, arguments, problem.math)
    dtype, side = problem.math.numpy, max(math.isqrt(chunks.BUDGET // _TILES_ALIVE), 1)
    width, length = problem.query.dims[-1], problem.key.dims[-2]

    def read_grouped(view: View, box: Box, keys: range, columns: range) -> Array:
        heads, group = box[-3], problem.group_size(view.tensor)
        shared = range(heads[0] // group, heads[-1] // group + 1)
        return view.read_broadcast((*box[:-3], shared, keys, columns), dtype)

    def scores_of(box: Box, keys: range) -> Array:
        scores = np.zeros((*shape_of(box[:-1]), len(keys)), dtype)
        for columns in split(range(width), side):
            scores += query.read((*box[:-1], columns), dtype) @ read_grouped(key, box, keys, columns).swapaxes(-1, -2)
        scores *= problem.scale
        if mask and problem.has_boolean_mask:
            np.copyto(scores, -np.inf, where=mask.read_broadcast((*box[:-1], keys), dtype) == 0)
        elif mask:
            scores += mask.read_broadcast((*box[:-1], keys), dtype)
        if problem.causal:
            np.copyto(scores, -np.inf, where=np.less.outer(box[-2], keys))
        return scores

    for box in boxes(problem.output.dims, _chunk_shape(problem, side)):
        maximum = np.full((*shape_of(box[:-1]), 1), -np.inf, dtype)
        total, sums = np.zeros(maximum.shape), np.zeros(shape_of(box))
        for keys in split(range(min(length, box[-2].stop) if problem.causal else length), side):
            scores = scores_of(box, keys)
            previous, maximum = maximum, np.maximum(maximum, scores.max(-1, keepdims=True))
            shift = np.where(maximum == -np.inf, 0, maximum)  # so that a row with no key yet has weights of 0
            weights, rescale = np.exp(scores - shift).astype(np.float64), np.exp(previous - shift)
            total = total * rescale + weights.sum(-1, keepdims=True)
            sums = sums * rescale + weights @ read_grouped(value, box, keys, box[-1])
        output.store(box, np.where(total == 0, 0, sums / total))
    output.clear_padding()


def _chunk_shape(problem: AttentionProblem, side: int) -> Ints:
    """Return a chunk of the output for which no tile exceeds `side * side` elements. It holds many small heads."""
    *batch, heads, queries, value_width = problem.output.dims
    rows, keys, columns, value_columns = (
        max(min(dim, side), 1) for dim in (queries, *problem.key.dims[-2:], value_width)
    )
    room = side * side // (max(rows, keys) * max(keys, columns, value_columns))
    is_grouped = any(tensor.dims[-3] not in (1, heads) for tensor in (problem.key, problem.value))
    shape = [rows, value_columns]
    for dim in reversed([*batch, 1 if is_grouped else heads]):
        shape.insert(0, max(min(dim, room), 1))
        room //= shape[0]
    return tuple(shape)


IMPLEMENTATIONS = in_numpy(_run, "NumPy products of tiles, with an online softmax")
