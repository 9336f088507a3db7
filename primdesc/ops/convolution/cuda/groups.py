"""Views of grouped weights, whichever way the user gave them."""

import struct
from dataclasses import replace

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field, divisor
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ir.window import Window
from primdesc.ops.convolution.problem import ConvProblem

FILTER_HEADERS = ("conv/filter.cuh",)
POINT = Window((1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0), (0, 0, 0))


def group_inputs(conv: ConvProblem) -> int:
    """Return the channels of a group that a forward or backward-data pass sums over."""
    return conv.input.dims[1] // conv.groups


def with_groups_axis(conv: ConvProblem) -> ConvProblem:
    """Return the problem with weights (G, OC/G, IC/G, D, H, W) even if one channel axis spanned all groups."""
    weights = conv.weights
    if weights.dims[0] == conv.groups:
        return conv
    require(not weights.blocks, f"{weights.name} has blocks and no groups axis; use a plain layout")
    dims = (conv.groups, conv.group_oc, conv.group_ic, *weights.dims[3:])
    group_stride = conv.weights_group_stride
    strides = tuple(stride * (dim > 1) for dim, stride in zip(dims, (group_stride, *weights.strides[1:]), strict=True))
    return replace(conv, weights=replace(weights, dims=dims, padded_dims=dims, strides=strides))


def with_groups_folded(conv: ConvProblem) -> tuple[Tensor, int]:
    """Return the weights as (OC, IC, D, H, W), and the one of the first two axes that spans all groups."""
    weights = conv.weights
    if weights.dims[0] == 1 and not any(block.axis == 0 for block in weights.blocks):
        return weights.pick((1, 2, 3, 4, 5)), int(conv.weights_group_steps[2] > 0)
    follows = [weights.strides[0] == weights.dims[i] * weights.strides[i] or weights.dims[i] == 1 for i in (1, 2)]
    require(
        any(follows) and not weights.blocks,
        f"the groups of {weights.name} do not continue one of its channel axes; use a layout such as gohwi",
    )
    axis, dims, strides = follows.index(True), list(weights.dims[1:]), list(weights.strides[1:])
    strides[axis] = strides[axis] if dims[axis] > 1 else weights.strides[0]
    dims[axis] *= conv.groups
    return replace(weights, dims=tuple(dims), padded_dims=tuple(dims), strides=tuple(strides)), axis


def bias_as_weights(conv: ConvProblem) -> ConvProblem:
    """Return a problem whose weights are diff_bias, as a depthwise filter of one tap."""
    assert conv.diff_bias is not None
    assert conv.bias_source is not None
    weights, data = conv.diff_bias.pick((0, None, None, None, None, None)), conv.bias_source
    return replace(conv, src=data, weights=weights, dst=data, window=POINT, groups=data.dims[1])


def filter_params(conv: ConvProblem, aligned: int = 1) -> dict[str, Field]:
    """Return the members of `Params` by which a kernel finds each weight. They need `FILTER_HEADERS`."""
    window = fields.window(conv.window, conv.src, conv.dst)
    return {"window": window, "filter": conv_filter(conv), "weights": fields.tensor(conv.weights, aligned)}


def conv_filter(conv: ConvProblem) -> Field:
    """Return the `Filter` of kernels/conv/filter.cuh."""
    channels = divisor(conv.group_oc).data + divisor(conv.group_ic).data
    return Field("Filter", channels + struct.pack("4q", *conv.weights_group_steps, conv.flip))
