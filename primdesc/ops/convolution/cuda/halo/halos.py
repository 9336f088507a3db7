"""A tile's halo in shared memory: `Halo` of kernels/conv/halo/params.cuh."""

import math
import struct
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.halo.tiles import RUN, Reach, Tile
from primdesc.ops.convolution.cuda.phases import AxisTaps

PIECE, PIECE_BYTES = 8, 16
_MAX_FOLDED_CHANNELS = 4
_MAX_PIECES = 32


@dataclass(frozen=True)
class Source:
    """A tensor, the taps that read it, and what a piece holds of it."""

    tensor: Tensor
    reaches: tuple[Reach, ...]
    border: str = "zeros"
    fold: int = 1  # taps along W in a piece
    folded_copy: int = 1  # values of those that are always contiguous, aligned, and all inside the tensor or outside

    @classmethod
    def of(cls, tensor: Tensor, axes: tuple[AxisTaps, ...], groups: int, border: str, merged: bool = False) -> "Source":
        """With up to four channels, several taps share a piece. It starts a tap early if it can then be copied."""
        channels, (d, h, w) = tensor.dims[1], axes
        low, high = w.offset_range
        fold = PIECE // channels if groups == 1 and channels <= _MAX_FOLDED_CHANNELS and high > low else 1
        lead, copy = 0, 1
        if fold > 1 and 1 in (channels, tensor.strides[1]) and (tensor.strides[4], w.offset_step) == (channels, 1):
            pixels = math.gcd(w.step, tensor.dims[4], 2) if border == "zeros" else 1
            copy = math.gcd(PIECE, channels * pixels, tensor.strides[0], *tensor.strides[2:4])
            lead = low % pixels if channels % copy else 0
        reaches = Reach.of(d, 1, merged), Reach.of(h, 1, merged), Reach.of(w, fold, merged, lead)
        return cls(tensor, reaches, border, fold, copy)

    @cached_property
    def by_planes(self) -> "Source":
        """The same, read by one tap along D at a time."""
        d, h, w = self.reaches
        one = d._replace(offsets=((d.lower,),), slot_step=d.stride * d.slot_step, stride=1, beyond=0)
        return replace(self, reaches=(one, h, w))

    @property
    def piece_taps(self) -> Array:
        """For each value of a piece, its tap along W, from the piece's first."""
        return np.arange(PIECE) // self.tensor.dims[1] if self.fold > 1 else np.zeros(PIECE, int)

    @property
    def piece_channels(self) -> Array:
        """And its channel. After the last tap, that is one that the tensor does not have."""
        return np.where(self.piece_taps < self.fold, np.arange(PIECE) - self.piece_taps * self.tensor.dims[1], PIECE)

    @cached_property
    def loaded_taps(self) -> int:
        """Those of a piece that are not left zero."""
        taps = self.reaches[2].taps
        low, high = taps.offset_range
        return self.fold if self.folded_copy > 1 else min(self.fold, (high - low) // taps.offset_step + 1)

    @property
    def loads_spare_taps(self) -> bool:
        """Whether some piece holds a tap that the kernel does not have."""
        w = self.reaches[2]
        return w.lower < w.taps.offset_range[0] or any(run.taps % self.loaded_taps for run in w.taps.runs)

    @property
    def is_channels_last(self) -> bool:
        """Whether the channels of a piece are neighbours in memory."""
        return self.tensor.dims[1] == 1 or self.tensor.strides[1] == 1 or bool(self.tensor.blocks)

    def copy_bytes(self, slice_channels: int) -> int:
        """The widest copy that is always aligned, where slices start at multiples of `slice_channels`."""
        tensor = self.tensor
        if self.fold > 1 or not self.is_channels_last:
            return 2 * self.folded_copy
        strides = (*tensor.strides[:1], *tensor.strides[1 if tensor.blocks else 2 :])
        return 2 * math.gcd(PIECE, tensor.dims[1], slice_channels, *strides)


@dataclass(frozen=True)
class Halo:
    """What `tile` reads of `channels` channels of `source`, in copies of `copy_bytes`."""

    source: Source
    tile: Tile
    channels: int
    copy_bytes: int
    slot_pieces: int  # in a sheet
    row_slots: int = 1  # that the swizzle takes for one. If that is the stride along W, columns need no combing

    @cached_property
    def shape(self) -> Ints:
        """Images, planes, rows and columns."""
        return self.tile.halo(self.source.reaches)

    @property
    def slots(self) -> int:
        """In a sheet."""
        return math.prod(self.shape)

    @property
    def pieces(self) -> int:
        """Of the channels."""
        return ceil_div(self.channels, PIECE)

    @property
    def slot_bytes(self) -> int:
        """In a sheet."""
        return PIECE_BYTES * self.slot_pieces

    @property
    def row_bytes(self) -> int:
        """From one output's slot to the next one's: 16 to 128."""
        return self.row_slots * self.slot_bytes

    @property
    def sheets(self) -> int:
        """The last may be partly used."""
        return ceil_div(self.pieces * PIECE_BYTES, self.slot_bytes)

    @property
    def nbytes(self) -> int:
        """A multiple of the 1024 after which wgmma's swizzles repeat."""
        return round_up(self.sheets * self.slots * self.slot_bytes, 1024)

    @property
    def copies(self) -> int:
        """Those that fill a slot in all sheets. A gathered piece is one."""
        return self.pieces * (PIECE_BYTES // self.copy_bytes if self.copy_bytes > 2 else 1)

    @property
    def loads(self) -> int:
        """The copies, or single values, that fill it."""
        return self.slots * (self.copies if self.copy_bytes > 2 else self.source.loaded_taps * self.channels)

    def runs(self) -> tuple[Array, Array]:
        """Where each run starts: its (N, D, H, W) in the tile, and its first tap's bytes into a sheet."""
        tile, (_, planes, rows, columns), (d, h, _) = self.tile, self.shape, self.source.reaches
        at = np.indices((*tile[:3], tile.w // RUN)).reshape(4, -1).T * (1, 1, 1, RUN)
        steps = planes * rows * columns, d.stride * rows * columns, h.stride * columns, self.row_slots
        return at, at @ steps * self.slot_bytes

    def piece_bytes(self, offsets: Array, pieces: Array) -> Array:
        """From a run's first tap to these pieces of the channels, at these (D, H, W) offsets in the input."""
        (_, _, rows, columns), reaches = self.shape, self.source.reaches
        d, h, w = ((offsets - [reach.lower for reach in reaches]) // [reach.slot_step for reach in reaches]).T
        column = w % self._teeth * (columns // self._teeth) + w // self._teeth
        sheet, within = np.divmod(pieces * PIECE_BYTES, self.slot_bytes)
        return np.asarray((sheet * self.slots + (d * rows + h) * columns + column) * self.slot_bytes + within)

    @property
    def _teeth(self) -> int:
        """Those of the comb."""
        return self.source.reaches[2].stride // self.row_slots

    @cached_property
    def extents(self) -> Ints:
        """The images, and the positions along each axis, from the first that it reads to the last."""
        reaches = self.source.reaches
        d, h, w = ((size - 1) * reach.slot_step + 1 for size, reach in zip(self.shape[1:], reaches, strict=True))
        return self.tile.n, d, h, w + (self.source.loaded_taps - 1) * reaches[2].taps.offset_step

    @cached_property
    def _units(self) -> Ints:
        """The end of the bit fields of a place, then the units of N, D, H and W. A field can also hold the padding."""
        paddings = 0, *(-reach.lower for reach in self.source.reaches)
        sizes = [2 << max(sizes).bit_length() for sizes in zip(self.extents, paddings, strict=True)]
        return tuple(math.prod(sizes[axis:]) for axis in range(5))

    @property
    def _strides(self) -> Ints:
        return self.source.tensor.strides[:1] + self.source.tensor.strides[2:]

    @property
    def can_load(self) -> bool:
        """Whether a slot's offset and place fit their 32 bits, threads can keep to a piece, and blocks are whole."""
        span = sum((extent - 1) * stride for extent, stride in zip(self.extents, self._strides, strict=True))
        splits_blocks = self.source.tensor.blocks and self.copy_bytes < PIECE_BYTES
        return span < 2**31 and self._units[0] < 2**32 and self.pieces <= _MAX_PIECES and not splits_blocks

    @property
    def table_bytes(self) -> int:
        """Of `table`."""
        return 8 * self.slots

    def table(self) -> bytes:
        """`Slot` for each."""
        reaches, at = self.source.reaches, np.indices(self.shape).reshape(4, -1)
        remainder, column = np.divmod(at[3], self.shape[3] // self._teeth)
        at[3] = column * self._teeth + remainder
        places = at.T * (1, *(reach.slot_step for reach in reaches))
        return np.stack([places @ self._strides, places @ self._units[1:]], 1).astype("u4").tobytes()

    def field(self, table_at: int) -> Field:
        """`Halo`, whose `table` starts at this byte of the plan's tables."""
        source, tensor, reaches = self.source, self.source.tensor, self.source.reaches
        spacing = reaches[2].taps.offset_step if source.loaded_taps > 1 else 0
        kind = self.copy_bytes, source.is_channels_last, tensor.dims[1] * (source.fold > 1), source.loaded_taps
        steps, lower = [reach.stride * reach.slot_step for reach in reaches], [reach.lower for reach in reaches]
        data = struct.pack("3q2i", 0, *tensor.strides[:2], spacing * tensor.strides[4], spacing)
        data += fields.divisor(tensor.blocks[0].size if tensor.blocks else 1, 32).data
        data += struct.pack("13i", *tensor.strides[2:], tensor.dims[0], *tensor.dims[2:], *steps, *lower)
        guards = sum(self._units[:4]) // 2
        data += struct.pack("11I", *self.extents, *self._units[1:], guards, guards - sum(self._units[1:]), table_at)
        data += b"".join(fields.divisor(n, 32).data for n in (self.slots, self.copies, self.slot_bytes // PIECE_BYTES))
        data += struct.pack("3i", self.slot_bytes, self.slots * self.slot_bytes, self.row_bytes - PIECE_BYTES)
        ctype = f"Halo<{', '.join(map(str, kind)).lower()}, Border::{source.border}>"
        return Field(ctype, data + bytes(-len(data) % 8), argument=tensor.name, address_alignment=self.copy_bytes)


def joined(*tables: bytes) -> bytes:
    """Tables one after another, in whole pieces."""
    return b"".join(tables) + bytes(-sum(map(len, tables)) % PIECE_BYTES)
