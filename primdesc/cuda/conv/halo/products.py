"""The main loop of both kernels: see kernels/conv/halo/multiply.cuh."""

from typing import NamedTuple

from primdesc.cuda.conv.wgmma_instruction import wgmma_function
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Constant
from primdesc.dtypes import DataType

TEAM_THREADS, TILE_ROWS = 128, 64
HEADERS = ("conv/halo/params.cuh",)
_COLUMNS = (96, 64, 48, 32, 24, 16, 8)


class Product(NamedTuple):
    """A team's sums are `down` tiles of 64 rows by `columns`. It reads A for `batch_steps` steps at a time."""

    down: int
    columns: int
    batch_steps: int

    @property
    def registers(self) -> int:
        """Those of a thread that hold sums and A."""
        return self.down * (self.columns // 2 + 4 * self.batch_steps)

    @property
    def name(self) -> str:
        """Such as 128x64."""
        return f"{TILE_ROWS * self.down}x{self.columns}"

    def config(self, dtype: DataType, transposed: bool, b_row_bytes: int) -> dict[str, Constant]:
        """Its share of `Config`."""
        return {"Input": dtype, **self._asdict(), "transposed": transposed, "b_row_bytes": b_row_bytes}

    def functions(self, dtype: DataType, transposed: bool, device: DeviceInfo) -> tuple[str, ...]:
        """The generated code that drives this GPU's tensor cores."""
        if device.sm != 90:
            return ('#include "conv/halo/by_mma.cuh"',)
        instruction = wgmma_function(dtype, dtype, self.columns, (False, transposed), a_in_registers=True)
        return instruction, '#include "conv/halo/by_wgmma.cuh"'


def column_counts(wanted: int) -> list[int]:
    """The widths of products that cover `wanted` columns with few left idle, widest first."""
    padded = {columns: wanted + -wanted % columns for columns in _COLUMNS if columns >= min(wanted, 32)}
    return [columns for columns in padded if padded[columns] <= 1.15 * min(padded.values())]
