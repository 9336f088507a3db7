"""The products of both halo kernels: see kernels/conv/halo/mma.cuh."""

import functools
from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.integers import round_up
from primdesc.cuda.gemm.wgmma_instruction import wgmma_function
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant
from primdesc.ops.convolution.cuda.halo.halos import PIECE_BYTES, Halo

WARPGROUP, TILE_ROWS = 128, 64
HEADERS = ("conv/halo/params.cuh", "common/vector.cuh", "conv/filter.cuh")
SUMMARY = "tensor cores fed from a halo in shared memory, so that no tap loads its pixel again, in tiles of"
_COLUMNS = (96, 64, 48, 32, 24, 16, 8)


class MmaTile(NamedTuple):
    """The accumulators of a warpgroup: `m_tiles` tiles of 64 rows by `columns`."""

    m_tiles: int
    columns: int

    def __str__(self) -> str:
        return f"{TILE_ROWS * self.m_tiles}x{self.columns}"

    @property
    def registers(self) -> int:
        """The number of accumulators of a thread."""
        return self.m_tiles * self.columns // 2

    def config(self, a: Halo, b_row_bytes: int, transposed: bool) -> dict[str, Constant]:
        """Return the members of `Config` that mma.cuh reads."""
        rows = {"a_row_bytes": a.row_slots * a.slot_bytes, "b_row_bytes": b_row_bytes}
        return {"Input": a.source.tensor.dtype, **self._asdict(), "transposed": transposed, **rows}

    def functions(self, dtype: DataType, transposed: bool, device: DeviceInfo) -> tuple[str, ...]:
        """Return the generated code that drives this GPU's tensor cores."""
        if device.sm != 90:
            return ('#include "conv/halo/mma_sync.cuh"',)
        return wgmma_function(dtype, dtype, self.columns, (transposed, transposed)), '#include "conv/halo/wgmma.cuh"'


@functools.lru_cache(maxsize=256)
def column_counts(wanted: int) -> tuple[int, ...]:
    """Return the widths of accumulator tiles that cover `wanted` columns with few left idle, widest first."""
    padded = {columns: round_up(wanted, columns) for columns in _COLUMNS if columns >= min(wanted, 32)}
    return tuple(columns for columns in padded if padded[columns] <= 1.15 * min(padded.values()))


def descriptors(start: Array | int, leading: Array | int = 0, stride: Array | int = 0) -> Array:
    """Return the `Descriptor`s with these fields, which are given in bytes."""
    return np.atleast_1d(start // PIECE_BYTES + (leading // PIECE_BYTES << 16) + (stride // PIECE_BYTES << 32))


def array_field(ctype: str, entries: Array, length: int = 0) -> Field:
    """Return a `Vector` of at least `length` entries, filled up to whole pieces."""
    entry_bytes = entries[0].nbytes
    nbytes = round_up(max(len(entries), length) * entry_bytes, PIECE_BYTES)
    return Field(f"Vector<{ctype}, {nbytes // entry_bytes}>", entries.tobytes().ljust(nbytes, b"\0"), PIECE_BYTES)
