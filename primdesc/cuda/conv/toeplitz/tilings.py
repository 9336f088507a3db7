"""The tiles that can cover a problem, and how each lies in shared memory: see kernels/conv/toeplitz_tile.cuh."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.cuda.conv.toeplitz.view import CHUNK, View
from primdesc.cuda.device import DeviceInfo

REGS = 0
LOOPS = False
_CLUSTERS = (1, 2, 4, 8)
STRIPS = 16
CHUNK_BYTES = 16
_BANK_CHUNKS = 8  # in one pass over the banks
_ROWS = (8, 7, 4, 2, 1)  # of a strip
_BLOCKS = ((32, 16), (32, 8), (16, 8), (8, 8))  # channels and warps
_RUN_CLASSES = (range(1, 5), range(5, 8), range(8, 12), range(12, 15))  # a kernel is compiled for one
_SM_REGISTERS, _RESERVED_BYTES = 65536, 1024


class Cover(NamedTuple):
    """How tiles cover one axis. Along W, places count in chunks."""

    phases: int
    tiles: int  # for each phase
    strips: int  # in a tile
    stored: int  # input places in a tile
    least_stored: int  # limits on the first of those
    most_stored: int


@dataclass(frozen=True)
class Box:
    """The strips of a tile."""

    rows: int  # of a strip
    images: int
    d: Cover
    h: Cover
    w: Cover
    tiles: int  # for one channel

    @property
    def column_chunks(self) -> int:
        """The chunks of the plane that lie one below the other."""
        return self.images * self.d.stored * self.h.stored

    @property
    def plane_chunks(self) -> int:
        """The chunks that are loaded for one channel."""
        return self.column_chunks * self.w.stored

    @functools.cached_property
    def column_pitch(self) -> tuple[int, int]:
        """The distance in chunks between the plane's columns, and the passes that 16 strips then take over the banks."""
        places = itertools.product(*map(range, (self.images, self.d.strips, self.h.strips, self.w.strips)))
        strips = [((n * self.d.stored + d) * self.h.stored + h * self.rows, w) for n, d, h, w in places]

        def passes(pitch: int) -> int:
            banks = [(row + w * pitch) % _BANK_CHUNKS for row, w in strips]
            return sum(max(Counter(half).values(), default=1) for half in (banks[:8], banks[8:]))

        pitches = range(self.column_chunks, self.column_chunks + (_BANK_CHUNKS if self.w.strips > 1 else 1))
        fewest, pitch = min((passes(pitch), pitch) for pitch in pitches)
        return pitch, fewest


