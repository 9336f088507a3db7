"""How long a tiling takes. The constants are fitted to an H200."""

import math
from typing import NamedTuple

from primdesc.cuda.conv.stencil.axes import ceil_div
from primdesc.cuda.conv.stencil.patches import Patch
from primdesc.cuda.conv.stencil.staged import Staged
from primdesc.cuda.conv.stencil.tilings import Tiling
from primdesc.cuda.conv.stencil.views import patch_access
from primdesc.cuda.device import DeviceInfo

_WARP, _SECTOR, _LINE = 32, 32, 128


class Workload(NamedTuple):
    """What the busiest SM does."""

    instructions: float  # of its warps
    warps: float  # that have work at the same time
    chain: float  # the instructions of one warp up to the end of its first tile
    memory_bytes: float  # its share of the tensors
    sectors: float  # that it moves to and from L2,
    lines: float  # and the lines that its accesses touch
    round_trips: float  # to memory, one after another
    waves: int  # of blocks
    partial_sums: float  # in all, or 0 if there is no second pass


class Rates(NamedTuple):
    """Microseconds for each unit of a `Workload`."""

    launch: float = 1.71
    instruction: float = 1.35e-4
    lone_warps: float = 3.6  # issue takes `1 + lone_warps / warps` times as long
    chain: float = 2.1e-4
    memory_byte: float = 2.0e-5
    sector: float = 3.4e-4
    line: float = 4.5e-4
    round_trip: float = 0.52
    wave: float = 0.01
    second_pass: float = 3.2
    partial_sum: float = 5.3e-6
    overlap: float = 1.72  # the norm that combines the limits: 1 would add them, and infinity take the largest


_H200 = Rates()


def estimate(tiling: Tiling) -> float:
    """In microseconds."""
    return microseconds(workload(tiling))


def microseconds(work: Workload, rates: Rates = _H200) -> float:
    """The limits overlap, but not fully."""
    limits = (
        work.instructions * rates.instruction * (1 + rates.lone_warps / work.warps),
        work.memory_bytes * rates.memory_byte,
        work.sectors * rates.sector + work.lines * rates.line,
        work.round_trips * rates.round_trip + work.waves * rates.wave,
    )
    steady = float(sum(limit**rates.overlap for limit in limits) ** (1 / rates.overlap))
    second_pass = rates.second_pass + work.partial_sums * rates.partial_sum if work.partial_sums else 0
    return rates.launch + work.chain * rates.chain + steady + second_pass


def workload(tiling: Tiling) -> Workload:
    """Counted from the tiling alone."""
    patch, s, sms = tiling.patch, tiling.patch.stencil, tiling.device.sm_count
    blocks, turns = ceil_div(tiling.blocks, sms), tiling.tiles / tiling.sharers
    tiles = max(math.ceil(blocks * turns), math.ceil(turns))
    warps = ceil_div(tiling.teams * tiling.inner_sets * ceil_div(tiling.shares, tiling.parts) * patch.workers, _WARP)
    summing = ceil_div(math.prod(tiling.shape), tiling.teams * patch.batch) * patch.instructions
    moves = [_loading(stage, tiling.threads) for stage in tiling.stages] + ([] if s.for_weights else [_storing(tiling)])
    moving, sectors, lines, trips = map(sum, zip(*moves, strict=True))
    block_warps = tiling.threads // _WARP
    if s.for_weights:
        setup = block_warps * 250 + warps * patch.sums * (3 + 2 * tiling.teams.bit_length())
    else:
        setup = block_warps * 150 + ceil_div(tiling.channels * patch.chunks, _WARP) * (40 + 5 * patch.chunk_taps)
    operands = (step.operand for step in s.conv.steps if step.operand)
    waves = ceil_div(blocks, tiling.resident)
    return Workload(
        instructions=tiles * (warps * summing + moving + block_warps * 60) + blocks * setup,
        warps=warps * min(blocks, tiling.resident),
        chain=summing + (moving + setup) / block_warps,
        memory_bytes=sum(t.size * t.dtype.itemsize for t in (s.input, s.output, *operands)) / sms,
        sectors=tiles * sectors,
        lines=tiles * lines,
        round_trips=waves * math.ceil(turns) * (1 + trips),
        waves=waves,
        partial_sums=tiling.sharers * s.conv.weights.size if s.for_weights and tiling.sharers > 1 else 0,
    )


def _loading(stage: Staged, threads: int) -> tuple[float, ...]:
    """The instructions, sectors, lines and round trips of a tile. Only pieces that pass through registers wait."""
    size, parts = stage.tensor.dtype.itemsize, stage.parts(threads)
    items, rows = stage.columns * parts, ceil_div(stage.sizes[1], parts)
    instructions = ceil_div(items, _WARP) * (35 + 13 * rows) + max(items - threads, 0) / _WARP * 50
    trips = ceil_div(items, threads) * ceil_div(rows, 10) if stage.piece * size < 4 else 0
    d, h, w = (min(staged, whole) for staged, whole in zip(stage.sizes, stage.tensor.dims[2:], strict=True))
    run = (w * stage.inner if stage.tensor.strides[4] == stage.inner else stage.inner) * size
    runs = stage.images * stage.channels * d * h * w * size / run
    request = min(run, _WARP * stage.piece * size, _LINE)
    return instructions, runs * ceil_div(run, _SECTOR), runs * ceil_div(run, request), trips


def _storing(tiling: Tiling) -> tuple[float, ...]:
    """The same for a tile of the output, and of operands like it. A thread waits for those."""
    patch, output = tiling.patch, tiling.patch.stencil.output
    size, row = output.dtype.itemsize, patch.axes[2]
    lanes, columns = patch_access(output, patch.lanes, row)
    if output.strides[4] == 1:  # a warp's store takes `columns` of every `row.outputs` positions
        run, share = tiling.shape[3] * row.outputs * size, columns / row.outputs
    else:
        run, share = tiling.inner_sets * patch.lanes * size, lanes / patch.lanes
    residuals = sum(step.operand is not None and step.operand.dims[4] > 1 for step in patch.stencil.conv.steps)
    runs = (1 + residuals) * math.prod(tiling.shape) * tiling.sets * patch.outputs * size / run / share
    return 0, runs * ceil_div(run, _SECTOR), runs * ceil_div(run, _LINE), residuals


def rough_estimate(patch: Patch, device: DeviceInfo) -> float:
    """Cycles, before there is a tiling."""
    s, row = patch.stencil, patch.axes[2]
    threads = math.prod(s.output.dims[:2]) // patch.lanes * math.prod(a.patches * a.axis.lattices for a in patch.axes)
    warps = threads * (patch.chunks if s.for_weights else 1) / _WARP / device.sm_count
    tile_bytes = math.prod(a.advance for a in patch.axes) * patch.input_lanes * s.input.dtype.itemsize * 2.5
    resident = min(max(warps, 4), 2048 / patch.registers, device.shared_bytes / tile_bytes / _WARP)
    instructions = patch.instructions + 150
    if s.output.strides[4] == 1 and not s.for_weights:  # stores that fill only parts of sectors
        instructions += patch.outputs * (row.outputs / patch_access(s.output, patch.lanes, row)[1] - 1) * 2
    return max(warps, 4) / 4 * instructions * (1 + 3 / resident)
