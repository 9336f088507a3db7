"""Elementwise nodes: making them, the type of their arithmetic, and writing several as one `Expression`."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.errors import InvalidArgumentError
from primdesc.ir import expression as ir
from primdesc.ir.tensor import Tensor
from primdesc.network import views
from primdesc.network.graph import Node

_INPUTS = ("src", "src_1", "src_2")
_NEED_F64 = (DataType.f64, DataType.s64, DataType.s32)
_MAY_OVERFLOW = ("add", "sub", "mul", "linear", "abs", "square", "power", "floor_div", "trunc_div")

_broadcast_shape = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def apply(op: str, *operands: Node, dtype: DataType | None = None, alpha: float = 0, beta: float = 0) -> Node:
    """Return an operation of `Expression` on operands that broadcast as NumPy's do. Integers wrap round.

    The operands may have any types, and the result has that of the first unless `dtype` is given.
    """
    dtype = dtype or operands[0].dtype
    try:
        shape = _broadcast_shape(*[operand.shape for operand in operands])
    except ValueError:
        shapes = " and ".join(str(operand.shape) for operand in operands)
        raise InvalidArgumentError(f"the operands of {op} have shapes {shapes}; expected them to broadcast") from None
    inputs = {name: views.with_rank(operand, len(shape)) for name, operand in zip(_INPUTS, operands, strict=False)}
    parameters = {name: value for name, value in (("alpha", alpha), ("beta", beta)) if value}
    node = Node(op, inputs, shape, dtype, parameters)
    if op in _MAY_OVERFLOW and math_of(node) == DataType.s64:
        return cast(node.but(dtype=DataType.s64), dtype)
    return node


def cast(node: Node, dtype: DataType) -> Node:
    """Return the value in another type, as NumPy and PyTorch cast: floats are truncated, and integers wrap round."""
    if dtype == node.dtype:
        return node
    if dtype == DataType.bool:
        return apply("nonzero", node, dtype=dtype)
    if dtype.is_integer and not node.dtype.is_integral:
        return cast(apply("convert", apply("trunc", node), dtype=DataType.s64), dtype)
    if dtype.is_integer and not _holds(dtype, node.dtype):
        return apply("wrap", node, dtype=dtype, alpha=8 * dtype.itemsize, beta=int(dtype.limits[0] < 0))
    return apply("convert", node, dtype=dtype)


def math_of(node: Node) -> DataType:
    """Return the type in which an elementwise node is computed: s64 for integers, and else f32 if that holds all."""
    return _math_of(node.dtype, *[source.dtype for source in node.inputs.values()])


@functools.cache
def _math_of(*dtypes: DataType) -> DataType:
    types = set(dtypes)
    if all(dtype.is_integral for dtype in types) and types != {DataType.bool}:
        return DataType.s64
    return DataType.f32 if types.isdisjoint(_NEED_F64) else DataType.f64


def needs_store(node: Node) -> bool:
    """Return whether the node's value is right only once it has been stored in its type.

    The rounding of floating-point arithmetic does not count, as the value is only more exact without it.
    """
    if node.op == "convert":
        return not _holds(node.dtype, node.src.dtype)
    is_exact = node.is_elementwise and (node.dtype == DataType.bool or math_of(node) == DataType.s64)
    return not is_exact and (node.dtype.is_fp8 or node.dtype.is_integral)


def _holds(wide: DataType, narrow: DataType) -> bool:
    """Return whether each value of one type is a value of the other. NumPy wrongly says that fp8 holds the bytes."""
    return not wide.is_fp8 and bool(np.can_cast(narrow.numpy, wide.numpy))


def expression_of(first: Node, nodes: Sequence[Node], tensor_of: Callable[[Node], Tensor]) -> ir.Expression:
    """Return the expression that computes the last of `nodes`, in which value 0 is `first`.

    Any other input from outside is a number, or else is loaded from `tensor_of(input)`.
    """
    steps: list[ir.Node] = []
    values = {first: 0}

    def value_of(node: Node) -> int:
        if node not in values:
            if node.number is None:
                steps.append(ir.Node("load", tensor=tensor_of(node)))
            else:
                steps.append(ir.Node("constant", (0,), alpha=node.number))
            values[node] = len(steps)
        return values[node]

    for node in nodes:
        arguments = tuple(map(value_of, node.inputs.values()))
        if node.op != "convert":
            steps.append(ir.Node(node.op, arguments, **node.parameters))
        values[node] = arguments[0] if node.op == "convert" else len(steps)
    return ir.Expression(tuple(steps), values[nodes[-1]] if nodes else 0)
