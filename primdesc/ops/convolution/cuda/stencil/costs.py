"""How long a tiling takes. The constants are fitted to an H200."""

import math
from collections import Counter
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.stencil.patch import Patch
from primdesc.ops.convolution.cuda.stencil.tilings import Stage, Tiling
from primdesc.ops.convolution.cuda.stencil.views import patch_access
from primdesc.ops.convolution.cuda.stencil.whole_planes import WholePlanes

_WARP, _LINE = 32, 128
_CHAINED = 1.25  # in backward weights, a thread's multiply-adds wait for each other more


class Workload(NamedTuple):
    """What the busiest SM does."""

    multiply_adds: float  # the instructions of its warps: these,
    sums: float  # the others for their patches,
    moves: float  # and all else
    tensor_instructions: float
    conflicts: float  # the cycles that shared memory loses to its banks
    warps: int  # that have work at the same time
    memory_bytes: float  # its share of the tensors
    lines: float  # that its accesses touch
    partial_sums: int  # in all, or 0 if there is no second pass


class Rates(NamedTuple):
    """Microseconds for each unit of a `Workload`."""

    launch: float = 1.65
    multiply_add: float = 1.98e-4
    sum: float = 9.30e-5
    move: float = 1.46e-4
    tensor_instruction: float = 4.41e-4
    conflict: float = 4.8e-4
    lone_warps: float = 5.78  # all but multiply-adds take `1 + lone_warps / warps` times as long
    memory_byte: float = 3.10e-5
    line: float = 0.00119
    second_pass: float = 1.59
    partial_sum: float = 4.43e-6
    overlap: float = 2.96  # the norm that combines the limits: 1 would add them, and infinity take the largest


_H200 = Rates()


def estimate(tiling: Tiling) -> float:
    """In microseconds."""
    return microseconds(workload(tiling))


def microseconds(work: Workload, rates: Rates = _H200) -> float:
    """The limits overlap, but not fully."""
    issue = work.sums * rates.sum + work.moves * rates.move + work.tensor_instructions * rates.tensor_instruction
    issue *= 1 + rates.lone_warps / work.warps
    issue += work.multiply_adds * rates.multiply_add
    limits = issue + work.conflicts * rates.conflict, work.memory_bytes * rates.memory_byte, work.lines * rates.line
    steady = float(sum(limit**rates.overlap for limit in limits) ** (1 / rates.overlap))
    second_pass = rates.second_pass + work.partial_sums * rates.partial_sum if work.partial_sums else 0
    return rates.launch + steady + second_pass


def workload(tiling: Tiling) -> Workload:
    """Counted from the tiling alone."""
    patch, s, sms = tiling.patch, tiling.patch.stencil, tiling.device.sm_count
    blocks, turns = ceil_div(tiling.blocks, sms), tiling.tiles / tiling.sharers
    tiles = max(math.ceil(blocks * turns), math.ceil(turns))
    warps = ceil_div(tiling.teams * tiling.inner_sets * ceil_div(tiling.shares, tiling.parts) * patch.workers, _WARP)
    rounds = ceil_div(math.prod(tiling.shape), tiling.teams * patch.batch)
    patches = tiles * warps * rounds * (_CHAINED if s.for_weights and not patch.by_warps else 1)
    moves = [_loading(stage, tiling.threads) for stage in tiling.stages] + ([] if s.for_weights else [_storing(tiling)])
    moving, lines = map(sum, zip(*moves, strict=True))
    block_warps = tiling.threads // _WARP
    if s.for_weights:
        setup = block_warps * 250 + warps * patch.sums * (3 + 2 * tiling.teams.bit_length())
    else:
        setup = block_warps * 150 + ceil_div(tiling.channels * patch.chunks, _WARP) * (40 + 5 * patch.chunk_taps)
    operands = s.conv.expression.operands
    nbytes = sum(t.size * t.dtype.itemsize for t in (s.input, s.output, *operands))
    return Workload(
        multiply_adds=patches * patch.multiply_adds * (1 if s.accumulator == DataType.f32 else 2),  # at half the rate
        sums=patches * (patch.instructions - patch.multiply_adds),
        moves=tiles * (moving + block_warps * 60) + blocks * setup,
        warps=warps * min(blocks, tiling.resident),
        tensor_instructions=tiles * warps * patch.tensor_instructions,
        memory_bytes=nbytes / sms,
        lines=tiles * lines,
        conflicts=tiles * warps * rounds * _conflicts(tiling),
        partial_sums=tiling.sharers * s.conv.weights.size if s.for_weights and tiling.sharers > 1 else 0,
    )


