"""Pad and gather in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import boxes, elementwise_shape, shape_of
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View, convert
from primdesc.ir.backend import Arguments
from primdesc.ops.indexing.problem import GatherProblem, PadMode, PadProblem

Sources = tuple[list[Array], Any]  # an index inside the input for each result, and whether the result is that element


def _run(problem: PadProblem | GatherProblem, arguments: Arguments) -> None:
    source, output = View(problem.input, arguments), View(problem.output, arguments)
    dtype = problem.output.dtype
    fill = np.frombuffer(problem.fill, dtype.numpy)
    for box in boxes(problem.output.dims, elementwise_shape(problem.output)):
        results = np.full(shape_of(box), fill)
        if problem.input.size:
            at = np.ix_(*box)
            index, found = _padded(problem, at) if isinstance(problem, PadProblem) else _listed(problem, at, arguments)
            if problem.keeps_bits:
                values = source.gather(index, dtype.numpy)
            else:
                values = convert(source.gather(index, problem.math.numpy), dtype, saturate_fp8=False)
            np.copyto(results, values, where=found)
        output.write(box, results)
    output.clear_padding()


def _padded(problem: PadProblem, at: Sequence[Array]) -> Sources:
    index = []
    found: Any = True
    for positions, before, length in zip(at, problem.before, problem.input.dims, strict=True):
        index.append(problem.mode.source(positions - before, length))
        if problem.mode == PadMode.constant:
            found = found & (index[-1] == positions - before)
    return index, found


def _listed(problem: GatherProblem, at: Sequence[Array], arguments: Arguments) -> Sources:
    axis, length = problem.axis, problem.input.dims[problem.axis]
    end = axis + len(problem.indices.dims)
    indices = View(problem.indices, arguments).gather(at[axis:end], np.int64)
    return [*at[:axis], indices % length, *at[end:]], (indices >= -length) & (indices < length)


IMPLEMENTATIONS = in_numpy(_run, "NumPy gathers, a chunk at a time")
