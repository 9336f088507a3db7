"""The plans of kernels/resampling/patches.cu, for few taps between tensors with the same contiguous axis."""

import functools
import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.cuda.plan.runs import VECTOR_BYTES, run_length
from primdesc.ir.implementation import Unsupported, require
from primdesc.ops.resampling.cuda import tiles
from primdesc.ops.resampling.cuda.band import Band
from primdesc.ops.resampling.cuda.geometry import LANE, OUTER, D, H, W
from primdesc.ops.resampling.cuda.params import MAX_COUNT, alignment, operand_field, per_axis, require_plain
from primdesc.ops.resampling.problem import ResamplingProblem
from primdesc.ops.resampling.taps import Taps

# The rows of a patch, the likeliest first, by whether its lanes are adjacent and whether the output has fewer rows.
_ROWS = {
    (True, False): (4, 2, 8, 1),
    (True, True): (2, 4, 1),
    (False, False): (4, 8, 2, 1),
    (False, True): (4, 2, 8, 1),
}
_THREADS = 128
_BLOCKS_PER_SM = 4  # which leaves each thread up to 128 registers
_MAX_LIGHT_WINDOW_BYTES, _MAX_LIGHT_LOADS = 640, 64  # beyond either, an SM holds one block fewer
_MAX_TAPS = 64  # of an output
_MAX_SUM_BYTES = 256  # of a patch's outputs, in the type of the maths
_MAX_LOADS = 144  # of a thread
_VECTOR_SUM_BYTES = 32  # of one vector of the output, in the type of the maths
_MAX_STRIDED_LANES = 4
_NEAR_BYTES = 128  # of each pixel, that a block takes where windows overlap much
_NEAR_ROWS = 4  # of patches, in such a block
_SECTOR_BYTES = 32


class _Patch(NamedTuple):
    """What a thread computes."""

    lanes: int
    rows: int
    columns: int


