"""The two operators of pooling. The last arguments of each are the fields of `OpWindow`.

The forward one also returns max pooling's workspace of taps, or an empty tensor in its stead.
"""

import math
from typing import Any

import torch

from primdesc.calls.cache import run
from primdesc.calls.pytorch.formats import dense, dense_gradient, empty, our_type
from primdesc.calls.pytorch.gate import Tensor
from primdesc.calls.pytorch.operators import Operator
from primdesc.calls.windows import Sizes
from primdesc.ops.pooling import equivalents, recipes
from primdesc.ops.pooling.recipes import OpWindow

_WINDOW = (
    "str algorithm, int[] kernel_size, int[] stride, int[] padding, int[] padding_end, int[] dilation, "
    "bool ceil_mode, bool channels_last"
)
_ALGORITHM, _CHANNELS_LAST = 0, -1
_MOST_TAPS_IN_A_BYTE = 255


def result_type(input: Tensor, algorithm: str) -> Any:
    """Return the type of the result. Types that we lack count as f64, and so does int64 in an average."""
    is_kept = our_type(input) is not None and (algorithm == "max" or input.dtype != torch.int64)
    return input.dtype if is_kept or input.is_complex() else torch.float64


def _workspace_type(window: OpWindow) -> Any:
    return torch.uint8 if math.prod(window.kernel) <= _MOST_TAPS_IN_A_BYTE else torch.int32


def _no_workspace(input: Tensor) -> Tensor:
    return input.new_empty(0, dtype=torch.uint8)


def _forward(input: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    outputs = run(recipes.forward, options, {"src": input})
    return outputs["dst"], outputs["workspace"] if "workspace" in outputs else _no_workspace(input)


def _equivalent_forward(input: Tensor, training: bool, *fields: Any) -> tuple[Tensor, Tensor]:
    window = OpWindow(*fields)
    input = input.to(result_type(input, window.algorithm))
    if window.algorithm != "max":
        return equivalents.avg_pool(input, window), _no_workspace(input)
    result, taps = equivalents.maxima_and_taps(input, window)
    return result, taps.to(_workspace_type(window)) if training else _no_workspace(input)


def _fake_forward(input: Tensor, training: bool, *fields: Any) -> tuple[Tensor, Tensor]:
    window = OpWindow(*fields)
    shape = *input.shape[:2], *window.counts(input.shape[2:])
    result = empty(input, shape, window.channels_last, result_type(input, window.algorithm))
    if not training or window.algorithm != "max":
        return result, _no_workspace(input)
    return result, empty(input, shape, window.channels_last, _workspace_type(window))


def _save(ctx: Any, tensors: tuple[Tensor], outputs: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(outputs[1])  # and not the input, which PyTorch's own pooling keeps
    ctx.mark_non_differentiable(outputs[1])
    ctx.set_materialize_grads(False)
    ctx.shape = tensors[0].shape


def _gradient(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor]:
    if gradient is None:
        return (None,)
    window = ctx.options[1:]
    return (backward(dense_gradient(gradient, window[_CHANNELS_LAST]), *ctx.saved_tensors, ctx.shape, *window),)


def _backward(gradient: Tensor, workspace: Tensor, input_shape: Sizes, *window: Any) -> Tensor:
    is_max = window[_ALGORITHM] == "max"
    workspace = dense(workspace, window[_CHANNELS_LAST] and workspace.ndim > 3) if is_max else None
    return run(recipes.backward, (input_shape, *window), {"diff_dst": gradient, "workspace": workspace})["diff_src"]


forward = Operator("pool", 1, _forward, _equivalent_forward, _gradient, _save)
forward.register(f"(Tensor input, bool training, {_WINDOW}) -> (Tensor, Tensor)", _fake_forward)
backward = Operator("pool_backward", 2, _backward, equivalents.input_gradient)
backward.register(
    f"(Tensor gradient, Tensor workspace, SymInt[] input_shape, {_WINDOW}) -> Tensor",
    lambda gradient, workspace, input_shape, *window: empty(gradient, input_shape, window[_CHANNELS_LAST]),
)
