"""The plan that stands behind every plan whose kernels need aligned pointers."""

import functools

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan, deferred
from primdesc.ops.convolution.cuda import direct
from primdesc.ops.convolution.cuda.gathered import unaligned_plan
from primdesc.ops.convolution.cuda.limits import ProblemOnCopies
from primdesc.ops.convolution.problem import ConvProblem


@functools.lru_cache(maxsize=8)
def unaligned_fallback(conv: ConvProblem, device: DeviceInfo) -> Plan:
    """What runs when a pointer is aligned only as its elements are."""
    if isinstance(conv, ProblemOnCopies):
        return Plan("", ())

    def make() -> Plan:
        return unaligned_plan(conv, device) or next(direct.plans(conv, device))

    return make() if conv.direction == "backward_weights" else deferred(make)
