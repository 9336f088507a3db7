"""The canonical form of a local response normalization."""

from dataclasses import dataclass

from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor


@dataclass(frozen=True)
class LrnProblem(Problem):
    """`output = src * base^-beta`, where `base` is `k + scale * sum(src^2)` over a window.

    The window of index `i` is from `i - before` to `i + after` on each of `axes`, cut at the edges. With `diff_dst`,
    the output is the gradient of that.
    """

    axes: range
    before: int
    after: int
    scale: float
    beta: float
    k: float
    src: Tensor
    output: Tensor
    diff_dst: Tensor | None = None

    @property
    def flops(self) -> int:
        """The operations: a multiply and an add for each tap, and backward one more add."""
        taps: int = (self.before + 1 + self.after) ** len(self.axes)
        return self.src.size * taps * (3 if self.diff_dst else 2)
