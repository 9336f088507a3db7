"""The elementwise steps between a primitive's raw result and its output."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.cpu.chunks import Box
from primdesc.cpu.conversion import convert
from primdesc.cpu.erf import erf
from primdesc.cpu.tensors import View
from primdesc.ir.backend import Arguments
from primdesc.ir.expression import Step
from primdesc.ir.tensor import Tensor


def _logistic(x: Array) -> Any:
    small = np.exp(-np.abs(x))  # at most 1, so nothing overflows
    return np.where(x < 0, small, 1) / (1 + small)


def _soft_relu(x: Array, alpha: Any) -> Any:
    # log(1 + exp(z)) = max(z, 0) + log(1 + exp(-|z|)). Taking x for z / alpha survives an overflow of z itself.
    z = alpha * x
    return np.where(z > 0, x, 0) + np.log1p(np.exp(-np.abs(z))) / alpha


def _hardsigmoid(x: Array, alpha: Any, beta: Any) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


# Functions of (x, alpha, beta).
_ELTWISE: dict[str, Callable[[Array, Any, Any], Any]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: x / 2 * (1 + erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x, a, b: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x, a, b: x * _hardsigmoid(x, a, b),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: _logistic(x),
    "mish": lambda x, a, b: x * np.tanh(_soft_relu(x, 1)),
    "pow": lambda x, a, b: a * np.power(x, b),
    "relu": lambda x, a, b: np.maximum(x, 0) if a == 0 else np.where(x > 0, x, a * x),  # 0 * -inf would be NaN
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: _soft_relu(x, a),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: x * _logistic(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
}

# Functions of (x, operand).
_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
}


def _apply(step: Step, x: Array, operand: Array | None) -> Array:
    """One step, in the type of `x`. It never changes `x`, which may be the memory of an input."""
    alpha, beta = x.dtype.type(step.alpha), x.dtype.type(step.beta)
    if operand is None:
        result = _ELTWISE[step.op](x, alpha, beta)
    elif step.op == "sum":
        result = x + operand if (alpha, beta) == (1, 0) else x + alpha * (operand - beta)
    elif step.by_inverse:
        result = x * (1 / operand)
    else:
        result = _BINARY[step.op](x, operand)
    return np.asarray(result, x.dtype)  # comparisons give bools


class Chain:
    """Steps with their operands at their addresses."""

    def __init__(self, steps: Sequence[Step], arguments: Arguments) -> None:
        self._steps = [(step, View(step.operand, arguments) if step.operand else None) for step in steps]

    def on_box(self, x: Array, box: Box) -> Array:
        """Run the steps on the values of a box."""
        for step, operand in self._steps:
            x = _apply(step, x, operand.read_broadcast(box, x.dtype) if operand else None)
        return x

    def on_gathered(self, x: Array, index: Sequence[Array]) -> Array:
        """Run the steps on values that were gathered from `index`."""
        for step, operand in self._steps:
            x = _apply(step, x, operand.gather_broadcast(index, x.dtype) if operand else None)
        return x


class Output(View):
    """A tensor that takes raw results.

    Store each box once, when it is complete: an operand may be this very memory, and must show its old content.
    """

    def __init__(self, tensor: Tensor, arguments: Arguments, math: DataType, steps: Sequence[Step] = ()) -> None:
        super().__init__(tensor, arguments)
        self._math = math.numpy
        self._chain = Chain(steps, arguments)

    def store(self, box: Box, raw: Array) -> None:
        """Round `raw` to the math type, run the steps, round to the tensor's type, and write."""
        values = self._chain.on_box(raw.astype(self._math, copy=False), box)
        self.write(box, convert(values, self.tensor.dtype))
