"""The canonical form of a convolution or deconvolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from primdesc.base.dtypes import DataType
from primdesc.base.memo import cached_property
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import Problem, math_type
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ir.window import Window

Direction = Literal["forward", "backward_data", "backward_weights"]


@dataclass(frozen=True)
class ConvProblem(Problem):
    """A convolution between `src` (N, IC, D, H, W) and `dst` (N, OC, D, H, W), in one direction.

    The fields name positions in the forward convolution, so in a backward pass some hold gradients. A
    deconvolution has the roles swapped: its forward pass is `backward_data` here, and `dst` is what it reads.

    `weights` is (G, OC/G, IC/G, D, H, W). Where the user gave no groups axis, its first dim is 1 and one channel
    axis spans all groups: see `weights_group_steps`.

    `border` says what a tap outside `src` reads, with NumPy's meanings; the backward passes are its exact adjoints.
    `flip` reverses the taps of the weights. `input_zero_point` (1, C or 1, 1, 1, 1) is subtracted from the input
    as it is read, and zero padding stays 0. `diff_bias` (C,) is the sum of `bias_source` over all other axes.
    """

    direction: Direction
    src: Tensor
    weights: Tensor
    dst: Tensor
    window: Window
    groups: int = 1
    flip: bool = False
    border: str = "zeros"  # or reflect, replicate, circular, symmetric
    expression: Expression = IDENTITY
    input_zero_point: Tensor | None = None
    diff_bias: Tensor | None = None
    bias_source: Tensor | None = None
    fpmath: str = "strict"

    def __hash__(self) -> int:
        """Hash what is quick to read, as the planners look up by the problem the work that they share."""
        return hash((self.direction, self.src.name, self.weights.name, self.dst.name, self.src.dims, self.dst.dims))

    @cached_property
    def input(self) -> Tensor:
        """The data tensor that a forward or backward-data pass reads."""
        return self.dst if self.direction == "backward_data" else self.src

    @cached_property
    def output(self) -> Tensor:
        if self.direction == "backward_weights":
            return self.weights
        return self.src if self.direction == "backward_data" else self.dst

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.output, self.diff_bias) if self.diff_bias else (self.output,)

    @cached_property
    def group_ic(self) -> int:
        """The number of channels of `src` in a group."""
        return self.src.dims[1] // self.groups

    @cached_property
    def group_oc(self) -> int:
        """The number of channels of `dst` in a group."""
        return self.dst.dims[1] // self.groups

    @property
    def weights_group_steps(self) -> Ints:
        """The step of the weights' (G, O, I) index from one group to the next."""
        if self.weights.dims[0] == self.groups:
            return 1, 0, 0
        return (0, self.group_oc, 0) if self.weights.dims[1] > self.group_oc else (0, 0, self.group_ic)

    @property
    def weights_group_stride(self) -> int:
        """The elements from one group of the weights to the next, for weights without blocks."""
        return sum(step * stride for step, stride in zip(self.weights_group_steps, self.weights.strides, strict=False))

    @cached_property
    def math(self) -> DataType:
        return math_type(self.src, self.weights, self.dst)

    @cached_property
    def accumulator(self) -> DataType:
        """The type of the sum: s32, which wraps, for integer weights."""
        return DataType.s32 if self.weights.dtype.is_integer else self.math

    @property
    def flops(self) -> int:
        """The arithmetic operations: two for each multiply-add of the definition, padding included."""
        return 2 * self.dst.size * self.group_ic * self.window.taps

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        # The tuning file stores this text, so it must never change.
        text = f"convolution {self.direction} groups={self.groups} {self.window.tuning_key}"
        text += f" border={self.border} fpmath={self.fpmath}" + " flipped" * self.flip
        return text, (self.src, self.weights, self.dst, self.input_zero_point, self.diff_bias)
