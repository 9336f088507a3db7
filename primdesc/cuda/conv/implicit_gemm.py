"""The planner of kernels/conv/implicit_gemm.cu: forward and backward-data convolution by TMA and wgmma."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.conv import staging
from primdesc.cuda.conv.cost import Workload, slice_loads
from primdesc.cuda.conv.epilogue import fastest_epilogue
from primdesc.cuda.conv.im2col import Unfolding, unfolding
from primdesc.cuda.conv.merged_phases import may_merge, merged_phases
from primdesc.cuda.conv.phases import AxisTaps, axis_taps, gemm_weights, taps_by_phase, taps_field
from primdesc.cuda.conv.splits import Splits
from primdesc.cuda.conv.staging import Operand
from primdesc.cuda.conv.target import Target, data_target, grid_field
from primdesc.cuda.conv.wgmma_gemm import SLICE, Pipeline, Tiling, require_f32_sums, require_half_types
from primdesc.cuda.conv.wgmma_plans import Candidate, split_counts
from primdesc.cuda.conv.zero_point import zero_point_sums
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch
from primdesc.cuda.tensor_map import ROW_BYTES, TiledMap
from primdesc.dtypes import DataType
from primdesc.problems import ConvProblem, Ints

# A layer has one of the two largest tilings: the tall one only with short rows, as else it leaves too few stages.
# With the kernel that adds up splits that makes eight, which is all that it builds at any batch and image size.
TILINGS = (Tiling(128, 128, "p"), Tiling(64, 128, "c", consumers=3), Tiling(128, 64, "p"), Tiling(64, 64, "p"))
TALL_TILING, WIDE_TILING = Tiling(256, 64, "p"), Tiling(64, 256, "c")
SPLIT_TILINGS = (Tiling(128, 128, "p"), Tiling(64, 64, "p"))

# The axes of `gemm_weights` in a tensor map: with K innermost, and transposed.
_K_INNERMOST: list[Ints] = [(2,), (3, 4, 5), (1,)]
_N_INNERMOST: list[Ints] = [(1,), (3, 4, 5), (2,)]


@dataclass(frozen=True)
class _Gemm:
    """The problem as the kernel sees it, before a tiling is chosen."""

    conv: ConvProblem
    axes: tuple[AxisTaps, ...]
    unfolding: Unfolding
    input: Operand
    weights: Operand
    target: Target
    transposed: bool = False
    tables: tuple[Operand, ...] = ()

    @property
    def k_bytes(self) -> int:
        """The narrowest row that holds a tap's channels, as TMA is slow to fill the rest with zeros."""
        channel_bytes = self.conv.input.dims[1] * self.conv.input.dtype.itemsize
        return next((size for size in (32, 64) if channel_bytes <= size), 128)

    @property
    def tap_steps(self) -> int:
        """The steps along K for each tap."""
        return math.ceil(self.conv.input.dims[1] * self.conv.input.dtype.itemsize / self.k_bytes)

    @property
    def promotes(self) -> bool:
        """Whether each step's sum is added in f32: fp8 tensor cores are precise enough only for an fp8 result."""
        return self.conv.input.dtype.is_fp8 and not self.conv.output.dtype.is_fp8

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        """Down the pixels, and across the channels."""
        return math.ceil(self.target.width / tiling.m), math.ceil(self.target.channels / tiling.n)


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Every tiling, and where there are few tiles, the ways to split K."""
    _require_types(conv)
    axes = axis_taps(conv)
    unfolded = unfolding(conv.input, axes)
    source = staging.readable(conv.input, unfolded.groups, "channels last", device)
    weights, transposed = _weights(conv, device)
    gemm = _Gemm(conv, axes, unfolded, source, weights, data_target(conv, axes), transposed)
    if conv.input_zero_point:
        sums, table = zero_point_sums(conv)
        gemm = replace(gemm, target=replace(gemm.target, zero_point_sums=sums), tables=(table,))

    yield from _tilings(gemm, device)
    if may_merge(conv, axes):
        taps, merged = merged_phases(conv, axes, _K_INNERMOST, device)
        target = replace(gemm.target, merged=True)
        yield from _tilings(replace(gemm, axes=taps, weights=merged, target=target, transposed=False), device)
    elif not gemm.target.is_phased and not conv.accumulator.is_integer:
        yield from _split_tilings(gemm, device)


def _require_types(conv: ConvProblem) -> None:
    a, b = conv.input.dtype, conv.weights.dtype
    if a == b == DataType.f32:
        require(conv.fpmath in ("tf32", "any"), "the data is f32; allow tensor cores with Attr(fpmath='tf32')")
    elif not (a.is_fp8 and b.is_fp8) and not b.is_integer:
        require_half_types(conv, conv.input, conv.weights, ", both fp8, both 8-bit integers, or both f32 with TF32")
    require_f32_sums(conv)


def _weights(conv: ConvProblem, device: DeviceInfo) -> tuple[Operand, bool]:
    """The weights, and whether wgmma must read them transposed, which it can only for 16-bit types."""
    weights = gemm_weights(conv)
    transposed = staging.in_place(weights, _N_INNERMOST) if weights.dtype.itemsize == 2 else None
    if transposed and not staging.in_place(weights, _K_INNERMOST):
        return transposed, True
    return staging.readable(weights, _K_INNERMOST, "the layout 'any'", device), False


def _usable(gemm: _Gemm, tiling: Tiling, is_heavy: bool = False) -> bool:
    """Not half empty, and with registers left for a second set of sums, or for a heavy epilogue."""
    has_registers = tiling.consumers == 2 and tiling.group_rows * tiling.group_columns <= 64 * 128
    return tiling.n < gemm.target.channels + SLICE and (has_registers or not (gemm.promotes or is_heavy))


def _tilings(gemm: _Gemm, device: DeviceInfo) -> Iterator[Candidate]:
    epilogue, phases = fastest_epilogue(gemm.target), len(taps_by_phase(gemm.axes))
    words = "an implicit GEMM on tensor cores"
    words += ", with its phases side by side" if gemm.target.merged else f", in {phases} phases" * (phases > 1)
    for tiling in (*TILINGS, WIDE_TILING if gemm.k_bytes == ROW_BYTES else TALL_TILING):
        if _usable(gemm, tiling, epilogue.is_heavy):
            pipeline = Pipeline(tiling, gemm.k_bytes, epilogue, device)
            launch = functools.partial(_launch, gemm, pipeline, 1)
            variant, operands = tiling.name + "-merged" * gemm.target.merged, (gemm.input, gemm.weights, *gemm.tables)
            yield Candidate(variant, words, _workload(gemm, pipeline, 1), launch, operands)


def _split_tilings(gemm: _Gemm, device: DeviceInfo) -> Iterator[Candidate]:
    steps = taps_by_phase(gemm.axes)[0] * gemm.tap_steps
    for tiling in SPLIT_TILINGS:
        counts = split_counts(math.prod(gemm.tiles(tiling)), steps, device) if _usable(gemm, tiling) else []
        for count in counts:
            splits = Splits(gemm.target, count)
            pipeline = Pipeline(tiling, gemm.k_bytes, fastest_epilogue(splits.target), device)
            launch = functools.partial(_launch, gemm, pipeline, count)
            words, workload = (
                f"an implicit GEMM on tensor cores, with K split in {count}",
                _workload(gemm, pipeline, count),
            )
            yield Candidate(f"{tiling.name}-{count}", words, workload, launch, (gemm.input, gemm.weights), (splits,))


def _workload(gemm: _Gemm, pipeline: Pipeline, splits: int) -> Workload:
    conv, tiling, taps = gemm.conv, pipeline.tiling, taps_by_phase(gemm.axes)
    down, across = gemm.tiles(tiling)
    mean_steps = sum(taps) * gemm.tap_steps / len(taps)
    read = min(conv.input.size, gemm.target.width * sum(taps) * conv.input.dims[1]) + conv.weights.size
    written = conv.output.size * (
        1 + any(step.operand and step.operand.size == conv.output.size for step in conv.steps)
    )
    items = down * across * len(taps) * splits
    # A row that TMA must fill up with zeros takes it nearly twice as long.
    ragged = 1 + 0.8 * bool(conv.input.dims[1] * conv.input.dtype.itemsize % gemm.k_bytes) / gemm.tap_steps
    tile_k = gemm.k_bytes // conv.input.dtype.itemsize
    weights_rows = slice_loads(gemm.target.channels) * tile_k if gemm.transposed else gemm.target.channels
    turns = math.ceil(items / pipeline.device.sm_count)
    return Workload(
        pipeline,
        items,
        math.ceil(mean_steps / splits) if splits > 1 else mean_steps,
        tiling.m * ragged + weights_rows / across,
        read * conv.input.dtype.itemsize + written * conv.output.dtype.itemsize,
        imbalance=max(max(taps) * gemm.tap_steps - turns * mean_steps, 0) if splits == 1 else 0,
    )


def _launch(gemm: _Gemm, pipeline: Pipeline, splits: int) -> KernelLaunch:
    conv, tiling, taps = gemm.conv, pipeline.tiling, taps_by_phase(gemm.axes)
    down, across = gemm.tiles(tiling)
    tiles, parts, tile_k = down * across, len(taps) * splits, gemm.k_bytes // conv.input.dtype.itemsize
    blocks, tf32 = min(tiles * parts, pipeline.device.sm_count), conv.input.dtype == DataType.f32

    def weights_map(columns: int) -> fields.Field:
        box = (SLICE, 1, tile_k) if gemm.transposed else (tile_k, 1, columns)
        return fields.tensor_map(TiledMap(*gemm.weights.map_fields, box, rounds_to_tf32=tf32))

    config = {
        "spatial_rank": gemm.unfolding.rank,
        "phased": len(taps) > 1,
        "splits": splits > 1,
        "promotes": gemm.promotes,
    }
    params = {
        "a_map": fields.tensor_map(gemm.unfolding.tensor_map(gemm.input, tile_k, tiling.m, tf32)),
        "b_map": weights_map(tiling.n),
        "last_b_map": weights_map(gemm.target.channels - (across - 1) * tiling.n),
        "taps": taps_field(gemm.axes),
        "grid": grid_field(gemm.target.grid),
        "kernel": grid_field(gemm.weights.tensor.dims[3:]),
        "lower": fields.dhw(gemm.unfolding.lower),
        "tap_steps": fields.divisor(gemm.tap_steps, 32),
        "split_steps": fields.s32(math.ceil(taps[0] * gemm.tap_steps / splits)),
        "tiles": fields.divisor(tiles, 32),
        "channel_tiles": fields.divisor(across, 32),
        "parts": fields.divisor(parts, 32),
        "whole_turns": fields.s32(tiles // blocks * parts),
        "last_tiles": fields.divisor(tiles % blocks, 32),
        "has_last_tiles": fields.s32(tiles % blocks > 0),
    }
    types = conv.input.dtype, conv.weights.dtype
    return pipeline.launch("conv/implicit_gemm.cu", types, (False, gemm.transposed), tiles * parts, config, params)
