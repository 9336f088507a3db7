"""How an operation lists its implementations for the GPU."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.implementation import Implementation, Planner, require


def listed(*fast: Implementation, last: Planner, with_stores: bool = False) -> tuple[Implementation, ...]:
    """List `fast`, fastest first, and then cuda:direct, whose planner `last` takes every problem on every GPU.

    `with_stores` says that the fast kernels write the extra outputs of an expression too.
    """
    guarded = (Implementation(name, partial(_if_fast_kernels_can_run, plans, with_stores)) for name, plans in fast)
    return *guarded, Implementation("cuda:direct", last)


def _if_fast_kernels_can_run(planner: Planner, with_stores: bool, problem: Any, device: DeviceInfo) -> Iterable[Any]:
    """Plan, if the GPU has cp.async and mma.sync, and the expression may be evaluated beyond a tensor's edges."""
    require(device.sm >= 80, f"all but cuda:direct need sm_80 or later, and the device is sm_{device.sm}")
    has_stores = not with_stores and problem.expression.stores
    require(not has_stores, "the expression has several outputs, which only cuda:direct writes")
    return planner(problem, device)
