"""PReLU in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


def _backward(diff_dst: Tensor, src: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    diff_src, terms = torch.ops.aten._prelu_kernel_backward(diff_dst, src, weights)
    return diff_src, terms.sum_to_size(weights.shape)


class _Prelu(TorchPeer):
    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        src = tensors["src"]
        weights = tensors["weights"].to(src.dtype)
        if settings.is_forward:  # what `torch.prelu` runs, which takes any broadcast
            return partial(torch.ops.aten._prelu_kernel, src, weights)
        return partial(_backward, tensors["diff_dst"].to(src.dtype), src, weights)

    def exact_outputs(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Tensors:
        result = self.call(problem, settings, tensors)()
        return {"dst": result} if settings.is_forward else dict(zip(("diff_src", "diff_weights"), result, strict=True))


PEER = _Prelu()
