"""The cost model of the wgmma GEMMs. It ranks tilings and splits, and is weighed against other kernel families."""

from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import ByMma, OnChip, Ratio, overlapped
from primdesc.cuda.gemm.split_k import SecondPasses, SplitKCosts
from primdesc.cuda.gemm.wgmma.pipeline import SLICE, Pipeline, slice_channels
from primdesc.cuda.plan.tensor_map import ROW_BYTES

_SHORT_SUM_STEPS = 32


class Workload(NamedTuple):
    """What the model knows of one way to run a problem."""

    pipeline: Pipeline
    tiles: int  # over all phases or splits
    steps: float  # of the mean tile
    load_rows: float  # that the mean step loads
    memory_bytes: int  # that must cross from and to device memory
    second_passes: SecondPasses
    copies: float  # instructions with which the producer warps copy a step
    straddling_rows: float  # of `load_rows`, those that lie in two cache lines
    repeated_rows: float = 0.0  # of `load_rows`, those that the same step has only just asked for
    imbalance: float = 0.0  # steps by which unequal phases keep the last SM busy beyond the mean
    stored_lines: float = 0.0  # the cache lines that a tile writes to, once for each store
    idle_sms: int = 0
    stores_a_matrix: bool = False  # whether the results are whole rows in memory, with no coordinates to find


@dataclass(frozen=True)
class WgmmaCosts(SplitKCosts):
    """The time of a kernel on the wgmma mainloop."""

    multiply: ByMma = 0.267  # a step of 128 x 128 over 128 bytes of K, on an otherwise idle GPU
    throttling: Ratio = 0.217  # by how much that slows when every SM draws power
    narrow: Ratio = 0.14  # by how much a warpgroup of 64 columns is slower than one of 128, as it reads A more often
    load: OnChip = 0.000311  # a row of a tile, from L2 to an SM, however short it is
    contention: Ratio = 1.38  # by how much that slows when every SM loads
    crowding: Ratio = 0.65  # and more in clusters, whose SMs lie side by side and load different rows
    straddle: Ratio = 1.18  # by how much a row in two cache lines takes longer
    repeat: Ratio = 1.12  # by how much a repeated row takes longer
    line: OnChip = 0.0022  # a store to a cache line
    copy: OnChip = 0.00411  # an instruction with which the producer warps copy
    step: OnChip = 0.0966  # the least that a step takes
    latency: OnChip = 0.947  # of a load, which the stages in flight must cover
    tile: OnChip = 0.359  # finding a tile, and draining its last step
    store_8_bit: OnChip = 0.508  # a warpgroup's 64 x 64 results by TMA, here with their scales
    store_16_bit: OnChip = 0.243
    store_32_bit: OnChip = 0.287
    store_vector: OnChip = 0.0119  # more for each instruction of a thread that stores a slice
    store_scattered: OnChip = 3.6  # where the slices are phases of a channels-first output
    store_in_cluster: OnChip = 0.577
    store_matrix: OnChip = 0.499  # by rows, which are whole in memory
    store_by_rows: OnChip = 1.5
    store_slowly: OnChip = 2.45  # by rows, in narrow vectors or with the expression rolled
    cluster: OnChip = 0.357  # its launch and its barriers
    cluster_block: OnChip = 0.0292  # more for each of its blocks, when every SM is busy
    cluster_step: OnChip = 0.1  # and for each step of a long sum
    written: Ratio = 0.0574  # what a byte of a cache line that is written counts as, further
    exposed: Ratio = 0.66  # the share of one tile's time in which device memory idles, at the start and the end
    overlap: Ratio = 4.03

    def microseconds(self, work: Workload) -> float:
        """Return the time of the busiest SM or of device memory, whichever is longer, with the launches."""
        pipeline, device = work.pipeline, work.pipeline.device
        tiling, epilogue = pipeline.tiling, pipeline.epilogue
        waves = ceil_div(work.tiles, device.sm_count - work.idle_sms)
        busy = work.tiles / (waves * device.sm_count)

        multiply = self.multiply * tiling.m * tiling.n * pipeline.k_bytes / 128**3 * (1 + self.throttling * busy)
        multiply *= 1 + self.narrow * max(128 / tiling.group_columns - 1, 0)
        crowded = busy * (1 + self.crowding * (epilogue.cluster > 1))
        rows = work.load_rows + self.straddle * work.straddling_rows + self.repeat * work.repeated_rows
        load = self.load * rows * (1 + self.contention * crowded) + self.copy * work.copies
        step = overlapped(self.overlap, multiply, load, self.step, self.latency / (pipeline.stages - 1))

        mainloop, store = work.steps * step, self.tile + self._epilogue(work)
        is_pingpong = tiling.arrangement == "p"
        later_wave = overlapped(self.overlap, mainloop, (mainloop + store) / 2) if is_pingpong else mainloop + store
        on_sm = mainloop + store + (waves - 1) * later_wave + work.imbalance * step
        on_link = waves * (work.steps * load + work.stored_lines * self.line)  # which loads and stores share
        in_memory = self.memory(work.memory_bytes + work.tiles * work.stored_lines * ROW_BYTES * self.written)
        in_memory += self.exposed * (min(mainloop, 8 * step) + store)

        time = self.launch + self.second_passes(work.second_passes)
        if epilogue.cluster > 1:
            late_steps = max(work.steps - _SHORT_SUM_STEPS, 0)
            time += self.cluster + (self.cluster_block * epilogue.cluster + self.cluster_step * late_steps) * busy
        return time + overlapped(self.overlap, max(on_sm, on_link), in_memory)

    def _epilogue(self, work: Workload) -> float:
        tiling, epilogue = work.pipeline.tiling, work.pipeline.epilogue
        if epilogue.cluster > 1:  # what limits it is the SM's link to the others
            return self.store_in_cluster * tiling.m * tiling.n / SLICE**2 * (1 - 1 / epilogue.cluster)
        if epilogue.row_runs is not None:
            slab = self.store_16_bit + self.store_vector * 16 / epilogue.store_width
            return slab * tiling.slabs + self.store_matrix * tiling.group_rows / SLICE * (epilogue.row_runs > 0)
        if epilogue.by_tma:
            slab = {1024: self.store_8_bit, 2048: self.store_16_bit, 4096: self.store_32_bit}[epilogue.slab_bytes]
        elif epilogue.sliced and epilogue.sliced.has_gaps:
            slab = self.store_scattered
        elif epilogue.sliced:
            slab = self.store_16_bit + self.store_vector * 32 / epilogue.sliced.width
        elif work.stores_a_matrix:
            slab = self.store_matrix
        else:
            slab = self.store_slowly if epilogue.slow_because else self.store_by_rows
        return slab * tiling.slabs


def slice_loads(channels: int) -> float:
    """Return the cost of loading `channels`, counted in full slices. TMA is slower on one that it fills with zeros."""
    width = slice_channels(channels)
    return channels // width + (1 + 3 * (1 - channels % width / width) if channels % width else 0)
