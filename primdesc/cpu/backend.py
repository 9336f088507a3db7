"""The CPU's `Backend`: host memory, and plans that need no compiling."""

from __future__ import annotations

import functools
import os
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import check
from primdesc.cpu import buffers, copy
from primdesc.cpu.plan import NumpyPlan
from primdesc.cpu.queue import CpuQueue
from primdesc.ir.backend import Buffer
from primdesc.ir.copy import CopyProblem
from primdesc.ir.implementation import Implementation, Plan
from primdesc.ir.problem import Problem


class CpuBackend:
    """The host processor."""

    device = None  # no plan depends on the processor

    @functools.cached_property
    def info(self) -> Mapping[str, str]:
        """The facts about the processor that are meant for people."""
        return {
            "name": f"{platform.machine()} CPU".strip(),
            "cores": str(os.cpu_count() or 1),
            "numpy": np.__version__,
            "ml_dtypes": metadata.version("ml_dtypes"),
        }

    def implementations(self, problem: Problem) -> Sequence[Implementation]:
        """Return the one implementation, which takes every problem."""
        return problem.implementations("cpu")

    def plan_copy(self, problem: CopyProblem) -> Plan:
        """Return the plan for a copy."""
        return NumpyPlan(copy.run, problem)

    def build(self, plan: NumpyPlan, binaries: Mapping[str, bytes]) -> NumpyPlan:
        """Return the plan itself, which is ready to run."""
        return plan

    def allocate(self, nbytes: int) -> Buffer:
        """Return zeroed memory, aligned to 64 bytes."""
        return buffers.allocate(nbytes)

    def flat_array(self, buffer: Buffer, dtype: DataType) -> Array:
        """Return the buffer as a NumPy array, with no copy. It is read-only if its owner is a read-only array."""
        return buffers.as_elements(buffer, dtype.numpy)

    def queue(self, foreign: object = None, own: bool = False) -> CpuQueue:
        """Return a new queue. All run their work at once, so there is no current one to adopt."""
        check(foreign is None, f"foreign is {foreign!r}; expected None, as only a GPU engine can adopt a stream")
        return CpuQueue()

    def synchronize(self) -> None:
        """Do nothing, as no work is ever pending."""
