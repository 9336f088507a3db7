"""The implementation cuda:halo: tensor cores fed from a halo in shared memory. See kernels/conv/halo/."""

from collections.abc import Iterator

from primdesc.backend import Bound
from primdesc.cuda.conv.halo import data, weights
from primdesc.cuda.conv.halo.limits import require_legal
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Plan
from primdesc.problems import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """A plan for each shape of block, cheapest first."""
    require_legal(conv)
    yield from (weights if conv.direction == "backward_weights" else data).plans(conv, device)
