"""The CPU's `Backend`, whose plans need no compiling, and its copy between layouts and types."""

from __future__ import annotations

import functools
import os
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import check
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, shape_of
from primdesc.cpu.expression import Evaluator
from primdesc.cpu.runtime import CpuQueue, NumpyPlan, allocate, as_array, in_numpy
from primdesc.cpu.tensors import View, convert
from primdesc.ir.backend import Arguments, Buffer
from primdesc.ir.chain import Chain, Link
from primdesc.ir.implementation import Implementation, Plan
from primdesc.ir.problem import CopyProblem, Problem
from primdesc.ir.tensor import Ints, memory_order

# Indices of the input's fastest axis in a chunk, so that a transposition uses the whole of each cache line it reads.
_INPUT_RUN = 64


class CpuBackend:
    """The host processor."""

    device = None  # no plan depends on the processor

    @functools.cached_property
    def info(self) -> Mapping[str, str]:
        return {
            "name": f"{platform.machine()} CPU".strip(),
            "cores": str(os.cpu_count() or 1),
            "numpy": np.__version__,
            "ml_dtypes": metadata.version("ml_dtypes"),
        }

    def implementations(self, problem: Problem) -> Sequence[Implementation]:
        return problem.implementations("cpu")

    def plan_copy(self, problem: CopyProblem) -> Plan:
        return NumpyPlan(copy, problem)

    def build(self, plan: NumpyPlan, binaries: Mapping[str, bytes]) -> NumpyPlan:
        """Return the plan itself, which is ready to run."""
        return plan

    def chain(self, links: Sequence[Link], scratchpad_bytes: int, others: Mapping[str, bytes]) -> Chain:
        return Chain(links, scratchpad_bytes, others)

    def allocate(self, nbytes: int) -> Buffer:
        return allocate(nbytes)

    def flat_array(self, buffer: Buffer, dtype: DataType) -> Array:
        return as_array(buffer, dtype)

    def queue(self, foreign: object = None, own: bool = False) -> CpuQueue:
        """Return a new queue. All run their work at once, so there is no current one to adopt."""
        check(foreign is None, f"foreign is {foreign!r}; expected None, as only a GPU engine can adopt a stream")
        return CpuQueue()

    def synchronize(self) -> None:
        """Do nothing, as no work is ever pending."""


def copy(problem: CopyProblem, arguments: Arguments) -> None:
    """Run a copy, a chunk at a time."""
    source, output = View(problem.input, arguments), View(problem.output, arguments)
    prologue, epilogue = Evaluator(problem.prologue, arguments), Evaluator(problem.epilogue, arguments)
    dims, dtype = problem.output.dims, (problem.input.dtype if problem.keeps_bits else problem.math).numpy
    shape = elementwise_shape(problem.output, memory_order(problem.input)[-1], _INPUT_RUN)
    for spatial in boxes(dims[2:], shape[2:]):
        remapped = _remap(spatial, dims[2:], problem.spatial_remap) if problem.spatial_remap else None
        for leading in boxes(dims[:2], shape[:2]):
            box = leading + spatial
            if remapped:
                index = np.ix_(*box)[:2] + remapped
                values = prologue(source.gather(index, dtype), index)
            else:
                values = prologue(source.read(box, dtype), box)
            if not problem.keeps_bits:
                values = convert(epilogue(values, box), problem.output.dtype, saturate_fp8=False)
            output.write(box, values)
    output.clear_padding()


def _remap(box: Box, dims: Ints, table: Ints) -> tuple[Array, ...]:
    """Return the input's spatial index for each position of a spatial box of the output."""
    positions = np.ravel_multi_index(np.ix_(*box), dims)
    # Looked up one by one, because an array of the whole table would grow with the image.
    sources = np.array([table[position] for position in positions.ravel().tolist()])
    return np.unravel_index(sources.reshape(shape_of(box)), dims)


COPY_IMPLEMENTATIONS = in_numpy(copy, "NumPy copies between strided views, a chunk at a time")
