"""The plan that stands behind every plan whose kernels need aligned pointers."""

from collections.abc import Callable
from functools import partial

from primdesc.cuda.gemm.ranking import NOTHING
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan, deferred
from primdesc.ops.convolution.cuda.gathered import unaligned_plan
from primdesc.ops.convolution.cuda.limits import ProblemOnCopies
from primdesc.ops.convolution.problem import ConvProblem


def unaligned_fallback(conv: ConvProblem, device: DeviceInfo) -> Plan | Callable[[], Plan]:
    """Return the `fallback` for a pointer that is aligned only as its elements are."""
    if isinstance(conv, ProblemOnCopies):
        return NOTHING
    make = partial(unaligned_plan, conv, device)
    return make if conv.direction == "backward_weights" else deferred(make)
