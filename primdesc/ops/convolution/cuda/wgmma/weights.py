"""The planner of kernels/conv/wgmma/weights.cu: backward-weights convolution by TMA and wgmma."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.epilogue.stores import cluster_epilogue, fastest_epilogue
from primdesc.cuda.epilogue.target import grid_field
from primdesc.cuda.gemm.ranking import NOTHING, Candidate
from primdesc.cuda.gemm.split_k import SecondPasses, Splits
from primdesc.cuda.gemm.wgmma.costs import WgmmaCosts, Workload, slice_loads
from primdesc.cuda.gemm.wgmma.pipeline import (
    MIN_STAGES,
    SLICE,
    Pipeline,
    Tiling,
    cluster_sizes,
    slice_channels,
    split_counts,
)
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.sliced import Sliced, sliced
from primdesc.cuda.plan.tensor_map import ALIGNMENT, PIXEL_ROWS, ROW_BYTES, Operand, TiledMap, in_place
from primdesc.ir.implementation import Unsupported
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.limits import require_half_types
from primdesc.ops.convolution.cuda.phases import axis_taps
from primdesc.ops.convolution.cuda.targets import bias_target, weights_target
from primdesc.ops.convolution.cuda.wgmma.im2col import reader, unshared_rows
from primdesc.ops.convolution.problem import ConvProblem

# Rows are output channels, and columns are input channels of one tap after another.
_TILINGS = (
    Tiling(64, 256, "c"),
    Tiling(64, 192, "c"),
    Tiling(64, 128, "c"),
    Tiling(64, 64, "c"),
    Tiling(64, 64, "c", consumers=3),
    Tiling(64, 64, "s", consumers=3),
    Tiling(64, 64, "s"),
    Tiling(64, 64, "p"),
)
_MAX_CLUSTER_COLUMNS = 128  # the inboxes of wider tiles leave too few stages
_LOCATING_COPIES = 24  # what it costs to find the pixels of a slice and hand them round, counted in copies
_STEP_PIXELS = ROW_BYTES // 2


class _Gemm:
    """The problem as the kernel sees it, before a tiling is chosen."""

    def __init__(self, conv: ConvProblem) -> None:
        self.conv, self.diff_dst = conv, _diff_dst(conv)
        self.src, self.unfolding = reader(conv, conv.src, axis_taps(replace(conv, direction="forward")))
        self.copied = [each for each in (self.diff_dst, self.src) if isinstance(each, Sliced)]
        # A deconvolution's diff_bias is over the operand that the kernel reads once for each tap.
        self.sums_bias = conv.diff_bias is not None and conv.bias_source == conv.dst and not self.copied
        self.pixels = conv.dst.size // conv.dst.dims[1]
        self.steps = ceil_div(self.pixels, _STEP_PIXELS)
        self.tap_slices = ceil_div(conv.group_ic, SLICE)  # of columns
        self.slices = self.tap_slices * conv.window.taps
        self.memory_bytes = 2 * (min(conv.src.size, self.pixels * conv.window.taps * conv.src.dims[1]) + conv.dst.size)

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        """Return the number of tiles down the output channels of a group, and across its slices."""
        return ceil_div(self.conv.group_oc, tiling.m), ceil_div(self.slices * SLICE, tiling.n)


def _diff_dst(conv: ConvProblem) -> Operand | Sliced:
    """Return how to read diff_dst, which needs no unfolding: by TMA if it can, else by copies, else refuse."""
    dst = conv.dst
    groups_align = conv.groups == 1 or conv.group_oc * dst.dtype.itemsize % ALIGNMENT == 0
    if source := (groups_align and in_place(dst, PIXEL_ROWS)) or sliced(dst, conv.group_oc, (True, True, True)):
        return source
    raise Unsupported(f"TMA needs {dst.name} channels last, with evenly spaced pixels and groups of {ALIGNMENT} bytes")


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Yield every tiling that is not half empty, whole and with K split."""
    require_half_types(conv)
    gemm, target, costs = _Gemm(conv), weights_target(conv), WgmmaCosts.on(device.profile)
    after = NOTHING if gemm.sums_bias else bias_gradient(conv, device)
    copy_width, notes = min((each.width for each in gemm.copied), default=0), [each.note for each in gemm.copied]
    in_clusters = functools.cache(functools.partial(cluster_epilogue, target))
    biases = bias_target(conv) if gemm.sums_bias else None
    # Every count of splits has the same kind of epilogue, which is all that the ranking needs.
    whole, split = fastest_epilogue(target), fastest_epilogue(Splits(target, 2).target)

    for tiling in _TILINGS:
        if tiling.m >= conv.group_oc + SLICE or tiling.n > gemm.slices * SLICE:
            continue
        down, across = gemm.tiles(tiling)
        tiles, work = down * across * conv.groups, _workload(gemm, tiling)
        sizes = cluster_sizes(tiles, gemm.steps, device) if tiling.group_columns <= _MAX_CLUSTER_COLUMNS else []
        ways = [(in_clusters(size, tiling.group_columns), [size]) for size in sizes]
        for epilogue, counts in (*ways, (whole, [1]), (split, split_counts(tiles, gemm.steps, device))):
            assert epilogue  # there is no expression to unroll
            pipeline = Pipeline(tiling, ROW_BYTES, epilogue, device, copy_width)
            for count in counts if pipeline.stages >= MIN_STAGES else ():
                bias = Splits(biases, count * across) if biases else None
                splits = ([Splits(target, count)] if count > epilogue.cluster else []) + ([bias] if bias else [])
                what = "a GEMM over the pixels on tensor cores" + f", with K split in {count}" * (count > 1)
                steps = ceil_div(gemm.steps, count)
                yield Candidate(
                    f"{tiling.name}-{'cluster' * (epilogue.cluster > 1)}{count}",
                    pipeline.summary(what, *notes),
                    costs.estimate(work(pipeline, tiles * count, steps, second_passes=SecondPasses.of(splits))),
                    tiles * count,
                    functools.partial(_launch, gemm, pipeline, count, bias),
                    splits,
                    after=after,
                )


