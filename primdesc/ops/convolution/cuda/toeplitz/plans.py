"""The planner of `cuda:toeplitz`."""

from collections.abc import Iterator

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.split_plans import split_plans
from primdesc.ops.convolution.cuda.toeplitz.costs import ToeplitzCosts, workload
from primdesc.ops.convolution.cuda.toeplitz.geometry import CHUNK, Depthwise
from primdesc.ops.convolution.cuda.toeplitz.launches import data_launch, wgrad_launch
from primdesc.ops.convolution.cuda.toeplitz.tilings import Tiling, tilings
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield a plan for each tiling that fits, fastest first."""
    costs = ToeplitzCosts.on(device.profile)
    options = [(costs.estimate(workload(tiling)), tiling) for tiling in tilings(Depthwise(conv), device)]
    require(options, f"no tile for a filter of {conv.window.kernel} fits an SM's registers and shared memory")
    yield from split_plans(conv, device, options, _main_plan)


def _main_plan(tiling: Tiling, sums: list[WeightsSums]) -> Plan:
    layer, box = tiling.layer, tiling.box
    summary = (
        f"each row of taps is a banded matrix on tensor cores, over tiles of {tiling.channels} channels by "
        f"{box.images} images of {box.d.strips}x{box.h.strips * box.rows}x{box.w.strips * CHUNK} pixels."
    )
    if "elements" in (layer.input_mode, layer.output_mode):
        summary += f" It moves single elements; channels last, in multiples of {CHUNK}, would go in vectors."
    return Plan(summary, lambda: (wgrad_launch(tiling, sums) if layer.is_wgrad else data_launch(tiling),), tiling.name)
