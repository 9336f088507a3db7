"""The geometry of the kernels for narrow groups: see kernels/conv/narrow_groups/params.cuh."""

import math
import struct
from typing import NamedTuple, Self

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.epilogue.operands import lying_as
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.phases import gemm_weights
from primdesc.ops.convolution.problem import ConvProblem

PIECE, SLOT_CHANNELS, SLOT_BYTES = 8, 64, 128


class Axis(NamedTuple):
    """The kernels' `Axis`, and where the taps' input and the outputs start for position 0 of the `grid`."""

    step: int
    phases: int
    reach: int
    grid: int
    input_start: int
    output_start: int

    @classmethod
    def of(cls, conv: ConvProblem, axis: int) -> Self:
        """Return one of the axes (D, H, W)."""
        window = conv.window
        stride, pad, span = window.strides[axis], window.pad_begin[axis], window.extents[axis] - 1
        if conv.direction != "backward_data":
            return cls(stride, 1, span, conv.dst.dims[2 + axis], -pad, 0)
        grid = ceil_div(conv.src.dims[2 + axis] + pad % stride, stride)
        return cls(1, stride, span // stride, grid, pad // stride - span // stride, -(pad % stride))

    @property
    def lag(self) -> int:
        """The number of steps from the first input of a position to its last."""
        return self.reach // self.step

    def inputs(self, positions: int) -> int:
        """Return the number of inputs that neighbouring positions of the grid read."""
        return (positions - 1) * self.step + self.reach + 1


class WeightsStrides(NamedTuple):
    """The kernels' `WeightsStrides`. Outputs and inputs are those of the pass."""

    first: int
    group: int
    output: int
    input: int
    h: int
    w: int

    @classmethod
    def of(cls, conv: ConvProblem) -> Self:
        """Return the strides of the problem's own weights."""
        (_, outputs, inputs, _, h, w), (_, height, width) = gemm_weights(conv).strides, conv.window.kernel
        first, sign = ((height - 1) * h + (width - 1) * w, -1) if conv.flip else (0, 1)
        return cls(first, conv.weights_group_stride, outputs, inputs, sign * h, sign * w)

    def vector(self, axis: str, channels: int, most: int) -> int:
        """Return the widest access along the `channels` of `axis` that is always contiguous and aligned."""
        others = self._asdict()
        return math.gcd(most, channels, *others.values()) if others.pop(axis) == 1 else 1

    @property
    def field(self) -> Field:
        """These strides as a member of `Params`."""
        return Field("WeightsStrides", struct.pack("6i", *self), 4)


class Geometry:
    """A problem as two wide images: the `input` that the taps read, and the `output`, which backward weights reads."""

    def __init__(self, conv: ConvProblem) -> None:
        self.conv, self.for_weights = conv, conv.direction == "backward_weights"
        self.h, self.w = _, w = Axis.of(conv, 1), Axis.of(conv, 2)
        self.input, self.output = (conv.dst, conv.src) if conv.direction == "backward_data" else (conv.src, conv.dst)
        self.group_inputs, self.group_outputs = self.input.dims[1] // conv.groups, self.output.dims[1] // conv.groups

        # Positions of the grid from one image to the next, so that no tap reaches into a neighbour.
        inputs = max(self.input.dims[4] - min(w.input_start, 0), w.input_start + w.inputs(w.grid))
        self.period = max(w.grid, ceil_div(inputs, w.step))

        # A data pass loads weights in vectors along one of their channel axes, and stages its sums in shared memory.
        self.strides = WeightsStrides.of(conv)
        self.vector_inputs = self.strides.vector("input", self.group_inputs, 4)
        self.vector_outputs = self.strides.vector("output", self.group_outputs, 2) if self.vector_inputs == 1 else 1
        is_narrow = conv.output.dtype.itemsize == 2
        self.staged = conv.output.dtype if is_narrow and not conv.expression else DataType.f32
        self.prefetched = lying_as(conv.output, conv.expression) if is_narrow else None

        # Whether partial sums can have the very layout of diff_weights, so that their second pass needs no index.
        weights = conv.weights
        span = sum((dim - 1) * stride for dim, stride in zip(weights.dims, weights.strides, strict=True)) + 1
        self.has_flat_sums = weights.strides[2] == 1 and span == weights.size and span % PIECE == 0

    def strips(self, runs: int) -> int:
        """Return the number of strips that cover the grid, if each has this many runs of eight pixels."""
        return ceil_div((self.input.dims[0] - 1) * self.period + self.w.grid, PIECE * runs)

    def halo_bytes(self, runs: int) -> int:
        """Return the size of the rows of the input that one step reads."""
        return self.h.step * self.w.inputs(PIECE * runs) * SLOT_BYTES

    def output_bytes(self, runs: int) -> int:
        """Return the size of a row of a strip with all its phases, in 16-bit values."""
        return PIECE * runs * self.h.phases * self.w.phases * SLOT_BYTES

    def span(self, runs: int) -> int:
        """Return a bound on the offsets within a row of a strip, from the start of its first image."""
        images = min(self.input.dims[0] - 1, (PIECE * runs + self.w.reach) // self.period + 1)
        return max(images * each.strides[0] + each.dims[4] * each.strides[4] for each in (self.input, self.output))

    def images(self, set_groups: int) -> tuple[Field, Field]:
        """Return the `WideImage` of the input and of the output."""
        h, w, period = self.h, self.w, self.period
        return (
            _image(self.input, set_groups * self.group_inputs, h.input_start, w.input_start, period * w.step),
            _image(self.output, set_groups * self.group_outputs, h.output_start, w.output_start, period * w.phases),
        )


def _image(tensor: Tensor, set_channels: int, top: int, left: int, period: int) -> Field:
    (images, channels, _, height, width), (image, _, _, row, pixel) = tensor.dims, tensor.strides
    data = struct.pack("3q8i", 0, image, row, pixel, images, height, width, channels, set_channels, top, left)
    data += fields.divisor(period, 32).data + bytes(4)
    return Field(f"WideImage<{tensor.dtype}>", data, 8, tensor.name, min(PIECE * tensor.dtype.itemsize, 16))