def _loading(stage: Stage, threads: int) -> tuple[float, ...]:
    """The instructions of a tile, and the lines that they touch."""
    if isinstance(stage, WholePlanes):
        nbytes = stage.images * stage.image_bytes
        return ceil_div(nbytes, _WARP * 16) * 20, nbytes / _LINE
    size, parts = stage.tensor.dtype.itemsize, stage.parts(threads)
    items, rows = stage.columns * parts, ceil_div(stage.sizes[1], parts)
    instructions = ceil_div(items, _WARP) * (35 + 13 * rows) + max(items - threads, 0) / _WARP * 50
    d, h, w = (min(staged, whole) for staged, whole in zip(stage.sizes, stage.tensor.dims[2:], strict=True))
    run = (w * stage.inner if stage.tensor.strides[4] == stage.inner else stage.inner) * size
    runs = stage.images * stage.channels * d * h * w * size / run
    request = min(run, _WARP * stage.piece * size, _LINE)
    return instructions, runs * ceil_div(run, request)


def _storing(tiling: Tiling) -> tuple[float, ...]:
    """The same for a tile of the output, and of operands like it."""
    patch, output = tiling.patch, tiling.patch.stencil.output
    residuals = sum(operand.dims[4] > 1 for operand in patch.stencil.conv.expression.operands)
    if patch.whole_planes:  # each thread reads an operand from a line of its own
        instructions, lines = _loading(tiling.output, tiling.threads)
        return instructions, lines * (1 + residuals * _LINE // output.dtype.itemsize)
    size, row = output.dtype.itemsize, patch.axes[2]
    lanes, columns = patch_access(output, patch.lanes, row)
    if output.strides[4] == 1:  # a warp's store takes `columns` of every `row.outputs` positions
        run, share = tiling.shape[3] * row.outputs * size, columns / row.outputs
    else:
        run, share = tiling.inner_sets * patch.lanes * size, lanes / patch.lanes
    runs = (1 + residuals) * math.prod(tiling.shape) * tiling.sets * patch.outputs * size / run / share
    return 0, runs * ceil_div(run, _LINE)


def _conflicts(tiling: Tiling) -> float:
    """For a warp's patches, where neighbouring threads do not read neighbouring elements."""
    patch, s, stage = tiling.patch, tiling.patch.stencil, tiling.input
    size, (d, h, w) = s.input.dtype.itemsize, patch.axes
    if patch.by_warps:  # a stride leaves the rows of a matrix an even number of vectors apart
        return (math.gcd(h.advance, 8) - 1) * d.chunk * h.chunk * w.span(w.chunk)
    if isinstance(stage, WholePlanes):
        set_bytes, patch_bytes = float(stage.pitches[0]), w.advance * size
    elif stage.inner > 1 and not s.depthwise:
        set_bytes, patch_bytes = s.group_inputs * size * patch.lanes / s.group_outputs, w.advance * stage.inner * size
    else:
        return 0
    unit = s.group_inputs * size
    places = (divmod(lane, tiling.inner_sets) for lane in range(min(_WARP, tiling.teams * tiling.inner_sets)))
    turn = 0 if s.for_weights else 4  # outside backward weights, each team starts a word further into a group
    words = {
        (team * patch_bytes + team * turn % unit + int(own * set_bytes) // unit * unit) // 4 for team, own in places
    }
    ways = max(Counter(word % _WARP for word in words).values())
    return (ways - 1) * d.span(d.chunk) * h.span(h.chunk) * w.span(w.chunk) * (1 if s.for_weights else patch.chunks)


def rough_estimate(patch: Patch, device: DeviceInfo) -> float:
    """Microseconds of issue, before there is a tiling."""
    s, row = patch.stencil, patch.axes[2]
    threads = math.prod(s.output.dims[:2]) // patch.lanes * math.prod(a.patches * a.axis.lattices for a in patch.axes)
    warps = threads * (patch.chunks if s.for_weights else 1) / _WARP / device.sm_count
    resident = min(max(warps, 4), 2048 / patch.registers, device.shared_bytes / (3 * patch.tile_bytes * _WARP))
    others = (patch.instructions - patch.multiply_adds) * _H200.sum + 150 * _H200.move
    stores_rows = s.output.strides[4] == 1 and not s.for_weights and not patch.whole_planes
    if stores_rows:  # narrow stores fill only parts of sectors
        others += patch.outputs * (row.outputs / patch_access(s.output, patch.lanes, row)[1] - 1) * 3 * _H200.sum
    return max(warps, 4) * (patch.multiply_adds * _H200.multiply_add + others * (1 + _H200.lone_warps / resident))
