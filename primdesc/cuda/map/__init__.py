"""Planning a reorder: axes become `digits`, those are cut into `tiles`, and threads go over a tile in `sweeps`."""

import contextlib

from primdesc.cuda.map import copy, tiled
from primdesc.cuda.plan import direct
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.backend import Unsupported
from primdesc.ir.tensor import ReorderProblem


def fastest(problem: ReorderProblem, device: DeviceInfo) -> Plan:
    """The best plan for any reorder, for planners that stage an operand.

    It has no temporaries, and constants only with `spatial_remap`. Its fallback, if it has one, needs no alignment.
    """
    for planner in (copy.plans, tiled.plans):
        with contextlib.suppress(Unsupported):
            return next(planner(problem, device))
    return next(direct.reorder(problem, device))
