"""`Formula`: arithmetic that is written with Python's operators, and becomes an `Expression`.

normalized = ((X - load(mean)) / (load(variance) + 1e-5).apply("sqrt")).expression
"""

from __future__ import annotations

from dataclasses import dataclass

from primdesc.ir.expression import Expression, Node
from primdesc.ir.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Formula:
    """An operation on other formulas. One that is used twice is computed once."""

    node: Node | None = None
    arguments: tuple[Formula, ...] = ()

    def apply(self, op: str, *others: Formula, alpha: float = 0.0, beta: float = 0.0) -> Formula:
        """Return `op(self, *others)`, for any operation of a `Node`."""
        return Formula(Node(op, alpha=alpha, beta=beta), (self, *others))

    def __add__(self, other: Formula | float) -> Formula:
        return self.apply("add", _formula(other))

    def __sub__(self, other: Formula | float) -> Formula:
        return self.apply("sub", _formula(other))

    def __mul__(self, other: Formula | float) -> Formula:
        return self.apply("mul", _formula(other))

    def __truediv__(self, other: Formula | float) -> Formula:
        return self.apply("div", _formula(other))

    @property
    def expression(self) -> Expression:
        """The same computation as a graph."""
        nodes: list[Node] = []
        numbers: dict[Formula, int] = {}

        def number(formula: Formula) -> int:
            if formula.node and formula not in numbers:
                arguments = tuple(map(number, formula.arguments))
                node = formula.node
                nodes.append(Node(node.op, arguments, node.tensor, node.alpha, node.beta))
                numbers[formula] = len(nodes)
            return numbers.get(formula, 0)

        result = number(self)
        return Expression(tuple(nodes), result)


X = Formula()  # the value that an expression starts from


def load(tensor: Tensor) -> Formula:
    """Return the element of a tensor."""
    return Formula(Node("load", tensor=tensor))


def constant(value: float) -> Formula:
    """Return a number."""
    return X.apply("constant", alpha=value)


def _formula(value: Formula | float) -> Formula:
    return value if isinstance(value, Formula) else constant(value)
