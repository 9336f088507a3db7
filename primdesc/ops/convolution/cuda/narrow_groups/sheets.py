"""The geometry of the kernels for narrow groups: see kernels/conv/narrow_groups/sheet.cuh."""

import math
import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.problem import ConvProblem

PIECE, SLOT_CHANNELS, SLOT_BYTES = 8, 64, 128


class Slide(NamedTuple):
    """`Slide`, and where the taps' input and the outputs start, for position 0 of the `grid`."""

    step: int
    phases: int
    reach: int
    grid: int
    input_start: int
    output_start: int

    @classmethod
    def of(cls, conv: ConvProblem, axis: int) -> "Slide":
        """Along one of (D, H, W)."""
        window = conv.window
        stride, pad, span = window.strides[axis], window.pad_begin[axis], window.extents[axis] - 1
        if conv.direction != "backward_data":
            return cls(stride, 1, span, conv.dst.dims[2 + axis], -pad, 0)
        grid = ceil_div(conv.src.dims[2 + axis] + pad % stride, stride)
        return cls(1, stride, span // stride, grid, pad // stride - span // stride, -(pad % stride))

    @property
    def lag(self) -> int:
        """The steps from the first input of a position to its last."""
        return self.reach // self.step

    def inputs(self, positions: int) -> int:
        """Those that neighbouring positions of the grid read."""
        return (positions - 1) * self.step + self.reach + 1


class WeightsSteps(NamedTuple):
    """`WeightsSteps`. Outputs and inputs are those of the pass."""

    first: int
    group: int
    output: int
    input: int
    down: int
    across: int

    @classmethod
    def of(cls, conv: ConvProblem) -> "WeightsSteps":
        """Those of the problem's own weights."""
        _, outputs, inputs, _, down, across = conv.weights.strides
        group = conv.weights_group_stride
        if conv.direction == "backward_data":
            outputs, inputs = inputs, outputs
        if not conv.flip:
            return cls(0, group, outputs, inputs, down, across)
        _, height, width = conv.window.kernel
        return cls((height - 1) * down + (width - 1) * across, group, outputs, inputs, -down, -across)

    def vector(self, axis: str, channels: int, most: int) -> int:
        """The widest access along the `channels` of `axis` that is always contiguous and aligned."""
        others = self._asdict()
        return math.gcd(most, channels, *others.values()) if others.pop(axis) == 1 else 1

    @property
    def field(self) -> Field:
        """As a member of `Params`."""
        return Field("WeightsSteps", struct.pack("6i", *self), 4)


@dataclass(frozen=True)
class Sheets:
    """A problem as a sheet that the taps read, and one with the outputs of the grid. Backward weights reads both."""

    conv: ConvProblem

    @cached_property
    def down(self) -> Slide:
        """Along H."""
        return Slide.of(self.conv, 1)

    @cached_property
    def across(self) -> Slide:
        """Along W."""
        return Slide.of(self.conv, 2)

    @property
    def tensors(self) -> tuple[Tensor, Tensor]:
        """That of the taps, then that of the grid."""
        conv = self.conv
        return (conv.dst, conv.src) if conv.direction == "backward_data" else (conv.src, conv.dst)

    @cached_property
    def group_channels(self) -> tuple[int, int]:
        """Inputs and outputs of the pass."""
        inputs, outputs = (tensor.dims[1] // self.conv.groups for tensor in self.tensors)
        return inputs, outputs

    @cached_property
    def period(self) -> int:
        """Positions of the grid from one image to the next, so that no tap reaches into a neighbour."""
        across, width = self.across, self.tensors[0].dims[4]
        inputs = max(width - min(across.input_start, 0), across.input_start + across.inputs(across.grid))
        return max(across.grid, ceil_div(inputs, across.step))

    @cached_property
    def weights_vectors(self) -> tuple[int, int]:
        """The inputs and the outputs whose weights a data pass can load at once. One of the two is 1."""
        steps, (inputs, outputs) = WeightsSteps.of(self.conv), self.group_channels
        along_inputs = steps.vector("input", inputs, 4)
        return along_inputs, steps.vector("output", outputs, 2) if along_inputs == 1 else 1

    @cached_property
    def prefetched(self) -> Tensor | None:
        """The first operand of a step that is laid out as a 16-bit output is, such as a residual."""
        output = self.conv.output
        operands = (operand for operand in self.conv.expression.operands if output.dtype.itemsize == 2)
        return next((operand for operand in operands if replace(operand, name=output.name) == output), None)

    @cached_property
    def staged(self) -> DataType:
        """The type in which the sums of a data pass go through shared memory."""
        dtype = self.conv.output.dtype
        return dtype if dtype.itemsize == 2 and not self.conv.expression else DataType.f32

    @property
    def for_weights(self) -> bool:
        """Whether the pass is backward weights."""
        return self.conv.direction == "backward_weights"

    @cached_property
    def has_flat_sums(self) -> bool:
        """Whether partial sums can have the very layout of diff_weights, so that adding them up finds no places."""
        weights = self.conv.weights
        span = sum((dim - 1) * stride for dim, stride in zip(weights.dims, weights.strides, strict=True)) + 1
        return weights.strides[2] == 1 and span == weights.size and span % PIECE == 0

    def strips(self, runs: int) -> int:
        """How many cover the grid, if each has this many runs of eight pixels."""
        return ceil_div((self.conv.src.dims[0] - 1) * self.period + self.across.grid, PIECE * runs)

    def halo_bytes(self, runs: int) -> int:
        """The rows of one step."""
        return self.down.step * self.across.inputs(PIECE * runs) * SLOT_BYTES

    def span(self, runs: int) -> int:
        """A bound on the offsets within a row of a strip, from the start of its first image."""
        images = min(self.conv.src.dims[0] - 1, (PIECE * runs + self.across.reach) // self.period + 1)
        return max(images * tensor.strides[0] + tensor.dims[4] * tensor.strides[4] for tensor in self.tensors)

    def set_sizes(self) -> range:
        """The numbers of groups that fit a slot and fill whole pieces, largest first."""
        unit = PIECE // math.gcd(PIECE, *self.group_channels)
        return range(min(SLOT_CHANNELS // max(self.group_channels), self.conv.groups) // unit * unit, 0, -unit)

    @property
    def config(self) -> dict[str, Constant]:
        """Their share of `Config`."""
        window = self.conv.window
        axes = {"taps": window.kernel, "stride": window.strides, "dilation": window.dilations}
        sizes = {f"{name}_{axis}": values[i] for name, values in axes.items() for i, axis in ((1, "h"), (2, "w"))}
        return {"Input": self.tensors[0].dtype, "backward": self.conv.direction == "backward_data", **sizes}

    def fields(self, set_groups: int) -> tuple[Field, Field]:
        """`Sheet` for each of `tensors`."""
        down, across, (taps, grid) = self.down, self.across, self.tensors
        inputs, outputs = (set_groups * channels for channels in self.group_channels)
        return (
            _sheet(taps, inputs, down.input_start, across.input_start, self.period * across.step),
            _sheet(grid, outputs, down.output_start, across.output_start, self.period * across.phases),
        )


def _sheet(tensor: Tensor, set_channels: int, top: int, left: int, period: int) -> Field:
    (images, channels, _, height, width), (image, _, _, row, pixel) = tensor.dims, tensor.strides
    data = struct.pack("3q8i", 0, image, row, pixel, images, height, width, channels, set_channels, top, left)
    data += fields.divisor(period, 32).data + bytes(4)
    return Field(f"Sheet<{tensor.dtype}>", data, 8, tensor.name, min(PIECE * tensor.dtype.itemsize, 16))
