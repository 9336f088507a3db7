"""The canonical form of PReLU, as a map and, for diff_weights, a sum."""

from dataclasses import dataclass

from primdesc.ir.expression import step
from primdesc.ir.formula import X, as_value, load
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor
from primdesc.ops.elementwise.problem import MapProblem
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
    def map(self) -> MapProblem:
        """The map of src that gives `output`."""
        weights = load(self.weights.broadcast())
        if self.diff_dst:
            diff_dst = load(self.diff_dst.broadcast())
            expression = diff_dst.where(X > 0, diff_dst * weights).expression
        else:
            expression = X.combine("prelu", weights).expression
        if self.output.dtype.is_fp8:  # a map would not saturate
            expression += step("clip", None, *self.output.dtype.limits)
        return MapProblem(self.src, self.output, epilogue=expression)

    @property
    def weights_sum(self) -> ReductionProblem | None:
        """The sum that gives diff_weights. The forward pass has none."""
        if not (self.diff_dst and self.diff_weights):
            return None
        if self.src.dtype.is_integer:  # a sum of an integer input is in integers, which suits only an integer diff_dst
            input, src, diff_dst = self.diff_dst, load(self.src.broadcast()), X
        else:
            input, src, diff_dst = self.src, X, load(self.diff_dst.broadcast())
        terms = as_value(0).where(src > 0, src * diff_dst).expression  # a product with a mask would spread infinities
        axes = tuple(axis for axis, dim in enumerate(self.weights.dims) if dim == 1)
        return ReductionProblem("sum", axes, input, self.diff_weights, p=0, eps=0, terms=terms)

    @property
    def flops(self) -> int:
        """The operations: a product for each element, and for diff_weights another and a sum."""
        return self.src.size * (3 if self.diff_dst else 1)
