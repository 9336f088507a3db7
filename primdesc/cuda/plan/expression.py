"""An expression as C++: one generated function, and the members of `Params` that it reads."""

import struct
from collections.abc import Callable
from math import isnan
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.expression import Expression, Node
from primdesc.ir.tensor import Tensor


class Lowered(NamedTuple):
    """A function and its params. Only the graph and its tensors' types are compiled in, and not alpha or beta."""

    function: str
    params: dict[str, Field]


def may_be_number(operand: Tensor) -> bool:
    """Return whether the caller may pass a Python number for the operand."""
    return operand.size == 1 and operand.name.endswith(("_scale", "_zero_point"))


def any_operand(operand: Tensor) -> Field:
    """Return the member of `Params` for an operand that is read by its index."""
    return fields.scalar(operand) if may_be_number(operand) else fields.tensor(operand)


def lower(
    expression: Expression,
    math: DataType,
    name: str = "evaluate",
    operand_field: Callable[[Tensor], Field] = any_operand,
) -> Lowered:
    """Generate `T name(params, T x, at)`, where `at` is whatever the operands' `read` takes.

    A store writes at `at`, so only a kernel that passes each element's index exactly once can have one.
    """
    params, lines = {}, [f"template <typename T, typename At> DEVICE T {name}(const Params& p, T v0, const At& at) {{"]
    for number, node in enumerate(expression.nodes, start=1):
        member, arguments = f"{name}{number}", [f"v{value}" for value in node.arguments]
        if node.tensor and node.op == "load":
            params[member] = operand_field(node.tensor)
            value = f"p.{member}.template read<T>(at)"
        elif node.tensor:
            params[member] = fields.tensor(node.tensor)
            lines.append(f"  p.{member}.write(at, {arguments[0]});")
            value = arguments[0]
        else:
            function = function_of(node, math)
            if len(arguments) == 1 or function == "sum":
                params[f"{member}_alpha"] = _number(node.alpha, math)
                params[f"{member}_beta"] = _number(node.beta, math)
                arguments += [f"p.{member}_alpha", f"p.{member}_beta"]
            value = f"op::{function}({', '.join(arguments)})"
        lines.append(f"  const T v{number} = {value};")
    return Lowered("\n".join([*lines, f"  return v{expression.result};", "}"]), params)


def function_of(node: Node, math: DataType) -> str:
    """Name the node's function in common/functions.cuh. Some common values of alpha and beta have a cheaper one."""
    if node.by_inverse:
        return "mul_by_inverse"
    if node.op == "relu" and node.alpha != 0:
        return "leaky_relu"
    if node.op == "pow" and node.beta in (1, 2, 3):
        return f"small_pow<{int(node.beta)}>"
    if node.approximate and math == DataType.f32:
        return f"approximate::{node.op}"
    return "add" if (node.op, node.alpha, node.beta) == ("sum", 1, 0) else node.op


def _number(value: float, math: DataType) -> Field:
    """Return the member for an alpha or a beta. That of a `constant` may be NaN."""
    if math == DataType.f32 and isnan(value):
        return Field("f32", struct.pack("f", value), 4)
    return fields.number(value, math)
