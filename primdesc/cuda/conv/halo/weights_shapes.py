"""The ways in which kernels/conv/halo/weights.cu can take a problem."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from primdesc.cuda.conv.halo import costs
from primdesc.cuda.conv.halo.halos import PIECE, Halo, Source
from primdesc.cuda.conv.halo.products import TEAM_THREADS, TILE_ROWS, Product, column_counts
from primdesc.cuda.conv.halo.slices import Packing, packings
from primdesc.cuda.conv.halo.tiles import best_tile
from primdesc.cuda.conv.limits import scratchpad_limit
from primdesc.cuda.conv.phases import AxisTaps, TapRun, axis_taps
from primdesc.cuda.conv.weights_sums import WeightsSums
from primdesc.cuda.device import DeviceInfo
from primdesc.problems import ConvProblem, Ints

_MAX_TEAMS = 4
_REGISTERS = {1: 88, 2: 88, 3: 120, 4: 88}  # for sums and A, by the teams of a block
_GATHER_REGISTERS = 24
_MAX_DOWN = 6
_INPUT_CUTS = (128, 64, 32, 16)
_RESERVED_BYTES = 1024  # of shared memory, by the system, for each block
_TILE_RUNS = (64, 32, 16, 8)


@dataclass(frozen=True)
class Shape:
    """Each pack of a block has `column_teams` by `row_teams` teams, and `members` blocks share a slice."""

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
        return self.packing.packs * self.row_teams * self.column_teams

    @property
    def blocks_per_sm(self) -> int:
        """As many as the registers allow."""
        return _MAX_TEAMS // self.teams

    @property
    def batches(self) -> int:
        """Of a tile."""
        return self.src.tile.runs // (2 * self.product.batch_steps)

    @property
    def stages_at(self) -> int:
        """After the tables of batches and slots."""
        return -(-(32 * self.batches + self.src.table_bytes + self.dst.table_bytes) // 1024) * 1024

    @property
    def stages(self) -> int:
        """As many as fit, up to three."""
        room = (self.device.shared_bytes + _RESERVED_BYTES) // self.blocks_per_sm - _RESERVED_BYTES
        return min((room - self.stages_at) // (self.src.nbytes + self.dst.nbytes), 3)

    @property
    def output_cut(self) -> int:
        """The output channels of a block."""
        return min(self.packing.packs * self.packing.outputs, self.dst.channels)

    @property
    def slices(self) -> int:
        """Of the channels."""
        packing = self.packing
        cuts = (packing.inputs, self.src.channels), (packing.outputs, self.output_cut)
        return packing.sets * math.prod(-(-packing.packs * channels // cut) for channels, cut in cuts)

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
        blocks = -(-self.slices * self.members // self.device.sm_count)
        gathered = sum(halo.slots * halo.pieces for halo in (self.src, self.dst) if halo.copy_bytes == 2)
        return costs.Workload(
            self.product,
            self.batches,
            sharing_teams=self.teams,
            halos=(self.src, self.dst),
            waits=math.ceil(gathered / (4 * TEAM_THREADS * self.teams)) + 0.5 / self.stages,
            stores=0,
            tiles=blocks * -(-self.tiles // self.members),
            at_once=min(blocks, self.blocks_per_sm),
            once=blocks * self.teams * TILE_ROWS * self.product.down * self.product.columns,
            memory_bytes=2 * (self.conv.src.size + self.conv.dst.size),
        )


def shapes(conv: ConvProblem, device: DeviceInfo) -> Iterator[Shape]:
    """All that fit in the registers, in shared memory and in the scratchpad."""
    src = Source.of(conv.src, axis_taps(replace(conv, direction="forward", flip=False)), conv.groups, conv.border)
    in_place = tuple(AxisTaps(size, 1, 1, 1, (TapRun(0, 1, 0, 0),)) for size in conv.dst.dims[2:])
    dst = Source.of(conv.dst, in_place, conv.groups, "zeros")
    most_members = scratchpad_limit(conv) // 2 // WeightsSums(conv, 1).nbytes
    for packing in packings(conv.groups, conv.group_ic, conv.group_oc):
        cuts = [cut for cut in _INPUT_CUTS if cut < packing.inputs and packing.pack * packing.packs == 1]
        for cut, columns in itertools.product((packing.inputs, *cuts), column_counts(packing.outputs)[:2]):
            for shape in _teamed(conv, device, packing, (src, dst), cut, columns):
                full = min(device.sm_count * shape.blocks_per_sm // shape.slices or 1, shape.tiles, most_members)
                yield from (replace(shape, members=count) for count in {full, full // 2, full // 4} if count)


def _teamed(
    conv: ConvProblem, device: DeviceInfo, packing: Packing, sources: tuple[Source, Source], cut: int, columns: int
) -> Iterator[Shape]:
    """Each way to share out `cut` inputs of a pack, with the two largest tiles that fit."""
    src, dst = sources
    pieces = math.prod(len(reach.offsets[0]) for reach in src.reaches) * -(-cut // PIECE)
    row_tiles, all_columns = -(-pieces * PIECE // TILE_ROWS), -(-packing.outputs // columns)
    copies = src.copy_bytes(packing.packs * packing.inputs), dst.copy_bytes(packing.packs * packing.outputs)
    for row_teams in range(1, min(_MAX_TEAMS // packing.packs, row_tiles) + 1):
        room = _MAX_TEAMS // (packing.packs * row_teams)
        column_teams, down = -(-all_columns // -(-all_columns // room)), -(-row_tiles // row_teams)
        outputs = (packing.packs - 1) * packing.outputs + column_teams * columns
        registers = _REGISTERS[packing.packs * row_teams * column_teams] - _GATHER_REGISTERS * (2 in copies)
        fitting = (product for steps in (4, 2, 1) if (product := Product(down, columns, steps)).registers <= registers)
        product = next(fitting, None)
        is_cut = column_teams < all_columns and packing.pack * packing.packs > 1
        if not product or down > _MAX_DOWN or is_cut:
            continue
        if (row_teams - 1) * down >= row_tiles:
            continue
        product = product._replace(batch_steps=min(product.batch_steps, 4 if down == 1 else 2))
        # wgmma reads a team's columns from within one swizzled row, or from whole rows.
        spacing = packing.outputs if packing.packs > 1 else columns
        row = math.gcd(64, outputs) if spacing == columns and 64 % columns == 0 else math.gcd(64, columns, spacing)
        grid, found = (conv.dst.dims[0], *conv.dst.dims[2:]), []
        for tile in dict.fromkeys(best_tile(grid, src.reaches, runs, 2 * product.batch_steps) for runs in _TILE_RUNS):
            halos = Halo(src, tile, packing.packs * cut, copies[0]), Halo(dst, tile, outputs, copies[1], row // PIECE)
            found.append(Shape(conv, device, packing, product, row_teams, column_teams, *halos))
        yield from [shape for shape in found if shape.stages >= 2 and shape.src.can_load and shape.dst.can_load][:2]
