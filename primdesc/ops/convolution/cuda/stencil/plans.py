"""The planner of `cuda:stencil`."""

import math
from collections.abc import Iterator

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.split_plans import split_plans
from primdesc.ops.convolution.cuda.stencil.candidates import candidates
from primdesc.ops.convolution.cuda.stencil.costs import StencilCosts, least_workload, workload
from primdesc.ops.convolution.cuda.stencil.geometry import Stencil
from primdesc.ops.convolution.cuda.stencil.launches import data_launch, rim_launches, wgrad_launch
from primdesc.ops.convolution.cuda.stencil.tiles import HaloTile
from primdesc.ops.convolution.cuda.stencil.tilings import Tiling
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans of a few tilings, fastest first."""
    stencil, costs, window = Stencil(conv), StencilCosts.on(device.profile), conv.window
    yield Bound(costs.microseconds(least_workload(stencil, device)))
    options = [(costs.estimate(workload(tiling)), tiling) for tiling in candidates(stencil, device)]
    require(
        options,
        f"with a kernel of {window.kernel}, strides {window.strides} and dilation {window.dilations}, no patch fits "
        f"in a thread's registers with its halo in {device.shared_bytes} bytes of shared memory",
    )
    yield from split_plans(conv, device, options, _main_plan)


def _main_plan(tiling: Tiling, sums: list[WeightsSums]) -> Plan:
    patch, stencil = tiling.patch, tiling.patch.stencil
    reads = "one input channel" if stencil.group_inputs == 1 else f"only {stencil.group_inputs} input channels"
    positions = math.prod(tiling.shape) * patch.outputs // patch.channels
    summary = (
        f"each output reads {reads}, so it runs as a stencil, from tiles of {tiling.channels} channels at "
        f"{positions} positions in shared memory."
    )
    summary += " The sums are the diagonals of products on tensor cores." * patch.on_tensor_cores
    summary += f" A second pass adds {tiling.splits} partial sums." * bool(sums)
    if stencil.border != stencil.conv.border:
        summary += f" The rim that the {stencil.conv.border} border repeats is computed element by element."
    if isinstance(tiling.input, HaloTile) and tiling.input.copy_width * stencil.input.dtype.itemsize < 4:
        summary += f" It copies {stencil.input.name} by elements; rows or pixels in multiples of 16 bytes are faster."
    main = wgrad_launch(tiling, sums) if stencil.is_wgrad else data_launch(tiling)
    return Plan(summary, (main, *rim_launches(stencil, tiling.device)), tiling.name)
