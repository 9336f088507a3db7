"""The custom ops of max and average pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch

import primdesc as dnn
from primdesc.errors import check
from primdesc.functional import pooling
from primdesc.functional.calls import Site, run
from primdesc.functional.windows import pooled_sizes
from primdesc.torch.operators import Operator, Tensor, dense, empty, has_our_type, tag

# `algorithm` is max, avg_include_padding or avg_exclude_padding, and `channels_last` the format of the result.
_GEOMETRY = (
    "str algorithm, int[] kernel_size, int[] stride, int[] padding, int[] padding_end, int[] dilation, "
    "bool ceil_mode, bool channels_last"
)
_NO_GRADIENTS = (None,) * (_GEOMETRY.count(",") + 1)
_MOST_TAPS_IN_A_BYTE = 255


def _describe_forward(site: Site, training: bool, *geometry: Any) -> dnn.PoolingForwardDesc:
    algorithm, kernel, stride, begin, end, dilation, ceil_mode, channels_last = geometry
    return pooling.describe(
        site, algorithm, kernel, stride, begin, end, dilation, ceil_mode, tag(channels_last), training
    )


def _forward(input: Tensor, training: bool, *geometry: Any) -> tuple[Tensor, Tensor]:
    result, *workspace = run(_describe_forward, (training, *geometry), src=input)
    return result, workspace[0] if workspace else input.new_empty(0, dtype=torch.uint8)


def _fake_forward(input: Tensor, training: bool, *geometry: Any) -> tuple[Tensor, Tensor]:
    algorithm, *window, ceil_mode, channels_last = geometry
    shape = *input.shape[:2], *pooled_sizes(input.shape[2:], window, ceil_mode)
    result = empty(input, shape, channels_last, input.dtype if has_our_type(input) else torch.float64)
    if not training or algorithm != "max":
        return result, input.new_empty(0, dtype=torch.uint8)
    dtype = torch.uint8 if math.prod(window[0]) <= _MOST_TAPS_IN_A_BYTE else torch.int32
    return result, empty(input, shape, channels_last, dtype)


def _save_forward(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.save_for_backward(output[1])  # and not the input, which PyTorch's own pooling keeps
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.shape, ctx.geometry = inputs[0].shape, inputs[2:]


def _forward_gradient(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    if gradient is not None:
        gradient = backward(dense(gradient, ctx.geometry[-1]), *ctx.saved_tensors, ctx.shape, *ctx.geometry)
    return gradient, None, *_NO_GRADIENTS


def _describe_backward(site: Site, input_shape: Sequence[int], *geometry: Any) -> dnn.PrimitiveDesc:
    diff_dst = site.tensors["diff_dst"]
    src = dnn.MemoryDesc(input_shape, diff_dst.dtype, tag(geometry[-1]))
    hint = _describe_forward(site._replace(tensors={"src": src}), True, *geometry)
    workspace = site.tensors.get("workspace", hint.workspace_desc)
    check(
        workspace.dims == hint.workspace_desc.dims and workspace.dtype == hint.workspace_desc.dtype,
        f"workspace is {workspace}; expected {hint.workspace_desc}, from a forward pass with training=True",
    )
    return dnn.PoolingBackwardDesc(site.engine, diff_src=src, diff_dst=diff_dst, hint=hint, attr=site.attr())


def _backward(gradient: Tensor, workspace: Tensor, input_shape: Sequence[int], *geometry: Any) -> Tensor:
    workspace = dense(workspace, geometry[-1] and workspace.ndim > 3) if geometry[0] == "max" else None
    return run(_describe_backward, (input_shape, *geometry), diff_dst=gradient, workspace=workspace)[0]


def _save_backward(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.geometry = inputs[3:]


def _backward_gradient(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
    (workspace,), (algorithm, kernel, stride, padding, _, dilation, _, _) = ctx.saved_tensors, ctx.geometry
    if algorithm == "max":
        indices = pooling.flat_indices(workspace, outer.shape[2:], kernel, stride, padding, dilation)
        gradient = outer.flatten(2).gather(2, indices.flatten(2)).view(indices.shape)
    else:
        gradient = forward(outer, True, *ctx.geometry)[0]
    return gradient, None, None, *_NO_GRADIENTS


forward = Operator(
    f"pool(Tensor input, bool training, {_GEOMETRY}) -> (Tensor, Tensor)",  # the second is max pooling's workspace
    *(_forward, _fake_forward, _save_forward, _forward_gradient),
)
backward = Operator(
    f"pool_backward(Tensor gradient, Tensor workspace, SymInt[] input_shape, {_GEOMETRY}) -> Tensor",
    _backward,
    lambda gradient, workspace, input_shape, *geometry: empty(gradient, input_shape, geometry[-1]),
    _save_backward,
    _backward_gradient,
)
