"""The ways in which kernels/conv/halo/data.cu can take a problem."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.halo.costs import Workload
from primdesc.ops.convolution.cuda.halo.halos import PIECE, PIECE_BYTES, Halo, Loads, whole_steps
from primdesc.ops.convolution.cuda.halo.mma import TILE_ROWS, WARPGROUP, MmaTile, column_counts
from primdesc.ops.convolution.cuda.halo.outputs import Output, outputs
from primdesc.ops.convolution.cuda.halo.packing import Packing, packings
from primdesc.ops.convolution.cuda.halo.tiles import RUN, data_tile, least_slots
from primdesc.ops.convolution.problem import ConvProblem

_MAX_SUMS, _WARPGROUPS = 64, 4  # registers of a thread, and the warpgroups that then fit
_LIGHT_SUMS, _LIGHT_WARPGROUPS = 32, 6
_CHUNKS = (64, 32)  # channels
_MAX_PARTS, _MAX_STEPS = 32, 208  # their tables are among the kernel's parameters


class Family(NamedTuple):
    """How the channels go into products. It takes little to find, and says whether its tilings are worth listing."""

    device: DeviceInfo
    output: Output
    packing: Packing
    columns: int

    def least_work(self) -> Workload:
        """Return no more work than any of its tilings has: whole tiles, with no halo to load and no B to lay out."""
        device, output, packing, columns = self
        parts = packing.groups // packing.pack * (packing.outputs * output.merged_phases // columns or 1)
        steps = parts * (output.conv.window.taps * packing.inputs // (2 * PIECE * output.merged_phases))
        tiles = math.prod(output.grid) // (TILE_ROWS * device.sm_count)
        stores = output.tensor.dims[1] * math.prod(output.phases) // (2 * PIECE)
        return Workload(
            device, MmaTile(1, columns), steps, 1, tiles, _LIGHT_WARPGROUPS, output.memory_bytes, stores=stores
        )

    def close_work(self) -> Workload:
        """Return a closer bound. Its tile is 64 pixels by one part of the columns, with a share of the largest halo."""
        device, output, packing, columns = self
        source, inputs, m_tiles = output.source, packing.packs * packing.inputs, self._m_tiles[0]
        slots, channels = least_slots(source.axes, TILE_ROWS * m_tiles), whole_steps(inputs)
        loads = Loads.of(source, slots, channels, source.copy_bytes(inputs))
        taps = math.prod([sum(map(len, axis.offsets)) for axis in source.axes])
        steps = packing.packs * ceil_div(taps * (ceil_div(channels, PIECE) // packing.packs), 2)
        values = packing.packs * math.prod(output.phases) // output.merged_phases * columns // 2
        stores, column_parts = values // output.store_width(columns, packing.outputs), self._column_parts
        tiles = ceil_div(math.prod(output.grid), TILE_ROWS) * packing.sets * column_parts
        share = 1 / (m_tiles * column_parts)
        return Workload(
            device,
            MmaTile(1, columns),
            steps,
            warpgroups=1,
            tiles=ceil_div(tiles, device.sm_count),
            at_once=_LIGHT_WARPGROUPS if columns <= 2 * _LIGHT_SUMS else _WARPGROUPS,
            memory_bytes=output.memory_bytes,
            halos=(loads,),
            chunks=share,
            waits=0 if loads.gathers else share / 2,
            stores=stores,
            operand_loads=output.large_operands * values - bool(output.residual) * (values - stores),
            weights=2 * steps * columns,
        )

    def tilings(self) -> Iterator["Tiling"]:
        """Yield all that fit: with all of a pack's outputs in a block, or some; and with a whole halo, or chunks."""
        most = self._column_parts
        column_parts = {most} if self.output.merged or self.packing.packs > 1 else {most, ceil_div(most, 2), 1}
        for m_tiles in self._m_tiles:
            for parts, halo in itertools.product(column_parts, self._halos(m_tiles)):
                if (tiling := Tiling(self, m_tiles, parts, halo, buffers=1)).is_legal():
                    yield tiling
                    # Between whole tiles, the stores hide a load as well as a second buffer does.
                    if tiling.chunks > 1 and not halo.gathers and tiling.halo_room >= 2:
                        yield Tiling(self, m_tiles, parts, halo, buffers=2)

    @property
    def _column_parts(self) -> int:
        return ceil_div(self.packing.outputs * self.output.merged_phases, self.columns)

    @property
    def _m_tiles(self) -> list[int]:
        return [count for count in (4, 2, 1) if count * self.columns <= 2 * _MAX_SUMS]

    def _halos(self, m_tiles: int) -> Iterator[Halo]:
        output, source, inputs = self.output, self.output.source, self.packing.packs * self.packing.inputs
        tile, copy_bytes = data_tile(output.grid, source.axes, m_tiles), source.copy_bytes(inputs)
        for channels in (inputs, *(chunk for chunk in _CHUNKS if chunk < inputs)):
            yield Halo.as_a(source, tile, channels, copy_bytes, transposed=False)
        if output.phases[0] == 1 and source.axes[0].beyond and source.fold == 1:
            plane = source.by_planes()
            yield Halo.as_a(plane, data_tile(output.grid, plane.axes, m_tiles), inputs, copy_bytes, transposed=False)