def _cover(phases: int, outputs: int, strip: int, reach: int, inside: tuple[int, int], most: int) -> Cover:
    """Tiles of equal size, with up to `most` strips of `strip` outputs that each read `reach` places."""
    needed = -(-outputs // strip)
    tiles = -(-needed // most)
    strips, (first, end) = -(-needed // tiles), inside
    size = strips * strip
    # The tile that reads the most is the last to start in the padding, or the one after it.
    starts = (min(tile, tiles - 1) * size for tile in (first // size, first // size + 1))
    stored = max(min(start + size + reach - 1, end) - max(start, first) for start in starts)
    stored = max(stored, 1)
    return Cover(phases, tiles, strips, stored, first, end - stored)


def _boxes(view: View, rows: int) -> Iterator[Box]:
    d, h, w = view.axes
    first, end = (place - view.skipped_columns for place in w.inside)
    chunks, inside = -(-w.outputs // CHUNK), (first // CHUNK, -(-end // CHUNK))
    for across in {_cover(w.dilation, chunks, 1, view.reach, inside, most) for most in (16, 8, 5, 4, 2, 1)}:
        room = STRIPS // across.strips
        for most in {room, max(room // 2, 1), max(room // 4, 1)}:
            down = _cover(h.dilation, h.outputs, rows, h.kernel, h.inside, most)
            deep = _cover(d.dilation, d.outputs, 1, d.kernel, d.inside, room // down.strips)
            groups = -(-view.input.dims[0] // (room // down.strips // deep.strips))
            tiles = groups * math.prod(cover.phases * cover.tiles for cover in (deep, down, across))
            yield Box(rows, -(-view.input.dims[0] // groups), deep, down, across, tiles)


def _best_box(view: View, rows: int) -> Box:
    """A tile's arithmetic costs about as much as loading this many chunks. Ties go to wide tiles."""
    arithmetic = rows * (STRIPS + view.kernel[0] * view.kernel[1] * view.reach)
    return min(_boxes(view, rows), key=lambda box: (box.tiles * (arithmetic + box.plane_chunks), -box.w.strips))


@dataclass(frozen=True)
class Tiling:
    """What one block does. Offsets are within a channel's slot."""

    view: View
    device: DeviceInfo
    box: Box
    channels: int
    warps: int
    one_launch: bool = False  # in backward weights: the blocks of a channel are one cluster, or just one

    @property
    def name(self) -> str:
        """The variant."""
        return f"{self.box.rows}rows-{self.channels}channels-{self.warps}warps{'-whole' * self.one_launch}"

    @property
    def channel_tiles(self) -> int:
        """The blocks that cover the channels."""
        return -(-self.view.input.dims[1] // self.channels)

    @property
    def zeros_bytes(self) -> int:
        """Enough for a column of chunks that starts in any bank."""
        return (-(-(self.box.rows + self.view.kernel[1] - 1) // _BANK_CHUNKS) + 1) * _BANK_CHUNKS * CHUNK_BYTES

    @functools.cached_property
    def table_bytes(self) -> int:
        """The taps, or the sums of their gradients and of the bias's."""
        depth, rows, columns = self.view.kernel
        if self.view.for_weights:
            return depth * -(-rows * len(self.view.diagonal_groups) // 4) * 128 + CHUNK_BYTES
        return -(-depth * (columns + 1) * (rows | 1) // 4) * CHUNK_BYTES

    @functools.cached_property
    def _plane_end(self) -> int:
        chunks = self.box.column_pitch[0] * (self.box.w.stored - 1) + self.box.column_chunks
        return self.table_bytes + chunks * CHUNK_BYTES

    @property
    def strips_offset(self) -> int:
        """Results overwrite the plane, and diff_dst follows it."""
        return self._plane_end if self.view.for_weights else self.table_bytes

    @functools.cached_property
    def slot_bytes(self) -> int:
        """Padded so that the slots and teams of a transposing move start in different banks."""
        view = self.view
        sets = 1 if view.for_weights or view.finishes_early else 0 if view.output_moves == "pairs" else 2
        end = max(self._plane_end, self.strips_offset + sets * self.box.rows * STRIPS * CHUNK_BYTES)
        step = self.warp_teams * CHUNK_BYTES
        return end + (step - end) % (2 * step)

    @property
    def warp_teams(self) -> int:
        """The chunks of one channel that a warp moves at once."""
        return 32 // self.channels

    @property
    def turn_bytes(self) -> int:
        """The zeros, and a slot for each warp."""
        return self.zeros_bytes + self.warps * self.slot_bytes

    @property
    def shared_bytes(self) -> int:
        """Of a block."""
        return self.channels // self.warps * self.turn_bytes

    @functools.cached_property
    def registers(self) -> int:
        """What a thread may use: the least that holds its sums without spilling."""
        view, rows = self.view, self.box.rows
        alive = min(rows, view.kernel[1])
        if view.for_weights:
            needed = 30 + 2 * rows + alive * 4 * -(-view.reach // 2)
        else:
            needed = 20 + 4 * rows + 2 * alive + 8 * (view.kernel[1] > 9) + 24 * (view.kernel[1] > 16)
        lean = view.border == "zeros" and self.device.sm == 90 and self.channels < 32
        if view.input_moves == "octets":
            needed = max(needed, 128 if view.for_weights else 80)
        if not lean or (view.steps and not view.finishes_early):
            needed = max(needed, 128)
        return REGS or next((limit for limit in (64, 80, 128, 255) if needed <= limit), needed)

    @property
    def register_blocks(self) -> int:
        """The blocks that an SM has registers for."""
        return _SM_REGISTERS // (self.registers * self.warps * 32)

    @functools.cached_property
    def resident_blocks(self) -> int:
        """The blocks that share an SM."""
        by_memory = (self.device.shared_bytes + _RESERVED_BYTES) // (self.shared_bytes + _RESERVED_BYTES)
        return min(self.register_blocks, by_memory)

    @functools.cached_property
    def splits(self) -> int:
        """The blocks that share the tiles of the same channels."""
        if not self.view.for_weights and not LOOPS:
            return self.box.tiles
        most = min(max(self.device.sm_count * self.resident_blocks // self.channel_tiles, 1), self.box.tiles)
        clusters = _CLUSTERS if self.device.sm >= 90 else (1,)
        return max(size for size in clusters if size <= most) if self.one_launch else most

    @property
    def most_run_rows(self) -> int:
        """The rows of octets that a thread can have in flight."""
        few, many = {"octets": (11, 14), "pairs": (32, 32), "elements": (4, 7)}[self.view.input_moves]
        return few if self.registers < 128 else many

    @functools.cached_property
    def runs(self) -> tuple[int, int]:
        """The runs that a column of one slice is loaded in, and the rounds that the block's teams take over all runs."""
        box, teams = self.box, self.warps * self.warp_teams
        columns = box.plane_chunks // box.h.stored
        rounds = -(-columns * -(-box.h.stored // self.most_run_rows) // teams)
        run_rows = -(-box.h.stored // (rounds * teams // columns))
        return -(-box.h.stored // run_rows), rounds

    @property
    def run_rows(self) -> int:
        """The rows of each run."""
        return -(-self.box.h.stored // self.runs[0])

    @property
    def run_class(self) -> range:
        """The rows of a run that the kernel allows for. Pairs are copied in a loop, and allow for any."""
        return next(rows for rows in _RUN_CLASSES if self.run_rows in rows or self.view.input_moves == "pairs")


def tilings(view: View, device: DeviceInfo) -> list[Tiling]:
    """Those that fit the device."""
    rows = [count for count in _ROWS if count < 2 * view.axes[1].outputs]
    boxes = [_best_box(view, count) for count in rows]
    found = (
        Tiling(view, device, box, channels, warps, whole)
        for box in boxes
        for channels, warps in _BLOCKS
        for whole in {False, view.for_weights}
    )
    return [tiling for tiling in found if tiling.registers <= 255 and tiling.resident_blocks]
