"""The time of the halo kernels. It ranks their tilings, and is weighed against other kernel families."""

from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import ByMma, Costs, Fixed, OnChip, Ratio, overlapped
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.halo.halos import Loads
from primdesc.ops.convolution.cuda.halo.mma import WARPGROUP, MmaTile

_MMA_SLOWDOWN = 1.5  # mma.sync reaches about two thirds of wgmma's rate
_GATHERS_IN_FLIGHT = 4


class Workload(NamedTuple):
    """One way to run a problem. Counts are those of one tile, unless they say otherwise."""

    device: DeviceInfo
    mma: MmaTile
    steps: int  # of each warpgroup that works on the tile
    warpgroups: int
    tiles: int  # of the busiest SM
    at_once: int  # tiles that an SM works on
    memory_bytes: int  # of the problem
    halos: tuple[Loads, ...] = ()
    chunks: float = 1  # times that each of them is loaded
    waits: float = 0  # for copies that have only just started
    stores: int = 0  # instructions of each warp
    split_stores: int = 0  # those that leave the rest of a cache line to another part, times the accumulator tiles
    operand_loads: int = 0
    weights: int = 0  # pieces that the busiest SM lays out before its first tile
    partial_sums: int = 0  # that it stores after its last
    splits: int = 0  # of the problem's K, which a second pass adds up
    split_bytes: int = 0


@dataclass(frozen=True)
class HaloCosts(Costs):
    """The costs of both halo kernels."""

    start: Fixed = 1
    read: OnChip = 0.00883  # 64 rows of A for one step, from shared memory
    read_column: OnChip = 0.000111  # a column of B, likewise
    multiply_column: ByMma = 0.000239
    copy: OnChip = 0.00012
    gather: OnChip = 5.16e-05  # of one value
    slot: OnChip = 1.46e-05  # beyond its copies
    halo: OnChip = 0.0662  # finding a tile's origin and bounds, for each warpgroup
    step: OnChip = 0.0013  # what a thread waits for each step of K, and to issue each copy
    barrier: OnChip = 0.0143  # for each halo
    latency: Fixed = 0.534  # of a round of copies or gathers
    store: OnChip = 0.0372
    split_store: OnChip = 0.00308
    operand_load: OnChip = 0.0719
    weight: OnChip = 0.000796
    partial_sum: OnChip = 0.000104
    traffic: Ratio = 0.858  # the weight of a byte of the problem
    partial: Ratio = 1.32  # likewise of its partial sums
    overlap: Ratio = 1.67

    def microseconds(self, work: Workload) -> float:
        """Return the time of the busiest SM's work, the waits of one warpgroup, and device memory, side by side."""
        m_tiles, columns = work.mma
        products = work.steps * m_tiles * self._step(columns) * (1 if work.device.sm == 90 else _MMA_SLOWDOWN)
        moves = work.stores * self.store + work.split_stores * self.split_store + work.operand_loads * self.operand_load
        waits = work.waits * self.latency + work.steps * self.step + work.chunks * self.barrier
        for halo in work.halos:
            loads = halo.total * (self.gather if halo.gathers else self.copy)
            moves += work.chunks * (loads + halo.slots * self.slot + work.warpgroups * self.halo)
            each = ceil_div(halo.slots * halo.copies, work.warpgroups * WARPGROUP)
            waits += work.chunks * (each * self.step + halo.gathers * ceil_div(each, _GATHERS_IN_FLIGHT) * self.latency)
        busy = work.tiles * (work.warpgroups * products + moves)
        alone = ceil_div(work.tiles, work.at_once) * (products + moves + waits)
        around = self.launch + self.start + work.weights * self.weight + work.partial_sums * self.partial_sum
        around += self.extra_pass(work.splits * work.split_bytes * self.partial) if work.splits else 0
        return around + overlapped(self.overlap, busy, alone, self.memory(work.memory_bytes * self.traffic))

    def weights_bound(self, steps: float, columns: int, copies: float, memory_bytes: int, split_bytes: int) -> float:
        """Return the least time of backward weights, if an SM has these copies, and these steps of 64 rows."""
        busy, in_memory = steps * self._step(columns) + copies * self.copy, self.memory(memory_bytes * self.traffic)
        around = self.launch + self.start + self.extra_pass(split_bytes * self.partial)
        return around + overlapped(self.overlap, busy, in_memory)

    def _step(self, columns: int) -> float:
        return max(self.read + self.read_column * columns, self.multiply_column * columns)
