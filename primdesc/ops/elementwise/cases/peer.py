"""Eltwise, binary and sum in PyTorch."""

from collections.abc import Callable, Mapping
from functools import partial

import torch

from primdesc.cases.peer import Call, Tensor, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.core.attributes import Eltwise
from primdesc.ops.elementwise import equivalents

_aten = torch.ops.aten

# What autograd runs, from diff_dst, the forward src or dst, alpha and beta.
_GRADIENTS: Mapping[str, Callable[[Tensor, Tensor, float, float], Tensor]] = {
    "abs": lambda g, x, a, b: g * x.sgn(),
    "clip": lambda g, x, a, b: torch.where((x > a) & (x <= b), g, 0),
    "clip_v2": _aten.hardtanh_backward,
    "clip_v2_dst": _aten.hardtanh_backward,
    "elu": lambda g, x, a, b: _aten.elu_backward(g, a, 1, 1, False, x),
    "elu_dst": lambda g, y, a, b: _aten.elu_backward(g, a, 1, 1, True, y),
    "exp": lambda g, x, a, b: g * x.exp(),
    "exp_dst": lambda g, y, a, b: g * y,
    "gelu_erf": lambda g, x, a, b: _aten.gelu_backward(g, x),
    "gelu_tanh": lambda g, x, a, b: _aten.gelu_backward(g, x, approximate="tanh"),
    "hardsigmoid": lambda g, x, a, b: _aten.hardsigmoid_backward(g, x),
    "hardswish": lambda g, x, a, b: _aten.hardswish_backward(g, x),
    "linear": lambda g, x, a, b: g * a,
    "log": lambda g, x, a, b: g / x,
    "logistic": lambda g, x, a, b: _aten.sigmoid_backward(g, x.sigmoid()),
    "logistic_dst": lambda g, y, a, b: _aten.sigmoid_backward(g, y),
    "mish": lambda g, x, a, b: _aten.mish_backward(g, x),
    "pow": lambda g, x, a, b: g * (a * b * x ** (b - 1)),
    "relu": lambda g, x, a, b: _aten.leaky_relu_backward(g, x, a, False),
    "relu_dst": lambda g, y, a, b: _aten.leaky_relu_backward(g, y, a, True),
    "soft_relu": lambda g, x, a, b: _aten.softplus_backward(g, x, a, 20),
    "sqrt": lambda g, x, a, b: g / (2 * x.sqrt()),
    "sqrt_dst": lambda g, y, a, b: g / (2 * y),
    "square": lambda g, x, a, b: g * (2 * x),
    "swish": lambda g, x, a, b: _aten.silu_backward(g, x if a == 1 else a * x),
    "tanh": lambda g, x, a, b: _aten.tanh_backward(g, x.tanh()),
    "tanh_dst": lambda g, y, a, b: _aten.tanh_backward(g, y),
}


def _function(problem: ShapeWithOptions) -> Eltwise:
    alpha, beta = (float(problem[name]) if problem[name] else None for name in ("alpha", "beta"))
    return Eltwise(problem["alg"].removesuffix("_dst"), alpha, beta)


def _weighted_sum(scales: list[float], first: Tensor, *others: Tensor) -> Tensor:
    total = first if scales[0] == 1 and others else first * scales[0]
    for scale, other in zip(scales[1:], others, strict=True):
        total = torch.add(total, other, alpha=scale)
    return total


def _forward(src: Tensor, algorithm: str, alpha: float, beta: float) -> Tensor:
    return equivalents.eltwise(torch, src, algorithm, alpha, beta)


def _binary(algorithm: str, *sources: Tensor) -> Tensor:
    return equivalents.binary(torch, algorithm, *sources)


def _backward(g: Tensor, x: Tensor, algorithm: str, alpha: float, beta: float) -> Tensor:
    return _GRADIENTS[algorithm](g, x, alpha, beta)


class _Elementwise(TorchPeer):
    def can_solve(self, problem: ShapeWithOptions) -> bool:
        if problem.driver != "eltwise":
            return True
        function = _function(problem)
        return not problem["alg"].startswith("hard") or function == Eltwise(function.algorithm)

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        sources = [tensors[f"src_{index}"] for index in range(len(tensors)) if f"src_{index}" in tensors]
        if problem.driver == "sum":
            return partial(_weighted_sum, [float(scale) for scale in problem["scales"].split(":")], *sources)
        if problem.driver == "binary":
            return partial(_binary, problem["alg"], *sources)
        function = _function(problem)
        if settings.is_forward:
            return partial(_forward, tensors["src"], function.algorithm.short, function.alpha, function.beta)
        data = tensors["dst" if problem["alg"].endswith("_dst") else "src"]
        return partial(_backward, tensors["diff_dst"], data, problem["alg"], function.alpha, function.beta)

    def exact_outputs(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Tensors:
        """Return PyTorch's result, or leave one to the reference that is bool, or has NaN, as a logarithm may."""
        outputs = super().exact_outputs(problem, settings, tensors)
        return outputs if all(each.is_floating_point() and each.isfinite().all() for each in outputs.values()) else {}


PEER = _Elementwise()
