"""The ways to share out a problem with narrow groups among blocks."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import RESERVED_BYTES, DeviceInfo
from primdesc.ops.convolution.cuda.narrow_groups.sheets import PIECE, SLOT_BYTES, Sheets

SIDE = 16  # channels of a product
_RUNS = (2, 4, 8, 16)
_WARP_COPY_BYTES = 512
_SCHEDULER_REGISTERS, _MAX_REGISTERS, _OTHER_REGISTERS = 2**14, 255, 56
_MAX_BLOCKS_PER_SM = 4


class Crew(NamedTuple):
    """The warps that work on a set of `groups` groups. Each does `products` for a tap of eight pixels."""

    groups: int
    warps: int
    products: int
    warp_outputs: int = SIDE
    squares: tuple[tuple[int, int], ...] = ()  # backward weights: the outputs and inputs of each warp, in sixteens


def data_crew(sheets: Sheets) -> Crew | None:
    """The set and the channels of a warp that leave the fewest products for each group."""
    inputs, outputs = sheets.group_channels
    crews = []
    for groups, own in itertools.product(sheets.set_sizes(), range(SIDE, 0, -2)):
        if groups * outputs % own == 0 and groups * outputs <= 4 * own:
            firsts = range(0, groups * outputs, own)
            window = max(
                ceil_div(first + own, outputs) * inputs - first // outputs * inputs // 4 * 4 for first in firsts
            )
            crews.append(Crew(groups, len(firsts), ceil_div(window, SIDE), own))
    return min(crews, key=lambda crew: (crew.warps * crew.products + 4) / crew.groups, default=None)


def weights_crew(sheets: Sheets) -> Crew | None:
    """The largest set, with a warp for each square of channels that holds any weights."""
    inputs, outputs = sheets.group_channels
    for groups in sheets.set_sizes():
        spans = (
            [range(group * size // SIDE, ceil_div((group + 1) * size, SIDE)) for size in (outputs, inputs)]
            for group in range(groups)
        )
        squares = sorted({(output, input_) for rows, columns in spans for output in rows for input_ in columns})
        return Crew(groups, len(squares), 1, squares=tuple(squares))
    return None


class Shape(NamedTuple):
    """Tiles of `runs` runs of eight pixels by `rows` rows. Each set has `members` blocks, which share out its tiles."""

    sheets: Sheets
    crew: Crew
    runs: int
    stages: int = 2
    blocks_per_sm: int = 1
    rows: int = 1
    members: int = 1
    reserved_bytes: int = 0  # of shared memory, to keep more blocks off an SM

    @property
    def sets(self) -> int:
        """The last may be short."""
        return ceil_div(self.sheets.conv.groups, self.crew.groups)

    @property
    def tiles(self) -> int:
        """Of each set."""
        return self.sheets.strips(self.runs) * ceil_div(self.sheets.down.grid, self.rows)

    @property
    def name(self) -> str:
        """Such as 14x64-by3."""
        members = f"-{self.members}" * (self.members < self.tiles)
        return f"{self.rows}x{PIECE * self.runs}-by{self.blocks_per_sm}{members}"

    @property
    def grid_bytes(self) -> int:
        """A row of the strip, with all its phases."""
        return PIECE * self.runs * self.sheets.down.phases * self.sheets.across.phases * SLOT_BYTES

    @property
    def shared_bytes(self) -> int:
        """The stages, and in a data pass two boxes of sums."""
        sheets = self.sheets
        stage = sheets.halo_bytes(self.runs) + self.grid_bytes * bool(sheets.for_weights or sheets.prefetched)
        return self.stages * stage + (0 if sheets.for_weights else self.grid_bytes * sheets.staged.itemsize)

    @property
    def registers(self) -> int:
        """Those that a thread needs, roughly."""
        sheets, down, taps = self.sheets, self.sheets.down, self.sheets.conv.window.taps
        copies = (sheets.halo_bytes(self.runs) // down.step + self.grid_bytes) // (_WARP_COPY_BYTES * self.crew.warps)
        if sheets.for_weights:
            return _OTHER_REGISTERS + 8 * taps + 2 * self.runs * (down.lag + 1) + 2 * copies
        sums = 4 * self.runs * sheets.across.phases * (down.lag + down.phases)
        weights = 4 * taps * self.crew.products
        unpacked = weights * (sheets.weights_vectors == (1, 1))  # each value is loaded into a register of its own
        return _OTHER_REGISTERS + weights + max(sums + copies * sheets.staged.itemsize, unpacked)


def shapes(sheets: Sheets, crew: Crew, device: DeviceInfo) -> Iterator[Shape]:
    """For each width of strip that fits, with as many blocks on an SM as its registers allow, and with fewer."""
    for runs in _RUNS:
        bare = Shape(sheets, crew, runs)
        if bare.registers > _MAX_REGISTERS or sheets.span(runs) >= 2**31:
            return
        warps = _SCHEDULER_REGISTERS // (32 * bare.registers) * 4
        has_shapes = False
        for blocks in range(min(warps // crew.warps, _MAX_BLOCKS_PER_SM), 0, -1):
            options = (
                bare._replace(stages=stages, blocks_per_sm=blocks) for stages in range(_most_stages(bare), 1, -1)
            )
            room = device.shared_bytes_each(blocks)
            shape = next((option for option in options if option.shared_bytes <= room), None)
            for cut in _cuts(shape, blocks * device.sm_count) if shape else ():
                # If the compiler needs few registers, more blocks run at once than planned, and the last run alone.
                has_waves = cut.sets * cut.members > blocks * device.sm_count
                if not (has_waves and has_shapes and blocks == 1):  # alone on an SM, nothing hides a block's start
                    yield cut._replace(
                        reserved_bytes=device.shared_bytes_each(blocks + 1) + RESERVED_BYTES if has_waves else 0
                    )
            has_shapes |= shape is not None


def _most_stages(shape: Shape) -> int:
    """A deep ring hides latency behind short steps. With long ones it only delays the first row of other blocks."""
    return max(6 - shape.runs * shape.crew.products // 4, 3)


def _cuts(shape: Shape, at_once: int) -> Iterator[Shape]:
    """Strips whole, or cut to fill the GPU. Backward weights may also leave it all to one block of each set."""
    height, strips = shape.sheets.down.grid, shape.sheets.strips(shape.runs)
    room = max(at_once // shape.sets, 1)
    counts = {max(room // strips, 1), math.ceil(room / strips), math.ceil(2 * room / strips)}
    for rows in {ceil_div(height, count) for count in counts}:
        cut = shape._replace(rows=rows)
        yield cut._replace(members=min(cut.tiles, room) if shape.sheets.for_weights else cut.tiles)
    if shape.sheets.for_weights:
        yield shape._replace(rows=height)
