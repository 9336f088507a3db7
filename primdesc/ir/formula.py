"""`Value`: arithmetic that is written with Python's operators, and becomes an `Expression`.

normalized = ((X - load(mean)) / (load(variance) + 1e-5).apply("sqrt")).expression
"""

from __future__ import annotations

import itertools

from primdesc.ir.expression import Expression, Node
from primdesc.ir.tensor import Tensor

_SERIALS = itertools.count()


class Value:
    """An operation on other values. One that is used twice is computed once. Comparisons give 1 or 0."""

    def __init__(self, node: Node | None = None, arguments: tuple[Value, ...] = ()) -> None:
        self.node, self.arguments = node, arguments
        self.serial = next(_SERIALS)  # nodes keep the order in which they were written

    @property
    def expression(self) -> Expression:
        """The graph that computes this value."""
        needed, pending = dict[Value, Node](), [self]
        while pending:
            value = pending.pop()
            if value.node and value not in needed:
                needed[value] = value.node
                pending += value.arguments
        numbers, nodes = {X: 0}, []
        for value in sorted(needed, key=lambda value: value.serial):
            node, arguments = needed[value], tuple([numbers[each] for each in value.arguments])
            nodes.append(Node(node.op, arguments, node.tensor, node.alpha, node.beta))
            numbers[value] = len(nodes)
        return Expression(tuple(nodes), numbers[self])

    def apply(self, op: str, alpha: float = 0.0, beta: float = 0.0) -> Value:
        """Return an eltwise function of this value."""
        return Value(Node(op, alpha=alpha, beta=beta), (self,))

    def combine(self, op: str, *others: Value | float) -> Value:
        """Return an operation on this value and others."""
        return Value(Node(op), (self, *map(as_value, others)))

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


X = Value()  # the value that an expression starts from


def load(tensor: Tensor) -> Value:
    """Return the element of a tensor."""
    return Value(Node("load", tensor=tensor))


def read(tensor: Tensor, input: Tensor) -> Value:
    """Return the element of a tensor that may broadcast, in an expression that starts from the element of `input`."""
    return X if tensor == input else load(tensor.broadcast())


def as_value(value: Value | float) -> Value:
    """Return a value as it is, and a number as a constant."""
    return value if isinstance(value, Value) else X.apply("constant", value)