class _Layout:
    """A problem in the kernel's axes, and the lanes and columns of a patch that suit its strides."""

    def __init__(self, problem: ResamplingProblem) -> None:
        source, output = problem.input, problem.output
        channels_last = output.dims[1] > 1 and output.strides[1] == 1
        fastest = 1 if channels_last else W
        for tensor in source, output:
            require(
                tensor.strides[fastest] == 1 or tensor.dims[fastest] == 1,
                f"{tensor.name} has strides {tensor.strides}; expected adjacent channels or columns in both tensors",
            )
        self._most = min(
            _VECTOR_SUM_BYTES // problem.math.itemsize, *(VECTOR_BYTES // t.dtype.itemsize for t in (source, output))
        )
        vector = min(run_length(tensor, 1, self._most) for tensor in (source, output)) if channels_last else 1
        self.adjacent_lanes = vector > 1
        # Where channels lie side by side but make no vectors, neighbouring threads take them.
        self.lanes_are_images = channels_last and not self.adjacent_lanes
        order: list[int | None] = [1, 0, 2, 3, 4] if self.lanes_are_images else [0, 1, 2, 3, 4]
        self.taps = list(problem.taps)
        if not self.lanes_are_images and source.dims[2:4] == output.dims[2:4] == (1, 1):
            order, self.taps[1] = [3, 1, 2, 0, 4], Taps.identity(output.dims[0])  # rows go down the batch
        self.input, self.output = source.pick(order), output.pick(order)
        self.expression = problem.expression.pick(order)
        self.columns = self._columns()
        self.lanes = vector if self.adjacent_lanes else self._strided_lanes()
        step, rest = divmod(self.columns * self.input.dims[W], self.output.dims[W])
        self.loaded_columns = 1 if rest or channels_last else math.gcd(step, run_length(self.input, W))

    def _columns(self) -> int:
        read, written = self.input.dims[W], self.output.dims[W]
        if self.adjacent_lanes:
            shares_inputs = self.taps[2].width * written > read
            fills_sectors = self.output.dims[LANE] * self.output.dtype.itemsize >= _SECTOR_BYTES
            return 2 if shares_inputs and fills_sectors and written % 2 == 0 else 1
        columns = run_length(self.output, W, self._most)
        # The windows of neighbouring threads should lie at most a vector apart, or their loads touch many cache lines.
        while columns > 1 and columns * read * self.input.dtype.itemsize > written * VECTOR_BYTES:
            columns //= 2
        return columns

    def _strided_lanes(self) -> int:
        """Return enough lanes to make up for narrow columns, as they share the work on weights and addresses."""
        inputs = min(
            self.input.size / self.output.size, math.prod(taps.width for taps in self.taps) / 2
        )  # of an output
        most = min(int(self._most / max(inputs, 1)) // self.columns, _MAX_STRIDED_LANES)
        return max((lanes for lanes in range(1, most + 1) if self.output.dims[LANE] % lanes == 0), default=1)

    def patches(self) -> Iterator[_Patch]:
        """Yield the patches to try. Rows that repeat their weights from patch to patch have the fewest taps."""
        read, written = self.input.dims[H], self.output.dims[H]
        period = written // math.gcd(read, written)
        if period > 2 and self.taps[1].width * written < read:  # taller windows would load rows that no output needs
            yield _Patch(self.lanes, 1, self.columns)
        for columns in (self.columns, 1) if self.adjacent_lanes else (self.columns,):
            for rows in _ROWS[self.adjacent_lanes, written < read]:
                yield _Patch(self.lanes, min(rows - rows % period or rows, written), columns)


def plans(problem: ResamplingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each patch that fits in a thread's registers, the likeliest first."""
    require_plain(problem)
    taps = math.prod(each.width for each in problem.taps)
    require(taps <= _MAX_TAPS, f"an output has {taps} taps; expected at most {_MAX_TAPS}")
    layout = _Layout(problem)
    longest = max(stride * t.dtype.itemsize for t in (layout.input, layout.output) for stride in t.strides[LANE:])
    require(longest < 2**31, f"a patch steps through a tensor by {longest} bytes; expected under 2**31")
    fallback = deferred(functools.partial(tiles.unaligned_plan, problem, device))
    patches, refusals = dict.fromkeys(layout.patches()), []
    for patch in patches:
        try:
            plan = _plan(problem, layout, patch, fallback)
        except Unsupported as refusal:
            refusals.append(refusal)
        else:
            yield plan
    if len(refusals) == len(patches):
        raise refusals[-1]


def _plan(problem: ResamplingProblem, layout: _Layout, patch: _Patch, fallback: Plan) -> Plan:
    sum_bytes = math.prod(patch) * problem.math.itemsize
    require(sum_bytes <= _MAX_SUM_BYTES, f"a patch has {sum_bytes} bytes of sums; expected at most {_MAX_SUM_BYTES}")
    axes = zip(layout.taps, layout.input.dims[D:], (1, *patch[1:]), (1, 1, layout.loaded_columns), strict=True)
    bands = [Band.of(taps, size, outputs, problem.math, aligned) for taps, size, outputs, aligned in axes]
    loads = _loads(layout, patch, bands)
    require(loads <= _MAX_LOADS, f"a patch needs {loads} loads; expected at most {_MAX_LOADS}")
    numbering, count = _numbering(layout, patch)

    def constants() -> dict[str, bytes]:
        starts = {f"starts_{axis}": b.starts.astype(np.int32).tobytes() for axis, b in zip("dhw", bands, strict=True)}
        return starts | {f"weights_{axis}": band.table for axis, band in zip("dhw", bands, strict=True)}

    return Plan(
        f"a thread takes {patch.rows} rows and {patch.columns} columns of {patch.lanes} channels or images.",
        lambda: (_launch(problem, layout, patch, bands, numbering, count),),
        "x".join(map(str, patch)),
        constants=constants,
        fallback=fallback,
    )


def _loads(layout: _Layout, patch: _Patch, bands: list[Band]) -> int:
    """Return about how many loads a thread issues. With vectors of columns, it is half as many as there are columns."""
    elements = math.prod(band.inputs for band in bands) * (1 if layout.adjacent_lanes else patch.lanes)
    return elements // min(layout.loaded_columns, 2)


def _numbering(layout: _Layout, patch: _Patch) -> tuple[Field, int]:
    """Return the `PatchNumbering`, and the number of threads."""
    source, dims = layout.input, layout.output.dims
    channels, images = dims[LANE] // patch.lanes, dims[OUTER]
    rows, columns = ceil_div(dims[H], patch.rows), dims[W] // patch.columns
    near_channels, near_rows = channels if layout.adjacent_lanes else 1, 1
    if layout.lanes_are_images:
        channels, images, near_channels = images, channels, images
    elif layout.adjacent_lanes and layout.taps[1].width > 2 and rows >= 2 * _NEAR_ROWS:
        # The rows that windows share then come from L1, as L2 is hardly faster than memory.
        wanted = _NEAR_BYTES // (patch.lanes * source.dtype.itemsize)
        near_channels, near_rows = wanted if channels % wanted == 0 else channels, _NEAR_ROWS
    digits = near_channels, near_rows, columns, channels // near_channels, ceil_div(rows, near_rows), dims[D]
    count = math.prod(digits) * images
    require(count < MAX_COUNT, f"there are {count} patches; expected under {MAX_COUNT}")
    data = b"".join(fields.divisor(size, 32).data for size in digits) + struct.pack("i", count)
    return Field("PatchNumbering", data, 4), count


def _launch(
    problem: ResamplingProblem, layout: _Layout, patch: _Patch, bands: list[Band], numbering: Field, count: int
) -> KernelLaunch:
    source, output = layout.input, layout.output
    loaded, stored = (patch.lanes,) * 2 if layout.adjacent_lanes else (layout.loaded_columns, patch.columns)
    window_bytes = math.prod(band.inputs for band in bands) * patch.lanes * problem.math.itemsize
    is_heavy = window_bytes > _MAX_LIGHT_WINDOW_BYTES or _loads(layout, patch, bands) > _MAX_LIGHT_LOADS
    config: dict[str, Constant] = {
        "threads": _THREADS,
        "blocks_per_sm": _BLOCKS_PER_SM - is_heavy,
        "Math": problem.math,
        "Input": source.dtype,
        "Output": output.dtype,
        "picks": problem.picks,
        "has_depth": max(source.dims[D], output.dims[D]) > 1,
        "lanes": patch.lanes,
        "adjacent_lanes": layout.adjacent_lanes,
        "lanes_are_images": layout.lanes_are_images,
        "loaded_columns": layout.loaded_columns,
        "whole_rows": source.strides[W] == 1 and bands[2].lies_within(source.dims[W]),
    }
    operands = functools.partial(operand_field, layout.adjacent_lanes, stored)
    lowered = lower(layout.expression, problem.math, operand_field=operands)
    params = {
        "input": fields.pointer(source.name, source.dtype, alignment(source, loaded)),
        "output": fields.pointer(output.name, output.dtype, alignment(output, stored), writable=True),
        "input_strides": per_axis(source.strides, "s64"),
        "output_strides": per_axis(output.strides, "s64"),
        "output_rows": fields.s32(output.dims[H]),
        "patches": numbering,
        "input_lane_bytes": fields.s32(source.strides[LANE] * source.dtype.itemsize),
        "output_row_bytes": fields.s32(output.strides[H] * output.dtype.itemsize),
        "output_step_bytes": fields.s32(output.strides[W if layout.adjacent_lanes else LANE] * output.dtype.itemsize),
        **lowered.params,
    }
    for name, axis, band in zip("dhw", (D, H, W), bands, strict=True):
        config[f"along_{name}"] = band.constant
        sizes = struct.pack("3i4x", len(band.starts), source.dims[axis], source.strides[axis] * source.dtype.itemsize)
        params[name] = Field(f"BandTable<{problem.math}>", bytes(8) + sizes, argument=f"weights_{name}")
        params[f"starts_{name}"] = fields.pointer(f"starts_{name}", "s32")
    return KernelLaunch(
        "resampling/patches.cu",
        config,
        params,
        ceil_div(count, _THREADS),
        ("resampling/band.cuh",),
        (lowered.function,),
    )
