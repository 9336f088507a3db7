"""Inner product in PyTorch, which on a GPU runs cuBLAS."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


class _InnerProduct(TorchPeer):
    gpu_library = "cuBLAS"

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        matrices = {name: tensor.flatten(1) for name, tensor in tensors.items() if tensor.ndim > 1}
        if settings.is_forward:
            bias = tensors["bias"].to(tensors["src"].dtype) if "bias" in tensors else None
            return partial(torch.nn.functional.linear, matrices["src"], matrices["weights"], bias)
        if settings.direction == "BWD_D":
            return partial(torch.mm, matrices["diff_dst"], matrices["weights"])
        if settings.has_bias:
            return partial(lambda dy, x: (dy.T @ x, dy.sum(0)), matrices["diff_dst"], matrices["src"])
        return partial(lambda dy, x: (dy.T @ x,), matrices["diff_dst"], matrices["src"])

    def exact_outputs(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Tensors:
        if settings.direction.startswith("BWD_W"):
            return dict(zip(("diff_weights", "diff_bias"), self.call(problem, settings, tensors)(), strict=False))
        return super().exact_outputs(problem, settings, tensors)


PEER = _InnerProduct()
