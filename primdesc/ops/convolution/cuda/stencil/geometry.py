"""A convolution in any direction as the stencil kernels see it, and the problems that they refuse."""

import math

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.runs import lowest_stride
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.limits import HALF_TYPES, require_whole
from primdesc.ops.convolution.problem import ConvProblem

CHANNELS, COLUMNS = 1, 4  # axes of a data tensor

_MAX_GROUP_INPUTS = 32  # beyond that, a GEMM reuses its operands better
_MAX_POSITION = 2**29  # a border's period is twice a size, and tiles overhang
_MAX_SPACING = 2**12  # so that a tile's overhang stays within that too
_MAX_STRIDE, _MAX_UNROLLED_DILATION = 16, 16  # a patch's loops also unroll over the inputs that it skips
_LONG_ROW_UNIT = 4  # the interior of a long row starts and ends on a multiple of this, for wider stores
_MAX_ROW_DILATION = 4  # up to this, a dilated filter is better off reading whole rows than one phase of them


class Axis:
    """Tap `k` of output `o` reads the input `(o * stride + k * dilation * spacing - pad) / upsampling`, if whole.

    So dgrad is a forward pass with reversed taps, whose `upsampling` is the problem's stride. Outputs that are
    `spacing` apart form a phase, which reads inputs as far apart, and a tile lies within one phase. The outputs from
    `first` up to `end` are computed.
    """

    def __init__(
        self, kernel: int, stride: int, dilation: int, spacing: int, upsampling: int, pad: int, first: int, end: int
    ) -> None:
        self.kernel, self.stride, self.dilation, self.spacing = kernel, stride, dilation, spacing
        self.upsampling, self.pad, self.first, self.end = upsampling, pad, first, end
        self.length = ceil_div(end - first, spacing)  # of the longest phase
        self.phases = min(spacing, end - first)  # that have any outputs
        self.first_input = ceil_div(first * stride - pad, upsampling)


class Stencil:
    """A pass in which `output` is a sum over the taps of `input`. In wgrad, they are src and diff_dst.

    Making one raises `Unsupported` for what the kernels cannot do.
    """

    def __init__(self, conv: ConvProblem) -> None:
        dgrad = conv.direction == "backward_data"
        self.conv, self.is_wgrad = conv, conv.direction == "backward_weights"
        self.input, self.output = (conv.dst, conv.src) if dgrad else (conv.src, conv.dst)
        self.group_inputs = self.input.dims[1] // conv.groups
        self.group_outputs = self.output.dims[1] // conv.groups
        _require_supported(conv, self.group_inputs)
        self.depthwise = self.group_inputs == self.group_outputs == 1
        self.terms = self.group_inputs * conv.window.taps  # of one output
        self.border = "zeros" if dgrad else conv.border  # of the input
        self.in_planes = has_planes(self.input)
        self.axes = d, _, _ = tuple(_axis(conv, index, self.in_planes) for index in range(3))
        self.upsampling = math.prod(axis.upsampling for axis in self.axes)
        self.has_depth = (self.input.dims[2], self.output.dims[2], d.kernel, d.upsampling, d.pad) != (1, 1, 1, 1, 0)
        self.math, self.accumulator = conv.math, conv.accumulator
        if self.accumulator.is_integer and self.math == DataType.f32:
            magnitudes = (max(map(abs, tensor.dtype.limits)) for tensor in (conv.input, conv.weights))
            if math.prod(magnitudes) * self.terms <= 2**24:  # such sums are exact in f32, which is faster than s32
                self.accumulator = DataType.f32
        operands = conv.expression.operands
        self.pixel_operands = sum(operand.dims[COLUMNS] > 1 for operand in operands)
        self.nbytes = sum(tensor.size * tensor.dtype.itemsize for tensor in (self.input, self.output, *operands))


def has_planes(tensor: Tensor) -> bool:
    """Return whether a position's channels lie further apart than neighbouring positions do."""
    positions = min((stride for stride in tensor.strides[2:] if stride), default=math.inf)
    return tensor.dims[1] == 1 or lowest_stride(tensor, CHANNELS) > positions


def even_share(count: int, most: int) -> int:
    """Return the size of the fewest even shares of `count` that have at most `most`, or 1."""
    return ceil_div(count, ceil_div(count, max(most, 1)))


def _axis(conv: ConvProblem, index: int, in_planes: bool) -> Axis:
    window, dgrad = conv.window, conv.direction == "backward_data"
    kernel, stride, pad = window.kernel[index], window.strides[index], window.pad_begin[index]
    dilation = window.dilations[index] if kernel > 1 else 1
    stride, upsampling, pad = (1, stride, (kernel - 1) * dilation - pad) if dgrad else (stride, 1, pad)
    whole_rows = index == 2 and in_planes and dilation <= _MAX_ROW_DILATION
    spacing = 1 if upsampling > 1 or whole_rows else dilation
    first, end = _interior(conv, index) if dgrad else (0, conv.dst.dims[2 + index])
    return Axis(kernel, stride, dilation // spacing, spacing, upsampling, pad, first, end)


def _interior(conv: ConvProblem, index: int) -> tuple[int, int]:
    """Return the range of src's positions along an axis that the padding does not repeat."""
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


def _require_supported(conv: ConvProblem, inputs: int) -> None:
    require(
        inputs <= _MAX_GROUP_INPUTS,
        f"a group sums over {inputs} channels, and the kernel takes up to {_MAX_GROUP_INPUTS}",
    )
    dense = conv.groups == 1 and conv.border == "zeros" and conv.group_ic > 1
    halves = conv.src.dtype == conv.dst.dtype and conv.src.dtype in HALF_TYPES
    require(not (dense and halves), f"a dense layer of {conv.src.dtype} belongs on tensor cores")
    require(conv.input_zero_point is None, "the input has a zero point, and the kernel subtracts none")
    require_whole(conv)
    for tensor in (conv.src, conv.dst):
        require(all(block.axis for block in tensor.blocks), f"{tensor.name} has blocks of images; use a layout without")
    for tensor in (conv.src, conv.weights, conv.dst, *conv.expression.operands):
        blocked = any(block.axis >= len(tensor.dims) - 3 for block in tensor.blocks)
        require(not blocked, f"{tensor.name} has blocks on a spatial axis; use a layout without")
    window = conv.window
    require(max(window.strides) <= _MAX_STRIDE, f"strides are {window.strides}, and the limit is {_MAX_STRIDE}")
    limit = _MAX_UNROLLED_DILATION if conv.direction == "backward_data" and max(window.strides) > 1 else _MAX_SPACING
    require(
        max(window.dilations) <= limit, f"dilation is {window.dilations}, and with these strides the limit is {limit}"
    )
    reaches = zip(conv.src.dims[2:], window.pad_begin, window.pad_end, window.extents, window.strides, strict=True)
    largest = max(*map(sum, reaches), *conv.src.dims[:2], conv.dst.dims[1], conv.weights.size)
    require(largest < _MAX_POSITION, f"there are {largest} positions, channels or weights, and the limit is 2^29")
