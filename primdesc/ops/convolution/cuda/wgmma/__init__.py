"""The implementation cuda:wgmma: convolution as GEMMs on Hopper, in every direction. See kernels/conv/wgmma/."""

from collections.abc import Iterator

from primdesc.cuda.gemm.wgmma.pipeline import require_hopper
from primdesc.cuda.gemm.wgmma.ranking import ranked
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.wgmma import data, weights
from primdesc.ops.convolution.problem import ConvProblem

_MIN_GROUP_CHANNELS = 8


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """A plan for each tiling and split, cheapest first."""
    require_hopper(conv, device)
    narrowest = min(conv.group_ic, conv.group_oc)
    require(
        conv.groups == 1 or narrowest >= _MIN_GROUP_CHANNELS,
        f"a group has {narrowest} channels on one side, and a tile needs {_MIN_GROUP_CHANNELS}",
    )
    planner = weights if conv.direction == "backward_weights" else data
    yield from ranked(conv, planner.candidates(conv, device), device)
