"""A model of a gathered GEMM's time, which ranks tilings and splits. Its constants were fitted on an H200."""

import itertools
import math
from collections import Counter
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.gemm.gathered.access import Access
from primdesc.cuda.gemm.gathered.tilings import Tiling
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.gathered.gemms import Gemm, counts_pixels
from primdesc.ops.convolution.problem import ConvProblem

_FEWEST_COLUMNS = 8
_LAUNCH_MICROSECONDS = 1.4
_SECOND_PASS_MICROSECONDS = 1.6
_RESIDUAL_NANOSECONDS = 250  # for 1024 results that each read an operand, an element at a time
_SCATTER_NANOSECONDS = 750  # for 1024 narrow stores to merged phases, which lie apart
_SPLIT_MICROSECONDS = 0.0135  # that each split adds, however few sums it has
_FEW_CHANNELS, _FEW_CHANNELS_SLOWDOWN = 16, 1.35  # tensor cores then wait for loads of a few bytes from each pixel


class Rates(NamedTuple):
    """Nanoseconds. The first four occupy an SM, and other blocks can hide the latencies."""

    product: float  # of 1024 multiply-adds
    copy: float  # of one vector by each lane of a warp
    load: float  # of 1024 bytes
    store: float  # of 1024 results
    step_latency: float
    block_latency: float
    crowding: float  # the share of a last wave's free places that is lost, as its blocks do not spread evenly
    hides_loading: bool = True  # tensor cores work meanwhile, whereas an fma competes for the same issue slots
    bytes_per_microsecond: float = 3.3e6  # of device memory


MMA_16_BIT = Rates(0.361, 2.92, 16.9, 89, 5, 1150, 0, bytes_per_microsecond=4.2e6)
MMA_TF32 = Rates(0.9, 2.2, 14.4, 200, 57, 1200, 0)
FMA_F32 = Rates(4.61, 1.35, 5.65, 150, 22, 1200, 0.45, hides_loading=False)
FMA_F64 = FMA_F32._replace(product=2 * FMA_F32.product)  # not fitted: half the rate, as on the datasheet


def _overlapped(first: float, second: float) -> float:
    """The time of two things that mostly hide each other."""
    return math.sqrt(math.hypot(first**2, second**2))


def lower_bound(conv: ConvProblem, rates: Rates, device: DeviceInfo) -> float:
    """Microseconds for the products alone, on every SM, in tiles of the fewest columns. It takes no planning."""
    outputs = conv.group_oc if conv.direction == "forward" else conv.group_ic
    idle = max(_FEWEST_COLUMNS / outputs, 1) if conv.direction == "forward" or max(conv.window.strides) == 1 else 1
    return _LAUNCH_MICROSECONDS + conv.flops / 2 * idle / 1024 * rates.product / device.sm_count / 1000


class CostModel:
    """For one GEMM, read in one way."""

    def __init__(self, gemm: Gemm, a: Access, b: Access, rates: Rates, device: DeviceInfo) -> None:
        self._a, self._b, self._rates, self._device = a, b, rates, device
        self._rows, self._columns, self._phases = gemm.rows, gemm.columns, gemm.phases
        self._itemsize, self._sum_bytes = gemm.a.tensor.dtype.itemsize, gemm.target.accumulator.itemsize
        self._groups, all_terms = gemm.target.groups, gemm.terms * gemm.target.groups
        b_size = gemm.b.tensor.size * (self._groups if counts_pixels(gemm.a.outer) else 1)
        read = min(gemm.a.tensor.size, gemm.rows * all_terms) + min(b_size, gemm.columns * all_terms)
        output = gemm.target.tensor
        residuals = [operand for operand in gemm.target.expression.operands if operand.size == output.size]
        self._bytes = read * self._itemsize + sum(t.size * t.dtype.itemsize for t in (output, *residuals))
        self._store = rates.store + _RESIDUAL_NANOSECONDS * len(residuals)
        target = gemm.target
        if target.merged and counts_pixels(gemm.a.outer) and target.dims[1] % 8:
            self._store += _SCATTER_NANOSECONDS / math.gcd(8, target.dims[1])
        data, access = (gemm.a, a) if counts_pixels(gemm.a.outer) else (gemm.b, b)
        is_starved = access.width * self._itemsize < 16 and data.tensor.dims[1] // self._groups < _FEW_CHANNELS
        self._slowdown = _FEW_CHANNELS_SLOWDOWN if is_starved and rates.hides_loading else 1
        taps = Counter(map(math.prod, itertools.product(*gemm.phase_taps)))
        self._phases_by_terms = {gemm.terms * n // max(taps): phases for n, phases in taps.items()}

    def tiles(self, tiling: Tiling) -> int:
        """The blocks of one split."""
        return ceil_div(self._rows, tiling.rows) * ceil_div(self._columns, tiling.columns) * self._phases * self._groups

    def microseconds(self, tiling: Tiling, resident: int, splits: int) -> float:
        """With `resident` blocks on an SM at once."""
        rates, terms, rows, columns = self._rates, tiling.step_bytes // self._itemsize, tiling.rows, tiling.columns
        steps = sum(ceil_div(n, terms * splits) * phases for n, phases in self._phases_by_terms.items()) / self._phases
        copies = terms * (rows / self._a.width + columns / self._b.width) / 32
        loading = copies * rates.copy + (rows + columns) * tiling.step_bytes / 1024 * rates.load
        products = rows * columns * terms / 1024 * rates.product
        step = _overlapped(products, loading) if rates.hides_loading else products + loading
        work = steps * step + rows * columns / 1024 * self._store
        alone = work + rates.block_latency + steps * rates.step_latency

        waves, left = divmod(ceil_div(self.tiles(tiling) * splits, self._device.sm_count), resident)
        nanoseconds = waves * _overlapped(resident * work, alone)
        if left:
            nanoseconds += _overlapped((left + bool(waves) * rates.crowding * (resident - left)) * work, alone)
        longest = ceil_div(max(self._phases_by_terms), terms * splits)  # the steps of the phase with the most taps
        nanoseconds = max(nanoseconds, alone + (longest - steps) * (step + rates.step_latency))
        time = _overlapped(nanoseconds / 1000, self._bytes / rates.bytes_per_microsecond) * self._slowdown
        if splits > 1:
            partial_bytes = splits * self._groups * self._rows * self._columns * self._sum_bytes
            time += _SECOND_PASS_MICROSECONDS + splits * _SPLIT_MICROSECONDS
            time += partial_bytes / rates.bytes_per_microsecond
        return _LAUNCH_MICROSECONDS + time
