"""An engine that plans for a GPU without touching one."""

import functools
from collections.abc import Sequence
from typing import Any

from primdesc.cpu.backend import CpuBackend
from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.engine.engine import Engine
from primdesc.ir.implementation import Implementation, Plan
from primdesc.ir.problem import CopyProblem, Problem


class PlanningBackend(CpuBackend):
    """A backend with host memory and the GPU's implementations for `device`. It is for descriptors alone."""

    device: Any

    def __init__(self, device: DeviceInfo) -> None:
        self.device = device

    def implementations(self, problem: Problem) -> Sequence[Implementation]:
        return problem.implementations("cuda")

    def plan_copy(self, problem: CopyProblem) -> Plan:
        return plan_copy(problem, self.device)


@functools.cache
def planning_engine(device: DeviceInfo) -> Engine:
    """Return an engine whose descriptors have the plans that they would have on `device`."""
    return Engine.from_backend(PlanningBackend(device), "cpu")
