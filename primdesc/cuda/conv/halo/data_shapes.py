"""The ways in which kernels/conv/halo/data.cu can take a problem."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from primdesc.cuda.conv.halo import costs
from primdesc.cuda.conv.halo.halos import PIECE, PIECE_BYTES, Halo, Source
from primdesc.cuda.conv.halo.products import TEAM_THREADS, TILE_ROWS, Product
from primdesc.cuda.conv.halo.slices import Packing, packings
from primdesc.cuda.conv.halo.tiles import RUN, best_tile
from primdesc.cuda.conv.merged_phases import may_merge
from primdesc.cuda.conv.phases import axis_taps
from primdesc.cuda.conv.target import Target, data_target
from primdesc.cuda.device import DeviceInfo
from primdesc.problems import ConvProblem, Ints

_MAX_SUMS = 64  # registers of a thread
_MAX_FRAGMENTS = 6  # of A
_LIGHT_REGISTERS = 40  # with no more for sums and A, six teams fit instead of four
_CHUNKS = (64, 32)
_MAX_SHEETS = 32
_MAX_CUT = 2**15  # a channel in the table of weights has 16 bits
_MAX_MERGED_COLUMNS = 128
TABLE_ENTRY_BYTES = 16


@dataclass(frozen=True)
class Shape:
    """A block takes `column_parts` ranges of each pack's outputs, and its halo has the inputs of `halo.channels`."""

    conv: ConvProblem
    device: DeviceInfo
    target: Target
    packing: Packing
    product: Product
    column_parts: int
    halo: Halo

    @property
    def grid(self) -> Ints:
        """The (N, D, H, W) of one phase of the output."""
        return self.conv.output.dims[0], *self.target.grid

    @property
    def chunks(self) -> int:
        """The halos of a tile."""
        return -(-self.packing.packs * self.packing.inputs // self.halo.channels)

    @property
    def pack_sheets(self) -> int:
        """Those of the halo that one pack reads."""
        return -(-min(self.packing.inputs, self.halo.channels) // PIECE)

    @cached_property
    def phase_pieces(self) -> list[int]:
        """The pieces of K in each phase, for one chunk."""
        phases = itertools.product(*(reach.offsets for reach in self.halo.source.reaches))
        return [math.prod(map(len, offsets)) * self.pack_sheets for offsets in phases]

    @property
    def parts(self) -> int:
        """Of a tile."""
        return self.packing.packs * self.column_parts * len(self.phase_pieces)

    @cached_property
    def batches(self) -> int:
        """Of a tile."""
        each = sum(-(-pieces // (2 * self.product.batch_steps)) for pieces in self.phase_pieces)
        return each * self.packing.packs * self.column_parts * self.chunks

    @property
    def output_cut(self) -> int:
        """The output channels of a block."""
        return self.packing.packs * min(self.packing.outputs, self.column_parts * self.product.columns)

    @property
    def slices(self) -> int:
        """Of the channels."""
        return self.packing.sets * -(-self.packing.packs * self.packing.outputs // self.output_cut)

    @property
    def tiles(self) -> int:
        """Of the pixels."""
        return math.prod(self.halo.tile.counts(self.grid))

    @property
    def members(self) -> int:
        """The blocks that share a slice."""
        return min(max(self.device.sm_count // self.slices, 1), self.tiles)

    @property
    def weights_pieces(self) -> int:
        """In shared memory."""
        return self.batches * self.product.batch_steps * 2 * self.product.columns

    @property
    def weights_at(self) -> int:
        """After the tables of runs, parts and batches."""
        entries = TILE_ROWS // RUN * self.product.down + self.parts + 2 * self.batches
        return -(-entries * TABLE_ENTRY_BYTES // 128) * 128

    @property
    def halos_at(self) -> int:
        """After the weights."""
        return self.weights_at + self.weights_pieces * PIECE_BYTES

    @property
    def threads(self) -> int:
        """As many as the registers allow."""
        is_light = self.product.registers <= _LIGHT_REGISTERS and self.halo.copy_bytes > 2
        return TEAM_THREADS * (6 if is_light and self.conv.border == "zeros" else 4)

    @property
    def teams(self) -> int:
        """Those that have room for a halo. The others only help with the weights."""
        return min((self.device.shared_bytes - self.halos_at) // self.halo.nbytes, self.threads // TEAM_THREADS)

    @property
    def name(self) -> str:
        """Such as 128x16-4, for a product of 128 by 16 and four parts to a tile."""
        chunks = f"-by{self.halo.channels}" * (self.chunks > 1)
        return f"{self.product.name}-{self.parts}{chunks}{'-merged' * self.target.merged}"

    @cached_property
    def workload(self) -> costs.Workload:
        """For the cost model."""
        conv, output, halo = self.conv, self.conv.output, self.halo
        width = math.gcd(output.dims[1], self.product.columns // 4, 8) if output.strides[1] == 1 else 1
        residuals = sum(bool(step.operand and step.operand.size == output.size) for step in conv.steps)
        values = self.parts * self.product.down * self.product.columns // 2
        waves = -(-self.slices * self.members // self.device.sm_count)
        gathers = halo.slots * halo.sheets / (4 * TEAM_THREADS) if halo.copy_bytes == 2 else 1
        return costs.Workload(
            self.product,
            self.batches,
            sharing_teams=1,
            halos=(halo,) * self.chunks,
            waits=self.chunks * math.ceil(gathers),
            stores=values // width + residuals * values // 2,
            tiles=waves * -(-self.tiles // self.members),
            at_once=self.teams,
            once=waves * self.weights_pieces * PIECE,
            memory_bytes=2 * conv.input.size + (1 + residuals) * output.size * output.dtype.itemsize,
        )


def shapes(conv: ConvProblem, device: DeviceInfo) -> Iterator[Shape]:
    """All that fit in shared memory."""
    axes = axis_taps(conv)
    inputs, outputs = (tensor.dims[1] // conv.groups for tensor in (conv.input, conv.output))
    target = data_target(conv, axes)
    merged = (
        conv.groups == 1
        and may_merge(conv, axes)
        and all(axis.offset_step == 1 for axis in axes)
        and outputs * math.prod(target.phases) <= _MAX_MERGED_COLUMNS
    )
    for each in (target, replace(target, merged=True))[: 1 + merged]:
        source = Source.of(conv.input, axes, conv.groups, conv.border, each.merged)
        for packing in packings(conv.groups, inputs, each.channels // conv.groups):
            for columns in packing.column_counts()[:3]:
                for down in (down for down in (4, 2, 1) if down * columns <= 2 * _MAX_SUMS):
                    yield from _fitting(conv, device, each, source, packing, Product(down, columns, 1))


def _fitting(
    conv: ConvProblem, device: DeviceInfo, target: Target, source: Source, packing: Packing, product: Product
) -> Iterator[Shape]:
    """With all of a pack's outputs in a block, or some; and with all of its inputs in a halo, or chunks of them."""
    tile = best_tile((conv.output.dims[0], *target.grid), source.reaches, TILE_ROWS // RUN * product.down)
    inputs, all_parts = packing.packs * packing.inputs, -(-packing.outputs // product.columns)
    copy_bytes = source.copy_bytes(inputs)
    if source.tensor.blocks and copy_bytes < PIECE_BYTES:
        return
    whole = target.merged or packing.packs > 1
    for column_parts in {all_parts} if whole else {all_parts, -(-all_parts // 2), 1}:
        for channels in (inputs, *(chunk for chunk in _CHUNKS if chunk < inputs)):
            shape = Shape(
                conv, device, target, packing, product, column_parts, Halo(source, tile, channels, copy_bytes)
            )
            if (
                shape.halo.sheets > _MAX_SHEETS
                or shape.output_cut > _MAX_CUT
                or (channels < inputs and shape.parts > 1)
            ):
                continue
            shape = _batched(shape)
            if shape.teams > 0:
                yield shape


def _batched(shape: Shape) -> Shape:
    """With the batches that lose the least to waits and to steps of zeros."""
    step = costs.step_nanoseconds(shape.product, shape.device)

    def cost(steps: int) -> float:
        batches = sum(-(-pieces // (2 * steps)) for pieces in shape.phase_pieces)
        return batches * (steps * step + costs.H200.batch_latency / 8)

    steps = min(range(1, min(_MAX_FRAGMENTS // shape.product.down, 4) + 1), key=cost)
    return replace(shape, product=shape.product._replace(batch_steps=steps))
