"""An expression in NumPy, over a box of elements at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.cpu.chunks import Box
from primdesc.cpu.tensors import View, convert
from primdesc.ir.backend import Arguments
from primdesc.ir.expression import IDENTITY, Expression, Node
from primdesc.ir.tensor import Tensor

# The table of erf.
_NODES_PER_UNIT = 128  # a power of two, so that the distance to a node is exact
_LIMIT = 6  # from here on, erf rounds to 1 in f64
# A node is at most 1/256 away. The first term left out is then below 1e-10 for f32, and 1e-18 for f64.
_DEGREE_BY_ITEMSIZE = {4: 3, 8: 6}

_GELU_LINEAR, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_SATURATION = 30  # beyond this, the slopes of GELU and mish are as good as constant


@functools.cache
def _coefficients(dtype: np.dtype[np.generic]) -> Array:
    """Return a table whose row `n` holds the nth derivative over n!, at each node."""
    nodes = np.arange(_LIMIT * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    rows = [np.array([math.erf(node) for node in nodes]), 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)]
    for n in range(2, _DEGREE_BY_ITEMSIZE[dtype.itemsize] + 1):  # from erf'' = -2 x erf'
        rows.append(-2 * (nodes * rows[n - 1] + (n - 2) / (n - 1) * rows[n - 2]) / n)
    return np.array(rows, dtype)


def erf(x: Array) -> Array:
    """Return erf, which NumPy lacks, to about one ulp: a short Taylor series around the nearest node of a table."""
    magnitude = np.minimum(np.abs(x), _LIMIT)
    nearest = np.rint(magnitude * _NODES_PER_UNIT)
    distance = magnitude - nearest / _NODES_PER_UNIT
    node = nearest.astype(np.intp)
    total = np.zeros_like(x)
    for row in _coefficients(x.dtype)[::-1]:
        total *= distance
        total += row.take(node, mode="clip")  # NaN has no node, and reaches the result through `distance`
    return np.copysign(total, x, out=total)


def _logistic(x: Array) -> Any:
    small = np.exp(-np.abs(x))  # at most 1, so nothing overflows
    return np.where(x < 0, small, 1) / (1 + small)


def _soft_relu(x: Array, alpha: Any) -> Any:
    # log(1 + exp(z)) = max(z, 0) + log(1 + exp(-|z|)). Taking x for z / alpha survives an overflow of z itself.
    z = alpha * x
    return np.where(z > 0, x, 0) + np.log1p(np.exp(-np.abs(z))) / alpha


def _hardsigmoid(x: Array, alpha: Any, beta: Any) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def _gelu_erf_slope(x: Array) -> Any:
    z = np.clip(x, -_SATURATION, _SATURATION) * math.sqrt(0.5)
    return (1 + erf(z)) / 2 + z * np.exp(-z * z) / math.sqrt(math.pi)


def _gelu_tanh_slope(x: Array) -> Any:
    x = np.clip(x, -_SATURATION, _SATURATION)
    z = _GELU_LINEAR * x * (1 + _GELU_CUBIC * x * x)
    return _logistic(z) * (1 + _logistic(-z) * _GELU_LINEAR * x * (1 + 3 * _GELU_CUBIC * x * x))


def _mish_slope(x: Array) -> Any:
    gate = np.tanh(_soft_relu(x, 1))
    return gate + (1 - gate * gate) * np.minimum(x, _SATURATION) * _logistic(x)


def _whole(rounding: Callable[[Array], Any]) -> Callable[[Array, Any, Any], Any]:
    """Return a rounding that leaves integers alone, which NumPy might pass through f64."""
    return lambda x, a, b: x if x.dtype.kind == "i" else rounding(x)


def _wrap(x: Array, bits: Any, is_signed: Any) -> Any:
    dropped = 64 - int(bits)
    top = convert(x, DataType.s64) << dropped
    return (top if is_signed else top.view(np.uint64)) >> dropped


def _trunc_div(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype.kind == "i" else np.trunc(x / y)


def _power(x: Array, y: Any) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


# Functions of (x, alpha, beta).
_ELTWISE: dict[str, Callable[[Array, Any, Any], Any]] = {
    "abs": lambda x, a, b: np.abs(x),
    "ceil": _whole(np.ceil),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "constant": lambda x, a, b: np.full((1,) * x.ndim, a),
    "cos": lambda x, a, b: np.cos(x),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "erf": lambda x, a, b: erf(x),
    "exp": lambda x, a, b: np.exp(x),
    "expm1": lambda x, a, b: np.expm1(x),
    "floor": _whole(np.floor),
    "gelu_erf": lambda x, a, b: x / 2 * (1 + erf(x * math.sqrt(0.5))),
    "gelu_erf_slope": lambda x, a, b: _gelu_erf_slope(x),
    "gelu_tanh": lambda x, a, b: x * _logistic(_GELU_LINEAR * (x + _GELU_CUBIC * x * x * x)),
    "gelu_tanh_slope": lambda x, a, b: _gelu_tanh_slope(x),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x, a, b: x * _hardsigmoid(x, a, b),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "log1p": lambda x, a, b: np.log1p(x),
    "logistic": lambda x, a, b: _logistic(x),
    "mish": lambda x, a, b: x * np.tanh(_soft_relu(x, 1)),
    "mish_slope": lambda x, a, b: _mish_slope(x),
    "nonzero": lambda x, a, b: x != 0,
    "pow": lambda x, a, b: a * _power(x, b),
    "reciprocal": lambda x, a, b: 1 / x,
    "relu": lambda x, a, b: np.maximum(x, 0) if a == 0 else np.where(x > 0, x, a * x),  # 0 * -inf would be NaN
    "round": _whole(np.rint),
    "rsqrt": lambda x, a, b: 1 / np.sqrt(x),
    "sign": lambda x, a, b: np.sign(x),
    "sin": lambda x, a, b: np.sin(x),
    "soft_relu": lambda x, a, b: _soft_relu(x, a),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: x * _logistic(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
    "trunc": _whole(np.trunc),
    "wrap": _wrap,
}

# Functions of (x, operand).
_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "trunc_div": _trunc_div,
    "floor_div": np.floor_divide,
    "fmod": np.fmod,
    "remainder": np.remainder,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "power": _power,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
}


def _apply(node: Node, x: Array, y: Array | None = None, condition: Array | None = None) -> Any:
    """Compute one operation in the type of `x`. It never changes an argument, which may be the memory of an input."""
    alpha, beta = x.dtype.type(node.alpha), x.dtype.type(node.beta)
    if y is None:
        return _ELTWISE[node.op](x, alpha, beta)
    if condition is not None:
        return np.where(condition != 0, x, y)
    if node.op == "sum":
        return x + y if (alpha, beta) == (1, 0) else x + alpha * (y - beta)
    return x * (1 / y) if node.by_inverse else _BINARY[node.op](x, y)


class Evaluator:
    """An expression whose tensors have addresses."""

    def __init__(self, expression: Expression, arguments: Arguments) -> None:
        self._expression = expression
        self._views = {node.tensor: View(node.tensor, arguments) for node in expression.nodes if node.tensor}
        self._last_reader = {value: i for i, node in enumerate(expression.nodes, 1) for value in node.arguments}
        self._last_reader[expression.result] = 0

    def __call__(self, x: Array, where: Sequence[Any]) -> Array:
        """Return the result for the values of a box, which is also written to other outputs, or of gathered indices."""
        values = {0: x}
        for number, node in enumerate(self._expression.nodes, start=1):
            arguments = [values[value] for value in node.arguments]
            if not node.tensor:
                result = _apply(node, *arguments)
            elif node.op == "load":
                result = self._views[node.tensor].read_broadcast(where, x.dtype)
            else:
                result = arguments[0]
                stored = convert(np.broadcast_to(result, x.shape), node.tensor.dtype)
                self._views[node.tensor].write(tuple(where), stored)
            # Each value is dropped after its last use, so that a long chain stays small.
            values = {value: array for value, array in values.items() if self._last_reader.get(value) != number}
            values[number] = np.asarray(result, x.dtype)  # comparisons give bools
        last = values[self._expression.result]
        return last if last.shape == x.shape else np.broadcast_to(last, x.shape)


class Output(View):
    """A tensor that takes raw results.

    Store each box once, when it is complete: an operand may be this very memory, and must show its old content.
    """

    def __init__(self, tensor: Tensor, arguments: Arguments, math: DataType, expression: Expression = IDENTITY) -> None:
        super().__init__(tensor, arguments)
        self._math = math.numpy
        self._evaluate = Evaluator(expression, arguments)

    def store(self, box: Box, raw: Array) -> None:
        """Round `raw` to the math type, evaluate the expression, round to the tensor's type, and write."""
        values = self._evaluate(raw.astype(self._math, copy=False), box)
        self.write(box, convert(values, self.tensor.dtype))
