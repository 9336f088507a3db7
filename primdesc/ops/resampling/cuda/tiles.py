"""The plans of kernels/resampling/tiles.cu, which takes any plain layouts."""

import functools
import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.ir.implementation import Unsupported, require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.resampling.cuda import direct
from primdesc.ops.resampling.cuda.geometry import AXES, LANE, Box, D, Geometry, H, Mode, W, fastest_first
from primdesc.ops.resampling.cuda.params import MAX_COUNT, alignment, operand_field, per_axis
from primdesc.ops.resampling.problem import ResamplingProblem

_MAX_WINDOW_ROWS = 4
_MAX_COLUMN_WEIGHTS = 16  # that a thread keeps in registers
_THREADS_PER_SM = 768  # which leaves each 80 registers
_MIN_BLOCKS_PER_SM = 10  # a small problem gets smaller tiles, down to the next limit
_MIN_TILE_BYTES = 8192
_STRIP_SETUP_ROWS = 2.5  # what it costs to start a strip, in rows
_IDLE_WARP_COST = 0.5  # against a busy one


class _Tiling(NamedTuple):
    """What the variants differ in."""

    threads: int
    box_bytes: int
    tile_bytes: int  # read and written
    channel_bytes: int
    columns: int


def plans(problem: ResamplingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each tiling, the likeliest first. The problem has passed `require_plain`."""
    tilings = _tilings(problem)
    fallback = deferred(functools.partial(unaligned_plan, problem, device))
    seen = set()
    for tiling in tilings:
        plan = _plan(problem, Geometry(problem, tiling.columns), tiling, device, fallback)
        if plan.variant not in seen:
            seen.add(plan.variant)
            yield plan


def _tilings(problem: ResamplingProblem) -> list[_Tiling]:
    """Return the tilings to try. Columns widen the stores, but where the input is wider they collide in its banks."""
    source, output = problem.input, problem.output
    columns = 1 if source.dims[W] > output.dims[W] else 2
    # Mixed layouts need long runs along two axes, and volumes have a halo along three.
    channel_bytes = 64 if (output.strides[1] == 1) != (source.strides[1] == 1) or source.dims[D] > 1 else 128
    best = _Tiling(128, (48 if source.size > output.size else 28) << 10, 96 << 10, channel_bytes, columns)
    return [
        best,
        best._replace(box_bytes=24 << 10, tile_bytes=48 << 10),
        best._replace(box_bytes=12 << 10, tile_bytes=24 << 10),
        best._replace(threads=256, box_bytes=48 << 10, tile_bytes=192 << 10),
        best._replace(columns=2 * columns),
        best._replace(channel_bytes=channel_bytes // 2),
        best._replace(channel_bytes=channel_bytes * 4),
    ]


def unaligned_plan(problem: ResamplingProblem, device: DeviceInfo) -> Plan:
    """Return a plan that needs no address to be aligned beyond its element."""
    try:
        return _plan(problem, Geometry(problem, 0), _tilings(problem)[0], device, None)
    except Unsupported:
        return next(direct.plans(problem, device))


def _plan(
    problem: ResamplingProblem, geometry: Geometry, tiling: _Tiling, device: DeviceInfo, fallback: Plan | None
) -> Plan:
    source, output = geometry.input, geometry.output
    share = sum(t.size * t.dtype.itemsize for t in (source, output)) // (device.sm_count * _MIN_BLOCKS_PER_SM)
    tile = geometry.tile(tiling.box_bytes, min(tiling.tile_bytes, max(share, _MIN_TILE_BYTES)), tiling.channel_bytes)
    box, tiles = geometry.box(tile), tuple(map(ceil_div, output.dims, tile))
    require(
        box.shared_bytes <= device.shared_bytes,
        f"a tile reads {box.shared_bytes} bytes of {source.name}; expected at most {device.shared_bytes}",
    )
    require(math.prod(tiles) < MAX_COUNT, f"there are {math.prod(tiles)} tiles; expected under {MAX_COUNT}")

    longest = max([output.strides[LANE] * output.dtype.itemsize, *(mode.stride for mode in box.modes)])
    require(longest < 2**31, f"a tile steps through a tensor by {longest} bytes; expected under 2**31")

    shape, columns = "x".join(map(str, tile)), geometry.columns
    return Plan(
        f"a block stages the input of a {shape} tile, and a thread takes {geometry.lanes}x{columns} of each row.",
        lambda: (_launch(problem, geometry, tiling, tile, box),),
        f"{shape}_c{columns}_t{tiling.threads}",
        constants=lambda: direct.tables(geometry.taps, problem.math)[0],
        fallback=fallback,
    )


def _launch(problem: ResamplingProblem, geometry: Geometry, tiling: _Tiling, tile: Ints, box: Box) -> KernelLaunch:
    source, output, lanes, columns = geometry.input, geometry.output, geometry.lanes, geometry.columns
    tiles = tuple(map(ceil_div, output.dims, tile))
    strips = list(map(ceil_div, tile, geometry.units))
    strip_rows = _strip_rows(tile[H], math.prod(strips) // tile[H], tiling.threads)
    strips[H] = ceil_div(tile[H], strip_rows)

    taps_h, taps_w = (taps.width for taps in geometry.taps[1:])
    is_light = not problem.expression and problem.math.itemsize == 4
    config: dict[str, Constant] = {
        "threads": tiling.threads,
        "blocks_per_sm": (_THREADS_PER_SM if is_light and taps_h <= 2 else _THREADS_PER_SM * 2 // 3) // tiling.threads,
        "Math": problem.math,
        "Input": source.dtype,
        "Output": output.dtype,
        "picks": problem.picks,
        "lanes": lanes,
        "columns": columns,
        "has_depth": max(source.dims[D], output.dims[D]) > 1,
        "loads_lanes": geometry.loads_lanes,
        "stores_lanes": geometry.stores_lanes,
        "planar": box.pitch_bytes[W] == source.dtype.itemsize,
        "ragged": output.dims[LANE] % lanes != 0,
        "taps_h": taps_h if taps_h <= _MAX_WINDOW_ROWS else 0,
        "taps_w": taps_w if taps_w * columns <= _MAX_COLUMN_WEIGHTS else 0,
    }
    params = direct.tables(geometry.taps, problem.math)[1]
    stored, order = lanes if geometry.stores_lanes else columns, fastest_first(output)
    operands = functools.partial(operand_field, geometry.stores_lanes, stored)
    lowered = lower(geometry.expression, problem.math, operand_field=operands)
    params |= {
        "input": fields.pointer(source.name, source.dtype, alignment(source, lanes if geometry.loads_lanes else 1)),
        "output": fields.pointer(output.name, output.dtype, alignment(output, stored), writable=True),
        "input_strides": per_axis(source.strides, "s64"),
        "output_strides": per_axis(output.strides, "s64"),
        "output_sizes": per_axis(output.dims),
        "tiles": _numbering(tiles, order),
        "tile": per_axis(tile),
        "last_corner": per_axis(tuple(dim - size for dim, size in zip(source.dims, box.sizes, strict=True))),
        "staging": _staging(source, box),
        "pitch_bytes": per_axis(box.pitch_bytes),
        "strips": _numbering(tuple(strips), order),
        "strip_count": fields.s32(math.prod(strips)),
        "strip_rows": fields.s32(strip_rows),
        "lane_bytes": fields.s32(output.strides[LANE] * output.dtype.itemsize),
        **lowered.params,
    }
    return KernelLaunch(
        "resampling/tiles.cu", config, params, math.prod(tiles), direct.HEADERS, (lowered.function,), box.shared_bytes
    )


def _strip_rows(rows: int, across: int, threads: int) -> int:
    """Return the rows of a strip, in a tile that has `across` strips side by side. Short strips fill more warps."""

    def cost(strip_rows: int) -> float:
        warps = ceil_div(across * ceil_div(rows, strip_rows), WARP)
        return (warps + _IDLE_WARP_COST * (-warps % (threads // WARP))) * (strip_rows + _STRIP_SETUP_ROWS)

    return min({ceil_div(rows, count) for count in (1, 2, 3, 4, 6, 8, 16, 32)}, key=cost)


def _numbering(sizes: Ints, order: list[int]) -> Field:
    """Return a `Numbering` of a box of these sizes, whose axes count in `order`, fastest first."""
    pitches, count = [1] * len(sizes), 1
    for axis in order:
        pitches[axis], count = count, count * sizes[axis]
    divisors = (fields.divisor(value, 32).data for axis in AXES for value in (pitches[axis], sizes[axis]))
    return Field("Numbering", b"".join(divisors), 4)


def _staging(source: Tensor, box: Box) -> Field:
    """Return the `Staging` of a box. A thread loops along its longest mode, and so seldom works out an address."""
    modes = sorted(box.modes, key=lambda mode: -mode.size)[:1]
    others = [mode for mode in box.modes if mode is not modes[0]]
    padded = [*modes, *others, *[Mode(1, 0, 0)] * (len(AXES) - len(box.modes))]
    last = sum((dim - 1) * stride for dim, stride in zip(source.dims, source.strides, strict=True))
    data = struct.pack("qi", (last + 1) * source.dtype.itemsize, box.chunks * math.prod(mode.size for mode in others))
    data += fields.divisor(box.chunks, 32).data
    data += b"".join(fields.divisor(size, 32).data + struct.pack("2i", *steps) for size, *steps in padded)
    return Field("Staging", data + struct.pack("i", len(others)))
