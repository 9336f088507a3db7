"""Planning a reorder: axes become `digits`, those are cut into `tiles`, and threads go over a tile in `sweeps`."""

from primdesc.backend import Unsupported
from primdesc.cuda import direct
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Plan
from primdesc.cuda.reorder import tiled
from primdesc.problems import ReorderProblem


def fastest(problem: ReorderProblem, device: DeviceInfo) -> Plan:
    """The best plan for any reorder, for planners that stage an operand.

    It has no temporaries, and constants only with `spatial_remap`. Its fallback, if it has one, needs no alignment.
    """
    try:
        return next(tiled.plans(problem, device))
    except Unsupported:
        return next(direct.reorder(problem, device))
