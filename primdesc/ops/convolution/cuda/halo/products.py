"""The products of both kernels: see kernels/conv/halo/operands.cuh."""

from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.gemm.wgmma_instruction import wgmma_function
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant
from primdesc.ops.convolution.cuda.halo.halos import PIECE, PIECE_BYTES, Halo, Source
from primdesc.ops.convolution.cuda.halo.tiles import Tile

TEAM_THREADS, TILE_ROWS = 128, 64
HEADERS = ("conv/halo/params.cuh", "common/vector.cuh", "conv/filter.cuh")
_COLUMNS = (96, 64, 48, 32, 24, 16, 8)


class Product(NamedTuple):
    """A team's sums are `down` tiles of 64 rows by `columns`."""

    down: int
    columns: int

    @property
    def registers(self) -> int:
        """Those of a thread that hold sums."""
        return self.down * self.columns // 2

    @property
    def name(self) -> str:
        """Such as 128x64."""
        return f"{TILE_ROWS * self.down}x{self.columns}"

    def config(self, dtype: DataType, transposed: bool, a_row_bytes: int, b_row_bytes: int) -> dict[str, Constant]:
        """Its share of `Config`."""
        rows = {"a_row_bytes": a_row_bytes, "b_row_bytes": b_row_bytes}
        return {"Input": dtype, **self._asdict(), "transposed": transposed, **rows}

    def functions(self, dtype: DataType, transposed: bool, device: DeviceInfo) -> tuple[str, ...]:
        """The generated code that drives this GPU's tensor cores."""
        if device.sm != 90:
            return ('#include "conv/halo/by_mma.cuh"',)
        return wgmma_function(dtype, dtype, self.columns, (transposed, transposed)), '#include "conv/halo/by_wgmma.cuh"'


def column_counts(wanted: int) -> list[int]:
    """The widths of products that cover `wanted` columns with few left idle, widest first."""
    padded = {columns: round_up(wanted, columns) for columns in _COLUMNS if columns >= min(wanted, 32)}
    return [columns for columns in padded if padded[columns] <= 1.15 * min(padded.values())]


def operand_halo(source: Source, tile: Tile, channels: int, copy_bytes: int, transposed: bool) -> Halo:
    """A halo that tensor cores can read as A: slots of one piece, or of 2, 4 or 8 with whole steps of K in them."""
    pieces = ceil_div(channels, PIECE)
    if pieces == 1:
        return Halo(source, tile, channels, copy_bytes, 1)
    pieces += pieces % 2
    slot_pieces = 2 if pieces == 2 else 4 if pieces % 8 == 4 else 8
    stride = source.reaches[2].stride
    uncombed = not transposed and stride * slot_pieces in (4, 8)  # the slots between outputs fit in a swizzled row
    return Halo(source, tile, PIECE * pieces, copy_bytes, slot_pieces, stride if uncombed else 1)


def descriptors(start: Array | int, leading: Array | int = 0, stride: Array | int = 0) -> Array:
    """`Descriptor`s, from bytes."""
    return np.atleast_1d(start // PIECE_BYTES + (leading // PIECE_BYTES << 16) + (stride // PIECE_BYTES << 32))


def array_field(ctype: str, entries: Array, length: int = 0) -> Field:
    """A `Vector` of at least `length` of these, filled up to whole pieces."""
    entry_bytes = entries[0].nbytes
    nbytes = round_up(max(len(entries), length) * entry_bytes, PIECE_BYTES)
    return Field(f"Vector<{ctype}, {nbytes // entry_bytes}>", entries.tobytes().ljust(nbytes, b"\0"), PIECE_BYTES)
