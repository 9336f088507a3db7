"""Batch and instance normalization that update running statistics, under autograd. Importing this imports PyTorch."""

import functools
from typing import Any

import torch

from primdesc.calls.pytorch.gate import Tensor, is_plain
from primdesc.calls.pytorch.operators import Operator
from primdesc.ops.normalization import recipes
from primdesc.ops.normalization.running import check_updatable, update


class _WithStatistics(Operator):
    """The primitive with its statistics as further results, through which no gradient flows."""

    inputs = ("src", "scale", "shift")
    outputs = ("dst", "mean", "variance")

    def _backward(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return super()._backward(ctx, gradients[0])


_OPERATOR = _WithStatistics(
    recipe=recipes.channel,
    backward=recipes.backward_of(recipes.channel),
    equivalent=functools.partial(recipes.channel_in_pytorch, torch),
)


def normalize_and_update(
    tensors: tuple[Tensor, Tensor, Tensor], per_image: bool, eps: float, running: tuple[Tensor, Tensor], momentum: float
) -> Tensor:
    """Return dst from the input, weight and bias, and update `running`. PyTorch takes the calls that it must see."""
    input = tensors[0]
    is_ours = not torch.compiler.is_dynamo_compiling() and is_plain(*tensors, *running)
    if not is_ours or torch.is_autocast_enabled(input.device.type):
        return recipes.channel_in_pytorch(torch, *tensors, per_image, eps, running, momentum)
    check_updatable(running, input, momentum)
    dst, mean, variance = _OPERATOR.run(*tensors, per_image, eps)
    with torch.no_grad():
        update(running, input, mean, variance, momentum)
    return dst
