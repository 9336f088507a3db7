"""The canonical form of a matmul."""

from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import Problem, math_type
from primdesc.ir.tensor import Tensor


@dataclass(frozen=True)
class MatmulProblem(Problem):
    """The products of `src` (..., M, K) and `weights` (..., K, N) in `output` (..., M, N), followed by the expression.

    All tensors have one rank, and a factor's batch axis of size 1 broadcasts. A zero point broadcasts against its
    factor, and is subtracted as that is read.
    """

    src: Tensor
    weights: Tensor
    output: Tensor
    expression: Expression = IDENTITY
    src_zero_point: Tensor | None = None
    weights_zero_point: Tensor | None = None
    fpmath: str = "strict"

    @property
    def math(self) -> DataType:
        return math_type(self.src, self.weights, self.output)

    @property
    def accumulator(self) -> DataType:
        """The type of the sum: s32, which wraps, for two 8-bit integers."""
        return DataType.s32 if self.src.dtype.is_int8 and self.weights.dtype.is_int8 else self.math

    @property
    def flops(self) -> int:
        return 2 * self.output.size * self.src.dims[-1]
