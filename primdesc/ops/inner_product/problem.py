"""The canonical form of an inner product, which is a convolution."""

from dataclasses import dataclass, replace

from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.problem import ConvProblem
from primdesc.ops.convolution.products import can_merge, merged, whole_window


@dataclass(frozen=True)
class InnerProductProblem(ConvProblem):
    """A convolution whose filter is as large as src. It has a class of its own only to list fewer implementations."""

    def flattened(self) -> "InnerProductProblem":
        """Return the problem as a filter of one tap over a row of pixels, if the layouts allow that.

        Channels and positions become one axis where src and the weights order them alike. Tensor cores are then busy
        even with few channels, and backward data multiplies no padding.
        """
        src, weights = self.src, self.weights.pick((1, 2, 3, 4, 5))
        terms = tuple(sorted((1, 2, 3, 4), key=lambda axis: -src.strides[axis]))
        is_whole = src.size and self.output.padded_dims == self.output.dims
        if not (is_whole and can_merge(src, terms) and can_merge(weights, terms)):
            return self
        rows: list[Ints] = [(), (1,), (), (), (0,)]
        dst = merged(self.dst, rows)
        return replace(
            self,
            src=merged(src, [(), terms, (), (), (0,)]),
            weights=merged(weights, [(), (0,), terms, (), (), ()]),
            dst=dst,
            window=whole_window(),
            expression=self.expression.with_tensors(lambda operand: merged(operand, rows)),
            bias_source=self.bias_source and dst,
        )
