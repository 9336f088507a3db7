"""Planning a reorder: axes become `digits`, those are cut into `tiles`, and threads go over a tile in `sweeps`."""

import contextlib

from primdesc.backend import Unsupported
from primdesc.cuda import direct
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Plan
from primdesc.cuda.reorder import copy, tiled
from primdesc.problems import ReorderProblem


def fastest(problem: ReorderProblem, device: DeviceInfo) -> Plan:
    """The best plan for any reorder, for planners that stage an operand.

    It has no temporaries, and constants only with `spatial_remap`. Its fallback, if it has one, needs no alignment.
    """
    for planner in (copy.plans, tiled.plans):
        with contextlib.suppress(Unsupported):
            return next(planner(problem, device))
    return next(direct.reorder(problem, device))
