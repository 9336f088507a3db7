"""The canonical form of a softmax."""

from collections.abc import Sequence
from dataclasses import dataclass

from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor


@dataclass(frozen=True)
class SoftmaxProblem(Problem):
    """Softmax along `axis`, from `input` to `output`, which may be the same memory.

    Backward, they are diff_dst and diff_src, and `forward_dst` is the result of the forward pass.
    """

    log: bool
    axis: int
    input: Tensor
    output: Tensor
    forward_dst: Tensor | None = None
    expression: Expression = IDENTITY

    @property
    def flops(self) -> int:
        """The operations: compare, subtract, exp, add and scale forward; multiply, add, subtract, multiply backward."""
        return self.input.size * (5 if self.forward_dst is None else 4)

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        # The tuning file stores this text, so it must never change.
        direction = "backward" if self.forward_dst else "forward"
        text = f"{'log_softmax' if self.log else 'softmax'} {direction} axis={self.axis}"
        return text, (self.input, self.output, self.forward_dst)
