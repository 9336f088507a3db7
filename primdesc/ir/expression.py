"""`Expression`: a graph of elementwise operations, such as the scales, bias and post-ops after a GEMM.

    silu = Expression((Node("logistic", (0,)), Node("mul", (0, 1))), result=2)   # x * sigmoid(x)
    bias_and_relu = step("add", bias) + step("relu")

Each engine lowers it in one place: cpu/expression.py and cuda/plan/expression.py.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from primdesc.ir.tensor import Ints, Tensor


@dataclass(frozen=True)
class Node:
    """One operation on earlier values, whose numbers are its `arguments`.

    | `op` | Arguments | Value |
    | --- | --- | --- |
    | `load` | | The element of `tensor`, which has the output's rank, and each dim the output's or 1 |
    | `store` | x | x, which it also writes to `tensor`. That has the output's dims, and no padding |
    | An eltwise algorithm, as in `gelu_erf` | x | That function, with `alpha` and `beta` |
    | A binary algorithm, as in `add` | x, y | That function. With `by_inverse`, `div` is `x * (1 / y)` |
    | `prelu` | x, y | `x if x > 0 else x * y` |
    | `sum` | x, y | `x + alpha * (y - beta)` |
    | `power` | x, y | `x ** y` |
    | `select` | x, y, condition | `x if condition != 0 else y` |
    | `erf` | x | The error function |
    | `constant` | x | `alpha`, whatever x is |

    A load of the output itself gives its old content.
    """

    op: str
    arguments: Ints = ()
    tensor: Tensor | None = None
    alpha: float = 0.0
    beta: float = 0.0
    by_inverse: bool = False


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
        nodes = (replace(node, tensor=change(node.tensor)) if node.tensor else node for node in self.nodes)
        return Expression(tuple(nodes), self.result)

    def pick(self, axes: Sequence[int | None]) -> Expression:
        """Return the expression for an output that has been through `Tensor.pick(axes)`."""
        return self.with_tensors(lambda tensor: tensor.pick(axes))

    def __add__(self, later: Expression) -> Expression:
        """Compose the two, so that `later` starts from this one's result."""

        def renumbered(value: int) -> int:
            return value + len(self.nodes) if value else self.result

        nodes = (replace(node, arguments=tuple(map(renumbered, node.arguments))) for node in later.nodes)
        return Expression((*self.nodes, *nodes), renumbered(later.result))

    def __bool__(self) -> bool:
        return bool(self.nodes)


IDENTITY = Expression()


def step(
    op: str, operand: Tensor | None = None, alpha: float = 0.0, beta: float = 0.0, by_inverse: bool = False
) -> Expression:
    """Return the expression `op(x)`, or with an operand `op(x, operand)`."""
    if operand is None:
        return Expression((Node(op, (0,), None, alpha, beta),), result=1)
    return Expression((Node("load", tensor=operand), Node(op, (0, 1), None, alpha, beta, by_inverse)), result=2)
