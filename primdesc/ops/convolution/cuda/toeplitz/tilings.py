"""The tiles that can cover a problem, and how each lies in shared memory: see kernels/conv/toeplitz/tile.cuh."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.limits import MAX_COUNT
from primdesc.ops.convolution.cuda.toeplitz.boxes import BANK_CHUNKS, STRIPS, Box, best_box
from primdesc.ops.convolution.cuda.toeplitz.view import View

CHUNK_BYTES = 16
_BLOCKS = ((8, 8), (16, 8), (32, 8), (32, 16), (16, 16))  # channels and warps
_RUN_CLASSES = (range(1, 5), range(5, 8), range(8, 12), range(12, 15))  # a kernel is compiled for one
_CLUSTERS = (2, 4, 8)
_CLUSTER_REACH = 0.9  # the share of the SMs that clusters can count on, as each must lie within a group of them
_SM_REGISTERS = 65536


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

    @functools.cached_property
    def channel_tiles(self) -> int:
        """The blocks that cover the channels."""
        return ceil_div(self.view.input.dims[1], self.channels)

    @property
    def zeros_bytes(self) -> int:
        """Enough for a column of chunks that starts in any bank."""
        return (ceil_div(self.box.rows + self.view.kernel[1] - 1, BANK_CHUNKS) + 1) * BANK_CHUNKS * CHUNK_BYTES

    @functools.cached_property
    def table_bytes(self) -> int:
        """The taps, or the sums of their gradients and of the bias's."""
        depth, rows, columns = self.view.kernel
        if self.view.for_weights:
            return depth * ceil_div(rows * len(self.view.diagonal_groups), 4) * 128 + CHUNK_BYTES
        return ceil_div(depth * (columns + 1) * (rows | 1), 4) * CHUNK_BYTES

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
        strips_bytes = self.view.strip_sets * self.box.rows * STRIPS * CHUNK_BYTES
        end = max(self._plane_end, self.strips_offset + strips_bytes)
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
            needed = 30 + 2 * rows + alive * 4 * ceil_div(view.reach, 2)
        else:
            needed = 20 + 4 * rows + 2 * alive + 14 * (view.kernel[1] > 9) + 18 * (view.kernel[1] > 16)
        lean = view.border == "zeros" and self.device.sm == 90 and self.channels < 32
        needed += 12 * (view.input_moves == "elements") + 32 * (view.for_weights and self.device.sm > 90)
        if view.input_moves == "octets":
            needed = max(needed, 128 if view.for_weights else 80)
        if not lean or view.pixel_operands or view.strip_sets > 1:
            needed = max(needed, 128)
        return next((limit for limit in (64, 80, 128, 255) if needed <= limit), needed)

    @property
    def register_blocks(self) -> int:
        """The blocks that an SM has registers for."""
        return _SM_REGISTERS // (self.registers * self.warps * 32)

    @functools.cached_property
    def resident_blocks(self) -> int:
        """The blocks that share an SM."""
        return min(self.register_blocks, self.device.blocks_that_fit(self.shared_bytes))

    @property
    def fits(self) -> bool:
        """Whether the device can run it."""
        countable = self.box.tiles * self.channel_tiles < MAX_COUNT // 2
        return countable and self.registers <= 255 and self.resident_blocks > 0

    @functools.cached_property
    def splits(self) -> int:
        """The blocks that share the tiles of the same channels."""
        if not self.view.for_weights:
            return self.box.tiles
        room = self.device.sm_count * self.resident_blocks / self.channel_tiles
        if not self.one_launch:
            return max(min(int(room), self.box.tiles), 1)
        most = min(room * _CLUSTER_REACH, self.box.tiles)
        return max((size for size in _CLUSTERS if size <= most and self.device.allows_cluster(size)), default=1)

    @property
    def cluster(self) -> int:
        """The blocks that add up their sums among themselves."""
        return self.splits if self.one_launch else 1

    @property
    def overlaps(self) -> bool:
        """Whether backward weights has the registers to fetch a tile while it multiplies the one before."""
        view = self.view
        octets = view.input_moves == view.output_moves == "octets"
        return view.for_weights and octets and view.reach <= 2 and self.box.rows <= 8

    @property
    def keeps_addresses(self) -> bool:
        """Whether a thread has registers for the address of each row, and channels enough to use them again."""
        small = self.view.kernel[0] == 1 and self.box.rows + self.view.kernel[1] <= 17 and self.view.reach <= 2
        return small and self.registers > 64 and self.channels > self.warps and not self.overlaps

    @property
    def _most_run_rows(self) -> int:
        """The rows that a thread can have in flight."""
        few, many = {"octets": (11, 14), "pairs": (32, 32), "elements": (4, 7)}[self.view.input_moves]
        return few if self.registers < 128 else many

    @functools.cached_property
    def _runs(self) -> tuple[int, int]:
        """The shortest runs that take the fewest rounds."""
        box, teams = self.box, self.warps * self.warp_teams
        columns = box.plane_chunks // box.h.stored
        rounds = ceil_div(columns * ceil_div(box.h.stored, self._most_run_rows), teams)
        run_rows = ceil_div(box.h.stored, rounds * teams // columns)
        return ceil_div(box.h.stored, run_rows), rounds

    @property
    def rounds(self) -> int:
        """The rounds in which the block's teams take all runs."""
        return self._runs[1]

    @property
    def column_runs(self) -> int:
        """The runs that a column of one slice is loaded in."""
        return self._runs[0]

    @property
    def run_rows(self) -> int:
        """The rows of each run."""
        return ceil_div(self.box.h.stored, self.column_runs)

    @property
    def run_class(self) -> range:
        """The rows of a run that the kernel allows for. Pairs are copied in a loop, and allow for any."""
        return next(rows for rows in _RUN_CLASSES if self.run_rows in rows or self.view.input_moves == "pairs")


def tilings(view: View, device: DeviceInfo) -> Iterator[Tiling]:
    """Those that fit the device and may be the fastest. The first has the fewest channels."""
    moves, outputs, found = (view.input_moves, view.output_moves), view.axes[1].outputs, False
    tall = 7 if -outputs % 7 <= -outputs % 8 else 8
    for rows in (tall, 14, 4, 2, 1):
        if rows >= 2 * outputs or (rows < 4 and found):
            continue
        if rows == 14 and ("elements" in moves or -outputs % rows > -outputs % tall + outputs // 8):
            continue
        box = best_box(view, rows)
        for channels, warps in _BLOCKS if "octets" in moves else _BLOCKS[:1]:
            tiling = Tiling(view, device, box, channels, warps)
            if tiling.fits:
                found = True
                yield tiling
                if view.for_weights and tiling.splits > 1:
                    yield Tiling(view, device, box, channels, warps, one_launch=True)
