"""Forward and backward-data convolutions as sums over runs of taps: see kernels/conv/wgmma/taps.cuh.

Backward, src position `i` receives tap `k` only if the stride divides `i + pad_begin - k * dilation`. So the positions
of one phase, `i` modulo the stride, form a dense problem of their own, and no inserted zero is ever multiplied.
"""

import itertools
import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.fields import Field
from primdesc.ir.implementation import Unsupported
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ir.window import Window
from primdesc.ops.convolution.problem import ConvProblem

_TABLE_SIZES = (1, 4, 32)  # phases an axis; a kernel is compiled for the first that is enough


class TapRun(NamedTuple):
    """The taps of one phase along one axis."""

    phase: int
    taps: int
    first_tap: int
    first_offset: int


class AxisTaps(NamedTuple):
    """The taps of all phases along one axis.

    Position `j` of the `grid` reads the input at `j * step + first_offset + i * offset_step`, for each `i` of a run.
    Offsets ascend, and the longest run comes first.
    """

    grid: int
    step: int
    tap_step: int
    offset_step: int
    runs: tuple[TapRun, ...]

    @property
    def offset_range(self) -> tuple[int, int]:
        """The lowest and the highest offset of any phase."""
        _, taps, _, lowest = self.runs[0]
        highest = lowest + (taps - 1) * self.offset_step
        for _, taps, _, first in self.runs[1:]:
            if taps:
                lowest, highest = min(lowest, first), max(highest, first + (taps - 1) * self.offset_step)
        return lowest, highest


def axis_taps(conv: ConvProblem) -> tuple[AxisTaps, ...]:
    """Return the taps along D, H and W. Their numbers are those of the stored weights, so they include a flip."""
    return _axis_taps(conv.window, conv.output.dims[2:], conv.direction == "backward_data", conv.flip)


@lru_cache(maxsize=256)  # several families ask, and layers share their windows
def _axis_taps(window: Window, sizes: Ints, backward: bool, flip: bool) -> tuple[AxisTaps, ...]:
    if backward and max(window.strides) > _TABLE_SIZES[-1]:
        raise Unsupported(
            f"strides are {window.strides}, and the table of phases holds {_TABLE_SIZES[-1]} for each axis"
        )
    axes = []
    for size, kernel, stride, dilation, pad in zip(
        sizes, window.kernel, window.strides, window.dilations, window.pad_begin, strict=True
    ):
        if backward:
            axis = _backward_axis(size, kernel, stride, dilation, pad)
        else:
            axis = AxisTaps(size, stride, 1, dilation, (TapRun(0, kernel, 0, -pad),))
        if flip:
            runs = tuple(run._replace(first_tap=kernel - 1 - run.first_tap) for run in axis.runs)
            axis = axis._replace(tap_step=-axis.tap_step, runs=runs)
        axes.append(axis)
    return tuple(axes)


def single_taps(tensor: Tensor) -> tuple[AxisTaps, ...]:
    """Return the taps that read each pixel of `tensor` once, as backward weights reads diff_dst."""
    return tuple(AxisTaps(size, 1, 1, 1, (TapRun(0, 1, 0, 0),)) for size in tensor.dims[2:])


def _backward_axis(size: int, kernel: int, stride: int, dilation: int, pad: int) -> AxisTaps:
    tap_spacing = stride // math.gcd(stride, dilation)
    runs = {phase: TapRun(phase, 0, 0, 0) for phase in range(stride)}
    for last_tap in range(max(kernel - tap_spacing, 0), kernel):  # a run's last tap has its lowest offset
        phase = (last_tap * dilation - pad) % stride
        runs[phase] = TapRun(
            phase, last_tap // tap_spacing + 1, last_tap, (phase + pad - last_tap * dilation) // stride
        )
    longest_first = tuple(sorted(runs.values(), key=lambda run: -run.taps))
    return AxisTaps(ceil_div(size, stride), 1, -tap_spacing, tap_spacing * dilation // stride, longest_first)


def phase_counts(axes: Sequence[AxisTaps]) -> Ints:
    """Return the number of phases along each axis."""
    return tuple([len(axis.runs) for axis in axes])


def phases_differ(axes: Sequence[AxisTaps]) -> bool:
    """Return whether one phase reads a pixel that another does not, so that merging them takes zero weights."""
    return any(len({(run.taps, run.first_offset) for run in axis.runs}) > 1 for axis in axes)


def taps_by_phase(axes: Sequence[AxisTaps]) -> Ints:
    """Return the number of taps of each phase, in the order of the runs."""
    return tuple(map(math.prod, itertools.product(*([run.taps for run in axis.runs] for axis in axes))))


def gemm_weights(conv: ConvProblem) -> Tensor:
    """Return the weights as (G, output channel, input channel, D, H, W) of this pass, whichever its direction."""
    return conv.weights.pick((0, 2, 1, 3, 4, 5)) if conv.direction == "backward_data" else conv.weights


def taps_field(axes: Sequence[AxisTaps]) -> Field:
    """Return the `Taps` of the kernel's params."""
    size = next(size for size in _TABLE_SIZES if size >= max(phase_counts(axes)))
    values: list[int] = []
    for axis in axes:
        values += [axis.step, axis.tap_step, axis.offset_step, *itertools.chain(*axis.runs)]
        values += [0] * 4 * (size - len(axis.runs))
    return Field(f"Taps<{size}>", struct.pack(f"{len(values)}i", *values), 4)
