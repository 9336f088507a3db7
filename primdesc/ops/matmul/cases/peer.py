"""Matmul in PyTorch, which on a GPU runs cuBLAS."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


class _Matmul(TorchPeer):
    gpu_library = "cuBLAS"

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        src, weights = tensors["src"], tensors["weights"]
        if "bias" not in tensors:
            return partial(torch.matmul, src, weights)
        bias = tensors["bias"].to(src.dtype)
        if src.ndim == 2:  # cuBLAS adds a bias in its epilogue if that is a vector
            return partial(torch.addmm, bias.squeeze(0), src, weights)
        return partial(lambda a, b, c: torch.matmul(a, b).add_(c), src, weights, bias)


PEER = _Matmul()
