"""The CPU's `Backend`: one NumPy implementation for each kind of problem, with nothing to compile."""

from __future__ import annotations

import functools
import importlib
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import OutOfMemoryError, check
from primdesc.cpu import buffers
from primdesc.cpu.queue import CpuQueue
from primdesc.ir.backend import Arguments, Buffer, Implementation, Launch
from primdesc.ir.tensor import ConvProblem, PoolingProblem, Problem, ReorderProblem, SoftmaxProblem

# For each kind of problem: the module that runs it, which is imported on first use, and how `explain()` puts that.
_ROUTINES: dict[type, tuple[str, str]] = {
    ConvProblem: ("convolution", "BLAS matrix products over tiles of unfolded windows"),
    PoolingProblem: ("pooling", "NumPy reductions over tiles of unfolded windows"),
    SoftmaxProblem: ("softmax", "NumPy reductions over chunks of rows"),
    ReorderProblem: ("reorder", "NumPy copies between strided views, a chunk at a time"),
}


@dataclass(frozen=True)
class NumpyPlan:
    """Both the `Plan` and the `Program` of a problem, as nothing is compiled between the two."""

    problem: Problem
    variant: str = ""
    scratchpad_bytes: int = 0
    microseconds: None = None

    @property
    def summary(self) -> str:
        """In words, for `explain()`."""
        return f"{_ROUTINES[type(self.problem)][1]}, in {self.problem.math}"

    @property
    def binaries(self) -> Mapping[str, bytes]:
        """There are none."""
        return {}

    def bind(self, arguments: Arguments) -> Launch:
        """Fix the addresses."""
        routine = importlib.import_module(f"primdesc.cpu.{_ROUTINES[type(self.problem)][0]}").run
        bound = dict(arguments)

        def work() -> None:
            try:
                with np.errstate(all="ignore"):  # infinities and NaN are results like any other
                    routine(self.problem, bound)
            except MemoryError as error:
                raise OutOfMemoryError(f"no host memory is left for a temporary: {error}") from error

        def launch(queue: CpuQueue) -> None:
            queue.submit(work)

        return launch


_IMPLEMENTATIONS = (Implementation("cpu:numpy", lambda problem, device: (NumpyPlan(problem),)),)


class CpuBackend:
    """The host processor."""

    device = None  # no plan depends on the processor

    @functools.cached_property
    def info(self) -> Mapping[str, str]:
        """Facts for people."""
        return {
            "name": f"{platform.machine()} CPU".strip(),
            "cores": str(os.cpu_count() or 1),
            "numpy": np.__version__,
            "ml_dtypes": metadata.version("ml_dtypes"),
        }

    def implementations(self, problem: Problem) -> Sequence[Implementation]:
        """The one implementation, which takes every problem."""
        return _IMPLEMENTATIONS

    def build(self, plan: NumpyPlan, binaries: Mapping[str, bytes]) -> NumpyPlan:
        """A plan is ready to run as it is."""
        return plan

    def allocate(self, nbytes: int) -> Buffer:
        """Zeroed memory, aligned to 64 bytes."""
        return buffers.allocate(nbytes)

    def flat_array(self, buffer: Buffer, dtype: DataType) -> Array:
        """The buffer as a NumPy array, with no copy. It is read-only if its owner is a read-only array."""
        return buffers.as_elements(buffer, dtype.numpy)

    def queue(self, foreign: object = None, own: bool = False) -> CpuQueue:
        """A new queue. All run their work at once, so there is no current one to adopt."""
        check(foreign is None, f"foreign is {foreign!r}; expected None, as only a GPU engine can adopt a stream")
        return CpuQueue()

    def synchronize(self) -> None:
        """Nothing is ever pending."""