def _workload(gemm: _Gemm, tiling: Tiling) -> "functools.partial[Workload]":
    """Count the part of the workload that does not depend on how K is split."""
    conv, window, (down, across) = gemm.conv, gemm.conv.window, gemm.tiles(tiling)
    rows = conv.group_ic * window.taps / across * unshared_rows(conv.group_oc, window.taps, window.kernel[0])
    copies = straddling = 0.0
    sides = (gemm.diff_dst, conv.group_oc, 1 / down), (gemm.src, conv.group_ic, window.taps / across)
    for source, channels, share in sides:
        slices, width = ceil_div(channels, SLICE) * share, slice_channels(channels)
        straddling += SLICE * slices * source.straddling(width, channels * (conv.groups > 1))
        if isinstance(source, Sliced):
            rows += channels * share if source.along_pixels else SLICE * slices
            copies += (source.copies(width) + _LOCATING_COPIES * (not source.along_pixels)) * slices
        else:
            rows += SLICE * (slice_loads(channels) * share if conv.groups == 1 else slices)
    overlaps = gemm.tap_slices == 1 and window.kernel[2] > window.strides[2]
    return functools.partial(
        Workload,
        load_rows=rows,
        memory_bytes=gemm.memory_bytes,
        copies=copies,
        straddling_rows=straddling,
        repeated_rows=overlaps * max(tiling.n - 2 * SLICE, 0),
        stores_a_matrix=window.taps == 1 and conv.weights.strides[2] == 1 and not conv.weights.blocks,
    )


def _launch(gemm: _Gemm, pipeline: Pipeline, splits: int, bias: Splits | None) -> KernelLaunch:
    conv, window, steps, dst, src = gemm.conv, gemm.conv.window, gemm.steps, gemm.diff_dst, gemm.src
    down, across = gemm.tiles(pipeline.tiling)
    if splits > pipeline.epilogue.cluster:
        pipeline = replace(pipeline, epilogue=fastest_epilogue(Splits(weights_target(conv), splits).target))
    copies_a, copies_b = isinstance(dst, Sliced), isinstance(src, Sliced)
    # The auxiliary warps read whole rows, and a tile's columns span slices only if each is whole.
    a_channels = SLICE if bias else slice_channels(conv.group_oc)
    b_channels = slice_channels(conv.group_ic) if copies_b or pipeline.tiling.group_columns == SLICE else SLICE
    config: dict[str, Constant] = {
        "Operand": conv.dst.dtype,
        "spatial_rank": gemm.unfolding.rank,
        "grouped": conv.groups > 1,
        "has_taps": window.taps > 1 or not copies_b,
        "auxiliary_warps": pipeline.tiling.m // SLICE if bias else 0,
        "a_channels": a_channels,
        "b_channels": b_channels,
        "a_row_bytes": ROW_BYTES if copies_a else 2 * a_channels,
        "b_row_bytes": ROW_BYTES if copies_b else 2 * b_channels,
    }
    bias_partials = fields.pointer(bias.name if bias else "", "f32", aligned=4, writable=True)
    a_box = a_channels, _STEP_PIXELS, 1
    params = {
        "a": dst.field if isinstance(dst, Sliced) else fields.tensor_map(TiledMap(*dst.map_fields, a_box)),
        "b": gemm.unfolding.field(src, b_channels, _STEP_PIXELS),
        "bias_partials": bias_partials if bias else bias_partials._replace(argument=None),
        "bias_stride": fields.s32(bias.row_stride if bias else 0),
        "grid": grid_field(conv.dst.dims[2:]),
        "kernel": grid_field(window.kernel),
        "lower": fields.dhw(tuple(-pad for pad in window.pad_begin)),
        "strides": fields.dhw(window.strides),
        "dilations": fields.dhw(window.dilations),
        "flip": fields.s32(conv.flip),
        "tap_count": fields.s32(window.taps),
        "tap_slices": fields.divisor(gemm.tap_slices, 32),
        "slices": fields.s32(gemm.slices),
        "tiles_down": fields.divisor(down, 32),
        "tiles_across": fields.divisor(across, 32),
        "groups": fields.divisor(conv.groups, 32),
        "splits": fields.s32(splits),
        "steps": fields.s32(steps),
        "split_steps": fields.s32(ceil_div(steps, splits)),
    }
    a, b = (not (isinstance(each, Sliced) and each.along_pixels) for each in (dst, src))
    types, tiles = (conv.dst.dtype, conv.src.dtype), down * across * conv.groups * splits
    return pipeline.launch("conv/wgmma/weights.cu", types, (a, b), min(tiles, pipeline.device.sm_count), config, params)
