"""The CPU's copy between layouts and types, through an expression."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, memory_order, shape_of
from primdesc.cpu.conversion import convert
from primdesc.cpu.expression import Evaluator
from primdesc.cpu.plan import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ir.copy import CopyProblem
from primdesc.ir.tensor import Ints

# Indices of the input's fastest axis in a chunk, so that a transposition uses the whole of each cache line it reads.
_INPUT_RUN = 64


def run(problem: CopyProblem, arguments: Arguments) -> None:
    """Execute the problem."""
    output = View(problem.output, arguments)
    epilogue = Evaluator(problem.epilogue, arguments)
    keeps_bits = not problem.expression and problem.input.dtype == problem.output.dtype
    dtype = problem.input.dtype if keeps_bits else problem.math
    for box, values in _input_chunks(problem, arguments, dtype.numpy):
        if not keeps_bits:
            values = convert(epilogue.on_box(values, box), problem.output.dtype, saturate_fp8=False)
        output.write(box, values)
    output.clear_padding()


def _input_chunks(problem: CopyProblem, arguments: Arguments, dtype: np.dtype[Any]) -> Iterator[tuple[Box, Array]]:
    """Yield each box of the output, with the input's values for it after the prologue."""
    source = View(problem.input, arguments)
    prologue = Evaluator(problem.prologue, arguments)
    dims = problem.output.dims
    shape = elementwise_shape(problem.output, memory_order(problem.input)[-1], _INPUT_RUN)
    if problem.spatial_remap is None:
        for box in boxes(dims, shape):
            yield box, prologue.on_box(source.read(box, dtype), box)
        return
    for spatial in boxes(dims[2:], shape[2:]):
        remapped = _remap(spatial, dims[2:], problem.spatial_remap)
        for leading in boxes(dims[:2], shape[:2]):
            batch, channels = np.ix_(*leading, *[[0]] * len(spatial))[:2]
            index = (batch, channels, *remapped)
            yield leading + spatial, prologue.on_gathered(source.gather(index, dtype), index)


def _remap(box: Box, dims: Ints, table: Ints) -> tuple[Array, ...]:
    """Return the input's spatial index for each position of a spatial box of the output."""
    positions = np.ravel_multi_index(np.ix_(*box), dims)
    # Looked up one by one, because an array of the whole table would grow with the image.
    sources = np.array([table[position] for position in positions.ravel().tolist()])
    return np.unravel_index(sources.reshape(shape_of(box)), dims)


IMPLEMENTATIONS = in_numpy(run, "NumPy copies between strided views, a chunk at a time")
