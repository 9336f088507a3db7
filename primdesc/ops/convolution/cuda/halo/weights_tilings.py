"""The ways in which kernels/conv/halo/weights.cu can take a problem."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.halo.costs import HaloCosts, Workload
from primdesc.ops.convolution.cuda.halo.halos import PIECE, Halo, Source
from primdesc.ops.convolution.cuda.halo.mma import TILE_ROWS, WARPGROUP, MmaTile, column_counts
from primdesc.ops.convolution.cuda.halo.packing import Packing, packings
from primdesc.ops.convolution.cuda.halo.tiles import RUN, weights_tile
from primdesc.ops.convolution.cuda.halo.weights_rows import Rows
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from primdesc.ops.convolution.cuda.phases import axis_taps, single_taps
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem

MAX_RUNS = 64
_MAX_WARPGROUPS = 4  # of an SM
_REGISTERS = {1: 80, 2: 80, 3: 112, 4: 80}  # for sums, by the warpgroups of a block
_GATHER_REGISTERS = 16
_MAX_M_TILES = 6
_INPUT_CUTS = (128, 64, 32, 16)
_TILE_RUNS = (MAX_RUNS, 32, 16, 8)


class Tiling:
    """A block takes a slice of one pack, whose rows `m_warpgroups` share out, and whose columns `dst` holds."""

    def __init__(
        self, device: DeviceInfo, packing: Packing, mma: MmaTile, m_warpgroups: int, rows: Rows, dst: Halo
    ) -> None:
        self.device, self.packing, self.mma, self.m_warpgroups = device, packing, mma, m_warpgroups
        self.rows, self.src, self.dst = rows, rows.halo, dst
        self.warpgroups = m_warpgroups * dst.channels // mma.columns
        self.blocks_per_sm = _MAX_WARPGROUPS // self.warpgroups
        self.output_cut = min(packing.outputs, dst.channels)
        cuts = ceil_div(packing.inputs, self.src.channels) * ceil_div(packing.outputs, self.output_cut)
        self.slices = packing.sets * cuts
        self.grid = dst.source.tensor.dims[:1] + dst.source.tensor.dims[2:]
        self.tiles, self.steps = dst.tile.count(self.grid), dst.tile.runs // 2

        # Shared memory holds the tables of slots, and then up to three stages.
        self.stages_at = round_up(self.src.table_bytes + dst.table_bytes, 1024)
        self.stage_bytes = self.src.nbytes + dst.nbytes
        room = device.shared_bytes_each(self.blocks_per_sm) - self.stages_at - rows.overreach
        self.stages = min(room // self.stage_bytes, 3)

    def name(self, splits: int) -> str:
        """Return a name such as 192x64-3-by64-r32-132: accumulators, warpgroups, inputs, runs of a tile, and splits."""
        return f"{self.mma}-{self.warpgroups}-by{self.src.channels}-r{2 * self.steps}-{splits}"

    def workload(self, splits: int, memory_bytes: int, split_bytes: int) -> Workload:
        """Return what the cost model needs to know."""
        blocks = ceil_div(self.slices * splits, self.device.sm_count)
        return Workload(
            self.device,
            self.mma,
            self.steps,
            self.warpgroups,
            tiles=blocks * ceil_div(self.tiles, splits),
            at_once=min(blocks, self.blocks_per_sm),
            memory_bytes=memory_bytes,
            halos=(self.src.loads, self.dst.loads),
            waits=(self.stages == 2) / 2,
            partial_sums=blocks * self.warpgroups * WARPGROUP * self.mma.registers,
            splits=splits,
            split_bytes=split_bytes,
        )


def lower_bound(conv: ConvProblem, device: DeviceInfo) -> float:
    """Return a time that no tiling beats: that of whole tiles, with no pixel loaded twice, in one split."""
    costs, packing = HaloCosts.on(device.profile), packings(conv.groups, conv.group_ic, conv.group_oc)[-1]
    pixels = conv.dst.size / conv.dst.dims[1] / device.sm_count
    steps = pixels / (2 * RUN) * packing.sets * ceil_div(conv.window.taps * packing.inputs, TILE_ROWS)
    copies = pixels * (conv.src.dims[1] + conv.dst.dims[1]) / PIECE
    nbytes = 2 * (conv.src.size + conv.dst.size), WeightsSums(conv, 1).nbytes
    return min(
        costs.weights_bound(steps * ceil_div(packing.outputs, columns), columns, copies, *nbytes)
        for columns in column_counts(packing.outputs)[:2]
    )


def tilings(conv: ConvProblem, device: DeviceInfo) -> Iterator[tuple[Tiling, Workload]]:
    """Yield all that fit in the registers, in shared memory and in the scratchpad, each with a few counts of splits."""
    src = Source.of(conv.src, axis_taps(replace(conv, direction="forward", flip=False)), conv.groups, conv.border)
    dst = Source.of(conv.dst, single_taps(conv.dst), conv.groups, "zeros")
    memory_bytes, split_bytes = 2 * (conv.src.size + conv.dst.size), WeightsSums(conv, 1).nbytes
    most_splits = scratchpad_limit(conv) // 2 // split_bytes
    packing = packings(conv.groups, conv.group_ic, conv.group_oc)[-1]
    grid, copy_bytes = conv.dst.dims[:1] + conv.dst.dims[2:], src.copy_bytes(packing.inputs)
    tiles = dict.fromkeys(weights_tile(grid, src.axes, runs) for runs in _TILE_RUNS)
    for cut in (packing.inputs, *(cut for cut in _INPUT_CUTS if cut < packing.inputs and packing.pack == 1)):
        rows = [Rows(Halo.as_a(src, tile, cut, copy_bytes, transposed=True)) for tile in tiles]
        for columns in column_counts(packing.outputs)[:2]:
            for tiling in _shared_out(device, packing, rows, dst, columns):
                full = min(device.sm_count * tiling.blocks_per_sm // tiling.slices or 1, tiling.tiles, most_splits)
                for splits in filter(None, {full, full // 2, full // 4}):
                    yield tiling, tiling.workload(splits, memory_bytes, split_bytes)


def _shared_out(device: DeviceInfo, packing: Packing, rows: list[Rows], dst: Source, columns: int) -> Iterator[Tiling]:
    """Yield each way to share out the sums among warpgroups, with the two largest tiles that fit."""
    count, n_tiles = rows[0].count, ceil_div(packing.outputs, columns)
    dst_bytes, slot_pieces = dst.copy_bytes(packing.outputs), math.gcd(64, columns) // PIECE
    gathers = rows[0].halo.gathers or dst_bytes == 2
    for m_warpgroups in range(1, _MAX_WARPGROUPS + 1):
        mma = MmaTile(ceil_div(count, m_warpgroups), columns)
        n_warpgroups = ceil_div(n_tiles, ceil_div(n_tiles, _MAX_WARPGROUPS // m_warpgroups))
        fits = mma.registers + gathers * _GATHER_REGISTERS <= _REGISTERS[m_warpgroups * n_warpgroups]
        is_even = (m_warpgroups - 1) * mma.m_tiles < count and mma.m_tiles <= _MAX_M_TILES
        if fits and is_even and (n_tiles == 1 or packing.pack == 1):
            pairs = ((each, Halo(dst, each.halo.tile, n_warpgroups * columns, dst_bytes, slot_pieces)) for each in rows)
            found = (Tiling(device, packing, mma, m_warpgroups, *pair) for pair in pairs)
            yield from itertools.islice((t for t in found if t.stages >= 2 and t.src.can_load and t.dst.can_load), 2)
