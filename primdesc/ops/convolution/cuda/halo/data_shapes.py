"""The ways in which kernels/conv/halo/data.cu can take a problem."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.halo import costs
from primdesc.ops.convolution.cuda.halo.halos import PIECE, PIECE_BYTES, Halo
from primdesc.ops.convolution.cuda.halo.outputs import Output, outputs
from primdesc.ops.convolution.cuda.halo.products import TEAM_THREADS, TILE_ROWS, Product, column_counts, operand_halo
from primdesc.ops.convolution.cuda.halo.slices import Packing, packings
from primdesc.ops.convolution.cuda.halo.tiles import RUN, best_slabs
from primdesc.ops.convolution.cuda.halo.weights_strides import WeightsStrides
from primdesc.ops.convolution.problem import ConvProblem

_MAX_SUMS = 64  # registers of a thread
_LIGHT_SUMS = 32  # with no more, six teams fit instead of four
_MAX_TEAMS = 6
_CHUNKS = (64, 32)
_MAX_PARTS, _MAX_STEPS = 32, 208  # their tables are among the kernel's parameters


@dataclass(frozen=True)
class Shape:
    """A block takes `column_parts` ranges of each pack's outputs, and its halo has the inputs of `halo.channels`."""

    device: DeviceInfo
    output: Output
    packing: Packing
    product: Product
    column_parts: int
    halo: Halo
    buffers: int = 1  # halos of each team

    @property
    def conv(self) -> ConvProblem:
        """The problem."""
        return self.output.conv

    @cached_property
    def store_width(self) -> int:
        """The values that a lane stores at once."""
        return self.output.store_width(self.product.columns, self.packing.outputs)

    @cached_property
    def weights_strides(self) -> WeightsStrides:
        """Those of this pass."""
        return WeightsStrides.of(self.conv)

    @property
    def weights_access(self) -> str:
        """`WeightsAccess`."""
        return self.weights_strides.access(self.halo.source, self.packing)

    @property
    def chunk_planes(self) -> int:
        """From one chunk's planes to the next one's, or 0 if chunks are of the channels."""
        return 0 if self.halo.source is self.output.source else self.output.axes[0].offset_step

    @cached_property
    def chunks(self) -> int:
        """The halos of a tile."""
        if self.chunk_planes:
            return len(self.output.source.reaches[0].offsets[0])
        return ceil_div(self.packing.packs * self.packing.inputs, self.halo.channels)

    @property
    def pack_pieces(self) -> int:
        """Those of the halo that one pack reads."""
        return self.halo.pieces // self.packing.packs

    @cached_property
    def phase_steps(self) -> list[int]:
        """The steps of K in each phase, for one chunk."""
        phases = itertools.product(*(reach.offsets for reach in self.halo.source.reaches))
        return [ceil_div(math.prod(map(len, offsets)) * self.pack_pieces, 2) for offsets in phases]

    @property
    def parts(self) -> int:
        """Of a tile."""
        return self.packing.packs * self.column_parts * len(self.phase_steps)

    @property
    def steps(self) -> int:
        """Of a tile."""
        return sum(self.phase_steps) * self.packing.packs * self.column_parts * self.chunks

    @property
    def output_cut(self) -> int:
        """The output channels of a block."""
        return self.packing.packs * min(self.packing.outputs, self.column_parts * self.product.columns)

    @property
    def slices(self) -> int:
        """Of the channels."""
        return self.packing.sets * ceil_div(self.packing.packs * self.packing.outputs, self.output_cut)

    @property
    def tiles(self) -> int:
        """Of the pixels."""
        return math.prod(self.halo.tile.counts(self.output.grid))

    @property
    def members(self) -> int:
        """The blocks that share a slice."""
        return min(max(self.device.sm_count // self.slices, 1), self.tiles)

    @property
    def weights_pieces(self) -> int:
        """In shared memory."""
        return self.steps * 2 * self.product.columns

    @property
    def slots_at(self) -> int:
        """The table of the halo's slots follows those of runs and columns."""
        runs, columns = TILE_ROWS // RUN * self.product.down, self.product.columns // self.store_width
        return 8 * runs + 16 * columns * self.parts

    @property
    def weights_at(self) -> int:
        """After the tables."""
        return round_up(self.slots_at + self.halo.table_bytes, 128)

    @property
    def halos_at(self) -> int:
        """After the weights."""
        return self.weights_at + self.weights_pieces * PIECE_BYTES

    @cached_property
    def threads(self) -> int:
        """As many as the registers allow."""
        is_light = self.product.registers <= _LIGHT_SUMS and (self.halo.copy_bytes > 2 or self.halo.source.fold > 1)
        operands = (operand for operand in self.conv.expression.operands if operand != self.output.residual)
        is_light &= all(operand.size == operand.dims[1] for operand in operands if operand)
        return TEAM_THREADS * (_MAX_TEAMS if is_light and self.conv.border == "zeros" else 4)

    @cached_property
    def teams(self) -> int:
        """Those that have room for a halo. The others only help with the weights."""
        return min(
            (self.device.shared_bytes - self.halos_at) // (self.buffers * self.halo.nbytes),
            self.threads // TEAM_THREADS,
        )

    @property
    def name(self) -> str:
        """Such as 128x16-4, for a product of 128 by 16 and four parts to a tile."""
        chunks = f"-by{'planes' if self.chunk_planes else self.halo.channels}" * (self.chunks > 1)
        merged = f"-merged{'x'.join(map(str, self.output.phases))}" * self.output.merged
        return f"{self.product.name}-{self.parts}{chunks}{merged}{'-twice' * (self.buffers > 1)}"

    @property
    def _part_bytes(self) -> int:
        """Those of a pixel."""
        return math.gcd(self.product.columns, self.packing.outputs) * self.conv.output.dtype.itemsize

    @cached_property
    def workload(self) -> costs.Workload:
        """For the cost model."""
        conv, output, width = self.conv, self.conv.output, self.store_width
        residuals = sum(operand.size == output.size for operand in conv.expression.operands)
        values = self.parts * self.product.registers
        waves = ceil_div(self.slices * self.members, self.device.sm_count)
        weights, is_gathered = waves * self.weights_pieces, self.weights_access == "singly"
        return costs.Workload(
            self.device,
            self.product,
            self.steps,
            teams=1,
            halos=(self.halo,) * self.chunks,
            tiles=waves * ceil_div(self.tiles, self.members),
            at_once=self.teams,
            memory_bytes=2 * conv.input.size + (1 + residuals) * output.size * output.dtype.itemsize,
            waits=self.chunks * (self.halo.copy_bytes > 2) / self.buffers**2,
            parts=self.parts * self.chunks,
            stores=values // width,
            partial_stores=values // width * (output.dims[1] > PIECE and width * output.dtype.itemsize < 8),
            split_stores=values // width * self.product.down * (self.parts > 1 and self._part_bytes % 128 > 0),
            operand_loads=residuals * values - bool(self.output.residual) * (values - values // width),
            copied_weights=weights * (not is_gathered),
            gathered_weights=weights * is_gathered,
        )


class Cut(NamedTuple):
    """How the channels go into products. It takes little to find, and says whether its shapes are worth listing."""

    device: DeviceInfo
    output: Output
    packing: Packing
    columns: int

    @property
    def least_work(self) -> costs.Workload:
        """No more than any of its shapes has: whole tiles, with no halo to load and no table to make."""
        conv, packing, phases = self.output.conv, self.packing, math.prod(self.output.phases)
        packs, parts = conv.groups // packing.pack, packing.outputs * self.output.merged_phases // self.columns or 1
        steps = conv.window.taps * packing.inputs // (2 * PIECE * (phases if self.output.merged else 1))
        return costs.Workload(
            self.device,
            Product(1, self.columns),
            packs * parts * steps,
            teams=1,
            halos=(),
            tiles=math.prod(self.output.grid) // (TILE_ROWS * self.device.sm_count),
            at_once=_MAX_TEAMS,
            memory_bytes=2 * conv.input.size + conv.output.size * conv.output.dtype.itemsize,
            stores=conv.output.dims[1] * phases // (2 * PIECE),
        )

    def shapes(self) -> Iterator[Shape]:
        """All that fit in shared memory."""
        for down in (down for down in (4, 2, 1) if down * self.columns <= 2 * _MAX_SUMS):
            yield from _fitting(self.device, self.output, self.packing, Product(down, self.columns))


def cuts(conv: ConvProblem, device: DeviceInfo) -> Iterator[Cut]:
    """Each packing of groups and of phases, with a few widths of product."""
    group_inputs, group_outputs = (tensor.dims[1] // conv.groups for tensor in (conv.input, conv.output))
    for packing in packings(conv.groups, group_inputs, group_outputs):
        for output in outputs(conv, packing.outputs):
            for columns in column_counts(packing.outputs * output.merged_phases)[:3]:
                yield Cut(device, output, packing, columns)


def _fitting(device: DeviceInfo, output: Output, packing: Packing, product: Product) -> Iterator[Shape]:
    """With all of a pack's outputs in a block, or some; and with a whole halo, or chunks of it."""
    all_parts = ceil_div(packing.outputs * output.merged_phases, product.columns)
    halos = list(_halos(output, packing.packs * packing.inputs, product.down))
    for column_parts in {all_parts} if output.merged or packing.packs > 1 else {all_parts, ceil_div(all_parts, 2), 1}:
        for halo in halos:
            shape = Shape(device, output, packing, product, column_parts, halo)
            is_short = shape.parts <= (_MAX_PARTS if shape.chunks == 1 else 1) and sum(shape.phase_steps) <= _MAX_STEPS
            if not (is_short and shape.teams > 0 and halo.can_load and output.can_store(halo.tile, shape.output_cut)):
                continue
            yield shape
            # Between whole tiles, the stores hide a load as well as a second buffer does.
            if shape.chunks > 1 and halo.copy_bytes > 2 and (twice := replace(shape, buffers=2)).teams > 0:
                yield twice


def _halos(output: Output, inputs: int, slabs: int) -> Iterator[Halo]:
    source, copy_bytes = output.source, output.source.copy_bytes(inputs)
    ways = [(source, channels) for channels in (inputs, *(chunk for chunk in _CHUNKS if chunk < inputs))]
    if output.phases[0] == 1 and source.reaches[0].beyond and source.fold == 1:
        ways.append((source.by_planes, inputs))
    for each, channels in ways:
        yield operand_halo(each, best_slabs(output.grid, each.reaches, slabs), channels, copy_bytes, transposed=False)
