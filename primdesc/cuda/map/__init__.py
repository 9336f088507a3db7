"""The map pipeline, which is also the GPU's copy: an expression over a tensor in one layout, written in another.

Axes become a nest of `loops`, those are cut into `tiles`, and `thread_maps` say how a block covers a tile.
"""

import contextlib
from typing import cast

from primdesc.cuda.map import copy, direct, tiled
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.copy import CopyProblem
from primdesc.ir.implementation import Implementation, Unsupported

IMPLEMENTATIONS = listed(
    Implementation("cuda:copy", copy.plans),
    Implementation("cuda:tiled", tiled.plans),
    last=direct.plans,
)


def plan_copy(problem: CopyProblem, device: DeviceInfo) -> Plan:
    """Return the best plan for any copy.

    It has no temporaries, and constants only with `spatial_remap`. Its fallback, if it has one, needs no alignment.
    """
    for implementation in IMPLEMENTATIONS[:-1]:
        with contextlib.suppress(Unsupported):
            return cast(Plan, next(iter(implementation.plans(problem, device))))
    return next(direct.plans(problem, device))
