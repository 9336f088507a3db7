"""Canonical problems: all that an implementation learns of a primitive descriptor.

They are valid by construction, frozen, and free of tags, `any` and defaults. Spatial problems are always
3-D, with leading axes of size 1 where the user gave fewer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from primdesc.base.dtypes import DataType

Ints: TypeAlias = tuple[int, ...]


class Block(NamedTuple):
    """A digit of an index: `index[axis] % size` moves by `stride`, and `index[axis] // size` is passed on."""

    axis: int
    size: int
    stride: int


@dataclass(frozen=True)
class Tensor:
    """An argument of `execute`, laid out from the address of its first element.

    The offset of an index takes the digits of `blocks` in order, then adds what is left of it times `strides`.
    An axis that never takes such a step has stride 0. Outputs hold zeros between `dims` and `padded_dims`.
    """

    name: str
    dtype: DataType
    dims: Ints
    padded_dims: Ints
    strides: Ints
    blocks: tuple[Block, ...] = ()

    @property
    def size(self) -> int:
        """The number of logical elements."""
        return math.prod(self.dims)

    def offset_along(self, axis: int, index: int) -> int:
        """The offset of the element at `index` on this axis, and at 0 on the others."""
        offset = 0
        for block in self.blocks:
            if block.axis == axis:
                index, digit = divmod(index, block.size)
                offset += digit * block.stride
        return offset + index * self.strides[axis]

    def pick(self, axes: Sequence[int | None]) -> Tensor:
        """The same data with these axes, in this order. `None` makes a new axis of size 1."""

        def picked(values: Ints, new: int) -> Ints:
            return tuple(new if axis is None else values[axis] for axis in axes)

        blocks = tuple(block._replace(axis=axes.index(block.axis)) for block in self.blocks)
        return Tensor(
            self.name, self.dtype, picked(self.dims, 1), picked(self.padded_dims, 1), picked(self.strides, 0), blocks
        )

    def broadcast(self) -> Tensor:
        """For reading only: any index on an axis of size 1 reaches its one element."""
        strides = tuple(stride if dim > 1 else 0 for dim, stride in zip(self.dims, self.strides, strict=True))
        blocks = tuple(block for block in self.blocks if self.dims[block.axis] > 1)
        return replace(self, padded_dims=self.dims, strides=strides, blocks=blocks)


@dataclass(frozen=True)
class Step:
    """One elementwise step from a primitive's raw result `x` towards its output.

    Scales, bias, post-ops and zero points all become steps. `op` is one of:

    - an eltwise algorithm without its prefix (`relu`, `gelu_erf`), with `alpha` and `beta` and no operand;
    - a binary algorithm without its prefix (`add`, `ge`): `x op operand`;
    - `prelu`: `x if x > 0 else x * operand`;
    - `sum`: `x + alpha * (operand - beta)`, where the operand is the output's old content.

    With `by_inverse`, a `div` is `x * (1 / operand)`, which may round differently. Every implementation obeys it.

    The operand has the output's rank, and each of its dims is the output's or 1. It may be the output itself.
    """

    op: str
    operand: Tensor | None = None
    alpha: float = 0.0
    beta: float = 0.0
    by_inverse: bool = False


def math_type(*tensors: Tensor) -> DataType:
    """The type that steps and float sums are computed in: f32, or f64 where f32 cannot hold the data."""
    wide = any(tensor.dtype in (DataType.f64, DataType.s64, DataType.s32) for tensor in tensors)
    return DataType.f64 if wide else DataType.f32


def _carrier_type(source: Tensor, target: Tensor) -> DataType:
    """The type in which values go from `source` to `target` where nothing is computed, so that none is lost."""
    needs_s64 = source.dtype.is_integer and DataType.s64 in (source.dtype, target.dtype)
    return DataType.s64 if needs_s64 else math_type(source, target)


@dataclass(frozen=True)
class Window:
    """Along each of (D, H, W), tap `k` of dst position `o` is at src position `o*stride + k*dilation - pad_begin`."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    pad_begin: Ints
    pad_end: Ints

    @property
    def taps(self) -> int:
        """The number of taps."""
        return math.prod(self.kernel)

    @property
    def extents(self) -> Ints:
        """The distance from the first tap to the last, both included."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))


@dataclass(frozen=True)
class ConvProblem:
    """A convolution between `src` (N, IC, D, H, W) and `dst` (N, OC, D, H, W), in one direction.

    The fields name positions in the forward convolution, so in a backward pass some hold gradients. A
    deconvolution has the roles swapped: its forward pass is `backward_data` here, and `dst` is what it reads.

    `weights` is (G, OC/G, IC/G, D, H, W). Where the user gave no groups axis, its first dim is 1 and one channel
    axis spans all groups: see `weights_group_steps`.

    `border` says what a tap outside `src` reads, with NumPy's meanings; the backward passes are its exact adjoints.
    `flip` reverses the taps of the weights. `input_zero_point` (1, C or 1, 1, 1, 1) is subtracted from the input
    as it is read, and zero padding stays 0. `diff_bias` (C,) is the sum of `bias_source` over all other axes.
    """

    direction: Literal["forward", "backward_data", "backward_weights"]
    src: Tensor
    weights: Tensor
    dst: Tensor
    window: Window
    groups: int = 1
    flip: bool = False
    border: str = "zeros"  # or reflect, replicate, circular, symmetric
    steps: tuple[Step, ...] = ()
    input_zero_point: Tensor | None = None
    diff_bias: Tensor | None = None
    bias_source: Tensor | None = None
    fpmath: str = "strict"

    @property
    def input(self) -> Tensor:
        """The data tensor that a forward or backward-data pass reads."""
        return self.dst if self.direction == "backward_data" else self.src

    @property
    def output(self) -> Tensor:
        """The tensor that this direction writes."""
        return {"forward": self.dst, "backward_data": self.src, "backward_weights": self.weights}[self.direction]

    @property
    def group_ic(self) -> int:
        """Channels of `src` in a group."""
        return self.src.dims[1] // self.groups

    @property
    def group_oc(self) -> int:
        """Channels of `dst` in a group."""
        return self.dst.dims[1] // self.groups

    @property
    def weights_group_steps(self) -> Ints:
        """How far the (G, O, I) index of the weights moves from one group to the next."""
        if self.weights.dims[0] == self.groups:
            return 1, 0, 0
        return (0, self.group_oc, 0) if self.weights.dims[1] > self.group_oc else (0, 0, self.group_ic)

    @property
    def weights_group_stride(self) -> int:
        """The same in elements, for weights without blocks."""
        return sum(step * stride for step, stride in zip(self.weights_group_steps, self.weights.strides, strict=False))

    @property
    def math(self) -> DataType:
        """The type of the steps."""
        return math_type(self.src, self.weights, self.dst)

    @property
    def accumulator(self) -> DataType:
        """The type of the sum: s32, which wraps, for integer weights."""
        return DataType.s32 if self.weights.dtype.is_integer else self.math

    @property
    def flops(self) -> int:
        """Two for each multiply-add of the definition, padding included."""
        return 2 * self.dst.size * self.group_ic * self.window.taps


@dataclass(frozen=True)
class PoolingProblem:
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
    steps: tuple[Step, ...] = ()

    @property
    def output(self) -> Tensor:
        """The data tensor that this direction writes."""
        return self.src if self.backward else self.dst

    @property
    def math(self) -> DataType:
        """The type of the windows and the steps. It is s64 only for a forward maximum with no steps."""
        computes = self.steps or self.backward or self.algorithm != "max"
        return (math_type if computes else _carrier_type)(self.src, self.dst)

    @property
    def lowest(self) -> float:
        """The lowest value that is finite in both types."""
        return max(self.src.dtype.limits[0], self.dst.dtype.limits[0])

    @property
    def flops(self) -> int:
        """One for each tap."""
        return self.dst.size * self.window.taps


@dataclass(frozen=True)
class SoftmaxProblem:
    """Softmax along `axis`, from `input` to `output`, which may be the same memory.

    Backward, they are diff_dst and diff_src, and `forward_dst` is the result of the forward pass.
    """

    log: bool
    axis: int
    input: Tensor
    output: Tensor
    forward_dst: Tensor | None = None
    steps: tuple[Step, ...] = ()

    @property
    def math(self) -> DataType:
        """The type of the exponentials and the steps."""
        return math_type(self.input, self.output, self.forward_dst or self.input)

    @property
    def flops(self) -> int:
        """Forward: compare, subtract, exp, add, scale. Backward: multiply, add, subtract, multiply."""
        return self.input.size * (5 if self.forward_dst is None else 4)


@dataclass(frozen=True)
class ReorderProblem:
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
        return (math_type if self.steps else _carrier_type)(self.input, self.output)

    @property
    def flops(self) -> int:
        """One for each step."""
        return self.input.size * len(self.steps)


Problem: TypeAlias = ConvProblem | PoolingProblem | SoftmaxProblem | ReorderProblem
