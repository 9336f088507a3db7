"""Concat in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


def _cat(axis: int, dtype: torch.dtype, *srcs: Tensor) -> Tensor:
    return torch.cat(srcs, axis).to(dtype)


class _Concat(TorchPeer):
    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        srcs = [tensors[f"src_{i}"] for i in range(len(problem.shape.shapes))]
        return partial(_cat, int(problem["axis"]), tensors["dst"].dtype, *srcs)


PEER = _Concat()
