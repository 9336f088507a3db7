"""The plans of `cuda:stencil`, by their estimates."""

import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan, deferred
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda import direct
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.stencil import costs, launches
from primdesc.ops.convolution.cuda.stencil.candidates import candidates
from primdesc.ops.convolution.cuda.stencil.rim import rim
from primdesc.ops.convolution.cuda.stencil.staged import Staged
from primdesc.ops.convolution.cuda.stencil.stencil import as_stencil
from primdesc.ops.convolution.cuda.stencil.tilings import Tiling
from primdesc.ops.convolution.problem import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """A few tilings, best first."""
    stencil = as_stencil(conv)
    dense = conv.groups == 1 and conv.border == "zeros" and conv.group_ic > 1
    halves = conv.src.dtype == conv.dst.dtype and conv.src.dtype in (DataType.f16, DataType.bf16)
    require(not (dense and halves), f"a dense layer of {conv.src.dtype} belongs on tensor cores")
    tilings = candidates(stencil, device)
    window = conv.window
    require(
        tilings,
        f"with a kernel of {window.kernel}, strides {window.strides} and dilation {window.dilations}, no patch fits "
        f"in a thread's registers with its halo in {device.shared_bytes} bytes of shared memory",
    )
    for tiling in sorted(tilings, key=costs.estimate):
        yield Bound(costs.estimate(tiling))
        yield plan_of(tiling)


def plan_of(tiling: Tiling) -> Plan:
    """With a fallback that moves single elements, for tensors at any address."""
    stencil, device = tiling.patch.stencil, tiling.device
    conv, work = stencil.conv, costs.workload(tiling)
    if stencil.for_weights:
        sums = launches.partial_sums(tiling)
        passes = (launches.weights_launch(tiling, sums), *(each.sum_launch(device) for each in sums))
        temporaries, more = {each.name: each.nbytes for each in sums}, 0.0
    else:
        rims, more = rim(stencil, device)
        passes, temporaries = (launches.data_launch(tiling), *rims), {}
    estimate = costs.microseconds(work) + more
    plan = Plan(_summary(tiling), passes, tiling.name, temporaries, microseconds=estimate, workload=work)
    if conv.diff_bias and not launches.fuses_bias(conv):
        plan = plan.then(bias_gradient(conv, device))
    return replace(plan, fallback=_fallback(tiling) if stencil.for_weights else deferred(lambda: _fallback(tiling)))


def _fallback(tiling: Tiling) -> Plan:
    by_elements = replace(tiling, patch=replace(tiling.patch, whole_planes=False), aligned=False)
    if tiling.aligned and by_elements.fits:
        return plan_of(by_elements)
    return next(direct.plans(tiling.patch.stencil.conv, tiling.device))


def _summary(tiling: Tiling) -> str:
    patch, stencil = tiling.patch, tiling.patch.stencil
    reads = "one input channel" if stencil.group_inputs == 1 else f"only {stencil.group_inputs} input channels"
    positions = math.prod(tiling.shape) * patch.outputs // patch.lanes
    text = (
        f"each output reads {reads}, so it runs as a stencil, from tiles of {tiling.channels} channels at "
        f"{positions} positions in shared memory."
    )
    text += " The sums are the diagonals of products on tensor cores." * patch.by_warps
    if stencil.for_weights and tiling.sharers > 1:
        text += f" A second pass adds {tiling.sharers} partial sums."
    if stencil.border != stencil.conv.border:
        text += f" The rim that the {stencil.conv.border} border repeats is computed element by element."
    if isinstance(tiling.input, Staged) and tiling.input.piece * stencil.input.dtype.itemsize < 4:
        text += f" It copies {stencil.input.name} by elements; rows or pixels in multiples of 16 bytes are faster."
    return text
