"""A convolution in any direction as the stencil kernels see it, and the problems that they refuse."""

import functools
import math
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.plan.runs import lowest_stride
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.limits import require_whole
from primdesc.ops.convolution.cuda.stencil.axes import Axis
from primdesc.ops.convolution.problem import ConvProblem

_MAX_GROUP_INPUTS = 32  # beyond that, a GEMM reuses its operands better
_MAX_POSITION = 2**29  # a border's period is twice a size, and tiles overhang
_MAX_SPACING = 2**12  # so that a tile's overhang stays within that too
_MAX_STRIDE, _MAX_UNROLLED_DILATION = 16, 16  # a patch's loops also unroll over the inputs that it skips
_LONG_ROW_UNIT = 4  # the interior of a long row starts and ends on a multiple of this, for wider stores
_MAX_ROW_DILATION = 4  # up to this, a dilated filter is better off reading whole rows than a lattice


@dataclass(frozen=True)
class Stencil:
    """`output` is a sum over the taps of `input`. In backward weights, they are src and diff_dst."""

    conv: ConvProblem
    input: Tensor
    output: Tensor
    axes: tuple[Axis, ...]
    group_inputs: int
    group_outputs: int
    border: str  # of the input
    in_planes: bool  # whether a tile of the input has a plane for each channel, or channels side by side

    @property
    def for_weights(self) -> bool:
        """Whether it is the backward-weights pass."""
        return self.conv.direction == "backward_weights"

    @functools.cached_property
    def accumulator(self) -> DataType:
        """The type of the sums. Integers that cannot pass 2^24 are exact in f32, which is faster than s32."""
        conv = self.conv
        if not conv.accumulator.is_integer or conv.math != DataType.f32:
            return conv.accumulator
        magnitudes = (max(map(abs, tensor.dtype.limits)) for tensor in (conv.input, conv.weights))
        return DataType.f32 if math.prod(magnitudes) * self.group_inputs * conv.window.taps <= 2**24 else DataType.s32

    @property
    def depthwise(self) -> bool:
        """Whether each output channel reads one input channel of its own."""
        return self.group_inputs == self.group_outputs == 1

    @property
    def has_depth(self) -> bool:
        """Whether the D axis needs any index arithmetic."""
        return (self.input.dims[2], self.output.dims[2], self.axes[0].kernel, self.axes[0].spread) != (1, 1, 1, 1) or (
            self.axes[0].pad != 0
        )

    def input_channels(self, outputs: int) -> int:
        """Those that a block's `outputs` channels read, which are whole groups or a part of one."""
        return max(outputs // self.group_outputs, 1) * self.group_inputs


def as_stencil(conv: ConvProblem) -> Stencil:
    """The pass, or a refusal."""
    backward = conv.direction == "backward_data"
    source, result = (conv.dst, conv.src) if backward else (conv.src, conv.dst)
    inputs, outputs = (conv.group_oc, conv.group_ic) if backward else (conv.group_ic, conv.group_oc)
    _require_supported(conv, inputs)
    in_planes = has_planes(source)
    window, axes = conv.window, []
    for index, size in enumerate(result.dims[2:]):
        kernel, stride, pad = window.kernel[index], window.strides[index], window.pad_begin[index]
        dilation = window.dilations[index] if kernel > 1 else 1
        step, spread, pad = (1, stride, (kernel - 1) * dilation - pad) if backward else (stride, 1, pad)
        whole_rows = index == 2 and in_planes and dilation <= _MAX_ROW_DILATION
        spacing = 1 if spread > 1 or whole_rows else dilation
        first, end = _interior(conv, index) if backward else (0, size)
        axes.append(Axis(kernel, step, dilation // spacing, spacing, spread, pad, first, end))
    border = "zeros" if backward else conv.border
    return Stencil(conv, source, result, tuple(axes), inputs, outputs, border, in_planes)


def _interior(conv: ConvProblem, index: int) -> tuple[int, int]:
    """The range of src's positions along an axis that the padding does not repeat."""
    size, before, after = conv.src.dims[2 + index], conv.window.pad_begin[index], max(conv.window.pad_end[index], 0)
    low, high = {
        "zeros": (0, 0),
        "replicate": (min(before, 1), min(after, 1)),
        "reflect": (before and before + 1, after and after + 1),
        "symmetric": (before, after),
        "circular": (after, before),
    }[conv.border]
    require(low + high < size, f"the {conv.border} border repeats all {size} positions of an axis of diff_src")
    unit = _LONG_ROW_UNIT if conv.src.strides[2 + index] == 1 and size - low - high >= 32 * _LONG_ROW_UNIT else 1
    return round_up(low, unit), (size - high) // unit * unit if high else size


def has_planes(tensor: Tensor) -> bool:
    """Whether a position's channels lie further apart than neighbouring positions."""
    positions = min((stride for stride in tensor.strides[2:] if stride), default=math.inf)
    return tensor.dims[1] == 1 or lowest_stride(tensor, 1) > positions


def _require_supported(conv: ConvProblem, inputs: int) -> None:
    require(
        inputs <= _MAX_GROUP_INPUTS,
        f"a group sums over {inputs} channels, and the kernel takes up to {_MAX_GROUP_INPUTS}",
    )
    require(conv.input_zero_point is None, "the input has a zero point, and the kernel subtracts none")
    require_whole(conv)
    for tensor in (conv.src, conv.dst):
        require(all(block.axis for block in tensor.blocks), f"{tensor.name} has blocks of images; use a layout without")
    for tensor in (conv.src, conv.weights, conv.dst, *conv.expression.operands):
        first_spatial = len(tensor.dims) - 3
        blocked = any(block.axis >= first_spatial for block in tensor.blocks)
        require(not blocked, f"{tensor.name} has blocks on a spatial axis; use a layout without")
    window = conv.window
    require(max(window.strides) <= _MAX_STRIDE, f"strides are {window.strides}, and the limit is {_MAX_STRIDE}")
    has_phases = conv.direction == "backward_data" and max(window.strides) > 1
    limit = _MAX_UNROLLED_DILATION if has_phases else _MAX_SPACING
    require(
        max(window.dilations) <= limit, f"dilation is {window.dilations}, and with these strides the limit is {limit}"
    )
    reaches = zip(conv.src.dims[2:], window.pad_begin, window.pad_end, window.extents, window.strides, strict=True)
    largest = max(*map(sum, reaches), *conv.src.dims[:2], conv.dst.dims[1], conv.weights.size)
    require(largest < _MAX_POSITION, f"there are {largest} positions, channels or weights, and the limit is 2^29")
