"""The implementation cuda:halo: tensor cores fed from a halo in shared memory. See kernels/conv/halo/."""

from collections.abc import Iterator

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound
from primdesc.ops.convolution.cuda.halo import data, weights
from primdesc.ops.convolution.cuda.halo.limits import require_legal
from primdesc.ops.convolution.problem import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """A plan for each shape of block, cheapest first."""
    require_legal(conv)
    yield from (weights if conv.direction == "backward_weights" else data).plans(conv, device)
