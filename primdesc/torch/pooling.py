"""The custom ops of max and average pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.functional import pooling
from primdesc.functional.calls import Site, run
from primdesc.torch import fallbacks
from primdesc.torch.formats import dense, dense_gradient, empty, tag
from primdesc.torch.gate import Tensor
from primdesc.torch.geometry import Window
from primdesc.torch.operators import Operator, our_type

_GEOMETRY = (
    "str algorithm, int[] kernel_size, int[] stride, int[] padding, int[] padding_end, int[] dilation, "
    "bool ceil_mode, bool channels_last"
)
_NO_GRADIENTS = (None,) * len(Window._fields)
_MOST_TAPS_IN_A_BYTE = 255


def _describe_forward(site: Site, training: bool, *geometry: Any) -> dnn.PoolingForwardDesc:
    algorithm, kernel, stride, begin, end, dilation, ceil_mode, channels_last = geometry
    return pooling.describe(
        site, algorithm, kernel, stride, begin, end, dilation, ceil_mode, tag(channels_last), training
    )


def _forward(input: Tensor, training: bool, *geometry: Any) -> tuple[Tensor, Tensor]:
    result, *workspace = run(_describe_forward, (training, *geometry), src=input)
    return result, workspace[0] if workspace else input.new_empty(0, dtype=torch.uint8)


def result_type(input: Tensor, algorithm: str) -> Any:
    """As in `primdesc.functional`, types that we lack count as f64, and so does int64 in an average."""
    is_kept = our_type(input) is not None and (algorithm == "max" or input.dtype != torch.int64)
    return input.dtype if is_kept or input.is_complex() else torch.float64


def _workspace_type(window: Window) -> Any:
    return torch.uint8 if math.prod(window.kernel) <= _MOST_TAPS_IN_A_BYTE else torch.int32


def _fallback_forward(input: Tensor, training: bool, *geometry: Any) -> tuple[Tensor, Tensor]:
    window, none = Window(*geometry), input.new_empty(0, dtype=torch.uint8)
    input = input.to(result_type(input, window.algorithm))
    if window.algorithm != "max":
        return fallbacks.avg_pool(input, window), none
    result, taps = fallbacks.max_pool_with_taps(input, window)
    return result, taps.to(_workspace_type(window)) if training else none


def _fake_forward(input: Tensor, training: bool, *geometry: Any) -> tuple[Tensor, Tensor]:
    window = Window(*geometry)
    shape = *input.shape[:2], *window.counts(input.shape[2:])
    result = empty(input, shape, window.channels_last, result_type(input, window.algorithm))
    if not training or window.algorithm != "max":
        return result, input.new_empty(0, dtype=torch.uint8)
    return result, empty(input, shape, window.channels_last, _workspace_type(window))


def _save_forward(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.save_for_backward(output[1])  # and not the input, which PyTorch's own pooling keeps
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.shape, ctx.geometry = inputs[0].shape, inputs[2:]


def _forward_gradient(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    if gradient is not None:
        gradient = backward(dense_gradient(gradient, ctx.geometry[-1]), *ctx.saved_tensors, ctx.shape, *ctx.geometry)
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


def _fallback_backward(gradient: Tensor, workspace: Tensor, input_shape: Sequence[int], *geometry: Any) -> Tensor:
    window = Window(*geometry)
    if window.algorithm == "max":
        return fallbacks.max_pool_gradient(gradient, workspace, input_shape, window)
    return fallbacks.avg_pool_gradient(gradient, input_shape, window)


def _save_backward(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.geometry = inputs[3:]


def _backward_gradient(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
    (workspace,), (algorithm, kernel, stride, padding, _, dilation, _, _) = ctx.saved_tensors, ctx.geometry
    if algorithm == "max":
        indices = pooling.flat_indices(workspace, outer.shape[2:], kernel, stride, padding, dilation)
        gradient = outer.reshape(*outer.shape[:2], -1).gather(2, indices.flatten(2)).view(indices.shape)
    else:
        gradient = forward(outer, True, *ctx.geometry)[0]
    return gradient, None, None, *_NO_GRADIENTS


forward = Operator(
    f"pool(Tensor input, bool training, {_GEOMETRY}) -> (Tensor, Tensor)",  # the second is max pooling's workspace
    *(_forward, _fallback_forward, _fake_forward, _save_forward, _forward_gradient),
)
backward = Operator(
    f"pool_backward(Tensor gradient, Tensor workspace, SymInt[] input_shape, {_GEOMETRY}) -> Tensor",
    _backward,
    _fallback_backward,
    lambda gradient, workspace, input_shape, *geometry: empty(gradient, input_shape, geometry[-1]),
    _save_backward,
    _backward_gradient,
)
