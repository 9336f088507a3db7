"""`CopyProblem`: the copy that every engine provides, for memories and for temporaries."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import carrier_type, math_type
from primdesc.ir.tensor import Ints, Tensor


@dataclass(frozen=True)
class CopyProblem:
    """A copy between tensors of equal dims, through two expressions. With neither and equal types, bits are kept.

    With `spatial_remap`, position `u` of the output's flattened axes from 2 on holds the input's position
    `spatial_remap[u]`. The prologue's operands are indexed like the input, and the epilogue's like the output.
    The two tensors share memory only where each element keeps its address.
    """

    input: Tensor
    output: Tensor
    prologue: Expression = IDENTITY
    epilogue: Expression = IDENTITY
    spatial_remap: Ints | None = None

    @functools.cached_property
    def expression(self) -> Expression:
        """The prologue, followed by the epilogue."""
        return self.prologue + self.epilogue

    @property
    def keeps_bits(self) -> bool:
        """Whether elements are moved with no conversion."""
        return not self.expression and self.input.dtype == self.output.dtype

    @property
    def math(self) -> DataType:
        """The type of the values between the two tensors. It is s64 only where nothing is computed."""
        return (math_type if self.expression else carrier_type)(self.input, self.output)

    @property
    def flops(self) -> int:
        """The arithmetic operations: one for each operation of the expression on each element."""
        return self.input.size * len(self.expression.operations)
