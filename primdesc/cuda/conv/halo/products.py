"""The main loop of both kernels: see kernels/conv/halo/multiply.cuh."""

from typing import NamedTuple

from primdesc.cuda.conv.wgmma_instruction import wgmma_function
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Constant
from primdesc.dtypes import DataType

TEAM_THREADS, TILE_ROWS = 128, 64
HEADERS = ("conv/halo/params.cuh",)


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

    def config(self, dtype: DataType, transposed: bool) -> dict[str, Constant]:
        """Its share of `Config`."""
        return {"Input": dtype, **self._asdict(), "transposed": transposed}

    def functions(self, dtype: DataType, transposed: bool, device: DeviceInfo) -> tuple[str, ...]:
        """The generated code that drives this GPU's tensor cores."""
        if device.sm != 90:
            return ('#include "conv/halo/by_mma.cuh"',)
        instruction = wgmma_function(dtype, dtype, self.columns, (False, transposed), a_in_registers=True)
        return instruction, '#include "conv/halo/by_wgmma.cuh"'
