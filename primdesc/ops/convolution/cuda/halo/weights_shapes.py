"""The ways in which kernels/conv/halo/weights.cu can take a problem."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.halo import costs
from primdesc.ops.convolution.cuda.halo.halos import PIECE, Halo, Source
from primdesc.ops.convolution.cuda.halo.products import TILE_ROWS, Product, column_counts, operand_halo
from primdesc.ops.convolution.cuda.halo.slices import Packing, packings
from primdesc.ops.convolution.cuda.halo.tiles import best_tile
from primdesc.ops.convolution.cuda.halo.weights_rows import overreach, row_tiles
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from primdesc.ops.convolution.cuda.phases import axis_taps, single_taps
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem

MAX_RUNS = 64
_MAX_TEAMS = 4
_REGISTERS = {1: 80, 2: 80, 3: 112, 4: 80}  # for sums, by the teams of a block
_GATHER_REGISTERS = 16
_MAX_DOWN = 6
_INPUT_CUTS = (128, 64, 32, 16)
_TILE_RUNS = (MAX_RUNS, 32, 16, 8)


@dataclass(frozen=True)
class Shape:
    """A block takes one pack with `column_teams` by `row_teams` teams, and `members` blocks share a slice."""

    conv: ConvProblem
    device: DeviceInfo
    packing: Packing
    product: Product
    row_teams: int
    column_teams: int
    src: Halo
    dst: Halo
    members: int = 1

    @property
    def grid(self) -> Ints:
        """The (N, D, H, W) of diff_dst."""
        return self.conv.dst.dims[0], *self.conv.dst.dims[2:]

    @property
    def teams(self) -> int:
        """Of a block."""
        return self.row_teams * self.column_teams

    @property
    def blocks_per_sm(self) -> int:
        """As many as the registers allow."""
        return _MAX_TEAMS // self.teams

    @property
    def steps(self) -> int:
        """Of a tile."""
        return self.src.tile.runs // 2

    @property
    def stages_at(self) -> int:
        """After the tables of slots."""
        return round_up(self.src.table_bytes + self.dst.table_bytes, 1024)

    @cached_property
    def stages(self) -> int:
        """As many as fit, up to three."""
        room = self.device.shared_bytes_each(self.blocks_per_sm)
        return min((room - self.stages_at - overreach(self.src)) // (self.src.nbytes + self.dst.nbytes), 3)

    @property
    def output_cut(self) -> int:
        """The output channels of a block."""
        return min(self.packing.outputs, self.dst.channels)

    @property
    def slices(self) -> int:
        """Of the channels."""
        packing = self.packing
        cuts = (packing.inputs, self.src.channels), (packing.outputs, self.output_cut)
        return packing.sets * math.prod(ceil_div(channels, cut) for channels, cut in cuts)

    @property
    def tiles(self) -> int:
        """Of the pixels."""
        return math.prod(self.src.tile.counts(self.grid))

    @property
    def sums(self) -> WeightsSums:
        """One for each member."""
        return WeightsSums(self.conv, self.members)

    @property
    def name(self) -> str:
        """Such as 192x64-3-by64-r32-132: the product, teams, input channels, runs of a tile, and partial sums."""
        return f"{self.product.name}-{self.teams}-by{self.src.channels}-r{self.src.tile.runs}-{self.members}"

    @cached_property
    def workload(self) -> costs.Workload:
        """For the cost model."""
        blocks = ceil_div(self.slices * self.members, self.device.sm_count)
        return costs.Workload(
            self.device,
            self.product,
            self.steps,
            self.teams,
            halos=(self.src, self.dst),
            tiles=blocks * ceil_div(self.tiles, self.members),
            at_once=min(blocks, self.blocks_per_sm),
            memory_bytes=2 * (self.conv.src.size + self.conv.dst.size),
            waits=(self.stages == 2) / 2,
            parts=1,
            partial_sums=blocks * self.teams * TILE_ROWS * self.product.down * self.product.columns,
            partial_bytes=self.sums.nbytes,
        )


def shapes(conv: ConvProblem, device: DeviceInfo) -> Iterator[Shape]:
    """All that fit in the registers, in shared memory and in the scratchpad."""
    src = Source.of(conv.src, axis_taps(replace(conv, direction="forward", flip=False)), conv.groups, conv.border)
    dst = Source.of(conv.dst, single_taps(conv.dst), conv.groups, "zeros")
    most_members = scratchpad_limit(conv) // 2 // WeightsSums(conv, 1).nbytes
    packing = packings(conv.groups, conv.group_ic, conv.group_oc)[-1]
    cuts = [cut for cut in _INPUT_CUTS if cut < packing.inputs and packing.pack == 1]
    for cut, columns in itertools.product((packing.inputs, *cuts), column_counts(packing.outputs)[:2]):
        for shape in _teamed(conv, device, packing, (src, dst), cut, columns):
            full = min(device.sm_count * shape.blocks_per_sm // shape.slices or 1, shape.tiles, most_members)
            yield from (replace(shape, members=count) for count in {full, full // 2, full // 4} if count)


def _teamed(
    conv: ConvProblem, device: DeviceInfo, packing: Packing, sources: tuple[Source, Source], cut: int, columns: int
) -> Iterator[Shape]:
    """Each way to share out `cut` inputs of a pack, with the two largest tiles that fit."""
    (src, dst), grid = sources, (conv.dst.dims[0], *conv.dst.dims[2:])
    tiles = dict.fromkeys(best_tile(grid, src.reaches, runs, multiple=2) for runs in _TILE_RUNS)
    halos = [operand_halo(src, tile, cut, src.copy_bytes(packing.inputs), True) for tile in tiles]
    count, all_columns = row_tiles(halos[0]), ceil_div(packing.outputs, columns)
    dst_bytes, slot_pieces = dst.copy_bytes(packing.outputs), math.gcd(64, columns) // PIECE
    gathers = 2 in (halos[0].copy_bytes, dst_bytes)
    for row_teams in range(1, _MAX_TEAMS + 1):
        product = Product(ceil_div(count, row_teams), columns)
        column_teams = ceil_div(all_columns, ceil_div(all_columns, _MAX_TEAMS // row_teams))
        fits = product.registers + gathers * _GATHER_REGISTERS <= _REGISTERS[row_teams * column_teams]
        is_even = (row_teams - 1) * product.down < count and product.down <= _MAX_DOWN
        if fits and is_even and (all_columns == 1 or packing.pack == 1):
            pairs = ((halo, Halo(dst, halo.tile, column_teams * columns, dst_bytes, slot_pieces)) for halo in halos)
            found = (Shape(conv, device, packing, product, row_teams, column_teams, *pair) for pair in pairs)
            yield from itertools.islice((s for s in found if s.stages >= 2 and s.src.can_load and s.dst.can_load), 2)
