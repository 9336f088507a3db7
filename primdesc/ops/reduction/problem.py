"""The canonical form of a reduction."""

import math
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import IDENTITY, Expression, step
from primdesc.ir.problem import Problem, math_type
from primdesc.ir.tensor import Ints, Tensor


@dataclass(frozen=True)
class ReductionProblem(Problem):
    """One result for each row of `input`, which is its elements along `axes`. `output` has 1 on those axes.

    Each algorithm is the same steps in the type `accumulator`: apply `prologue` to each element, `combine` them from
    `initial` on, divide by `divisor`, and apply `epilogue`. Then come the post-ops, in the type `math`.
    """

    algorithm: str  # without its family
    axes: Ints  # in ascending order
    input: Tensor
    output: Tensor
    p: float
    eps: float
    expression: Expression = IDENTITY
    terms: Expression = IDENTITY  # what is reduced in place of each element; its operands are indexed like `input`

    @property
    def length(self) -> int:
        """The number of elements in a row."""
        return math.prod(self.input.dims[axis] for axis in self.axes)

    @property
    def is_norm(self) -> bool:
        """Whether the terms are `|x|^p`."""
        return self.algorithm.startswith("norm")

    @property
    def gives_index(self) -> bool:
        """Whether the result is the position of an extremum in its row."""
        return self.algorithm.startswith("arg")

    @property
    def combine(self) -> str:
        """The operation that makes one value of two: add, mul, max or min."""
        return "add" if self.is_norm or self.algorithm in ("sum", "mean") else self.algorithm.removeprefix("arg")

    @property
    def accumulator(self) -> DataType:
        """The type of partial results. It is s64 where integers stay exact, and wraps only where dst would overflow."""
        src, dst = self.input.dtype, self.output.dtype
        if self.combine in ("max", "min"):
            return DataType.s64 if src.is_integer else math_type(self.input, *self.terms.operands)
        if self.algorithm == "sum" and src.is_integer:
            is_exact = src != DataType.s64 or (dst.is_integer and not self.expression)
        else:
            is_exact = self.algorithm == "mul" and src.is_integer and dst == DataType.s64 and not self.expression
        return DataType.s64 if is_exact else DataType.f64

    @property
    def initial(self) -> float:
        """The value that changes no result, and so that of an empty row."""
        low, high = self.input.dtype.limits if self.input.dtype.is_integer else (-math.inf, math.inf)
        return {"add": 0, "mul": 1, "max": low, "min": high}[self.combine]

    @property
    def prologue(self) -> Expression:
        """The term that an element contributes."""
        if not self.is_norm:
            return self.terms
        powers = {1.0: step("abs"), 2.0: step("square")}
        return self.terms + powers.get(self.p, step("abs") + step("pow", None, 1, self.p))

    @property
    def divisor(self) -> int:
        """What a row's total is divided by."""
        return self.length if self.algorithm == "mean" else 1

    @property
    def epilogue(self) -> Expression:
        """The way from a row's total to its norm."""
        if not self.is_norm:
            return IDENTITY
        has_floor = self.algorithm.endswith("max")
        guarded = step("clip", None, self.eps, math.inf) if has_floor else step("linear", None, 1, self.eps)
        if "power" in self.algorithm or self.p == 1:
            return guarded
        return guarded + (step("sqrt") if self.p == 2 else step("pow", None, 1, 1 / self.p))

    @property
    def math(self) -> DataType:
        """The type of the post-ops. With none, an index or an exact integer goes to the output as s64."""
        is_integer = self.gives_index or self.accumulator == DataType.s64
        return DataType.s64 if is_integer and not self.expression else math_type(self.input, self.output)

    @property
    def flops(self) -> int:
        """The operations: for each element one, those of its term, and in a norm one more."""
        return self.input.size * (1 + len(self.terms.operations) + self.is_norm)
