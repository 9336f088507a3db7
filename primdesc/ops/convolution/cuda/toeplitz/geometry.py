"""A depthwise problem as the Toeplitz kernels see it: which axes are rows and columns, and what each one reads."""

from typing import Literal

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.runs import lowest_stride, run_length
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.limits import HALF_TYPES, require_half_types, require_whole
from primdesc.ops.convolution.problem import ConvProblem

CHUNK = 8  # columns, or channels, that are moved together
# A tensor is moved in vectors of 8 channels, in pairs of columns, or by elements.
CopyMode = Literal["vectors", "pairs", "elements"]

_MIN_TAPS = 9
_MAX_KERNEL_H, _MAX_KERNEL_W = 64, 128  # the loops over them are unrolled


class Axis:
    """One spatial axis. Within a phase of its dilation, tap `k` of output `o` reads the input index `o + k`."""

    def __init__(self, input_size: int, output_size: int, kernel: int, dilation: int, pad: int, border: str) -> None:
        self.input_size, self.output_size, self.kernel, self.pad = input_size, output_size, kernel, pad
        self.dilation = dilation if kernel > 1 else 1
        self.is_trivial = (input_size, output_size, kernel, pad) == (1, 1, 1, 0)
        self.outputs = ceil_div(output_size, self.dilation)  # of the longest phase
        # The input indices from `first` up to `end` are read, and are not known to be zeros.
        self.first, self.end = 0, self.outputs + kernel - 1
        if border == "zeros":
            self.first = max(pad // self.dilation, 0)
            self.end = max(min((input_size - 1 + pad) // self.dilation + 1, self.end), self.first + 1)


class Depthwise:
    """`input` and `output` are (N, C, D, H, W), and `weights` is (C, D, H, W), after the axes are put in order.

    In wgrad, `output` is diff_dst. Dgrad is a forward pass with the taps flipped. Unless it is `aligned`, the tensors
    may lie at any address. Making one raises `Unsupported` for what the kernels cannot do.
    """

    def __init__(self, conv: ConvProblem, aligned: bool = True) -> None:
        _require_supported(conv)
        dgrad, window = conv.direction == "backward_data", conv.window
        self.conv, self.is_wgrad, self.flip = conv, conv.direction == "backward_weights", conv.flip != dgrad
        source, result = (conv.dst, conv.src) if dgrad else (conv.src, conv.dst)
        pads = (size - 1 - pad if dgrad else pad for size, pad in zip(window.extents, window.pad_begin, strict=True))
        sizes = zip(source.dims[2:], result.dims[2:], window.kernel, window.dilations, pads, strict=True)
        axes = {number: Axis(*size, conv.border) for number, size in enumerate(sizes, 2)}
        axes[0] = Axis(source.dims[0], source.dims[0], 1, 1, 0, "zeros")

        order = [0, 1, 2, 3, 4]
        if window.kernel[1] > window.kernel[2] and lowest_stride(source, 1) == lowest_stride(result, 1) == 1:
            order = [0, 1, 2, 4, 3]  # a band covers several columns of taps at once, but only one row
        if axes[order[3]].is_trivial:
            order[0], order[3] = order[3], 0  # signals are the rows of one image
        group_axis = next((i for i, step in enumerate(conv.weights_group_steps) if step), 0)
        require(
            all(block.axis == group_axis for block in conv.weights.blocks),
            f"{conv.weights.name} has blocks that are not of groups; use a layout without",
        )
        self.tap_axes = tuple(axis + 1 if axis else None for axis in order[2:])  # in the problem's own weights
        self.input, self.output = source.pick(order), result.pick(order)
        self.weights = conv.weights.pick((group_axis, *self.tap_axes))
        self.kernel = self.weights.dims[1:]
        self.axes = _, _, w = tuple(axes[axis] for axis in order[2:])
        self.expression = conv.expression.with_tensors(lambda operand: operand.pick(order))
        self.pixel_operands = [operand for operand in self.expression.operands if operand.size > operand.dims[1]]
        _require_addressable(self)

        self.input_mode: CopyMode = _widest_mode(self.input, w) if aligned else "elements"
        self.output_mode: CopyMode = _widest_mode(self.output, w) if aligned else "elements"
        # A strip's first chunk skips the columns that are padding under every strip, as in an image narrower than the
        # filter. Pairs must start at even columns of the input, for which it may skip one fewer.
        skipped = min(max(w.first - (w.outputs - 1) // CHUNK * CHUNK, 0), w.kernel - 1)
        columns = min(min(CHUNK, w.outputs) + w.kernel - 1, w.end)
        self.reach = ceil_div(columns - skipped, CHUNK)  # the chunks of input under a row of a strip
        even = skipped - (skipped - w.pad) % 2
        if self.input_mode == "pairs" and ceil_div(columns - even, CHUNK) == self.reach:
            skipped = even
        if self.input_mode == "pairs" and (conv.border != "zeros" or skipped != even):
            self.input_mode = "elements"
        self.skipped_columns = skipped
        # In wgrad, these groups of eight diagonals hold taps.
        self.diagonal_groups = range(-(skipped > 0), min((w.kernel - 1 - skipped) // CHUNK + 1, self.reach))
        # The sets of 16-bit strips in shared memory: one for diff_dst or for finished results, or two for f32 sums.
        self.strip_sets = 1
        if not self.is_wgrad and self.output_mode == "pairs":
            self.strip_sets = 0
        elif not self.is_wgrad and (self.pixel_operands or self.output.dtype not in HALF_TYPES):
            self.strip_sets = 2


def byte_steps(tensor: Tensor) -> tuple[int, int]:
    """Return the bytes from one row to the next, and from one channel of a vector to the next."""
    return tensor.strides[3] * tensor.dtype.itemsize, lowest_stride(tensor, 1) * tensor.dtype.itemsize


def last_tap_bytes(weights: Tensor) -> int:
    """Return the bytes from the first tap to the last, in a tensor whose last axes are (D, H, W)."""
    axes = zip(weights.dims[-3:], weights.strides[-3:], strict=True)
    return sum((size - 1) * stride for size, stride in axes) * weights.dtype.itemsize


def in_vectors(tensor: Tensor) -> bool:
    """Return whether every eight channels are one aligned vector, given an aligned address."""
    return run_length(tensor, 1, CHUNK) == CHUNK


def _widest_mode(tensor: Tensor, w: Axis) -> CopyMode:
    if in_vectors(tensor):
        return "vectors"
    even = not any(value % 2 for value in (tensor.dims[4], *tensor.strides[:4]))
    return "pairs" if even and tensor.strides[4] == w.dilation == 1 and not tensor.blocks else "elements"


def _require_supported(conv: ConvProblem) -> None:
    window, channels = conv.window, (conv.group_ic, conv.group_oc)
    require(channels == (1, 1), f"a group has {channels} channels in and out, and the kernel takes only 1 of each")
    require_half_types(conv)
    require(conv.math == DataType.f32, f"{conv.output.name} is {conv.output.dtype}, which needs sums in f64")
    require(max(window.strides) == 1, f"strides are {window.strides}, and the kernel takes only 1")
    require(window.taps >= _MIN_TAPS, f"there are {window.taps} taps, and tensor cores pay only from {_MIN_TAPS}")
    require(
        conv.border == "zeros" or conv.direction != "backward_data",
        f"padding_mode is {conv.border}, and this direction takes only zeros",
    )
    require_whole(conv)
    for tensor in (conv.src, conv.dst):
        require(
            all(block.axis == 1 for block in tensor.blocks) and all(b.size % CHUNK == 0 for b in tensor.blocks[:1]),
            f"{tensor.name} has blocks that are not multiples of {CHUNK} channels; use a layout without",
        )


def _require_addressable(layer: Depthwise) -> None:
    depth, rows, columns = layer.kernel
    require(
        max(depth, rows) <= _MAX_KERNEL_H and columns <= _MAX_KERNEL_W,
        f"the filter is {layer.kernel}, and the kernel takes up to {_MAX_KERNEL_H, _MAX_KERNEL_H, _MAX_KERNEL_W}",
    )
    spans = (
        max(axis.input_size, axis.output_size) + abs(axis.pad) + (axis.kernel + 32 * CHUNK) * axis.dilation
        for axis in layer.axes
    )
    steps = (*byte_steps(layer.input), *byte_steps(layer.output), last_tap_bytes(layer.weights))
    largest = max(*spans, *steps, *layer.input.dims[:2])
    require(largest < MAX_COUNT, f"a size or a stride comes to {largest}, and the kernel counts them in 31 bits")
