"""The canonical form of PReLU, as a copy with an expression and, for diff_weights, a sum."""

import math
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import Expression, Node, step
from primdesc.ir.problem import CopyProblem, Problem, math_type
from primdesc.ir.tensor import Tensor
from primdesc.ops.reduction.problem import ReductionProblem


@dataclass(frozen=True)
class PreluProblem(Problem):
    """The forward pass, whose `output` is dst, or with the last two fields the backward one, whose is diff_src."""

    src: Tensor
    weights: Tensor
    output: Tensor
    diff_dst: Tensor | None = None
    diff_weights: Tensor | None = None

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that are written."""
        return (self.output, self.diff_weights) if self.diff_weights else (self.output,)

    @property
    def copy(self) -> CopyProblem:
        """The copy of src that gives `output`."""
        if self.diff_dst:
            expression = _one_where_positive_else(self.weights) + step("mul", self.diff_dst.broadcast())
        else:
            expression = step("prelu", self.weights.broadcast())
        if self.output.dtype.is_fp8:  # a copy would not saturate
            expression += step("clip", None, *self.output.dtype.limits)
        return WideCopy(self.src, self.output, expression)

    @property
    def weights_sum(self) -> ReductionProblem | None:
        """The sum over src that gives diff_weights. The forward pass has none."""
        if not (self.diff_dst and self.diff_weights):
            return None
        factor = _one_where_positive_else(self.diff_dst)
        negative_part = Node("clip", (0,), alpha=-math.inf, beta=0)
        product = Node("mul", (factor.result, factor.result + 1))
        terms = Expression((*factor.nodes, negative_part, product), factor.result + 2)
        axes = tuple(axis for axis, dim in enumerate(self.weights.dims) if dim == 1)
        return _SumOfTerms("sum", axes, self.src, self.diff_weights, p=0, eps=0, terms=terms)

    @property
    def flops(self) -> int:
        """The operations: a product for each element, and for diff_weights another and a sum."""
        return self.src.size * (3 if self.diff_dst else 1)


class WideCopy(CopyProblem):
    """A copy that computes in a type that holds its operands too."""

    @property
    def math(self) -> DataType:
        """The type of the values between the two tensors."""
        return math_type(self.input, self.output, *self.expression.operands)


@dataclass(frozen=True, kw_only=True)
class _SumOfTerms(ReductionProblem):
    """A sum in f64 of an expression of each element."""

    terms: Expression

    @property
    def prologue(self) -> Expression:
        return self.terms

    @property
    def accumulator(self) -> DataType:
        return DataType.f64


def _one_where_positive_else(operand: Tensor) -> Expression:
    """Return `1 if x > 0 else operand`. Multiplying by a mask instead would spread an operand's infinities."""
    nodes = (
        Node("linear", (0,), alpha=-1),
        Node("gt", (0, 1)),  # x > -x
        Node("linear", (2,), alpha=2, beta=-1),  # 1 or -1
        Node("load", tensor=operand.broadcast()),
        Node("prelu", (3, 4)),  # 1 or -operand
        Node("mul", (3, 5)),
    )
    return Expression(nodes, result=len(nodes))
