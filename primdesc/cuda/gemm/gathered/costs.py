"""The cost models of the gathered GEMMs: one formula, with constants for each kind of arithmetic."""

from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.cost.model import ByF32, ByMma, OnChip, Ratio, overlapped
from primdesc.cuda.gemm.split_k import SecondPasses, SplitKCosts
from primdesc.cuda.plan.device import WARP, DeviceInfo

_MOST_REUSE = 64  # multiply-adds for each element that is loaded, in a tile of 128 by 128
_SHORTEST_SIDE, _LONGEST_SIDE = 16, 256  # of any tile
_FEWEST_RESULTS, _FEWEST_ROWS = 2048, 128  # of a tile, whose rows are those of both operands


class Shape(NamedTuple):
    """The least sizes of a batch of products."""

    batches: int
    rows: float
    columns: int
    terms: float
    itemsize: int
    memory_bytes: float
    residuals: int = 0  # as in `Workload`


class Workload(NamedTuple):
    """What the model knows of one way to run a problem."""

    blocks: int  # of the busiest SM
    occupancy: int  # the blocks that an SM holds at once
    steps: float  # of the mean block
    longest_steps: int  # of a block of the longest phase
    products: float  # the multiply-adds of a step, in 1024s. Those of f64 and s32 count as several
    copies: float  # of a step, each a vector for every lane of a warp
    loads: float  # of a step, in 1024s of bytes
    results: float  # of a block, in 1024s
    residuals: int  # operands of the expression that are as large as the output, and not just per channel
    scatter: float  # the stores for each result, where narrow vectors go to merged phases
    is_starved: bool  # whether rows are a few bytes each
    is_int8: bool
    memory_bytes: int
    second_passes: SecondPasses


@dataclass(frozen=True)
class MmaCosts(SplitKCosts):
    """The time of the gathered kernel on 16-bit tensor cores. Each count is in the units of `Workload`."""

    product: ByMma = 0.000361
    copy: OnChip = 0.00292
    load: OnChip = 0.0169
    store: OnChip = 0.0894
    residual: OnChip = 0.25  # more for results that each read an operand, an element at a time
    scatter: OnChip = 0.75
    block_latency: OnChip = 1.15  # which other blocks can hide
    split: OnChip = 0.0135  # more than after wgmma, as the second pass has more splits and scattered outputs
    traffic: Ratio = 1.04  # what a byte of device memory counts as
    starved: Ratio = 1.37  # how much slower tensor cores are if they wait for loads of a few bytes from each row
    int8: Ratio = 3  # a margin, as no int8 plan of this kernel is in the sweep
    overlap: Ratio = 4

    def microseconds(self, work: Workload) -> float:
        """Return the time of the busiest SM beside that of device memory, with the launches."""
        step = self._step(work.products * self.product, work.copies * self.copy + work.loads * self.load)
        store = self.store + self.residual * work.residuals + self.scatter * work.scatter
        block = work.steps * step + work.results * store
        alone = block + self.block_latency

        waves, left = divmod(work.blocks, work.occupancy)
        on_sm = waves * overlapped(self.overlap, work.occupancy * block, alone)
        if left:
            on_sm += overlapped(self.overlap, self._last_wave(left, work.occupancy if waves else left) * block, alone)
        on_sm = max(on_sm, alone + (work.longest_steps - work.steps) * step)
        time = overlapped(self.overlap, on_sm, self.memory(work.memory_bytes * self.traffic))
        time = self.launch + time * (self.starved if work.is_starved else 1)
        return (time + self.second_passes(work.second_passes)) * (self.int8 if work.is_int8 else 1)

    def lower_bound(self, multiply_adds: float, itemsize: int) -> float:
        """Return the time of one SM's multiply-adds and of their loads, in the largest tiles and widest vectors."""
        loading = itemsize / _MOST_REUSE * (self.load / 1024 + self.copy / (16 * WARP))
        return self.launch + multiply_adds * self._step(self.product / 1024, loading)

    def close_bound(self, shape: Shape, sm_count: int) -> float:
        """Return a bound that also counts narrow operands, stores, a block's latency and device memory."""
        rows, columns = max(shape.rows, _SHORTEST_SIDE), round_up(shape.columns, _SHORTEST_SIDE)
        loading = shape.itemsize * (self.load / 1024 + self.copy / (16 * WARP))  # of an element
        loads = max(1 / min(rows, _LONGEST_SIDE) + 1 / min(columns, _LONGEST_SIDE), 1 / _MOST_REUSE)
        store = self.store + self.residual * shape.residuals
        result = shape.terms * self._step(self.product / 1024, loads * loading) + store / 1024
        # A block loads all of K, unless a second pass follows.
        alone = min(shape.terms * _FEWEST_ROWS * loading, self.next_launch) + _FEWEST_RESULTS / 1024 * store
        busy, in_memory = shape.batches * rows * columns * result / sm_count, self.memory(shape.memory_bytes)
        return self.launch + overlapped(self.overlap, busy, alone + self.block_latency, in_memory * self.traffic)

    def _step(self, products: float, loading: float) -> float:
        return overlapped(self.overlap, products, loading)

    def _last_wave(self, blocks: int, room: int) -> float:
        """Return the blocks that the busiest SM has in the last wave, if its even share is `blocks`."""
        return blocks


@dataclass(frozen=True)
class Tf32Costs(MmaCosts):
    """The time of the gathered kernel on tensor cores, with f32 as TF32."""

    product: ByMma = 0.000901
    copy: OnChip = 0.0022
    load: OnChip = 0.0144
    store: OnChip = 0.2
    block_latency: OnChip = 1.2
    traffic: Ratio = 1.31


@dataclass(frozen=True)
class FmaCosts(MmaCosts):
    """The time of the gathered kernel on CUDA cores."""

    product: ByF32 = 0.00463
    copy: OnChip = 0.00135
    load: OnChip = 0.00568
    store: OnChip = 0.15
    block_latency: OnChip = 1.2
    traffic: Ratio = 1.32
    crowding: Ratio = 0.45  # the share of a last wave's free slots that is lost, as its blocks do not spread evenly

    def _step(self, products: float, loading: float) -> float:
        return products + loading  # they compete for the same issue slots

    def _last_wave(self, blocks: int, room: int) -> float:
        return blocks + self.crowding * (room - blocks)


def costs_for(dtype: DataType, tensor_cores: bool, device: DeviceInfo) -> MmaCosts:
    """Return the model of the kernel that multiplies this type on tensor cores or on CUDA cores."""
    model = FmaCosts if not tensor_cores else Tf32Costs if dtype == DataType.f32 else MmaCosts
    return model.on(device.profile)
