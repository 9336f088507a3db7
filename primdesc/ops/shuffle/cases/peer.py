"""Shuffle in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


def _shuffle(x: Tensor, axis: int, groups: int, dtype: torch.dtype) -> Tensor:
    if axis == 1 and x.ndim > 2:
        return torch.channel_shuffle(x, groups).to(dtype)
    return x.unflatten(axis, (groups, -1)).transpose(axis, axis + 1).flatten(axis, axis + 1).to(dtype)


class _Shuffle(TorchPeer):
    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        dims, size = problem.shape.dims, int(problem["group"])
        axis = int(problem["axis"]) % len(dims)
        if settings.is_forward:
            return partial(_shuffle, tensors["src"], axis, dims[axis] // size, tensors["dst"].dtype)
        return partial(_shuffle, tensors["diff_dst"], axis, size, tensors["diff_src"].dtype)


PEER = _Shuffle()
