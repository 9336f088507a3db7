"""How an operation lists its implementations for the GPU."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.implementation import Implementation, Planner, require


def listed(*fast: Implementation, last: Planner) -> tuple[Implementation, ...]:
    """List `fast`, fastest first, and then cuda:direct, whose planner `last` takes every problem on every GPU."""
    guarded = (Implementation(name, partial(_if_fast_kernels_can_run, planner)) for name, planner in fast)
    return *guarded, Implementation("cuda:direct", last)


def _if_fast_kernels_can_run(planner: Planner, problem: Any, device: DeviceInfo) -> Iterable[Any]:
    """Plan, if the GPU has cp.async and mma.sync, and the expression may be evaluated beyond a tensor's edges."""
    require(device.sm >= 80, f"all but cuda:direct need sm_80 or later, and the device is sm_{device.sm}")
    require(not problem.expression.stores, "the expression has several outputs, which only cuda:direct writes")
    return planner(problem, device)
