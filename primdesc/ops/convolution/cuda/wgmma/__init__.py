"""The implementation cuda:wgmma: convolution as GEMMs on Hopper, in every direction. See kernels/conv/wgmma/."""

from collections.abc import Iterator

from primdesc.cuda.gemm.ranking import ranked
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import require_countable, scratchpad_limit
from primdesc.ops.convolution.cuda.wgmma import data, weights
from primdesc.ops.convolution.problem import ConvProblem

_MIN_GROUP_CHANNELS = 8


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield a plan for each tiling and split, fastest first."""
    require(device.sm == 90, f"wgmma needs sm_90, and the device is sm_{device.sm}")
    require_countable(conv)
    narrowest = min(conv.group_ic, conv.group_oc)
    require(
        conv.groups == 1 or narrowest >= _MIN_GROUP_CHANNELS,
        f"a group has {narrowest} channels on one side, and a tile needs {_MIN_GROUP_CHANNELS}",
    )
    candidates = (weights if conv.direction == "backward_weights" else data).candidates(conv, device)
    yield from ranked(candidates, device, scratchpad_limit(conv), unaligned_fallback(conv, device))
