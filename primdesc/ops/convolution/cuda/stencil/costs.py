"""The cost model of `cuda:stencil`, which counts the instructions of the busiest SM."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import ByF32, ByMma, Costs, OnChip, Ratio, overlapped
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ops.convolution.cuda.stencil.geometry import Stencil
from primdesc.ops.convolution.cuda.stencil.patches import Patch
from primdesc.ops.convolution.cuda.stencil.tiles import HaloTile, PlanesTile
from primdesc.ops.convolution.cuda.stencil.tilings import Tiling

_LINE_BYTES = 128
_RIM_ELEMENT_TERMS = 15  # finding an element of the rim takes about as many instructions as this many of its terms


class Workload(NamedTuple):
    """What the busiest SM does. An instruction is that of a whole warp."""

    nbytes: int  # of device memory, for all SMs
    multiply_adds: float  # as f32 instructions
    patch_instructions: float = 0  # the others that patches take
    tile_instructions: float = 0  # all else, mostly copies
    mmas: float = 0
    conflicts: float = 0  # the cycles that shared memory loses to its banks
    lines: float = 0  # of global memory that its accesses touch
    warps: int = 1  # that have work at the same time
    is_chained: bool = False  # whether a thread's multiply-adds wait for each other, as in wgrad
    partial_sums: float = 0  # that it stores
    rim_launches: int = 0
    rim_terms: float = 0


@dataclass(frozen=True)
class StencilCosts(Costs):
    """The time of each unit of a `Workload`."""

    start: OnChip = 0.301
    multiply_add: ByF32 = 0.000197
    patch_instruction: OnChip = 9.3e-05
    tile_instruction: OnChip = 0.00015
    mma: ByMma = 0.000444
    chained: Ratio = 1.1
    lone_warps: Ratio = 5.83  # all but multiply-adds take `1 + lone_warps / warps` times as long
    conflict: OnChip = 0.000481
    line: OnChip = 0.00119
    overlap: Ratio = 2.95
    partial_sum: OnChip = 0.000461
    rim_start: OnChip = 2.42
    rim_term: OnChip = 0.000189

    def microseconds(self, work: Workload) -> float:
        """Return the time of the main kernel and of the rim's."""
        chained = self.chained if work.is_chained else 1
        issue = chained * work.patch_instructions * self.patch_instruction
        issue += work.tile_instructions * self.tile_instruction + work.mmas * self.mma
        issue *= 1 + self.lone_warps / work.warps
        issue += chained * work.multiply_adds * self.multiply_add + work.conflicts * self.conflict
        steady = overlapped(self.overlap, issue, self.memory(work.nbytes), work.lines * self.line)
        rim = work.rim_launches * (self.next_launch + self.rim_start) + work.rim_terms * self.rim_term
        return self.launch + self.start + steady + work.partial_sums * self.partial_sum + rim


def least_workload(stencil: Stencil, device: DeviceInfo) -> Workload:
    """Return what every tiling does at the least."""
    outputs = math.prod(stencil.output.dims[:2]) * math.prod(a.end - a.first for a in stencil.axes)
    may_use_mma = stencil.is_wgrad and stencil.depthwise
    terms = 0 if may_use_mma else outputs * stencil.terms / stencil.upsampling
    return Workload(stencil.nbytes, terms / WARP / device.sm_count, is_chained=stencil.is_wgrad)


