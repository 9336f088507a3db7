"""How a NumPy routine becomes the implementation cpu:numpy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from primdesc.base.errors import OutOfMemoryError
from primdesc.cpu.queue import CpuQueue
from primdesc.ir.backend import Arguments, Launch
from primdesc.ir.implementation import Implementation

Routine: TypeAlias = Callable[[Any, Arguments], None]  # executes a problem


@dataclass(frozen=True)
class NumpyPlan:
    """Both the `Plan` and the `Program` of a problem, as nothing is compiled between the two."""

    routine: Routine
    problem: object
    summary: str = ""
    variant: str = ""
    scratchpad_bytes: int = 0
    microseconds: None = None

    @property
    def binaries(self) -> Mapping[str, bytes]:
        """The compiled kernels, of which the CPU has none."""
        return {}

    def bind(self, arguments: Arguments) -> Launch:
        """Fix the addresses."""
        bound = dict(arguments)

        def work() -> None:
            try:
                with np.errstate(all="ignore"):  # infinities and NaN are results like any other
                    self.routine(self.problem, bound)
            except MemoryError as error:
                raise OutOfMemoryError(f"no host memory is left for a temporary: {error}") from error

        def launch(queue: CpuQueue) -> None:
            queue.submit(work)

        return launch


def in_numpy(routine: Routine, method: str) -> tuple[Implementation]:
    """Return an operation's list for the CPU. `method` says how `routine` works, for `explain()`."""

    def plans(problem: Any, device: None) -> tuple[NumpyPlan]:
        return (NumpyPlan(routine, problem, f"{method}, in {problem.math}"),)

    return (Implementation("cpu:numpy", plans),)
