"""The normalizations in PyTorch."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions

_DIFFERENTIATED = {"src": "", "scale": "C", "shift": "H"}  # each with the flag that asks for it


def _forward(problem: ShapeWithOptions, tensors: Tensors) -> Call:
    src, scale, shift = (tensors.get(name) for name in _DIFFERENTIATED)
    if problem.driver == "bnorm":
        is_global = "G" in problem["flags"]
        running = (tensors["mean"], tensors["variance"]) if is_global else (None, None)
        return partial(functional.batch_norm, src, *running, scale, shift, not is_global)
    if problem.driver == "gnorm":
        return partial(torch.group_norm, src, problem.shape.groups, scale, shift)
    shape = problem.shape.dims[int(problem["first-axis"]) :]
    if "M" in problem["flags"]:
        return partial(functional.rms_norm, src, shape, scale, 1e-5)
    return partial(functional.layer_norm, src, shape, scale, shift)


class _Normalization(TorchPeer):
    def can_solve(self, problem: Any) -> bool:
        flags = set(problem["flags"])
        return flags <= set("GCH" if problem.driver == "bnorm" else "CH") or flags <= set("CM")

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        leaves: dict[str, Tensor] = {name: tensors[name] for name in _names(problem)}
        if problem.driver != "bnorm":  # the others want their parameters in the type of the data
            leaves = {name: tensor.to(tensors["src"].dtype) for name, tensor in leaves.items()}
        if settings.is_forward:
            return _forward(problem, {**tensors, **leaves})
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in leaves.items()}
        dst = _forward(problem, {**tensors, **leaves})()
        return partial(torch.autograd.grad, dst, list(leaves.values()), tensors["diff_dst"], True)

    def exact_outputs(self, problem: Any, settings: Settings, tensors: Tensors) -> Tensors:
        result = self.call(problem, settings, tensors)()
        if settings.is_forward:
            return {"dst": result}
        return {f"diff_{name}": gradient for name, gradient in zip(_names(problem), result, strict=True)}


def _names(problem: ShapeWithOptions) -> list[str]:
    return [name for name, flag in _DIFFERENTIATED.items() if flag in problem["flags"]]


PEER = _Normalization()