def workload(tiling: Tiling) -> Workload:
    """Count the work of a tiling."""
    patch, s, device = tiling.patch, tiling.patch.stencil, tiling.device
    blocks = ceil_div(tiling.blocks, device.sm_count)
    tiles = ceil_div(blocks * tiling.tiles, tiling.splits)
    warps = ceil_div(tiling.parallel_patches * tiling.inner_sets * tiling.block_tasks * patch.threads, WARP)
    patches = tiles * warps * ceil_div(math.prod(tiling.shape), tiling.parallel_patches * patch.batch)
    block_warps = tiling.threads // WARP

    counts = [_copying(tile, tiling.threads) for tile in tiling.all_tiles]
    copies, lines = sum(count[0] for count in counts), sum(count[1] for count in counts)
    if s.is_wgrad:
        setup = block_warps * 250 + warps * patch.sums * (3 + 2 * tiling.parallel_patches.bit_length())
    else:
        setup = block_warps * 150 + ceil_div(tiling.channels * patch.chunks, WARP) * (40 + 5 * patch.chunk_taps)
        lines += _epilogue_lines(tiling)
    slowdown = {DataType.f32: 1, DataType.f64: device.profile.f64_slowdown}.get(s.accumulator, 2)
    interior = [a.end - a.first for a in s.axes]
    rim = s.output.size - math.prod(s.output.dims[:2]) * math.prod(interior)
    return Workload(
        nbytes=s.nbytes,
        multiply_adds=patches * patch.multiply_adds * slowdown,
        patch_instructions=patches * _other_instructions(patch),
        tile_instructions=tiles * (copies + block_warps * 60) + blocks * setup,
        mmas=tiles * warps * patch.mmas,
        conflicts=patches * _conflicts(tiling),
        lines=tiles * lines,
        warps=warps * min(blocks, tiling.occupancy),
        is_chained=s.is_wgrad and not patch.on_tensor_cores,
        partial_sums=tiling.splits * s.conv.weights.size / device.sm_count if s.is_wgrad and tiling.splits > 1 else 0,
        rim_launches=sum(inside < size for inside, size in zip(interior, s.output.dims[2:], strict=True)),
        rim_terms=rim * (s.terms + _RIM_ELEMENT_TERMS) / device.sm_count,
    )


def patch_microseconds(patch: Patch, device: DeviceInfo) -> float:
    """Return a rough time of issuing all instructions, by which patches are ranked before there is a tiling."""
    s, costs = patch.stencil, StencilCosts.on(device.profile)
    threads = math.prod(s.output.dims[:2]) // patch.channels * patch.per_image * math.prod(a.phases for a in s.axes)
    warps = max(threads * patch.tasks / WARP / device.sm_count, 4)
    resident = min(warps, 2048 / patch.registers, device.shared_bytes / (3 * patch.tile_bytes * WARP))
    others = _other_instructions(patch)
    if s.output.strides[4] == 1 and not s.is_wgrad and not patch.whole_planes:  # narrow stores fill parts of sectors
        others += patch.outputs * (patch.axes[2].outputs / patch.access(s.output)[1] - 1) * 3
    issue = (others * costs.patch_instruction + 150 * costs.tile_instruction) * (1 + costs.lone_warps / resident)
    return warps * (patch.multiply_adds * costs.multiply_add + issue)


