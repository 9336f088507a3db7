"""`CopyProblem`: the copy that every engine provides, for memories, temporaries and reorders."""

from __future__ import annotations

from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import Step
from primdesc.ir.problem import carrier_type, math_type
from primdesc.ir.tensor import Ints, Tensor


@dataclass(frozen=True)
class CopyProblem:
    """A copy between tensors of equal dims, through `steps`. With no steps and equal types, bits are kept.

    With `spatial_remap`, position `u` of the output's flattened axes from 2 on holds the input's position
    `spatial_remap[u]`. Operands of steps before `input_steps` are indexed like the input, the rest like the output.
    The two tensors share memory only where each element keeps its address.
    """

    input: Tensor
    output: Tensor
    steps: tuple[Step, ...] = ()
    input_steps: int = 0
    spatial_remap: Ints | None = None

    @property
    def math(self) -> DataType:
        """The type of the values between the two tensors. It is s64 only where there are no steps."""
        return (math_type if self.steps else carrier_type)(self.input, self.output)

    @property
    def flops(self) -> int:
        """One for each step."""
        return self.input.size * len(self.steps)
