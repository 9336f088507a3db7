"""The time of the kernels for narrow groups. It ranks their tilings, and is weighed against other kernel families."""

from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import ByMma, Fixed, OnChip, Ratio, overlapped
from primdesc.cuda.gemm.split_k import SecondPasses, SplitKCosts
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.narrow_groups.geometry import SLOT_BYTES, Geometry
from primdesc.ops.convolution.cuda.narrow_groups.tilings import Tiling, WarpLayout


class Workload(NamedTuple):
    """One way to run a problem. The counts from `steps` to `lines` are those of one tile."""

    geometry: Geometry
    layout: WarpLayout
    tiling: Tiling
    sm_count: int
    steps: float
    products: float  # of a warp
    lines: float  # of 128 bytes, through shared memory
    second_pass: SecondPasses


def workload(geometry: Geometry, layout: WarpLayout, tiling: Tiling, device: DeviceInfo) -> Workload:
    """Return what the cost model needs to know."""
    conv, h, runs, splits = geometry.conv, geometry.h, tiling.runs, tiling.set_blocks
    steps = min(tiling.rows + h.lag, ceil_div(geometry.input.dims[3], h.step) + 0.5)
    output_rows = tiling.rows * (1 if geometry.for_weights else geometry.staged.itemsize / 2)
    lines = (steps * geometry.halo_bytes(runs) + output_rows * geometry.output_bytes(runs)) / SLOT_BYTES
    is_split = geometry.for_weights and splits > 1
    second_pass = SecondPasses(1, splits, 4 * splits * conv.weights.size) if is_split else SecondPasses()
    products = steps * runs * conv.window.taps * layout.depth
    return Workload(geometry, layout, tiling, device.sm_count, steps, products, lines, second_pass)


@dataclass(frozen=True)
class NarrowGroupsCosts(SplitKCosts):
    """The costs of both kernels for narrow groups."""

    start: Fixed = 0.28  # until the first row has landed
    next_tile: Fixed = 0.935  # a block's ring runs empty before it
    load_weights: OnChip = 0.0128  # a warp's 16 by 16
    store_sums: OnChip = 0.0246  # likewise
    scattered: Ratio = 4  # how much longer those take if neither channel axis of the weights is contiguous
    product: ByMma = 0.000863
    line: OnChip = 0.000842
    step: OnChip = 0.0833  # what a warp waits for in each
    latency: Fixed = 0.824  # of a load
    read: Ratio = 0.902  # the weight of a byte that is read from device memory
    write: Ratio = 1.22
    halo_rows: Ratio = 0.738  # the share of them that is not found in the cache
    indexed_weight: OnChip = 1.7e-05  # in a second pass that must find each weight's index
    overlap: Ratio = 2.51

    def microseconds(self, work: Workload) -> float:
        """Return the time of all waves, in each of which an SM's work, a block's waits and device memory overlap."""
        geometry, layout, tiling, sm_count, steps, products, lines, second_pass = work
        weights, tiles = geometry.conv.weights, ceil_div(tiling.tiles, tiling.set_blocks)
        square = self.store_sums if geometry.for_weights else self.load_weights
        once = geometry.conv.window.taps * layout.depth * layout.warps * square
        once *= 1 if 1 in weights.strides[1:3] else self.scattered
        busy = products * layout.warps * self.product + lines * self.line
        working = products * max(layout.warps, 4) * self.product + lines * self.line + steps * self.step
        alone = max(working, steps * self.latency / (tiling.stages - 1))

        inputs, outputs = (tensor.size * tensor.dtype.itemsize for tensor in (geometry.input, geometry.output))
        rereads = 1 + self.halo_rows * max(steps / tiling.rows - 1, 0)
        traffic = (inputs * rereads + outputs * bool(geometry.prefetched)) * self.read
        traffic += outputs * (self.read if geometry.for_weights else self.write)
        blocks, at_once = tiling.sets * tiling.set_blocks, tiling.blocks_per_sm * sm_count

        def wave(count: int) -> float:
            on_sm, memory = ceil_div(count, sm_count), self.memory(traffic * count / blocks)
            gaps = on_sm * once + (tiles - 1) * self.next_tile
            return gaps + overlapped(self.overlap, on_sm * tiles * busy, tiles * alone, memory)

        waves, rest = divmod(blocks, at_once)
        total = self.launch + self.start + (waves and waves * wave(at_once)) + (rest and wave(rest))
        indexed = weights.size * second_pass.launches * (not geometry.has_flat_sums)
        return total + self.second_passes(second_pass) + indexed * self.indexed_weight