class Tiling:
    """A block takes `column_parts` ranges of each pack's outputs, and each of its warpgroups has `buffers` halos."""

    def __init__(self, family: Family, m_tiles: int, column_parts: int, halo: Halo, buffers: int) -> None:
        self.device, self.output, self.packing, columns = device, output, packing, _ = family
        self.mma, self.column_parts, self.halo, self.buffers = MmaTile(m_tiles, columns), column_parts, halo, buffers
        self.store_width = output.store_width(columns, packing.outputs)
        self.output_cut = packing.packs * min(packing.outputs, column_parts * columns)  # the channels of a block
        self.slices = packing.sets * ceil_div(packing.packs * packing.outputs, self.output_cut)
        self.tiles = halo.tile.count(output.grid)
        self.slice_blocks = min(max(device.sm_count // self.slices, 1), self.tiles)

        # Chunks are of the channels, unless they lie `chunk_planes` apart along D.
        self.chunk_planes, self.chunks = 0, ceil_div(packing.packs * packing.inputs, halo.channels)
        if halo.source is not output.source:
            self.chunk_planes, self.chunks = output.taps[0].offset_step, len(output.source.axes[0].offsets[0])
        self.pack_pieces = halo.pieces // packing.packs
        phases = list(itertools.product(*(axis.offsets for axis in halo.source.axes)))
        self.parts = packing.packs * column_parts * len(phases)
        self._distinct_steps = sum(ceil_div(len(d) * len(h) * len(w) * self.pack_pieces, 2) for d, h, w in phases)
        self.steps = self._distinct_steps * packing.packs * column_parts * self.chunks

        # Shared memory holds the tables of runs, columns and slots, then B, then the halos.
        self.slots_at = 8 * TILE_ROWS // RUN * m_tiles + 16 * (columns // self.store_width) * self.parts
        self.weights_at = round_up(self.slots_at + halo.table_bytes, 128)
        self.halos_at = self.weights_at + self.steps * 2 * columns * PIECE_BYTES
        self.halo_room = (device.shared_bytes - self.halos_at) // halo.nbytes

        # A warpgroup that has no room for a halo only helps with the weights.
        is_light = self.mma.registers <= _LIGHT_SUMS and (not halo.gathers or halo.source.fold > 1)
        is_light &= output.only_per_channel and halo.source.border == "zeros"
        self.threads = WARPGROUP * (_LIGHT_WARPGROUPS if is_light else _WARPGROUPS)
        self.warpgroups = min(self.halo_room // buffers, self.threads // WARPGROUP)

    def is_legal(self) -> bool:
        """Return whether its tables, its halo and its offsets fit."""
        is_short = self.parts <= (_MAX_PARTS if self.chunks == 1 else 1) and self._distinct_steps <= _MAX_STEPS
        fits = is_short and self.warpgroups > 0
        return fits and self.halo.can_load and self.output.can_store(self.halo.tile, self.output_cut)

    @property
    def name(self) -> str:
        """The variant's name, such as 128x16-4 for accumulators of 128 by 16 and four parts to a tile."""
        chunks = f"-by{'planes' if self.chunk_planes else self.halo.channels}" * (self.chunks > 1)
        merged = f"-merged{'x'.join(map(str, self.output.phases))}" * self.output.merged
        return f"{self.mma}-{self.parts}{chunks}{merged}{'-twice' * (self.buffers > 1)}"

    def workload(self) -> Workload:
        """Return what the cost model needs to know."""
        output, values = self.output, self.parts * self.mma.registers
        stores, waves = values // self.store_width, ceil_div(self.slices * self.slice_blocks, self.device.sm_count)
        part_bytes = math.gcd(self.mma.columns, self.packing.outputs) * output.tensor.dtype.itemsize
        return Workload(
            self.device,
            self.mma,
            self.steps,
            warpgroups=1,
            tiles=waves * ceil_div(self.tiles, self.slice_blocks),
            at_once=self.warpgroups,
            memory_bytes=output.memory_bytes,
            halos=(self.halo.loads,),
            chunks=self.chunks,
            waits=0 if self.halo.gathers else self.chunks / self.buffers**2,
            stores=stores,
            split_stores=stores * self.mma.m_tiles * (self.parts > 1 and part_bytes % 128 > 0),
            operand_loads=output.large_operands * values - bool(output.residual) * (values - stores),
            weights=waves * (self.halos_at - self.weights_at) // PIECE_BYTES,
        )


def families(conv: ConvProblem, device: DeviceInfo) -> Iterator[Family]:
    """Yield each packing of groups and of phases, with a few widths of accumulator tile."""
    options = packings(conv.groups, conv.input.dims[1] // conv.groups, conv.output.dims[1] // conv.groups)
    for packing, output in itertools.product(options, outputs(conv, options[0].outputs)):
        for columns in column_counts(packing.outputs * output.merged_phases)[:3]:
            yield Family(device, output, packing, columns)
