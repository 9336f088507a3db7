"""The implementation cuda:wgmma: dense convolution on Hopper, in every direction."""

from collections.abc import Iterator

from primdesc.cuda.conv import implicit_gemm, weights_gemm
from primdesc.cuda.conv.bias import bias_gradient
from primdesc.cuda.conv.wgmma_gemm import require_hopper
from primdesc.cuda.conv.wgmma_plans import ranked
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Plan
from primdesc.problems import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """A plan for each tiling and split, cheapest first."""
    require_hopper(conv, device)
    planner = weights_gemm if conv.direction == "backward_weights" else implicit_gemm
    for plan in ranked(conv, planner.candidates(conv, device), device):
        if conv.diff_bias is None or weights_gemm.sums_bias(conv):
            yield plan
        else:
            yield plan.then(bias_gradient(conv, device))
