"""Each direction of a convolution as a GEMM, whose rows, columns and terms are numbers of four digits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.epilogue.target import Target
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.groups import group_inputs, with_groups_axis, with_groups_folded
from primdesc.ops.convolution.cuda.phases import axis_taps, gemm_weights
from primdesc.ops.convolution.cuda.targets import data_target
from primdesc.ops.convolution.problem import ConvProblem

MAX_PHASES = 16  # along an axis: the size of `PhaseTaps`

_MAX_MERGED_CHANNELS = 8  # above this, one phase fills more than half the narrowest tile
_W, _H, _D = 4, 3, 2


class Digit(NamedTuple):
    """A digit of `size` values, each of which moves an operand's index by `step` along `axis`."""

    size: int
    axis: int
    step: int = 1


Number = tuple[Digit, ...]  # lowest digit first

_NO_DIGIT = Digit(1, 0)


def count(number: Number) -> int:
    """How many values it has."""
    return math.prod(digit.size for digit in number)


def counts_pixels(number: Number) -> bool:
    """Whether its digits are W, H, D and the image."""
    return [digit.axis for digit in number] == [_W, _H, _D, 0]


@dataclass(frozen=True)
class Operand:
    """A 5-D tensor, indexed by a row or column (`outer`) plus a term (`inner`) plus an origin.

    `origins` holds, for each of (D, H, W), the origin of each phase. Only along the `bounded` axes may an index fall
    outside the tensor, where it reads zero. Each group lies `group_stride` elements beyond the last.
    """

    tensor: Tensor
    outer: Number
    inner: Number
    origins: tuple[Ints, ...] = ((0,), (0,), (0,))
    bounded: Ints = ()
    group_stride: int = 0


@dataclass(frozen=True)
class Gemm:
    """`target[row, column]` is the sum over the terms of `a[row, term] * b[column, term]`, for each group.

    With `phase_taps`, the number of taps of each phase along (D, H, W), each phase is a GEMM of its own.
    """

    a: Operand
    b: Operand
    target: Target
    phase_taps: tuple[Ints, ...] = ()

    @property
    def rows(self) -> int:
        """Of one phase."""
        return count(self.a.outer)

    @property
    def columns(self) -> int:
        """Of one phase."""
        return count(self.b.outer)

    @property
    def terms(self) -> int:
        """Of the longest phase."""
        return count(self.a.inner)

    @property
    def phases(self) -> int:
        """1 unless there are `phase_taps`."""
        return math.prod(map(len, self.phase_taps))


def as_gemm(conv: ConvProblem) -> Gemm:
    """The GEMM of each group."""
    if conv.direction == "backward_weights":
        return _weights_gemm(conv)
    conv = with_groups_axis(conv)
    return _merged_gemm(conv) if _merges_phases(conv) else _data_gemm(conv)


def _spatial(sizes: Sequence[int], steps: Sequence[int] = (1, 1, 1)) -> Number:
    """The digits W, H and D, from values in the order (D, H, W)."""
    return tuple(Digit(sizes[axis - _D], axis, steps[axis - _D]) for axis in (_W, _H, _D))


def _channels(size: int, axis: int) -> Number:
    return Digit(size, axis), _NO_DIGIT, _NO_DIGIT, _NO_DIGIT


def _terms(conv: ConvProblem, taps: Number) -> Number:
    """Channels count first, unless neither operand has them next to each other."""
    channel = Digit(group_inputs(conv), 1)
    tap_strides = [stride for stride in conv.weights.strides[3:] if stride]
    taps_first = conv.input.strides[1] > 1 and any(stride < gemm_weights(conv).strides[2] for stride in tap_strides)
    return (*taps, channel) if taps_first else (channel, *taps)


def _padded_axes(conv: ConvProblem) -> Ints:
    """Those along which a window may overhang src."""
    window = conv.window
    return tuple(_D + i for i in range(3) if window.pad_begin[i] > 0 or window.pad_end[i] > 0)


def _input_bounds(conv: ConvProblem) -> Ints:
    """The axes along which a forward or backward-data pass may read outside its input."""
    if conv.direction == "forward":
        return _padded_axes(conv)
    return tuple(_D + i for i in range(3) if conv.window.kernel[i] > 1 or conv.window.strides[i] > 1)


def _group_stride(conv: ConvProblem, data: Tensor) -> int:
    return data.dims[1] // conv.groups * data.strides[1] if conv.groups > 1 else 0


def _filters(conv: ConvProblem) -> Tensor:
    """The weights as (output channel, input channel, D, H, W) of this pass."""
    return gemm_weights(conv).pick((1, 2, 3, 4, 5))


