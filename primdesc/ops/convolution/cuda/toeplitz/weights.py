"""The launches of backward weights: kernels/conv/toeplitz/weights.cu, then the sums of its splits."""

from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.problem import math_type
from primdesc.ir.tensor import Tensor
from primdesc.ir.window import Window
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.cuda.toeplitz import members
from primdesc.ops.convolution.cuda.toeplitz.tilings import Tiling
from primdesc.ops.convolution.cuda.toeplitz.view import View
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums, bias_as_weights
from primdesc.ops.convolution.problem import ConvProblem

_NO_BIAS = fields.tensor(Tensor("", DataType.f32, (1, 1), (1, 1), (0, 0)))._replace(argument=None)


def weights_plan(conv: ConvProblem, tiling: Tiling) -> Plan:
    """Its estimate leaves out the first launch. With one split, the gradients are written in place."""
    view, as_weights = tiling.view, _fused_bias(conv)
    splits, cluster = tiling.splits, tiling.cluster
    sums = _partial_sums(conv, tiling)
    if sums:
        weights = _by_split(sums[0], view.tap_axes)
        bias = _by_split(sums[1], ()) if as_weights else None
    else:
        weights = view.weights.pick((None, 0, 1, 2, 3))
        bias = as_weights.weights.pick((None, 0)) if as_weights else None

    config, params = members.shared_members(tiling)
    config |= {"first_group": view.diagonal_groups.start, "groups": len(view.diagonal_groups), "has_bias": bool(bias)}
    config |= {"cluster": cluster, "overlaps": tiling.overlaps}
    params |= {
        "tiles": fields.s32(tiling.box.tiles),
        "output_shares": members.shares(view.output, tiling),
        "splits": fields.s32(splits),
        "taps": members.taps(weights, view.flip and not sums),
        "diff_dst": members.moved(view.output, view.output_moves),
        "output": fields.tensor(weights.pick((0, 1))),
        "bias": fields.tensor(bias) if bias else _NO_BIAS,
        **repair_params(_as_viewed(conv, view)),
    }
    blocks = splits * tiling.channel_tiles
    first = KernelLaunch("conv/toeplitz/weights.cu", config, params, blocks, members.HEADERS, (), tiling.shared_bytes)
    plan = Plan(
        "",
        (first, *(each.sum_launch(tiling.device) for each in sums)),
        temporaries={each.name: each.nbytes for each in sums},
        microseconds=sum(each.microseconds for each in sums),
    )
    if conv.diff_bias is None or as_weights:
        return plan
    return plan.then(bias_gradient(conv, tiling.device))


def _as_viewed(conv: ConvProblem, view: View) -> ConvProblem:
    """The same problem, with its axes in the kernel's order."""
    dilations, pads = tuple(axis.dilation for axis in view.axes), tuple(axis.pad for axis in view.axes)
    window = Window(view.kernel, (1, 1, 1), dilations, pads, (0, 0, 0))
    return replace(conv, src=view.input, dst=view.output, window=window)


def second_pass_microseconds(conv: ConvProblem, tiling: Tiling) -> float:
    """What adding up the splits costs, which is nothing in the other directions."""
    return sum(each.microseconds for each in _partial_sums(conv, tiling))


def _partial_sums(conv: ConvProblem, tiling: Tiling) -> list[WeightsSums]:
    if not tiling.view.for_weights or tiling.splits == tiling.cluster:
        return []
    return [WeightsSums(each, tiling.splits) for each in (conv, _fused_bias(conv)) if each]


def _fused_bias(conv: ConvProblem) -> ConvProblem | None:
    """diff_bias as a filter of one tap, if the kernel sums it on the way. A deconvolution's sums the other tensor."""
    if conv.diff_bias is None or conv.bias_source != conv.dst or math_type(conv.diff_bias) != DataType.f32:
        return None
    return bias_as_weights(conv)


def _by_split(sums: WeightsSums, tap_axes: tuple[int | None, ...]) -> Tensor:
    """All partial sums, as (split, channel, *taps)."""
    tensor = sums.tensor.pick((None, 0, *tap_axes))
    return replace(tensor, strides=(sums.tensor.size, *tensor.strides[1:]))
