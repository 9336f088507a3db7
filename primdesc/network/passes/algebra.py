"""Reading elementwise nodes as algebra, so that a pass finds a formula however it is spelled."""

import itertools
from collections.abc import Sequence

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.network.graph import Node

_DEPTH = 6  # of nodes that one formula may span, which keeps a pass linear in the size of the network
_NEAR = {DataType.bf16: 2**-6, DataType.f16: 2**-9, DataType.f32: 1e-6, DataType.f64: 1e-14}  # as relative errors


def uncast(node: Node) -> Node:
    """Return the value before any conversions between floating-point types of 16 bits or more."""
    while node.op == "convert" and is_float(node) and is_float(node.src):
        node = node.src
    return node


def is_float(node: Node) -> bool:
    """Return whether the value has a floating-point type of 16 bits or more."""
    return not (node.dtype.is_integral or node.dtype.is_fp8)


def as_product(node: Node, depth: int = _DEPTH) -> tuple[float, list[Node]]:
    """Return a number and the values whose product with it is the node."""
    node = uncast(node)
    if node.number is not None:
        return node.number, []
    if not (depth and is_float(node)):
        return 1.0, [node]
    if node.op in ("mul", "square"):
        a, first = as_product(node.src, depth - 1)
        b, second = as_product(node.inputs["src_1"], depth - 1) if node.op == "mul" else (a, first)
        return a * b, first + second
    if node.op == "div" and (divisor := node.inputs["src_1"].number):
        number, factors = as_product(node.src, depth - 1)
        return number / divisor, factors
    return 1.0, [node]


def as_scaled(node: Node) -> tuple[float, Node]:
    """Return a number and a value of the same shape whose product is the node."""
    number, factors = as_product(node)
    return (number, factors[0]) if len(factors) == 1 and factors[0].shape == node.shape else (1.0, uncast(node))


def as_shifted(node: Node) -> tuple[float, Node]:
    """Return a number and a value whose sum is the node."""
    node = uncast(node)
    for shift, value in itertools.permutations(node.inputs.values()) if node.op == "add" else ():
        if shift.number is not None:
            return shift.number, value
    return 0.0, node


def as_polynomial(node: Node, x: Node, depth: int = _DEPTH) -> np.ndarray | None:
    """Return the coefficients of the node as a polynomial in `x`, the lowest first, or None if it is not one."""
    number, factors = (1.0, [x]) if uncast(node) is x else as_product(node)
    total = np.array([number])
    for factor in factors:
        if factor is x:
            total = np.append(0, total)
            continue
        terms = [as_polynomial(term, x, depth - 1) for term in factor.inputs.values() if depth and factor.op == "add"]
        if not terms or terms[0] is None or terms[1] is None:
            return None
        total = np.convolve(total, np.polynomial.polynomial.polyadd(terms[0], terms[1]))
    return total


def are_near(found: Sequence[float] | np.ndarray | None, wanted: Sequence[float], like: Node) -> bool:
    """Return whether numbers are those wanted, as far as a few roundings to the type of `like` can tell."""
    return (
        found is not None and len(found) == len(wanted) and np.allclose(found, wanted, rtol=_NEAR[like.dtype], atol=0)
    )
