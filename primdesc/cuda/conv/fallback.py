"""The plan that stands behind every plan whose kernels need aligned pointers."""

import functools

from primdesc.cuda import direct
from primdesc.cuda.conv.gathered import unaligned_plan
from primdesc.cuda.conv.operands import ProblemOnCopies
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Plan, deferred
from primdesc.problems import ConvProblem


@functools.lru_cache(maxsize=8)
def unaligned_fallback(conv: ConvProblem, device: DeviceInfo) -> Plan:
    """What runs when a pointer is aligned only as its elements are."""
    if isinstance(conv, ProblemOnCopies):
        return Plan("", ())

    def make() -> Plan:
        return unaligned_plan(conv, device) or next(direct.convolution(conv, device))

    return make() if conv.direction == "backward_weights" else deferred(make)
