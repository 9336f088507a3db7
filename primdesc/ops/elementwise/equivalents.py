"""The algorithms in PyTorch, for the calls that it has to see and for the benchmark's peer."""

from collections.abc import Callable, Mapping
from typing import Any

from primdesc.calls.libraries import Array

_SOFTPLUS_THRESHOLD = 40  # from where on the function is linear even in f64

# Functions of (torch, x, alpha, beta). PyTorch's hardsigmoid and hardswish have only the usual alpha and beta.
_ELTWISE: Mapping[str, Callable[[Any, Array, Any, Any], Array]] = {
    "clip": lambda torch, x, a, b: torch.clamp(x, a, b),
    "clip_v2": lambda torch, x, a, b: torch.nn.functional.hardtanh(x, a, b),
    "elu": lambda torch, x, a, b: torch.nn.functional.elu(x, a),
    "gelu_erf": lambda torch, x, a, b: torch.nn.functional.gelu(x),
    "gelu_tanh": lambda torch, x, a, b: torch.nn.functional.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda torch, x, a, b: torch.nn.functional.hardsigmoid(x),
    "hardswish": lambda torch, x, a, b: torch.nn.functional.hardswish(x),
    "linear": lambda torch, x, a, b: a * x + b,
    "logistic": lambda torch, x, a, b: torch.sigmoid(x),
    "mish": lambda torch, x, a, b: torch.nn.functional.mish(x),
    "pow": lambda torch, x, a, b: x**b if a == 1 else a * x**b,
    "relu": lambda torch, x, a, b: torch.nn.functional.leaky_relu(x, a) if a else torch.relu(x),
    "soft_relu": lambda torch, x, a, b: torch.nn.functional.softplus(x, a, _SOFTPLUS_THRESHOLD),
    "swish": lambda torch, x, a, b: torch.nn.functional.silu(x) if a == 1 else x * torch.sigmoid(a * x),
}
_BINARY_NAMES = {"max": "maximum", "min": "minimum"}


def eltwise(torch: Any, x: Array, algorithm: str, alpha: float | None, beta: float | None) -> Array:
    """Compute an eltwise algorithm, given by its short name."""
    return _ELTWISE[algorithm](torch, x, alpha, beta) if algorithm in _ELTWISE else getattr(torch, algorithm)(x)


def binary(torch: Any, algorithm: str, x: Array, y: Array, condition: Array = None) -> Array:
    """Compute a binary algorithm, given by its short name."""
    if algorithm == "select":
        return torch.where(condition != 0, x, y)
    return getattr(torch, _BINARY_NAMES.get(algorithm, algorithm))(x, y)
