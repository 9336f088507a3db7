"""A tile's halo in shared memory: `Halo` of kernels/conv/halo/params.cuh."""

import math
import struct
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.epilogue.operands import pixel_strides
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.halo.tiles import RUN, HaloAxis, Tile
from primdesc.ops.convolution.cuda.phases import AxisTaps

PIECE, PIECE_BYTES = 8, 16
_MAX_FOLDED_CHANNELS = 4
_MAX_PIECES = 32


class Source(NamedTuple):
    """A tensor, the taps that read it, and what a piece holds of it."""

    tensor: Tensor
    axes: tuple[HaloAxis, ...]
    border: str
    fold: int  # taps along W that a piece has room for
    loaded_taps: int  # those of them that are not left zero
    folded_copy: int  # values of those that are always contiguous, aligned, and all inside the tensor or outside

    @classmethod
    def of(cls, tensor: Tensor, taps: tuple[AxisTaps, ...], groups: int, border: str, merged: bool = False) -> Self:
        """Return the source. With few channels, taps share a piece, which starts early if it can then be copied."""
        channels, (d, h, w) = tensor.dims[1], taps
        low, high = w.offset_range
        fold = PIECE // channels if groups == 1 and channels <= _MAX_FOLDED_CHANNELS and high > low else 1
        lead, copy = 0, 1
        if fold > 1 and 1 in (channels, tensor.strides[1]) and (tensor.strides[4], w.offset_step) == (channels, 1):
            pixels = math.gcd(w.step, tensor.dims[4], 2) if border == "zeros" else 1
            copy = math.gcd(PIECE, channels * pixels, tensor.strides[0], *tensor.strides[2:4])
            lead = low % pixels if channels % copy else 0
        axes = HaloAxis.of(d, merged), HaloAxis.of(h, merged), HaloAxis.of(w, merged, fold, lead)
        return cls(tensor, axes, border, fold, fold if copy > 1 else min(fold, (high - low) // w.offset_step + 1), copy)

    def by_planes(self) -> Self:
        """Return this source as one tap along D reads it."""
        d, h, w = self.axes
        one = d._replace(offsets=((d.lower,),), slot_step=d.stride * d.slot_step, stride=1, beyond=0)
        return self._replace(axes=(one, h, w))

    def piece_values(self) -> tuple[Array, Array]:
        """Return the tap along W and the channel of each value of a piece. Past the last tap, no channel exists."""
        taps, channels = np.divmod(np.arange(PIECE), self.tensor.dims[1] if self.fold > 1 else PIECE)
        return taps, np.where(taps < self.fold, channels, PIECE)

    @property
    def is_channels_last(self) -> bool:
        """Whether the channels of a piece are neighbours in memory."""
        return self.tensor.dims[1] == 1 or self.tensor.strides[1] == 1 or bool(self.tensor.blocks)

    def copy_bytes(self, slice_channels: int) -> int:
        """Return the widest copy that is always aligned, where slices start at multiples of `slice_channels`."""
        tensor = self.tensor
        if self.fold > 1 or not self.is_channels_last:
            return 2 * self.folded_copy
        strides = tensor.strides if tensor.blocks else pixel_strides(tensor)
        return 2 * math.gcd(PIECE, tensor.dims[1], slice_channels, *strides)


class Loads(NamedTuple):
    """What it takes to load a halo."""

    slots: int
    copies: int  # of a slot in all panels
    total: int  # of all copies, or of the values that are gathered
    gathers: bool

    @classmethod
    def of(cls, source: Source, slots: int, channels: int, copy_bytes: int) -> Self:
        """Return the loads of `channels` in each of `slots`."""
        gathers = copy_bytes == 2
        copies = ceil_div(channels, PIECE) * (1 if gathers else PIECE_BYTES // copy_bytes)
        return cls(slots, copies, slots * (source.loaded_taps * channels if gathers else copies), gathers)


def whole_steps(channels: int) -> int:
    """Return the channels of a halo that tensor cores can read as A: up to one piece, or whole steps of K."""
    return channels if channels <= PIECE else round_up(channels, 2 * PIECE)


class Halo:
    """What `tile` reads of `channels` channels of `source`, in copies of `copy_bytes`.

    A slot has `slot_pieces` in each panel. The swizzle takes `row_slots` slots for one row; if that is the stride
    along W, the columns need no sorting.
    """

    def __init__(
        self, source: Source, tile: Tile, channels: int, copy_bytes: int, slot_pieces: int, row_slots: int = 1
    ) -> None:
        self.source, self.tile, self.channels, self.copy_bytes = source, tile, channels, copy_bytes
        self.slot_pieces, self.row_slots, self.slot_bytes = slot_pieces, row_slots, slot_pieces * PIECE_BYTES
        self.shape = tile.halo(source.axes)
        self.slots, self.pieces = math.prod(self.shape), ceil_div(channels, PIECE)
        self.panels = ceil_div(self.pieces, slot_pieces)
        self.nbytes = round_up(self.panels * self.slots * self.slot_bytes, 1024)  # after which wgmma's swizzles repeat
        self.table_bytes = 8 * self.slots
        self.gathers = copy_bytes == 2
        self.loads = Loads.of(source, self.slots, channels, copy_bytes)
        self._remainders = source.axes[2].stride // row_slots  # by which the columns are sorted

    @classmethod
    def as_a(cls, source: Source, tile: Tile, channels: int, copy_bytes: int, transposed: bool) -> Self:
        """Return a halo that tensor cores can read as A: slots of one piece, or of 2, 4 or 8 in whole steps of K."""
        if channels <= PIECE:
            return cls(source, tile, channels, copy_bytes, 1)
        pieces, stride = whole_steps(channels) // PIECE, source.axes[2].stride
        slot_pieces = 2 if pieces == 2 else 4 if pieces % 8 == 4 else 8
        unsorted = not transposed and stride * slot_pieces in (4, 8)  # the slots between outputs fit in a swizzled row
        return cls(source, tile, PIECE * pieces, copy_bytes, slot_pieces, stride if unsorted else 1)

    def runs(self) -> tuple[Array, Array]:
        """Return where each run starts: its (N, D, H, W) in the tile, and its first tap's bytes into a panel."""
        tile, (_, planes, rows, columns), (d, h, _) = self.tile, self.shape, self.source.axes
        at = np.indices((*tile[:3], tile.w // RUN)).reshape(4, -1).T * (1, 1, 1, RUN)
        steps = planes * rows * columns, d.stride * rows * columns, h.stride * columns, self.row_slots
        return at, at @ steps * self.slot_bytes

    def piece_bytes(self, pieces: Array) -> Array:
        """Return the bytes from a run's first tap to each of `pieces`: (D, H, W) offsets, and a piece of channels."""
        (_, _, rows, columns), axes = self.shape, self.source.axes
        d, h, w = ((pieces[:, :3] - [axis.lower for axis in axes]) // [axis.slot_step for axis in axes]).T
        column = w % self._remainders * (columns // self._remainders) + w // self._remainders
        panel, within = np.divmod(pieces[:, 3] * PIECE_BYTES, self.slot_bytes)
        return np.asarray((panel * self.slots + (d * rows + h) * columns + column) * self.slot_bytes + within)

    @cached_property
    def _bit_fields(self) -> tuple[Ints, Ints]:
        """The extents of N, D, H and W in the input; and the end of `Slot::coord`, followed by the unit of each."""
        (n, planes, rows, columns), (d, h, w) = self.shape, self.source.axes
        width = (columns - 1) * w.slot_step + 1 + (self.source.loaded_taps - 1) * w.taps.offset_step
        extents, units = (n, (planes - 1) * d.slot_step + 1, (rows - 1) * h.slot_step + 1, width), [1]
        for extent, padding in zip(extents[::-1], (-w.lower, -h.lower, -d.lower, 0), strict=True):
            units.append(units[-1] * 2 << max(extent, padding).bit_length())
        return extents, tuple(units[::-1])

    @cached_property
    def can_load(self) -> bool:
        """Whether a slot's offset and coordinate fit 32 bits, threads can keep to a piece, and blocks are whole."""
        tensor, (extents, units) = self.source.tensor, self._bit_fields
        span = sum((extent - 1) * stride for extent, stride in zip(extents, pixel_strides(tensor), strict=True))
        splits_blocks = tensor.blocks and self.copy_bytes < PIECE_BYTES
        return span < 2**31 and units[0] < 2**32 and self.pieces <= _MAX_PIECES and not splits_blocks

    def table(self) -> bytes:
        """Return the `Slot` of each slot."""
        at = np.indices(self.shape).reshape(4, -1)
        remainder, column = np.divmod(at[3], self.shape[3] // self._remainders)
        at[3] = column * self._remainders + remainder
        coords = at.T * (1, *(axis.slot_step for axis in self.source.axes))
        columns = coords @ pixel_strides(self.source.tensor), coords @ self._bit_fields[1][1:]
        return np.stack(columns, 1).astype("u4").tobytes()

    def field(self, table_at: int) -> Field:
        """Return the `Halo` whose `table` starts at this byte of the plan's tables."""
        source, tensor, axes, (extents, units) = self.source, self.source.tensor, self.source.axes, self._bit_fields
        spacing = axes[2].taps.offset_step if source.loaded_taps > 1 else 0
        steps, lower = [axis.stride * axis.slot_step for axis in axes], [axis.lower for axis in axes]
        guards, swizzle = sum(units[:4]) // 2, self.row_slots * self.slot_bytes - PIECE_BYTES
        data = struct.pack("3q2i", 0, *tensor.strides[:2], spacing * tensor.strides[4], spacing)
        data += fields.divisor(tensor.blocks[0].size if tensor.blocks else 1, 32).data
        data += struct.pack("13i", *tensor.strides[2:], tensor.dims[0], *tensor.dims[2:], *steps, *lower)
        data += struct.pack("11I", *extents, *units[1:], guards, guards - sum(units[1:]), table_at)
        data += b"".join(fields.divisor(count, 32).data for count in (self.slots, self.loads.copies, self.slot_pieces))
        data += struct.pack("3i", self.slot_bytes, self.slots * self.slot_bytes, swizzle)
        kind = self.copy_bytes, source.is_channels_last, tensor.dims[1] * (source.fold > 1), source.loaded_taps
        ctype = f"Halo<{', '.join(map(str, kind)).lower()}, Border::{source.border}>"
        return Field(ctype, data + bytes(-len(data) % 8), argument=tensor.name, address_alignment=self.copy_bytes)


def joined(*tables: bytes) -> bytes:
    """Return the tables one after another, filled up to whole pieces."""
    return b"".join(tables) + bytes(-sum(map(len, tables)) % PIECE_BYTES)
