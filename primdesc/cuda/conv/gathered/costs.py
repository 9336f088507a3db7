"""A model of a gathered GEMM's time, which ranks tilings and splits. Its constants were fitted on an H200."""

import itertools
import math
from collections import Counter
from typing import NamedTuple

from primdesc.cuda.conv.gathered.access import Access
from primdesc.cuda.conv.gathered.gemms import Gemm
from primdesc.cuda.conv.gathered.tilings import Tiling
from primdesc.cuda.device import DeviceInfo

_CYCLES_PER_MICROSECOND = 1750
_LAUNCH_MICROSECONDS = 2.0
_MEMORY_BYTES_PER_MICROSECOND = 3.7e6


class Rates(NamedTuple):
    """Cycles of an SM."""

    product: float  # for 1024 multiply-adds
    copy: float  # for one copy by each lane of a warp
    step_latency: float  # for a step of a block that runs alone, beyond its work
    block_latency: float  # likewise to start and to end


MMA_16_BIT = Rates(0.85, 4, 200, 3000)
MMA_TF32 = Rates(1.8, 4, 200, 3000)
FMA_F32 = Rates(8.2, 2, 200, 3000)
FMA_F64 = Rates(16, 2, 200, 3000)


class CostModel:
    """For one GEMM, read in one way."""

    def __init__(self, gemm: Gemm, a: Access, b: Access, rates: Rates, device: DeviceInfo) -> None:
        self._a, self._b, self._rates, self._device = a, b, rates, device
        self._rows, self._columns, self._phases = gemm.rows, gemm.columns, gemm.phases
        self._itemsize, self._sum_bytes = gemm.a.tensor.dtype.itemsize, gemm.target.accumulator.itemsize
        self._bytes = sum(t.size * t.dtype.itemsize for t in (gemm.a.tensor, gemm.b.tensor, gemm.target.tensor))
        taps = Counter(map(math.prod, itertools.product(*gemm.phase_taps)))
        self._phases_by_terms = {gemm.terms * n // max(taps): phases for n, phases in taps.items()}

    def tiles(self, tiling: Tiling) -> int:
        """The blocks of one split."""
        return -(-self._rows // tiling.rows) * -(-self._columns // tiling.columns) * self._phases

    def microseconds(self, tiling: Tiling, resident: int, splits: int) -> float:
        """With `resident` blocks on an SM at once."""
        rates, terms = self._rates, tiling.step_bytes // self._itemsize
        steps = sum(-(-n // (terms * splits)) * phases for n, phases in self._phases_by_terms.items()) / self._phases
        copies = terms * (tiling.rows / self._a.width + tiling.columns / self._b.width) / 32
        work = steps * (tiling.rows * tiling.columns * terms / 1024 * rates.product + copies * rates.copy)
        work += tiling.rows * tiling.columns / 16
        blocks = -(-self.tiles(tiling) * splits // self._device.sm_count)
        cycles = blocks * work + -(-blocks // resident) * (rates.block_latency + steps * rates.step_latency) / resident
        time = max(cycles / _CYCLES_PER_MICROSECOND, self._bytes / _MEMORY_BYTES_PER_MICROSECOND)
        if splits > 1:
            partial_bytes = splits * self._rows * self._columns * self._sum_bytes
            time += _LAUNCH_MICROSECONDS + 2 * partial_bytes / _MEMORY_BYTES_PER_MICROSECOND
        return _LAUNCH_MICROSECONDS + time