def _data_gemm(conv: ConvProblem) -> Gemm:
    """Rows are output pixels, columns are output channels, and terms are taps and input channels."""
    strides = conv.window.strides
    require(
        conv.direction == "forward" or max(strides) <= MAX_PHASES,
        f"strides are {strides}; above {MAX_PHASES}, the filter must be undilated and no smaller than the strides",
    )
    axes = axis_taps(conv)
    runs = [sorted(axis.runs) for axis in axes]
    taps = tuple(axis.runs[0].taps for axis in axes)
    grid, steps = tuple(axis.grid for axis in axes), tuple(axis.step for axis in axes)
    a = Operand(
        conv.input,
        (*_spatial(grid, steps), Digit(conv.input.dims[0], 0)),
        _terms(conv, _spatial(taps, tuple(axis.offset_step for axis in axes))),
        tuple(tuple(run.first_offset for run in axis) for axis in runs),
        _input_bounds(conv),
        _group_stride(conv, conv.input),
    )
    b = Operand(
        _filters(conv),
        _channels(conv.output.dims[1] // conv.groups, 0),
        _terms(conv, _spatial(taps, tuple(axis.tap_step for axis in axes))),
        tuple(tuple(run.first_tap for run in axis) for axis in runs),
        group_stride=conv.weights.strides[0],
    )
    target = data_target(conv, axes)
    return Gemm(a, b, target, tuple(tuple(run.taps for run in axis) for axis in runs) if target.is_phased else ())


def _phases_differ(conv: ConvProblem) -> Ints:
    """The axes along which, without dilation, the phases of backward data do not all read the same pixels."""
    axes = enumerate(zip(conv.window.kernel, conv.window.pad_begin, conv.window.strides, strict=True))
    return tuple(_D + i for i, (kernel, pad, stride) in axes if kernel % stride or pad % stride)


def _merges_phases(conv: ConvProblem) -> bool:
    """Whether strided backward data makes its phases columns of one GEMM, so that they share their loads.

    Where phases differ, that multiplies some zero weights. So it is then kept to few channels, and to strides that
    have no other way.
    """
    window = conv.window
    axes = zip(window.kernel, window.strides, window.extents, strict=True)
    if conv.direction == "forward" or max(window.strides) == 1 or not all(s <= k == e for k, s, e in axes):
        return False
    return not _phases_differ(conv) or conv.group_ic <= _MAX_MERGED_CHANNELS or max(window.strides) > MAX_PHASES


def _merged_gemm(conv: ConvProblem) -> Gemm:
    """Phase `f` of grid position `j` reads the input at `j + highest - i`, with tap `f + first_tap + i * stride`."""
    window, sign = conv.window, -1 if conv.flip else 1
    target = Target(conv.output, conv.accumulator, conv.math, conv.expression, groups=conv.groups)
    has_zeros = _phases_differ(conv) and not conv.accumulator.is_integer
    target = replace(target, phases=window.strides, merged=True, repairs=conv if has_zeros else None)
    taps, input_origins, tap_origins = [], [], []
    for kernel, stride, pad in zip(window.kernel, window.strides, window.pad_begin, strict=True):
        highest = ceil_div(pad, stride)
        first_tap = pad - highest * stride
        taps.append(ceil_div(kernel - first_tap, stride))
        input_origins.append((highest,))
        tap_origins.append((kernel - 1 - first_tap if conv.flip else first_tap,))
    a = Operand(
        conv.input,
        (*_spatial(target.grid), Digit(conv.input.dims[0], 0)),
        _terms(conv, _spatial(taps, (-1, -1, -1))),
        tuple(input_origins),
        _input_bounds(conv),
        _group_stride(conv, conv.input),
    )
    b = Operand(
        _filters(conv),
        (Digit(conv.group_ic, 0), *_spatial(window.strides, (sign,) * 3)),
        _terms(conv, _spatial(taps, [sign * stride for stride in window.strides])),
        tuple(tap_origins),
        _phases_differ(conv),
        conv.weights.strides[0],
    )
    return Gemm(a, b, target)


def _weights_gemm(conv: ConvProblem) -> Gemm:
    """Rows are output channels, columns are taps and input channels, and terms are the pixels of diff_dst."""
    window, sizes, images = conv.window, conv.dst.dims[2:], Digit(conv.dst.dims[0], 0)
    tap_steps = tuple(-dilation if conv.flip else dilation for dilation in window.dilations)
    origins = (conv.flip * (extent - 1) - pad for extent, pad in zip(window.extents, window.pad_begin, strict=True))
    pixels = (*_spatial(sizes), images)
    a = Operand(conv.dst, _channels(conv.group_oc, 1), pixels, group_stride=_group_stride(conv, conv.dst))
    b = Operand(
        conv.src,
        (Digit(conv.group_ic, 1), *_spatial(window.kernel, tap_steps)),
        (*_spatial(sizes, window.strides), images),
        tuple((origin,) for origin in origins),
        _padded_axes(conv),
        _group_stride(conv, conv.src),
    )
    # Each tap is a phase of the one pixel that an output channel has.
    weights, axis = with_groups_folded(conv)
    target = Target(weights, conv.accumulator, conv.math, groups=conv.groups, group_axis=axis)
    return Gemm(a, b, replace(target, phases=window.kernel, merged=True))
