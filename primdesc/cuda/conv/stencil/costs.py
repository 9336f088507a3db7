"""How long a tiling takes. The constants are fitted to an H200."""

import math
from typing import NamedTuple

from primdesc.cuda.conv.stencil.axes import ceil_div
from primdesc.cuda.conv.stencil.patches import Patch
from primdesc.cuda.conv.stencil.tilings import Tiling
from primdesc.cuda.conv.stencil.views import patch_access
from primdesc.cuda.device import DeviceInfo

_WARP, _SECTOR = 32, 32


class Workload(NamedTuple):
    """What the busiest SM does."""

    instructions: float  # of its warps
    warps: float  # that have work at the same time
    memory_bytes: float  # its share of the tensors
    cache_bytes: float  # what it moves to and from L2
    round_trips: float  # to memory, one after another
    launches: int


def workload(tiling: Tiling) -> Workload:
    """Counted from the tiling alone."""
    patch, s, sms = tiling.patch, tiling.patch.stencil, tiling.device.sm_count
    blocks, turns = ceil_div(tiling.blocks, sms), ceil_div(tiling.tiles, tiling.sharers)
    warps = ceil_div(tiling.teams * tiling.inner_sets * ceil_div(tiling.shares, tiling.parts) * patch.workers, _WARP)
    instructions = (
        warps * ceil_div(math.prod(tiling.shape), tiling.teams * patch.batch) * patch.instructions
        + tiling.threads * 1.5
    )
    cache_bytes, trips = 0.0, 1.0
    for stage in tiling.stages:
        size, items = stage.tensor.dtype.itemsize, stage.columns * stage.parts(tiling.threads)
        rows = ceil_div(stage.sizes[1], stage.parts(tiling.threads))
        instructions += ceil_div(items, _WARP) * (50 + 8 * rows)
        if stage.piece * size < 4:
            trips += ceil_div(items, tiling.threads) * ceil_div(rows, 8)
        d, h, w = (min(staged, whole) for staged, whole in zip(stage.sizes, stage.tensor.dims[2:], strict=True))
        run = (w if stage.inner == 1 and stage.tensor.strides[4] == 1 else stage.inner) * size
        cache_bytes += stage.images * stage.channels * d * h * w * size * ceil_div(run, _SECTOR) * _SECTOR / run
    if not s.for_weights:
        size, row = s.output.dtype.itemsize, patch.axes[2]
        lanes, columns = patch_access(s.output, patch.lanes, row)
        if s.output.strides[4] == 1:
            waste = min(row.outputs * size, _SECTOR) / (columns * size)
        else:
            waste = max(_SECTOR / (tiling.inner_sets * lanes * size), min(patch.lanes * size, _SECTOR) / (lanes * size))
        cache_bytes += math.prod(tiling.shape) * tiling.sets * patch.outputs * size * waste
    setup = tiling.threads * 4 + 6 * ceil_div(tiling.channels * patch.chunks, _WARP) * patch.chunk_taps
    if s.for_weights:
        setup += warps * patch.sums * 3
    memory_bytes = sum(t.size * t.dtype.itemsize for t in (s.input, s.output)) / sms
    return Workload(
        blocks * (turns * instructions + setup),
        warps * min(blocks, tiling.resident),
        memory_bytes,
        blocks * turns * cache_bytes,
        ceil_div(blocks, tiling.resident) * turns * trips,
        2 if s.for_weights and tiling.sharers > 1 else 1,
    )


def microseconds(work: Workload) -> float:
    """The limits overlap, but not fully."""
    issue = work.instructions / 4 / 1750 * (1 + 3 / work.warps)
    limits = issue, work.memory_bytes / 31e3, work.cache_bytes / 50e3, 0.8 * work.round_trips
    return float(2.2 * work.launches + sum(limit**3 for limit in limits) ** (1 / 3))


def estimate(tiling: Tiling) -> float:
    """In microseconds."""
    return microseconds(workload(tiling))


def rough_estimate(patch: Patch, device: DeviceInfo) -> float:
    """Cycles, before there is a tiling."""
    s = patch.stencil
    threads = math.prod(s.output.dims[:2]) // patch.lanes * math.prod(a.patches * a.axis.lattices for a in patch.axes)
    warps = threads * (patch.chunks if s.for_weights else 1) / _WARP / device.sm_count
    tile_bytes = math.prod(a.advance for a in patch.axes) * patch.input_lanes * s.input.dtype.itemsize * 2.5
    resident = min(max(warps, 4), 2048 / patch.registers, device.shared_bytes / tile_bytes / _WARP)
    return max(warps, 4) / 4 * (patch.instructions + 100) * (1 + 3 / resident)
