"""The canonical form of a pooling."""

from collections.abc import Sequence
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import Problem, carrier_type, math_type
from primdesc.ir.tensor import Tensor
from primdesc.ir.window import Window


@dataclass(frozen=True)
class PoolingProblem(Problem):
    """Pooling between `src` and `dst`, both (N, C, D, H, W). Backward, they hold the gradients.

    `avg_include_padding` divides by the taps inside the padded tensor. That is all of them, except where
    `ceil_mode` has added a last window that overhangs `pad_end`.

    `max` takes the last NaN, else the first maximum, in row-major tap order. `workspace`, with the dims of
    `dst`, holds that tap's flat index. A window with no tap inside `src` gives `lowest` and index 0.
    """

    backward: bool
    algorithm: str  # max, avg_include_padding or avg_exclude_padding
    src: Tensor
    dst: Tensor
    window: Window
    workspace: Tensor | None = None
    expression: Expression = IDENTITY

    @property
    def output(self) -> Tensor:
        return self.src if self.backward else self.dst

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.dst, self.workspace) if self.workspace and not self.backward else (self.output,)

    @property
    def math(self) -> DataType:
        """The type of the windows and the expression. It is s64 only for a forward maximum with no expression."""
        computes = self.expression or self.backward or self.algorithm != "max"
        return (math_type if computes else carrier_type)(self.src, self.dst)

    @property
    def lowest(self) -> float:
        """The lowest value that is finite in both types."""
        return max(self.src.dtype.limits[0], self.dst.dtype.limits[0])

    @property
    def flops(self) -> int:
        return self.dst.size * self.window.taps

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        # The tuning file stores this text, so it must never change.
        direction = "backward" if self.backward else "forward"
        return f"pooling {direction} {self.algorithm} {self.window.tuning_key}", (self.src, self.dst, self.workspace)
