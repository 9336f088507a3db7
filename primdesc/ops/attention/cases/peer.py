"""Attention in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.ops.attention.desc import INPUTS
from primdesc.ops.attention.function import equivalent

_attend = partial(equivalent, torch)


class _Attention(TorchPeer):
    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        scale = float(problem["scale"]) if problem["scale"] else None
        is_grouped = len({dims[-3:-2] for dims in problem.shape.inputs[:3]}) > 1
        return partial(_attend, *map(tensors.get, INPUTS), problem["causal"] == "true", scale, is_grouped)


PEER = _Attention()
