"""The planner of kernels/conv/wgmma/data.cu: forward and backward-data convolution by TMA and wgmma."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.stores import cluster_epilogue, fastest_epilogue
from primdesc.cuda.epilogue.target import grid_field
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.gemm.wgmma.pipeline import SLICE, Pipeline, slice_channels
from primdesc.cuda.gemm.wgmma.ranking import Candidate, cluster_sizes, split_counts
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.operands import K_INNERMOST, N_INNERMOST, Operand, in_place
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.cuda.plan.sliced import Sliced
from primdesc.cuda.plan.tensor_map import ALIGNMENT, TiledMap
from primdesc.ir.implementation import require
from primdesc.ops.convolution.cuda.groups import group_inputs, with_groups_axis
from primdesc.ops.convolution.cuda.limits import require_f32_sums, require_half_types
from primdesc.ops.convolution.cuda.phases import axis_taps, gemm_weights, phases_differ, taps_by_phase, taps_field
from primdesc.ops.convolution.cuda.targets import data_target
from primdesc.ops.convolution.cuda.wgmma.data_gemm import INSTRUCTION_K_BYTES, DataGemm
from primdesc.cuda.gemm.wgmma.tilings import LARGE
from primdesc.cuda.gemm.wgmma.tilings import SMALL
from primdesc.cuda.gemm.wgmma.tilings import is_usable
from primdesc.cuda.gemm.wgmma.tilings import whole_tilings
from primdesc.ops.convolution.cuda.wgmma.im2col import Unfolded, reader
from primdesc.ops.convolution.cuda.wgmma.merged_phases import may_merge, merged_phases
from primdesc.ops.convolution.cuda.zero_point import zero_point_sums
from primdesc.ops.convolution.problem import ConvProblem

_MIN_STEPS_FOR_EIGHT_BLOCKS = 64  # a layer has clusters of one size


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Every tiling, and where there are few tiles, the ways to split K."""
    _require_types(conv)
    conv = with_groups_axis(conv)
    axes, (weights, transposed) = axis_taps(conv), _weights(conv)
    target, tables = data_target(conv, axes), []
    if conv.input_zero_point:
        sums, table = zero_point_sums(conv)
        target, tables = replace(target, zero_point_sums=sums), [table]

    gemm = DataGemm(conv, axes, reader(conv, conv.input, axes), weights, target, transposed, tuple(tables))
    yield from _tilings(gemm, device)
    if may_merge(conv, axes):
        taps, merged = merged_phases(conv, axes, K_INNERMOST, device)
        has_zeros = phases_differ(axes) and not conv.accumulator.is_integer
        target = replace(target, merged=True, repairs=conv if has_zeros else None)
        yield from _tilings(replace(gemm, axes=taps, weights=merged, target=target, transposed=False), device)
    elif not target.is_phased and not conv.accumulator.is_integer:
        yield from _split_tilings(gemm, device)


def _require_types(conv: ConvProblem) -> None:
    a, b = conv.input.dtype, conv.weights.dtype
    if a == b == DataType.f32:
        require(conv.fpmath in ("tf32", "any"), "the data is f32; allow tensor cores with Attr(fpmath='tf32')")
    elif not (a.is_fp8 and b.is_fp8) and not b.is_int8:
        require_half_types(conv, ", both fp8, both 8-bit integers, or both f32 with TF32")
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


def _tilings(gemm: DataGemm, device: DeviceInfo) -> Iterator[Candidate]:
    phases = len(taps_by_phase(gemm.axes))
    words = ", with its phases side by side" if gemm.target.merged else f", in {phases} phases" * (phases > 1)
    for tiling, epilogue in whole_tilings(gemm).items():
        pipeline = gemm.keeping_weights(gemm.pipeline(tiling, epilogue, device))
        yield _candidate(gemm, pipeline, "-merged" * gemm.target.merged, words)


def _split_tilings(gemm: DataGemm, device: DeviceInfo) -> Iterator[Candidate]:
    steps = taps_by_phase(gemm.axes)[0] * gemm.tap_steps
    tiling = LARGE if is_usable(gemm, LARGE) else SMALL
    for count in split_counts(math.prod(gemm.tiles(tiling)) * gemm.conv.groups, steps, device):
        splits = Splits(gemm.target, count)
        pipeline = gemm.pipeline(tiling, fastest_epilogue(splits.target), device)
        yield _candidate(gemm, pipeline, f"-{count}", f", with K split in {count}", splits)

    size = 8 if steps >= _MIN_STEPS_FOR_EIGHT_BLOCKS else 4
    fits = size in cluster_sizes(math.prod(gemm.tiles(SMALL)) * gemm.conv.groups, steps // 2, device)
    if fits and (epilogue := cluster_epilogue(gemm.target, size, SMALL.n)):
        pipeline = gemm.pipeline(SMALL, epilogue, device)
        yield _candidate(gemm, pipeline, f"-cluster{size}", f", with K split over clusters of {size} blocks")


def _candidate(gemm: DataGemm, pipeline: Pipeline, suffix: str, words: str, splits: Splits | None = None) -> Candidate:
    count = splits.count if splits else pipeline.epilogue.cluster
    words += ", whose weights stay in shared memory" * (pipeline.kept_steps > 0)
    return Candidate(
        pipeline.tiling.name + suffix,
        f"an implicit GEMM on tensor cores{' for each group' * (gemm.conv.groups > 1)}{words}",
        gemm.workload(pipeline, count),
        functools.partial(_launch, gemm, pipeline, count),
        gemm.input.note,
        (gemm.weights, *gemm.tables),
        [splits] if splits else [],
    )


def _launch(gemm: DataGemm, pipeline: Pipeline, splits: int) -> KernelLaunch:
    conv, tiling, taps, source = gemm.conv, pipeline.tiling, taps_by_phase(gemm.axes), gemm.input
    down, across = gemm.tiles(tiling)
    tiles, parts, itemsize = down * across * conv.groups, len(taps) * splits, conv.input.dtype.itemsize
    blocks, tile_k = min(tiles * parts, gemm.usable_sms(pipeline)), gemm.k_bytes // itemsize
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
        "clears_overhang": conv.groups > 1 and by_tma and gemm.channel_bytes % INSTRUCTION_K_BYTES > 0,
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
    return pipeline.launch("conv/wgmma/data.cu", types, transposed, blocks, config, params)
