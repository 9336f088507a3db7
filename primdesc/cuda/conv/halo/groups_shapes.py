"""The ways to share out a problem with narrow groups among blocks, and their times."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.cuda.conv.halo.groups_sheets import PIECE, SLOT_BYTES, Sheets
from primdesc.cuda.device import DeviceInfo

SIDE = 16  # channels of a product
_RUNS = (2, 4, 8, 16)
_SM_REGISTERS, _MAX_REGISTERS, _OTHER_REGISTERS = 2**16, 255, 56
_MAX_BLOCKS_PER_SM = 4
_RESERVED_BYTES = 1024  # of shared memory, for each block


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
            window = max(-(-(first + own) // outputs) * inputs - first // outputs * inputs // 4 * 4 for first in firsts)
            crews.append(Crew(groups, len(firsts), -(-window // SIDE), own))
    return min(crews, key=lambda crew: (crew.warps * crew.products + 4) / crew.groups, default=None)


def weights_crew(sheets: Sheets) -> Crew | None:
    """The largest set, with a warp for each square of channels that holds any weights."""
    inputs, outputs = sheets.group_channels
    for groups in sheets.set_sizes():
        spans = (
            [range(group * size // SIDE, -(-(group + 1) * size // SIDE)) for size in (outputs, inputs)]
            for group in range(groups)
        )
        squares = sorted({(output, input_) for rows, columns in spans for output in rows for input_ in columns})
        return Crew(groups, len(squares), 1, squares=tuple(squares))
    return None


class Costs(NamedTuple):
    """Nanoseconds on an H200, unless a ratio."""

    launch: float = 2400
    start: float = 1500  # until a tile's first row has landed
    weights: float = 2.0  # a warp loads or stores 16 by 16 of them
    product: float = 0.95
    line: float = 2.0  # of 128 bytes, through shared memory
    step: float = 120  # what a warp waits for in each
    memory: float = 0.25  # a KB
    latency: float = 900  # of a load, when memory is busy
    overlap: float = 4  # the norm in which work that runs side by side adds up


H200 = Costs()


class Shape(NamedTuple):
    """Tiles of `runs` runs of eight pixels by `rows` rows. Each set has `members` blocks, which share out its tiles."""

    sheets: Sheets
    crew: Crew
    staged_bytes: int  # of a sum on its way out; 0 in backward weights
    runs: int
    stages: int = 2
    blocks_per_sm: int = 1
    rows: int = 1
    members: int = 1

    @property
    def sets(self) -> int:
        """The last may be short."""
        return -(-self.sheets.conv.groups // self.crew.groups)

    @property
    def tiles(self) -> int:
        """Of each set."""
        return self.sheets.strips(self.runs) * -(-self.sheets.down.grid // self.rows)

    @property
    def name(self) -> str:
        """Such as 14x64-by3."""
        members = f"-{self.members}" * (self.members < self.tiles)
        return f"{self.rows}x{PIECE * self.runs}-by{self.blocks_per_sm}{members}"

    @property
    def _grid_bytes(self) -> int:
        """A row of the strip, with all its phases."""
        return PIECE * self.runs * self.sheets.down.phases * self.sheets.across.phases * SLOT_BYTES

    @property
    def shared_bytes(self) -> int:
        """The stages, and two outboxes."""
        stage = self.sheets.halo_bytes(self.runs) + self._grid_bytes * (not self.staged_bytes)
        return self.stages * stage + self._grid_bytes * self.staged_bytes

    @property
    def registers(self) -> int:
        """Those that a thread needs, roughly."""
        sheets, taps = self.sheets, self.sheets.conv.window.taps
        passes = (self.sheets.halo_bytes(self.runs) // sheets.down.step + self._grid_bytes) // (512 * self.crew.warps)
        if not self.staged_bytes:
            return _OTHER_REGISTERS + 8 * taps + 2 * self.runs * (sheets.down.lag + 1) + 2 * passes
        live_rows = sheets.down.lag + sheets.down.phases
        sums = 4 * self.runs * sheets.across.phases * live_rows
        return _OTHER_REGISTERS + 4 * taps * self.crew.products + sums + passes * self.staged_bytes

    def microseconds(self, device: DeviceInfo, costs: Costs = H200) -> float:
        """The longest of three: the busiest SM's work, the waits of its blocks, and device memory."""
        sheets, crew, conv = self.sheets, self.crew, self.sheets.conv
        blocks = -(-self.sets * self.members // device.sm_count)
        tiles, steps = -(-self.tiles // self.members), self.rows + sheets.down.lag
        rows = min(sheets.down.inputs(self.rows), sheets.tensors[0].dims[3]) / sheets.down.step
        products = rows * self.runs * conv.window.taps * crew.products * costs.product
        lines = (rows * sheets.halo_bytes(self.runs) + self.rows * self._grid_bytes) / SLOT_BYTES
        weights = conv.window.taps * crew.products * crew.warps * costs.weights * 4
        busy = tiles * (products * crew.warps + lines * costs.line) + weights
        alone = max(
            products * max(crew.warps, 4) + lines * costs.line + steps * costs.step,
            (steps - self.stages) * costs.latency / (self.stages - 1),
        )
        alone = tiles * (alone + costs.start) + weights
        taps, grid = (tensor.size * tensor.dtype.itemsize for tensor in sheets.tensors)
        nbytes = taps * max(rows / self.rows, 1) ** 0.5 + grid
        times = blocks * busy + costs.start, -(-blocks // self.blocks_per_sm) * alone, nbytes * costs.memory / 1e3
        return (costs.launch + float(sum(time**costs.overlap for time in times) ** (1 / costs.overlap))) / 1e3


def shapes(sheets: Sheets, crew: Crew, staged_bytes: int, device: DeviceInfo) -> Iterator[Shape]:
    """For each width of strip that fits, with as many blocks on an SM as its registers allow, and with fewer."""
    for runs in _RUNS:
        bare = Shape(sheets, crew, staged_bytes, runs)
        if bare.registers > _MAX_REGISTERS or sheets.span(runs) >= 2**31:
            return
        most = min(_SM_REGISTERS // (bare.registers * 128) * 4 // crew.warps, _MAX_BLOCKS_PER_SM)
        for blocks in range(most, 0, -1):
            room = (device.shared_bytes + _RESERVED_BYTES) // blocks - _RESERVED_BYTES
            options = (
                bare._replace(stages=stages, blocks_per_sm=blocks) for stages in range(_most_stages(bare), 1, -1)
            )
            if shape := next((option for option in options if option.shared_bytes <= room), None):
                yield from _cuts(shape, blocks * device.sm_count)


def _most_stages(shape: Shape) -> int:
    """A deep ring hides latency behind short steps. With long ones it only delays the first row of other blocks."""
    return max(6 - shape.runs * shape.crew.products // 4, 3)


def _cuts(shape: Shape, at_once: int) -> Iterator[Shape]:
    """Strips whole, or cut to fill the GPU. Backward weights may also leave it all to one block of each set."""
    height, strips = shape.sheets.down.grid, shape.sheets.strips(shape.runs)
    room = max(at_once // shape.sets, 1)
    counts = {max(room // strips, 1), math.ceil(room / strips), math.ceil(2 * room / strips)}
    for rows in {-(-height // count) for count in counts}:
        cut = shape._replace(rows=rows)
        yield cut._replace(members=cut.tiles if shape.staged_bytes else min(cut.tiles, room))
    if not shape.staged_bytes:
        yield shape._replace(rows=height)
