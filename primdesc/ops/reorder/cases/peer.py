"""Reorder in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer, blocked_view, padded
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.core.operands import Operands


def _remapped(problem: ShapeWithOptions, values: Tensor) -> Tensor:
    return values.flip(tuple(range(2, values.ndim))) if problem["remap"] == "reverse" else values


class _Reorder(TorchPeer):
    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        return partial(_remapped, problem, tensors["src"])

    def timed_call(self, problem: ShapeWithOptions, settings: Settings, operands: Operands) -> Call:
        """Return one strided copy, unless there is padding, a remap or blocks on both sides."""
        src, dst = operands["src"].desc, operands["dst"].desc
        source, target = blocked_view(operands["src"]), torch.empty_like(blocked_view(operands["dst"]))
        if target.shape == dst.dims and src.padded_dims == src.dims and problem["remap"] == "none":
            return partial(lambda to, values: to.copy_(values), target.view(source.shape), source)

        def copy(to: Tensor, stored: Tensor) -> Tensor:
            values = _remapped(problem, stored.reshape(src.padded_dims)[tuple(map(slice, src.dims))])
            return to.copy_(padded(values, dst).reshape(to.shape))

        return partial(copy, target, source)


PEER = _Reorder()
