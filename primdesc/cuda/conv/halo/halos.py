"""A tile's halo in shared memory: `Halo` of kernels/conv/halo/params.cuh."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from primdesc.cuda import fields
from primdesc.cuda.conv.halo.tiles import RUN, Reach, Tile
from primdesc.cuda.conv.phases import AxisTaps
from primdesc.cuda.fields import Field
from primdesc.dtypes import Array
from primdesc.problems import Tensor

PIECE, PIECE_BYTES = 8, 16
_MAX_FOLDED_CHANNELS = 4


@dataclass(frozen=True)
class Source:
    """A tensor, the taps that read it, and what a piece holds of it."""

    tensor: Tensor
    reaches: tuple[Reach, ...]
    border: str = "zeros"
    fold: int = 1  # taps along W in a piece

    @classmethod
    def of(cls, tensor: Tensor, axes: tuple[AxisTaps, ...], groups: int, border: str, merged: bool = False) -> "Source":
        """With up to four channels, several taps share a piece."""
        channels, (d, h, w) = tensor.dims[1], axes
        low, high = w.offset_range
        folds = groups == 1 and channels <= _MAX_FOLDED_CHANNELS and high > low
        fold = PIECE >> (channels - 1).bit_length() if folds else 1
        reaches = Reach.of(d, 1, merged), Reach.of(h, 1, merged), Reach.of(w, fold, merged)
        return cls(tensor, reaches, border, fold)

    @property
    def piece_taps(self) -> Array:
        """For each value of a piece, its tap along W, from the piece's first."""
        return np.arange(PIECE) // (PIECE // self.fold)

    @property
    def piece_channels(self) -> Array:
        """And its channel."""
        return np.arange(PIECE) % (PIECE // self.fold)

    @property
    def loaded_taps(self) -> int:
        """Those of a piece that the kernel has."""
        taps = self.reaches[2].taps
        low, high = taps.offset_range
        return min(self.fold, (high - low) // taps.offset_step + 1)

    @property
    def is_channels_last(self) -> bool:
        """Whether the channels of a piece are neighbours in memory."""
        return self.tensor.dims[1] == 1 or self.tensor.strides[1] == 1 or bool(self.tensor.blocks)

    def copy_bytes(self, slice_channels: int) -> int:
        """The widest copy that is always aligned, where slices start at multiples of `slice_channels`."""
        tensor = self.tensor
        if self.fold > 1 or not self.is_channels_last:
            return 2
        strides = (*tensor.strides[:1], *tensor.strides[1 if tensor.blocks else 2 :])
        return 2 * math.gcd(PIECE, tensor.dims[1], slice_channels, *strides)


@dataclass(frozen=True)
class Halo:
    """What `tile` reads of `channels` channels of `source`, in copies of `copy_bytes`."""

    source: Source
    tile: Tile
    channels: int
    copy_bytes: int
    slot_pieces: int = 0  # if not all, then as many sheets as it takes

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Images, planes, rows and columns."""
        return self.tile.halo(self.source.reaches)

    @property
    def slots(self) -> int:
        """In a sheet."""
        return math.prod(self.shape)

    @property
    def pieces(self) -> int:
        """Of the channels."""
        return -(-self.channels // PIECE)

    @property
    def slot_bytes(self) -> int:
        """In a sheet."""
        return PIECE_BYTES * (self.slot_pieces or self.pieces)

    @property
    def nbytes(self) -> int:
        """A multiple of the 1024 after which wgmma's swizzles repeat."""
        return -(-self.slots * self.pieces * PIECE_BYTES // 1024) * 1024

    @property
    def loads(self) -> int:
        """The copies, or single values, that fill it."""
        if self.source.fold > 1:
            return self.slots * self.source.loaded_taps * self.channels
        return self.slots * (self.channels if self.copy_bytes == 2 else self.pieces * PIECE_BYTES // self.copy_bytes)

    def runs(self) -> tuple[Array, Array]:
        """Where each run starts: its (N, D, H, W) in the tile, and its first tap's bytes into a sheet."""
        tile, (_, planes, rows, columns), (d, h, _) = self.tile, self.shape, self.source.reaches
        at = np.indices((*tile[:3], tile.w // RUN)).reshape(4, -1).T * (1, 1, 1, RUN)
        steps = planes * rows * columns, d.stride * rows * columns, h.stride * columns, 1
        return at, at @ steps * self.slot_bytes

    def piece_bytes(self, offsets: Array, pieces: Array) -> Array:
        """From a run's first tap to these pieces of the first sheet, at these (D, H, W) offsets in the input."""
        (_, _, rows, columns), reaches = self.shape, self.source.reaches
        d, h, w = ((offsets - [reach.lower for reach in reaches]) // [reach.slot_step for reach in reaches]).T
        column = w % reaches[2].stride * reaches[2].comb_slots(self.tile.w) + w // reaches[2].stride
        return ((d * rows + h) * columns + column) * self.slot_bytes + pieces * PIECE_BYTES

    @property
    def _swizzle(self) -> tuple[int, int]:
        """Slots whose pieces would share banks lie an odd multiple of 128 bytes apart, or of a larger power of two."""
        power = self.slot_bytes & -self.slot_bytes
        return max(power, 128).bit_length() - 5, min(power, 128) - PIECE_BYTES

    @property
    def field(self) -> Field:
        """`Halo`."""
        source, tensor, reaches = self.source, self.source.tensor, self.source.reaches
        d, _, w = reaches
        is_deep = (tensor.dims[2], d.taps.grid, d.lower, d.beyond, self.tile.d) != (1, 1, 0, 0, 1)
        folded = tensor.dims[1] if source.fold > 1 else 0
        kind = self.copy_bytes, source.is_channels_last, folded, source.loaded_taps, is_deep, w.stride > 1
        members = [
            *map(fields.s64, (0, *tensor.strides[:2])),
            fields.divisor(tensor.blocks[0].size if tensor.blocks else 1, 32),
            *map(fields.dhw, (tensor.strides[2:], tensor.dims[2:])),
            fields.s32(tensor.dims[0]),
            fields.dhw(tuple(reach.stride * reach.slot_step for reach in reaches)),
            fields.dhw(tuple(reach.lower for reach in reaches)),
            fields.dhw(tuple(reach.slot_step for reach in reaches)),
            *(fields.divisor(size, 32) for size in (*self.shape[1:], w.comb_slots(self.tile.w))),
            *map(fields.s32, (w.stride, w.taps.offset_step)),
            *(fields.divisor(size, 32) for size in (self.slots, self.pieces, self.slot_bytes // PIECE_BYTES)),
            *map(fields.s32, (self.slot_bytes, self.slots * self.slot_bytes, *self._swizzle)),
        ]
        data = b"".join(member.data for member in members)
        ctype = f"Halo<{', '.join(map(str, kind)).lower()}, Border::{source.border}>"
        return Field(ctype, data + bytes(-len(data) % 8), argument=tensor.name, address_alignment=self.copy_bytes)


def batch_table(offsets: Array, batch_steps: int) -> bytes:
    """`Batch` of multiply.cuh for each `batch_steps` steps, from the bytes into the halo of each half of a step."""
    halves = offsets.reshape(-1, batch_steps, 2).transpose(0, 2, 1)
    table = np.zeros((len(halves), 2, 4), np.uint32)
    table[..., :batch_steps] = halves
    return table.tobytes()
