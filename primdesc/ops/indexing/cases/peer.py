"""Pad and gather in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.ops.indexing.cases import parse_pads, parse_value


def _amounts(problem: ShapeWithOptions) -> list[int]:
    """Return the padding in PyTorch's order, without the leading axes that have none."""
    pairs = parse_pads(problem["pads"])
    while len(pairs) > 1 and not any(pairs[0]):
        del pairs[0]
    return [amount for pair in pairs[::-1] for amount in pair]


class _Indexing(TorchPeer):
    def can_solve(self, problem: ShapeWithOptions) -> bool:
        if problem.driver == "gather" or problem["alg"] == "constant":
            return True
        amounts, dims = _amounts(problem), problem.shape.dims
        axes = len(amounts) // 2
        is_narrow = all(0 <= amount < dims[-1 - place // 2] for place, amount in enumerate(amounts))
        return problem["alg"] != "symmetric" and is_narrow and axes <= 3 and len(dims) - axes in (1, 2)

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        src = tensors["src"]
        if problem.driver == "pad":
            value = parse_value(problem["value"])
            return partial(torch.nn.functional.pad, src, _amounts(problem), problem["alg"], value)
        axis = int(problem["axis"])
        return partial(torch.index_select, src, axis, tensors["indices"].long().flatten() % src.shape[axis])

    def exact_outputs(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Tensors:
        """Leave a gather to the reference, as PyTorch has no result for an index that is out of range."""
        return super().exact_outputs(problem, settings, tensors) if problem.driver == "pad" else {}


PEER = _Indexing()
