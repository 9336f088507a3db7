"""Local response normalization in PyTorch, which has it only across channels."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


def _gradient(src: Tensor, diff_dst: Tensor, *parameters: float) -> Tensor:
    """PyTorch has no backward operator for it. Like our backward pass, this starts from src and sums its squares."""
    return torch.func.vjp(lambda x: torch.nn.functional.local_response_norm(x, *parameters), src)[1](diff_dst)[0]


class _Lrn(TorchPeer):
    def can_solve(self, problem: ShapeWithOptions) -> bool:
        has_its_window = problem.shape.local_size % 2 == 1 or problem["extra-tap"] == "before"
        return problem["alg"] == "ACROSS" and len(problem.shape.dims) >= 3 and has_its_window

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        shape = problem.shape
        parameters = shape.local_size, shape.alpha, shape.beta, shape.k
        if settings.is_forward:
            return partial(torch.nn.functional.local_response_norm, tensors["src"], *parameters)
        return partial(_gradient, tensors["src"], tensors["diff_dst"], *parameters)


PEER = _Lrn()
