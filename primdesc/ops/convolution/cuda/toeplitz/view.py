"""A depthwise problem as the Toeplitz kernels see it: which axes are rows and columns, and what each one reads."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.runs import lowest_stride, run_length
from primdesc.ir.expression import Expression
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.limits import MAX_COUNT, require_half_types, require_whole
from primdesc.ops.convolution.problem import ConvProblem

CHUNK = 8  # columns, or channels, that are moved together
Moves = Literal["octets", "pairs", "elements"]

_MIN_TAPS = 9
_MAX_KERNEL_H, _MAX_KERNEL_W = 64, 128  # the loops over them are unrolled


class Axis(NamedTuple):
    """One spatial axis. Within a phase of its dilation, tap `k` of output `o` reads the input place `o + k`."""

    input_size: int
    output_size: int
    kernel: int = 1
    dilation: int = 1
    pad: int = 0
    zeros: bool = True  # whether places outside the input read 0

    @property
    def is_trivial(self) -> bool:
        """Whether its one output reads its one input."""
        return (self.input_size, self.output_size, self.kernel, self.pad) == (1, 1, 1, 0)

    @property
    def outputs(self) -> int:
        """In the longest phase."""
        return ceil_div(self.output_size, self.dilation)

    @property
    def inside(self) -> tuple[int, int]:
        """The first input place that is read and may not be 0, and the end of those."""
        end = self.outputs + self.kernel - 1
        if not self.zeros:
            return 0, end
        first = max(self.pad // self.dilation, 0)
        return first, max(min((self.input_size - 1 + self.pad) // self.dilation + 1, end), first + 1)


@dataclass(frozen=True, eq=False)
class View:
    """`input` and `output` are (N, C, D, H, W), and `weights` is (C, D, H, W), after the axes are put in order.

    In backward weights, `output` is diff_dst. Backward data is a forward pass with the taps flipped.
    """

    input: Tensor
    output: Tensor
    weights: Tensor
    tap_axes: tuple[int | None, ...]  # where D, H and W are in the problem's own weights
    axes: tuple[Axis, ...]
    expression: Expression
    border: str
    flip: bool
    for_weights: bool
    aligned: bool = True  # whether the tensors' addresses may be taken to be aligned

    @functools.cached_property
    def kernel(self) -> Ints:
        """The taps along (D, H, W)."""
        return self.weights.dims[1:]

    @functools.cached_property
    def input_moves(self) -> Moves:
        """Pairs must also start at even columns of the input."""
        moves, w = self._widest_moves(self.input), self.axes[2]
        return "elements" if moves == "pairs" and (not w.zeros or (self.skipped_columns - w.pad) % 2) else moves

    @functools.cached_property
    def output_moves(self) -> Moves:
        """The widest that the layout allows."""
        return self._widest_moves(self.output)

    def _widest_moves(self, tensor: Tensor) -> Moves:
        if self.aligned and in_octets(tensor):
            return "octets"
        even = not any(value % 2 for value in (tensor.dims[4], *tensor.strides[:4]))
        contiguous = tensor.strides[4] == self.axes[2].dilation == 1 and not tensor.blocks
        return "pairs" if self.aligned and even and contiguous else "elements"

    @functools.cached_property
    def skipped_columns(self) -> int:
        """The input place at which a strip's first chunk starts, from the strip's own.

        It leaves out what is padding under every strip, as in an image narrower than the filter. It may go back by
        one, so that pairs are aligned.
        """
        w = self.axes[2]
        most = min(max(w.inside[0] - (w.outputs - 1) // CHUNK * CHUNK, 0), w.kernel - 1)
        even = most - (most - w.pad) % 2
        return even if self._widest_moves(self.input) == "pairs" and self._reach(even) == self._reach(most) else most

    @functools.cached_property
    def reach(self) -> int:
        """The chunks of input that a row of a strip reads."""
        return self._reach(self.skipped_columns)

    def _reach(self, skipped: int) -> int:
        w = self.axes[2]
        return ceil_div(min(min(CHUNK, w.outputs) + w.kernel - 1, w.inside[1]) - skipped, CHUNK)

    def rows_read(self, rows: int) -> range:
        """The input rows under a strip of `rows`, less those that are padding under every strip."""
        h = self.axes[1]
        first, end = h.inside
        return range(max(first - (h.outputs - 1) // rows * rows, 0), min(end, rows + h.kernel - 1))

    def row_products(self, rows: int) -> int:
        """The pairs of one of those input rows with a row of the strip that reads it."""
        taps = self.kernel[1]
        return sum(min(row + 1, rows, taps, rows + taps - 1 - row) for row in self.rows_read(rows))

    @functools.cached_property
    def diagonal_groups(self) -> range:
        """In backward weights, the groups of eight diagonals that hold taps."""
        last = min((self.kernel[2] - 1 - self.skipped_columns) // CHUNK, self.reach - 1)
        return range(-1 if self.skipped_columns > 0 else 0, last + 1)

    @functools.cached_property
    def pixel_operands(self) -> list[Tensor]:
        """The operands of steps that do not go by the channel alone."""
        return [operand for operand in self.expression.operands if operand.size > operand.dims[1]]

    @functools.cached_property
    def strip_sets(self) -> int:
        """The sets of 16-bit strips in shared memory: for diff_dst, for finished results, or two for sums."""
        if self.for_weights:
            return 1
        if self.output_moves == "pairs":
            return 0
        return 2 if self.pixel_operands or self.output.dtype not in (DataType.f16, DataType.bf16) else 1


def byte_steps(tensor: Tensor) -> tuple[int, int]:
    """The distances between rows, and between the channels of an octet."""
    return tensor.strides[3] * tensor.dtype.itemsize, lowest_stride(tensor, 1) * tensor.dtype.itemsize


def last_tap_bytes(weights: Tensor) -> int:
    """From the first tap, in a tensor whose last axes are (D, H, W)."""
    axes = zip(weights.dims[-3:], weights.strides[-3:], strict=True)
    return sum((size - 1) * stride for size, stride in axes) * weights.dtype.itemsize


def in_octets(tensor: Tensor) -> bool:
    """Whether every eight channels are one aligned vector, given an aligned address."""
    return run_length(tensor, 1, CHUNK) == CHUNK


def view_of(conv: ConvProblem) -> View:
    """Raises `Unsupported` for what the kernels cannot do."""
    _require_supported(conv)
    backward, window = conv.direction == "backward_data", conv.window
    source, result = (conv.dst, conv.src) if backward else (conv.src, conv.dst)
    pads = [extent - 1 - pad if backward else pad for extent, pad in zip(window.extents, window.pad_begin, strict=True)]
    sizes = zip(source.dims[2:], result.dims[2:], window.kernel, window.dilations, pads, strict=True)
    axes = {
        number: Axis(inputs, outputs, kernel, dilation if kernel > 1 else 1, pad, conv.border == "zeros")
        for number, (inputs, outputs, kernel, dilation, pad) in enumerate(sizes, 2)
    }
    axes[0] = Axis(source.dims[0], source.dims[0])

    order = [0, 1, 2, 3, 4]
    if window.kernel[1] > window.kernel[2] and lowest_stride(source, 1) == lowest_stride(result, 1) == 1:
        order = [0, 1, 2, 4, 3]  # a band covers several columns of taps at once, but only one row
    if axes[order[3]].is_trivial:
        order[0], order[3] = order[3], 0  # signals are the rows of one image
    group_axis = next((i for i, step in enumerate(conv.weights_group_steps) if step), 0)
    tap_axes = tuple(axis + 1 if axis else None for axis in order[2:])
    weights_axes = (group_axis, *tap_axes)
    require(
        all(block.axis == group_axis for block in conv.weights.blocks),
        f"{conv.weights.name} has blocks that are not of groups; use a layout without",
    )
    view = View(
        source.pick(order),
        result.pick(order),
        conv.weights.pick(weights_axes),
        tap_axes,
        tuple(axes[axis] for axis in order[2:]),
        conv.expression.with_tensors(lambda operand: operand.pick(order)),
        conv.border,
        conv.flip != backward,
        conv.direction == "backward_weights",
    )
    _require_addressable(view)
    return view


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


def _require_addressable(view: View) -> None:
    depth, rows, columns = view.kernel
    require(
        max(depth, rows) <= _MAX_KERNEL_H and columns <= _MAX_KERNEL_W,
        f"the filter is {view.kernel}, and the kernel takes up to {_MAX_KERNEL_H, _MAX_KERNEL_H, _MAX_KERNEL_W}",
    )
    spans = (
        max(axis.input_size, axis.output_size) + abs(axis.pad) + (axis.kernel + 32 * CHUNK) * axis.dilation
        for axis in view.axes
    )
    steps = (*byte_steps(view.input), *byte_steps(view.output), last_tap_bytes(view.weights))
    largest = max(*spans, *steps, *view.input.dims[:2])
    require(largest < MAX_COUNT, f"a size or a stride comes to {largest}, and the kernel counts them in 31 bits")
