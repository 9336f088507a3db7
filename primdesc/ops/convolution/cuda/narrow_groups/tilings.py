"""The ways to share out a problem with narrow groups among blocks and warps."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import RESERVED_BYTES, WARP, DeviceInfo
from primdesc.ops.convolution.cuda.narrow_groups.geometry import PIECE, SLOT_CHANNELS, Geometry

SIDE = 16  # channels of a product
_RUNS = (2, 4, 8, 16)
_WARP_COPY_BYTES = 512
_SCHEDULER_REGISTERS, _MAX_REGISTERS, _OTHER_REGISTERS = 2**14, 255, 56
_MAX_BLOCKS_PER_SM = 4


class WarpLayout(NamedTuple):
    """The warps of a block, which works on a set of `groups` groups. Each does `depth` products for a tap of a run."""

    groups: int
    warps: int
    depth: int = 1
    warp_outputs: int = SIDE
    squares: tuple[tuple[int, int], ...] = ()  # backward weights: the outputs and inputs of each warp, in sixteens


def warp_layouts(geometry: Geometry) -> list[WarpLayout]:
    """Return the layouts whose sets fit a slot and fill whole pieces, best first."""
    inputs, outputs = geometry.group_inputs, geometry.group_outputs
    unit = PIECE // math.gcd(PIECE, inputs, outputs)
    set_sizes = range(min(SLOT_CHANNELS // max(inputs, outputs), geometry.conv.groups) // unit * unit, 0, -unit)
    if geometry.for_weights:
        return [_weights_layout(groups, inputs, outputs) for groups in set_sizes[:1]]
    layouts = []
    for groups, own in itertools.product(set_sizes, range(SIDE, 0, -2)):
        if groups * outputs % own == 0 and groups * outputs <= 4 * own:
            firsts = range(0, groups * outputs, own)
            window = max(ceil_div(at + own, outputs) * inputs - at // outputs * inputs // 4 * 4 for at in firsts)
            layouts.append(WarpLayout(groups, len(firsts), ceil_div(window, SIDE), own))
    return sorted(layouts, key=lambda layout: (layout.warps * layout.depth + 4) / layout.groups)


def _weights_layout(groups: int, inputs: int, outputs: int) -> WarpLayout:
    """Give a warp to each square of channels that holds any weights."""
    spans = (
        [range(group * size // SIDE, ceil_div((group + 1) * size, SIDE)) for size in (outputs, inputs)]
        for group in range(groups)
    )
    squares = sorted({(row, column) for rows, columns in spans for row in rows for column in columns})
    return WarpLayout(groups, len(squares), squares=tuple(squares))


class Tiling(NamedTuple):
    """Each of `sets` sets has `tiles` tiles of `runs` runs by `rows` rows, which `set_blocks` blocks share out."""

    runs: int
    stages: int
    blocks_per_sm: int
    rows: int
    sets: int
    tiles: int
    set_blocks: int
    shared_bytes: int

    @property
    def name(self) -> str:
        """The variant's name, such as 14x64-by3."""
        blocks = f"-{self.set_blocks}" * (self.set_blocks < self.tiles)
        return f"{self.rows}x{PIECE * self.runs}-by{self.blocks_per_sm}{blocks}"


def tilings(geometry: Geometry, layout: WarpLayout, device: DeviceInfo) -> Iterator[Tiling]:
    """Yield each width of strip that fits, with as many blocks on an SM as its registers allow, and with fewer."""
    sets = ceil_div(geometry.conv.groups, layout.groups)
    for runs in _RUNS:
        registers, output_bytes = _registers(geometry, layout, runs), geometry.output_bytes(runs)
        if registers > _MAX_REGISTERS or geometry.span(runs) >= 2**31:
            return
        stage_bytes = geometry.halo_bytes(runs) + output_bytes * bool(geometry.for_weights or geometry.prefetched)
        buffers_bytes = 0 if geometry.for_weights else output_bytes * geometry.staged.itemsize
        # A deep ring hides latency behind short steps. With long ones it only delays the first row of other blocks.
        most_stages = max(6 - runs * layout.depth // 4, 3)
        warps, has_tilings = _SCHEDULER_REGISTERS // (WARP * registers) * 4, False
        for blocks in range(min(warps // layout.warps, _MAX_BLOCKS_PER_SM), 0, -1):
            stages = min((device.shared_bytes_each(blocks) - buffers_bytes) // stage_bytes, most_stages)
            if stages < 2:
                continue
            for rows, tiles, set_blocks in _cuts(geometry, runs, max(blocks * device.sm_count // sets, 1)):
                shared_bytes = stages * stage_bytes + buffers_bytes
                if sets * set_blocks > blocks * device.sm_count:
                    if has_tilings and blocks == 1:
                        continue  # alone on an SM, nothing hides a block's start
                    # If the compiler needs few registers, more blocks would run at once, and the last would run alone.
                    shared_bytes = max(shared_bytes, device.shared_bytes_each(blocks + 1) + RESERVED_BYTES)
                yield Tiling(runs, stages, blocks, rows, sets, tiles, set_blocks, shared_bytes)
            has_tilings = True


def _registers(geometry: Geometry, layout: WarpLayout, runs: int) -> int:
    """Return roughly how many registers a thread needs."""
    h, taps = geometry.h, geometry.conv.window.taps
    copies = (geometry.halo_bytes(runs) // h.step + geometry.output_bytes(runs)) // (_WARP_COPY_BYTES * layout.warps)
    if geometry.for_weights:
        return _OTHER_REGISTERS + 8 * taps + 2 * runs * (h.lag + 1) + 2 * copies
    sums, weights = 4 * runs * geometry.w.phases * (h.lag + h.phases), 4 * taps * layout.depth
    unpacked = weights * (geometry.vector_inputs == geometry.vector_outputs)  # each value is loaded into a register
    return _OTHER_REGISTERS + weights + max(sums + copies * geometry.staged.itemsize, unpacked)


def _cuts(geometry: Geometry, runs: int, room: int) -> Iterator[tuple[int, int, int]]:
    """Yield the rows, tiles and blocks of a set, with strips whole, or cut to fill the GPU's `room` for its blocks."""
    height, strips = geometry.h.grid, geometry.strips(runs)
    counts = {max(room // strips, 1), ceil_div(room, strips), ceil_div(2 * room, strips)}
    for rows in {ceil_div(height, count) for count in counts}:
        tiles = strips * ceil_div(height, rows)
        yield rows, tiles, min(tiles, room) if geometry.for_weights else tiles
    if geometry.for_weights:  # one block for each set needs no second pass
        yield height, strips, 1
