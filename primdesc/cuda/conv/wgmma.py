"""The implementation cuda:wgmma: convolution as GEMMs on Hopper, in every direction."""

from collections.abc import Iterator

from primdesc.backend import Bound, require
from primdesc.cuda.conv import implicit_gemm, weights_gemm
from primdesc.cuda.conv.wgmma_gemm import require_hopper
from primdesc.cuda.conv.wgmma_plans import ranked
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Plan
from primdesc.problems import ConvProblem

_MIN_GROUP_CHANNELS = 8


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """A plan for each tiling and split, cheapest first."""
    require_hopper(conv, device)
    narrowest = min(conv.group_ic, conv.group_oc)
    require(
        conv.groups == 1 or narrowest >= _MIN_GROUP_CHANNELS,
        f"a group has {narrowest} channels on one side, and a tile needs {_MIN_GROUP_CHANNELS}",
    )
    planner = weights_gemm if conv.direction == "backward_weights" else implicit_gemm
    yield from ranked(conv, planner.candidates(conv, device), device)
