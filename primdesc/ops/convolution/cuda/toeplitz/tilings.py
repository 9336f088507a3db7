"""The blocks that can work on a tile, and how it lies in their shared memory: see kernels/conv/toeplitz/tile.cuh."""

from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.ops.convolution.cuda.toeplitz.boxes import BANK_CHUNKS, STRIPS, Box
from primdesc.ops.convolution.cuda.toeplitz.geometry import Depthwise

_CHUNK_BYTES = 16
_BLOCKS = ((8, 8), (16, 8), (32, 8), (32, 16), (16, 16))  # channels and warps
_SM_REGISTERS, _MAX_REGISTERS = 65536, 255
# The rows that a thread can have in flight, with fewer than 128 registers and with more.
_MAX_RUN_ROWS = {"vectors": (11, 14), "pairs": (32, 32), "elements": (4, 7)}


class Tiling:
    """A block of `warps` warps that works on a box of `channels` channels. A wgrad has up to `most` splits."""

    def __init__(self, layer: Depthwise, device: DeviceInfo, box: Box, channels: int, warps: int, most: int) -> None:
        self.layer, self.device, self.box, self.channels, self.warps = layer, device, box, channels, warps
        self.name = f"{box.rows}rows-{channels}channels-{warps}warps"
        self.channel_tiles = ceil_div(layer.input.dims[1], channels)
        depth, height, width = layer.kernel
        lane_groups = WARP // channels  # in a warp

        # The zeros are enough for a column of chunks that starts in any bank.
        self.zeros_bytes = (ceil_div(box.rows + height - 1, BANK_CHUNKS) + 1) * BANK_CHUNKS * _CHUNK_BYTES
        if layer.is_wgrad:
            self.table_bytes = depth * ceil_div(height * len(layer.diagonal_groups), 4) * 128 + _CHUNK_BYTES
        else:
            self.table_bytes = ceil_div(depth * (width + 1) * (height | 1), 4) * _CHUNK_BYTES
        plane_end = self.table_bytes + (box.column_pitch * (box.w.stored - 1) + box.column_chunks) * _CHUNK_BYTES
        self.strips_offset = plane_end if layer.is_wgrad else self.table_bytes  # results overwrite the plane
        end = max(plane_end, self.strips_offset + layer.strip_sets * box.rows * STRIPS * _CHUNK_BYTES)
        # An odd multiple of this puts the slots and lane groups of a transposing move in different banks.
        step = lane_groups * _CHUNK_BYTES
        self.slot_bytes = end + (step - end) % (2 * step)
        self.turn_bytes = self.zeros_bytes + warps * self.slot_bytes
        self.shared_bytes = channels // warps * self.turn_bytes

        self.registers = self._registers()
        self.register_occupancy = _SM_REGISTERS // (self.registers * warps * WARP)
        self.occupancy = min(self.register_occupancy, device.blocks_that_fit(self.shared_bytes))
        countable = box.tiles * self.channel_tiles < MAX_COUNT // 2
        self.fits = countable and self.registers <= _MAX_REGISTERS and self.occupancy > 0
        # This many blocks share the tiles of the same channels.
        resident = max(device.sm_count * self.occupancy // self.channel_tiles, 1)
        self.splits = min(resident, box.tiles, most) if layer.is_wgrad else box.tiles
        self.blocks = self.splits * self.channel_tiles
        # Whether wgrad has the registers to fetch a tile while it multiplies the one before.
        in_vectors = layer.input_mode == layer.output_mode == "vectors"
        self.overlaps = layer.is_wgrad and in_vectors and layer.reach <= 2 and box.rows <= 8

        # A lane group loads a run of rows in a round. These are the shortest runs that take the fewest rounds.
        self.columns, groups = box.plane_chunks // box.h.stored, warps * lane_groups
        most_rows = _MAX_RUN_ROWS[layer.input_mode][self.registers >= 128]
        self.rounds = ceil_div(self.columns * ceil_div(box.h.stored, most_rows), groups)
        self.column_runs = ceil_div(box.h.stored, ceil_div(box.h.stored, self.rounds * groups // self.columns))

    def by_elements(self) -> "Tiling | None":
        """Return a tiling with no more splits that takes tensors at any address, if one fits."""
        return next(tilings(Depthwise(self.layer.conv, aligned=False), self.device, self.splits), None)

    def _registers(self) -> int:
        """Return the lowest limit on a thread's registers that holds its sums without spilling."""
        layer, rows, height, sm = self.layer, self.box.rows, self.layer.kernel[1], self.device.sm
        if layer.is_wgrad:
            needed = 30 + 2 * rows + min(rows, height) * 4 * ceil_div(layer.reach, 2) + 32 * (sm > 90)
        else:
            needed = 20 + 4 * rows + 2 * min(rows, height) + 14 * (height > 9) + 18 * (height > 16)
        needed += 12 * (layer.input_mode == "elements")
        if layer.input_mode == "vectors":
            needed = max(needed, 128 if layer.is_wgrad else 80)
        is_lean = layer.conv.border == "zeros" and sm == 90 and self.channels < 32
        if not is_lean or layer.pixel_operands or layer.strip_sets > 1:
            needed = max(needed, 128)
        return next((limit for limit in (64, 80, 128, _MAX_REGISTERS) if needed <= limit), needed)


def tilings(layer: Depthwise, device: DeviceInfo, most_splits: int = MAX_COUNT) -> Iterator[Tiling]:
    """Yield the tilings that fit the device and may be the fastest. The first has the fewest channels."""
    modes, outputs, found = (layer.input_mode, layer.output_mode), layer.axes[1].outputs, False
    tall = 7 if -outputs % 7 <= -outputs % 8 else 8
    for rows in (tall, 14, 4, 2, 1):
        if rows >= 2 * outputs or (rows < 4 and found):
            continue
        if rows == 14 and ("elements" in modes or -outputs % rows > -outputs % tall + outputs // 8):
            continue
        box = Box(layer, rows)
        for channels, warps in _BLOCKS if "vectors" in modes else _BLOCKS[:1]:
            if (tiling := Tiling(layer, device, box, channels, warps, most_splits)).fits:
                found = True
                yield tiling
