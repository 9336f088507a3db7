"""`Expression`: a graph of elementwise operations, such as the scales, bias and post-ops after a GEMM.

    silu = Expression((Node("logistic", (0,)), Node("mul", (0, 1))), result=2)   # x * sigmoid(x)
    bias_and_relu = step("add", bias) + step("relu")

Each engine lowers it in one place: cpu/expression.py and cuda/plan/expression.py.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.ir.tensor import Ints, Tensor

# The operations that have a cheaper form, whose relative error is below 2^-13.
_APPROXIMABLE = {"exp", "expm1", "log", "log1p", "pow", "sqrt", "rsqrt", "reciprocal", "div"}
_APPROXIMABLE |= {"elu", "erf", "gelu_erf", "soft_relu", "tanh"}
# The operations that add the relative errors of their first two arguments, at worst.
_KEEPING_ERROR = {"abs", "clip", "clip_v2", "div", "max", "min", "mul", "prelu", "relu", "select"}
_MAX_APPROXIMATE_POWER = 64  # it multiplies the error of a logarithm


class Node(NamedTuple):
    """One operation on earlier values, whose numbers are its `arguments`.

    | `op` | Arguments | Value |
    | --- | --- | --- |
    | `load` | | The element of `tensor`, which has the output's rank, and each dim the output's or 1 |
    | `store` | x | x, which it also writes to `tensor`. That has the output's dims, and no padding |
    | An eltwise algorithm, as in `gelu_erf` | x | That function, with `alpha` and `beta` |
    | A binary algorithm, as in `add` | x, y | That function. With `by_inverse`, `div` is `x * (1 / y)` |
    | `prelu` | x, y | `x if x > 0 else x * y` |
    | `sum` | x, y | `x + alpha * (y - beta)` |
    | `power` | x, y | `x ** y`. In s64, a negative power is rounded towards 0 |
    | `trunc_div`, `floor_div` | x, y | `x / y`, rounded towards 0 or downwards |
    | `fmod`, `remainder` | x, y | What those two leave: with the sign of x as in C, or of y as in Python |
    | `select` | x, y, condition | `x if condition != 0 else y` |
    | `erf`, `sin`, `cos`, `log1p`, `expm1`, `reciprocal`, `rsqrt`, `floor`, `ceil`, `trunc` | x | That function |
    | `sign` | x | -1, 0 or 1, or NaN for NaN |
    | `nonzero` | x | 1 if `x != 0`, else 0. On such values, `min`, `max` and `ne` are and, or and xor |
    | `wrap` | x | x as an integer of `alpha` bits, signed if `beta` is 1, would hold it. A float is rounded first |
    | `gelu_erf_slope`, `gelu_tanh_slope`, `mish_slope` | x | The derivative of that algorithm |
    | `constant` | x | `alpha`, whatever x is |

    A load of the output itself gives its old content. In s64, overflow wraps round, and all four divisions by 0 give 0.
    An engine may compute a node that is `approximate` to only 13 bits: see `Expression.rounded_to`.
    """

    op: str
    arguments: Ints = ()
    tensor: Tensor | None = None
    alpha: float = 0.0
    beta: float = 0.0
    by_inverse: bool = False
    approximate: bool = False


@dataclass(frozen=True)
class Expression:
    """A graph in which value 0 is a primitive's raw result, and value `i + 1` is that of `nodes[i]`.

    Any value may be used many times. Value `result` goes to the primitive's output, and each `store` node is one more
    output. The expression with no nodes is the identity, and tests false.
    """

    nodes: tuple[Node, ...] = ()
    result: int = 0

    @property
    def operands(self) -> list[Tensor]:
        """The tensor of each load, in order."""
        return [node.tensor for node in self.nodes if node.tensor and node.op == "load"]

    @property
    def stores(self) -> list[Tensor]:
        """The outputs beside the primitive's own."""
        return [node.tensor for node in self.nodes if node.tensor and node.op == "store"]

    @property
    def operations(self) -> list[Node]:
        """The nodes that compute something."""
        return [node for node in self.nodes if not node.tensor]

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Expression:
        """Return the same graph on other tensors, or on other views of them."""
        nodes = (node._replace(tensor=change(node.tensor)) if node.tensor else node for node in self.nodes)
        return Expression(tuple(nodes), self.result)

    def pick(self, axes: Sequence[int | None]) -> Expression:
        """Return the expression for an output that has been through `Tensor.pick(axes)`."""
        return self.with_tensors(lambda tensor: tensor.pick(axes))

    def rounded_to(self, dtype: DataType) -> Expression:
        """Return the expression for an output of this type, in which nodes are `approximate` where that cannot show.

        They are so on the way to a float of up to 16 bits or to an 8-bit integer, unless a later node could magnify
        their error, as a subtraction or a comparison does.
        """
        is_narrow = dtype.is_int8 or (dtype.itemsize <= 2 and not dtype.is_integral)
        if not is_narrow or _APPROXIMABLE.isdisjoint(node.op for node in self.nodes):
            return self
        nodes, precise = list(self.nodes), set[int]()
        for number, node in reversed(list(enumerate(self.nodes, start=1))):
            if number not in precise and _may_approximate(node, dtype, number == self.result):
                nodes[number - 1] = node._replace(approximate=True)
            keeps_error = node.op == "constant" or (number not in precise and node.op in _KEEPING_ERROR)
            precise.update(node.arguments[2:] if keeps_error else node.arguments)
        return Expression(tuple(nodes), self.result)

    def __add__(self, later: Expression) -> Expression:
        """Compose the two, so that `later` starts from this one's result."""
        if not (self.nodes and later.nodes):
            return later if later.nodes else self

        def renumbered(value: int) -> int:
            return value + len(self.nodes) if value else self.result

        nodes = (node._replace(arguments=tuple(map(renumbered, node.arguments))) for node in later.nodes)
        return Expression((*self.nodes, *nodes), renumbered(later.result))

    def __bool__(self) -> bool:
        return bool(self.nodes)


IDENTITY = Expression()


def _may_approximate(node: Node, dtype: DataType, is_result: bool) -> bool:
    """Return whether the node's cheaper form suits an output of this narrow type."""
    if node.op == "gelu_erf":  # its far tail is only as accurate as f16's subnormals
        return dtype.itemsize == 1 or (dtype == DataType.f16 and is_result)
    if node.op == "div":  # a quotient is often a tie of an 8-bit type, which must round to even
        return dtype.itemsize == 2 and not node.by_inverse
    return node.op in _APPROXIMABLE and (node.op != "pow" or 0 < abs(node.beta) <= _MAX_APPROXIMATE_POWER)


def step(
    op: str, operand: Tensor | None = None, alpha: float = 0.0, beta: float = 0.0, by_inverse: bool = False
) -> Expression:
    """Return the expression `op(x)`, or with an operand `op(x, operand)`."""
    if operand is None:
        return Expression((Node(op, (0,), None, alpha, beta),), result=1)
    return Expression((Node("load", tensor=operand), Node(op, (0, 1), None, alpha, beta, by_inverse)), result=2)