def _other_instructions(patch: Patch) -> float:
    """Count what is not a multiply-add in one patch, or in wgrad in one chunk of it."""
    s, (d, h, w) = patch.stencil, patch.axes
    if patch.on_tensor_cores:
        return 2 * (patch.mmas + w.outputs // 2 + d.chunk * h.chunk * ceil_div(w.chunk_span, 2))
    columns, masks = min(w.chunk_span, w.outputs * w.chunk), int(patch.whole_planes)
    loads = float(columns)
    if s.in_planes and not patch.whole_planes:
        width = math.gcd(VECTOR_BYTES // s.input.dtype.itemsize, w.advance, w.chunk_advance)
        loads = columns / width + (width > 1)
    row = 1 + loads + columns * patch.input_channels * (_conversion(s.input.dtype) + masks)
    chunk = d.chunk_span * h.chunk_span * row
    if s.is_wgrad:
        return chunk + patch.outputs * (_conversion(s.output.dtype) + 1 / patch.channels + masks) + 45
    chunk += d.chunk * h.chunk * ceil_div(patch.row_weights, 4) + 4
    stores = patch.outputs / (1 if patch.whole_planes else math.prod(patch.access(s.output)))
    epilogue = patch.outputs * (0.7 + 2 * len(s.conv.expression.operations)) + 3 * stores
    return chunk * s.terms / patch.chunk_taps + epilogue + 60


def _conversion(dtype: DataType) -> int:
    return 0 if dtype == DataType.f32 else 2 if dtype.is_integer else 1


def _copying(tile: HaloTile | PlanesTile, threads: int) -> tuple[float, float]:
    """Count the instructions that copy a tile, and the lines of global memory that they touch."""
    if isinstance(tile, PlanesTile):
        nbytes = tile.images * tile.image_bytes
        return ceil_div(nbytes, WARP * VECTOR_BYTES) * 20, nbytes / _LINE_BYTES
    size, splits = tile.tensor.dtype.itemsize, tile.row_splits(threads)
    items, rows = tile.copy_columns * splits, ceil_div(tile.sizes[1], splits)
    instructions = ceil_div(items, WARP) * (35 + 13 * rows) + max(items - threads, 0) / WARP * 50
    d, h, w = map(min, tile.sizes, tile.tensor.dims[2:])
    run = (w * tile.inner if tile.tensor.strides[4] == tile.inner else tile.inner) * size  # contiguous bytes
    runs = tile.images * tile.channels * d * h * w * size / run
    return instructions, runs * ceil_div(run, min(run, WARP * tile.copy_width * size, _LINE_BYTES))


def _epilogue_lines(tiling: Tiling) -> float:
    """Count the lines of global memory that threads touch to store a tile, and to read operands like it."""
    patch, s = tiling.patch, tiling.patch.stencil
    size, row = s.output.dtype.itemsize, patch.axes[2]
    if isinstance(planes := tiling.all_tiles[-1], PlanesTile):  # each thread reads an operand from a line of its own
        return s.pixel_operands * planes.images * planes.image_bytes / size
    channels, columns = patch.access(s.output)
    if s.output.strides[4] == 1:  # a warp's store takes `columns` of every `row.outputs` positions
        run, filled = tiling.shape[3] * row.outputs * size, columns / row.outputs
    else:
        run, filled = tiling.inner_sets * patch.channels * size, channels / patch.channels
    runs = (1 + s.pixel_operands) * math.prod(tiling.shape) * tiling.sets * patch.outputs * size / run / filled
    return runs * ceil_div(run, _LINE_BYTES)


def _conflicts(tiling: Tiling) -> float:
    """Count the bank conflicts of a warp's patches, where neighbouring threads do not read neighbouring elements."""
    patch, s, tile = tiling.patch, tiling.patch.stencil, tiling.input
    size, (d, h, w) = s.input.dtype.itemsize, patch.axes
    if patch.on_tensor_cores:  # a stride leaves the rows of a matrix an even number of vectors apart
        return (math.gcd(h.advance, 8) - 1) * d.chunk * h.chunk * w.chunk_span
    group_bytes = s.group_inputs * size
    if isinstance(tile, PlanesTile):
        set_bytes, patch_bytes = float(tile.plane_bytes), w.advance * size
    elif tile.inner > 1 and not s.depthwise:
        set_bytes, patch_bytes = group_bytes * patch.channels / s.group_outputs, w.advance * tile.inner * size
    else:
        return 0
    skew = 0 if s.is_wgrad else 4  # outside wgrad, each patch starts a word further into its group
    lanes = (divmod(lane, tiling.inner_sets) for lane in range(min(WARP, tiling.parallel_patches * tiling.inner_sets)))
    words = {
        (number * patch_bytes + number * skew % group_bytes + int(own * set_bytes) // group_bytes * group_bytes) // 4
        for number, own in lanes
    }
    ways = max(Counter(word % WARP for word in words).values())
    return (ways - 1) * d.chunk_span * h.chunk_span * w.chunk_span * patch.chunks / patch.tasks
