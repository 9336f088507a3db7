"""The planner of kernels/conv/implicit_gemm.cu: forward and backward-data convolution by TMA and wgmma."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.conv.cost import Workload, slice_loads
from primdesc.cuda.conv.epilogue import Epilogue, cluster_epilogue, fastest_epilogue, rows_epilogue, warpgroup_epilogue
from primdesc.cuda.conv.groups import group_inputs, with_groups_axis
from primdesc.cuda.conv.im2col import Unfolded, reader
from primdesc.cuda.conv.merged_phases import may_merge, merged_phases
from primdesc.cuda.conv.operands import K_INNERMOST, N_INNERMOST, Operand, in_place
from primdesc.cuda.conv.phases import AxisTaps, axis_taps, gemm_weights, taps_by_phase, taps_field
from primdesc.cuda.conv.sliced import Sliced
from primdesc.cuda.conv.splits import Splits
from primdesc.cuda.conv.target import Target, data_target, grid_field
from primdesc.cuda.conv.wgmma_gemm import SLICE, Pipeline, Tiling, require_f32_sums, require_half_types, slice_channels
from primdesc.cuda.conv.wgmma_plans import Candidate, cluster_sizes, split_counts
from primdesc.cuda.conv.zero_point import zero_point_sums
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch
from primdesc.cuda.tensor_map import ALIGNMENT, ROW_BYTES, TiledMap
from primdesc.dtypes import DataType
from primdesc.problems import ConvProblem

# A layer has one of the two largest tilings: the tall one only with short rows, as else it leaves too few stages.
# With the two that split K and the kernel that adds up splits that makes eight, which is all that it builds at any
# batch and image size.
TILINGS = (Tiling(128, 128, "p"), Tiling(64, 128, "c", consumers=3), Tiling(128, 64, "p"), Tiling(64, 64, "p"))
TALL_TILING, WIDE_TILING = Tiling(256, 64, "p"), Tiling(64, 256, "c")
SPLIT_TILING, CLUSTER_TILING = Tiling(128, 128, "p"), Tiling(64, 64, "p")
_MIN_STEPS_FOR_EIGHT_BLOCKS = 64  # a layer has clusters of one size
# The widths that a tile takes instead, if they fit the channels better.
_OTHER_WIDTHS = {64: (32,), 128: (160, 96), 256: (192,)}
_MIN_K_BYTES_FOR_HALF_BOXES = 512  # their shorter rows take longer to store, which a long sum hides
_INSTRUCTION_K_BYTES = 32
EXTRA = None


@dataclass(frozen=True)
class _Gemm:
    """The problem as the kernel sees it, before a tiling is chosen."""

    conv: ConvProblem
    axes: tuple[AxisTaps, ...]
    input: Unfolded | Sliced
    weights: Operand
    target: Target
    transposed: bool = False
    tables: tuple[Operand, ...] = ()

    @property
    def channel_bytes(self) -> int:
        """K, for one tap."""
        return group_inputs(self.conv) * self.conv.input.dtype.itemsize

    @property
    def k_bytes(self) -> int:
        """The narrowest row that holds a tap's channels, as TMA is slow to fill the rest with zeros."""
        return next((size for size in (32, 64) if self.channel_bytes <= size), 128)

    @property
    def tap_steps(self) -> int:
        """The steps along K for each tap."""
        return math.ceil(self.channel_bytes / self.k_bytes)

    @property
    def short_k_bytes(self) -> int:
        """What the last step of a tap multiplies."""
        return (self.channel_bytes + -self.channel_bytes % _INSTRUCTION_K_BYTES - 1) % self.k_bytes + 1

    @property
    def promotes(self) -> bool:
        """Whether each step's sum is added in f32: fp8 tensor cores are precise enough only for an fp8 result."""
        return self.conv.input.dtype.is_fp8 and not self.conv.output.dtype.is_fp8

    def pipeline(self, tiling: Tiling, epilogue: Epilogue, device: DeviceInfo) -> Pipeline:
        """For this input."""
        return Pipeline(
            tiling, self.k_bytes, epilogue, device, self.input.width if isinstance(self.input, Sliced) else 0
        )

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        """Down the pixels, and across the channels of a group."""
        return math.ceil(self.target.width / tiling.m), math.ceil(self.target.channels / tiling.n)


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Every tiling, and where there are few tiles, the ways to split K."""
    _require_types(conv)
    conv = with_groups_axis(conv)
    axes, (weights, transposed) = axis_taps(conv), _weights(conv)
    target, tables = data_target(conv, axes), []
    if conv.input_zero_point:
        sums, table = zero_point_sums(conv)
        target, tables = replace(target, zero_point_sums=sums), [table]

    gemm = _Gemm(conv, axes, reader(conv, conv.input, axes), weights, target, transposed, tuple(tables))
    yield from _tilings(gemm, device)
    if may_merge(conv, axes):
        taps, merged = merged_phases(conv, axes, K_INNERMOST, device)
        target = replace(target, merged=True)
        yield from _tilings(replace(gemm, axes=taps, weights=merged, target=target, transposed=False), device)
    elif not target.is_phased and not conv.accumulator.is_integer:
        yield from _split_tilings(gemm, device)


def _require_types(conv: ConvProblem) -> None:
    a, b = conv.input.dtype, conv.weights.dtype
    if a == b == DataType.f32:
        require(conv.fpmath in ("tf32", "any"), "the data is f32; allow tensor cores with Attr(fpmath='tf32')")
    elif not (a.is_fp8 and b.is_fp8) and not b.is_integer:
        require_half_types(conv, conv.input, conv.weights, ", both fp8, both 8-bit integers, or both f32 with TF32")
    require_f32_sums(conv)


def _weights(conv: ConvProblem) -> tuple[Operand, bool]:
    """The weights, and whether wgmma must read them transposed, which it can only for 16-bit types."""
    weights = gemm_weights(conv)
    if operand := in_place(weights, K_INNERMOST):
        return operand, False
    operand = in_place(weights, N_INNERMOST) if weights.dtype.itemsize == 2 else None
    require(operand, f"TMA needs {weights.name} with channels innermost, in multiples of {ALIGNMENT} bytes")
    assert operand
    return operand, True


def _fitted(tiling: Tiling, channels: int) -> Tiling:
    """With the width that wastes fewer columns, unless it needs too many more tiles for that."""

    def covered(width: int, overhead: int = 0) -> int:
        return math.ceil(channels / width) * (width + overhead)

    widths = [width for width in _OTHER_WIDTHS[tiling.n] if covered(width) < covered(tiling.n)]
    if tiling[:2] == (2 * SLICE, SLICE) and 2 * SLICE < channels < 3 * SLICE:
        widths = [96]  # two tiles for three, with no more waste
    return tiling._replace(group_columns=min([tiling.n, *widths], key=lambda width: covered(width, SLICE // 2)))


def _usable(gemm: _Gemm, tiling: Tiling, is_heavy: bool = False) -> bool:
    """Not half empty, and with registers left for a second set of sums, or for a heavy epilogue."""
    has_registers = tiling.consumers == 2 and tiling.group_rows * tiling.group_columns <= 64 * 128
    return tiling.n < gemm.target.channels + SLICE and (has_registers or not (gemm.promotes or is_heavy))


def _tilings(gemm: _Gemm, device: DeviceInfo) -> Iterator[Candidate]:
    @functools.cache
    def epilogue_for(spare_channels: int) -> Epilogue | None:
        return warpgroup_epilogue(gemm.target, spare_channels) or (
            None if spare_channels else rows_epilogue(gemm.target)
        )

    phases = len(taps_by_phase(gemm.axes))
    mean_k_bytes = sum(taps_by_phase(gemm.axes)) / phases * gemm.channel_bytes
    words = ", with its phases side by side" if gemm.target.merged else f", in {phases} phases" * (phases > 1)
    for plain in (*TILINGS, WIDE_TILING if gemm.k_bytes == ROW_BYTES else TALL_TILING):
        fitted = _fitted(plain, gemm.target.channels)
        if EXTRA and plain == TILINGS[1] and gemm.target.channels % 640 == 0:
            fitted = EXTRA
        pays = fitted.n % SLICE == 0 or fitted.n < SLICE or mean_k_bytes >= _MIN_K_BYTES_FOR_HALF_BOXES
        tiling = (
            fitted if pays and plain.n < gemm.target.channels + SLICE and epilogue_for(-fitted.n % SLICE) else plain
        )
        epilogue = epilogue_for(-tiling.n % SLICE)
        if epilogue and _usable(gemm, tiling, epilogue.is_heavy):
            pipeline = gemm.pipeline(tiling, epilogue, device)
            yield _candidate(gemm, pipeline, "-merged" * gemm.target.merged, words)


def _split_tilings(gemm: _Gemm, device: DeviceInfo) -> Iterator[Candidate]:
    steps = taps_by_phase(gemm.axes)[0] * gemm.tap_steps
    tiling = SPLIT_TILING if _usable(gemm, SPLIT_TILING) else CLUSTER_TILING
    for count in split_counts(math.prod(gemm.tiles(tiling)) * gemm.conv.groups, steps, device):
        splits = Splits(gemm.target, count)
        pipeline = gemm.pipeline(tiling, fastest_epilogue(splits.target), device)
        yield _candidate(gemm, pipeline, f"-{count}", f", with K split in {count}", splits)

    size = 8 if steps >= _MIN_STEPS_FOR_EIGHT_BLOCKS else 4
    fits = size in cluster_sizes(math.prod(gemm.tiles(CLUSTER_TILING)) * gemm.conv.groups, steps, device)
    if fits and (epilogue := cluster_epilogue(gemm.target, size, CLUSTER_TILING.n)):
        pipeline = gemm.pipeline(CLUSTER_TILING, epilogue, device)
        yield _candidate(gemm, pipeline, f"-cluster{size}", f", with K split over clusters of {size} blocks")


def _candidate(gemm: _Gemm, pipeline: Pipeline, suffix: str, words: str, splits: Splits | None = None) -> Candidate:
    count = splits.count if splits else pipeline.epilogue.cluster
    return Candidate(
        pipeline.tiling.name + suffix,
        f"an implicit GEMM on tensor cores{' for each group' * (gemm.conv.groups > 1)}{words}",
        _workload(gemm, pipeline, count),
        functools.partial(_launch, gemm, pipeline, count),
        gemm.input.note,
        (gemm.weights, *gemm.tables),
        [splits] if splits else [],
    )


def _workload(gemm: _Gemm, pipeline: Pipeline, splits: int) -> Workload:
    conv, tiling, taps = gemm.conv, pipeline.tiling, taps_by_phase(gemm.axes)
    down, across = gemm.tiles(tiling)
    mean_steps = sum(taps) * gemm.tap_steps / len(taps)
    read = min(conv.input.size, gemm.target.width * sum(taps) * conv.input.dims[1]) + conv.weights.size
    written = conv.output.size * (
        1 + any(step.operand and step.operand.size == conv.output.size for step in conv.steps)
    )
    items = down * across * conv.groups * len(taps) * splits
    # A row that TMA must fill up with zeros takes it nearly twice as long.
    ragged = 1 + 0.8 * bool(gemm.channel_bytes % gemm.k_bytes) / gemm.tap_steps
    tile_k = gemm.k_bytes // conv.input.dtype.itemsize
    weights_rows = slice_loads(gemm.target.channels) * tile_k if gemm.transposed else gemm.target.channels
    turns = math.ceil(items / pipeline.device.sm_count)
    copies = gemm.input.copies(tile_k) * tiling.m / SLICE if isinstance(gemm.input, Sliced) else 0
    # Device memory is slower on runs of only one cache line.
    short_runs = tiling.m == SLICE and isinstance(gemm.input, Sliced) and gemm.input.along_pixels
    weights_rows_at = (slice_channels(gemm.target.channels), tiling.n * (across > 1)) if gemm.transposed else (tile_k,)
    group_offset = group_inputs(conv) * (conv.groups > 1)
    straddling = tiling.m * gemm.input.straddling(tile_k, group_offset)
    straddling += gemm.target.channels / across * gemm.weights.straddling(*weights_rows_at)
    return Workload(
        pipeline,
        items,
        math.ceil(mean_steps / splits) if splits > 1 else mean_steps,
        tiling.m * (1 if copies else ragged) + weights_rows / across,
        int((read * conv.input.dtype.itemsize + written * conv.output.dtype.itemsize) * (1 + 0.1 * short_runs)),
        imbalance=max(max(taps) * gemm.tap_steps - turns * mean_steps, 0) if splits == 1 else 0,
        copies=copies,
        rereads=down * ROW_BYTES / (weights_rows_at[0] * conv.input.dtype.itemsize),
        straddling_rows=straddling,
        stored_lines=tiling.m * pipeline.epilogue.lines_a_pixel(gemm.target.channels / across),
    )


def _launch(gemm: _Gemm, pipeline: Pipeline, splits: int) -> KernelLaunch:
    conv, tiling, taps, source = gemm.conv, pipeline.tiling, taps_by_phase(gemm.axes), gemm.input
    down, across = gemm.tiles(tiling)
    tiles, parts, itemsize = down * across * conv.groups, len(taps) * splits, conv.input.dtype.itemsize
    blocks, tile_k = min(tiles * parts, pipeline.device.sm_count), gemm.k_bytes // itemsize
    tf32, by_tma = conv.input.dtype == DataType.f32, isinstance(source, Unfolded)

    slice_columns = slice_channels(gemm.target.channels) if gemm.transposed else SLICE

    def weights_map(columns: int, k_bytes: int) -> fields.Field:
        box = (slice_columns, 1, k_bytes // itemsize, 1) if gemm.transposed else (tile_k, 1, columns, 1)
        return fields.tensor_map(TiledMap(*gemm.weights.map_fields, box, rounds_to_tf32=tf32))

    config = {
        "spatial_rank": source.rank if isinstance(source, Unfolded) else 3,
        "grouped": conv.groups > 1,
        "phased": len(taps) > 1,
        "splits": splits > 1,
        "b_row_bytes": 2 * slice_columns,
        "promotes": gemm.promotes,
        "short_k_bytes": gemm.short_k_bytes,
        "clears_overhang": conv.groups > 1 and by_tma and gemm.channel_bytes % _INSTRUCTION_K_BYTES > 0,
    }
    params = {
        "a": source.field(tile_k, tiling.m, tf32) if isinstance(source, Unfolded) else source.field,
        "b": weights_map(tiling.n, gemm.k_bytes),
        "last_b": weights_map(gemm.target.channels - (across - 1) * tiling.n, gemm.short_k_bytes),
        "taps": taps_field(gemm.axes),
        "grid": grid_field(gemm.target.grid),
        "kernel": grid_field(gemm.weights.tensor.dims[3:]),
        "lower": fields.dhw(source.lower if isinstance(source, Unfolded) else (0, 0, 0)),
        "groups": fields.divisor(conv.groups, 32),
        "group_inputs": fields.s32(group_inputs(conv)),
        "tap_steps": fields.divisor(gemm.tap_steps, 32),
        "split_steps": fields.s32(math.ceil(taps[0] * gemm.tap_steps / splits)),
        "tiles": fields.divisor(tiles, 32),
        "channel_tiles": fields.divisor(across, 32),
        "parts": fields.divisor(parts, 32),
        "whole_turns": fields.s32(tiles // blocks * parts),
        "last_tiles": fields.divisor(tiles % blocks, 32),
        "has_last_tiles": fields.s32(tiles % blocks > 0),
    }
    transposed = isinstance(source, Sliced) and source.along_pixels, gemm.transposed
    types = conv.input.dtype, conv.weights.dtype
    return pipeline.launch("conv/implicit_gemm.cu", types, transposed, tiles * parts, config, params)
