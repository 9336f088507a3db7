"""A chain of steps as C++: one generated function, and the members of `Params` that it reads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.expression import Step
from primdesc.ir.tensor import Tensor


class Chain(NamedTuple):
    """Only the order of the steps and their operands' types are compiled in; alpha and beta are run-time values."""

    function: str
    params: dict[str, Field]


def may_be_number(operand: Tensor) -> bool:
    """Whether the caller may pass a Python number for it."""
    return operand.size == 1 and operand.name.endswith(("_scale", "_zero_point"))


def any_operand(operand: Tensor) -> Field:
    """The member for an operand that is read by its index."""
    return fields.scalar(operand) if may_be_number(operand) else fields.tensor(operand)


def chain(
    steps: Sequence[Step], math: DataType, name: str = "steps", operand_field: Callable[[Tensor], Field] = any_operand
) -> Chain:
    """`T apply_<name>(params, T x, at)`, where `at` is whatever the operands' `read` takes."""
    params, lines = {}, []
    for index, step in enumerate(steps):
        prefix, arguments = f"{name}{index}_", ["x"]
        if step.operand:
            params[prefix + "operand"] = operand_field(step.operand)
            arguments.append(f"p.{prefix}operand.template read<T>(at)")
        if step.operand and _function(step) != "sum":
            arguments += ["T(0)", "T(0)"]
        else:
            params[prefix + "alpha"] = fields.number(step.alpha, math)
            params[prefix + "beta"] = fields.number(step.beta, math)
            arguments += [f"p.{prefix}alpha", f"p.{prefix}beta"]
        lines.append(f"  x = step::{_function(step)}({', '.join(arguments)});")
    head = f"template <typename T, typename At> DEVICE T apply_{name}(const Params& p, T x, const At& at) {{"
    return Chain("\n".join([head, *lines, "  return x;", "}"]), params)


def _function(step: Step) -> str:
    """The name in common/functions.cuh. The two commonest steps have a cheaper form."""
    if step.by_inverse:
        return "mul_by_inverse"
    if step.op == "relu" and step.alpha != 0:
        return "leaky_relu"
    return "add" if (step.op, step.alpha, step.beta) == ("sum", 1, 0) else step.op
