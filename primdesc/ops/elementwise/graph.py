"""Writing an `Expression` as a formula.

graph = Graph(src)
x = graph.read(src)
silu = graph.expression(x * x.apply("logistic"))
"""

from __future__ import annotations

from dataclasses import dataclass

from primdesc.ir.expression import Expression, Node
from primdesc.ir.tensor import Tensor


class Graph:
    """The nodes of an expression whose value 0 is the element of `input`."""

    def __init__(self, input: Tensor) -> None:
        self.input = input
        self._nodes: list[Node] = []

    def append(self, node: Node) -> Value:
        """Add a node, and return its value."""
        self._nodes.append(node)
        return Value(self, len(self._nodes))

    def read(self, tensor: Tensor) -> Value:
        """Return the element of a tensor, each of whose dims is the output's or 1."""
        return Value(self, 0) if tensor == self.input else self.append(Node("load", tensor=tensor.broadcast()))

    def expression(self, result: Value) -> Expression:
        """Return the expression that computes `result`."""
        return Expression(tuple(self._nodes), result.number)


@dataclass(frozen=True)
class Value:
    """A value of a graph. Its arithmetic and its comparisons, which give 1 or 0, add nodes there."""

    graph: Graph
    number: int

    def apply(self, op: str, alpha: float = 0.0, beta: float = 0.0) -> Value:
        """Return an eltwise function of this value."""
        return self.graph.append(Node(op, (self.number,), None, alpha, beta))

    def combine(self, op: str, *others: Value | float) -> Value:
        """Return an operation on this value and others."""
        return self.graph.append(Node(op, (self.number, *(self.lift(other).number for other in others))))

    def lift(self, other: Value | float) -> Value:
        """Return a value as it is, and a number as a constant of this graph."""
        return other if isinstance(other, Value) else self.apply("constant", other)

    def where(self, condition: Value, otherwise: Value | float) -> Value:
        """Return this value where the condition holds, and the other elsewhere."""
        return self.combine("select", otherwise, condition)

    def __add__(self, other: Value | float) -> Value:
        return self.combine("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.combine("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.apply("linear", -1, other)

    def __mul__(self, other: Value | float) -> Value:
        return self.combine("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.combine("div", other)

    def __gt__(self, other: float) -> Value:
        return self.combine("gt", other)

    def __lt__(self, other: float) -> Value:
        return self.combine("lt", other)

    def __le__(self, other: float) -> Value:
        return self.combine("le", other)
