"""The planner of kernels/conv/wgmma/weights.cu: backward-weights convolution by TMA and wgmma."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primdesc.cuda.epilogue.stores import Epilogue, cluster_epilogue, fastest_epilogue
from primdesc.cuda.epilogue.target import grid_field
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.gemm.wgmma.costs import Workload, slice_loads, unshared_rows
from primdesc.cuda.gemm.wgmma.pipeline import SLICE, Pipeline, Tiling, slice_channels
from primdesc.cuda.gemm.wgmma.ranking import Candidate, cluster_sizes, split_counts
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.operands import PIXEL_ROWS, in_place
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.plan.sliced import Sliced
from primdesc.cuda.plan.tensor_map import ROW_BYTES, TiledMap
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.limits import require_half_types
from primdesc.ops.convolution.cuda.phases import axis_taps, single_taps
from primdesc.ops.convolution.cuda.targets import bias_target, weights_target
from primdesc.ops.convolution.cuda.wgmma.im2col import Unfolded, reader
from primdesc.ops.convolution.problem import ConvProblem

# Rows are output channels, and columns are input channels of one tap after another.
TILINGS = (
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


@dataclass(frozen=True)
class _Gemm:
    """The problem as the kernel sees it, before a tiling is chosen."""

    conv: ConvProblem
    diff_dst: Unfolded | Sliced
    src: Unfolded | Sliced

    @property
    def is_sliced(self) -> tuple[bool, bool]:
        """Whether the producer warps copy A, and B."""
        return isinstance(self.diff_dst, Sliced), isinstance(self.src, Sliced)

    @property
    def sums_bias(self) -> bool:
        """Whether the kernel adds up diff_bias too. A deconvolution's is over the operand that it reads once a tap."""
        return self.conv.diff_bias is not None and self.conv.bias_source == self.conv.dst and not any(self.is_sliced)

    @property
    def pixels(self) -> int:
        """K."""
        return self.conv.dst.size // self.conv.dst.dims[1]

    @property
    def steps(self) -> int:
        """Along K."""
        return math.ceil(self.pixels / _STEP_PIXELS)

    @property
    def tap_slices(self) -> int:
        """The slices of columns for each tap."""
        return math.ceil(self.conv.group_ic / SLICE)

    @property
    def slices(self) -> int:
        """The slices of columns in all."""
        return self.tap_slices * self.conv.window.taps

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        """Down the output channels of a group, and across its slices."""
        return math.ceil(self.conv.group_oc / tiling.m), math.ceil(self.slices * SLICE / tiling.n)


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Every tiling that is not half empty, whole and with K split."""
    require_half_types(conv)
    evenly_spaced = in_place(conv.dst, PIXEL_ROWS) is not None
    diff_dst = reader(replace(conv, border="zeros"), conv.dst, single_taps(conv.dst), may_use_tma=evenly_spaced)
    gemm = _Gemm(conv, diff_dst, reader(conv, conv.src, axis_taps(replace(conv, direction="forward"))))
    steps, target = gemm.steps, weights_target(conv)
    apart = bias_gradient(conv, device) if conv.diff_bias and not gemm.sums_bias else Plan("", ())
    copy_width = min((way.width for way in (gemm.diff_dst, gemm.src) if isinstance(way, Sliced)), default=0)
    in_clusters = functools.cache(functools.partial(cluster_epilogue, target))

    @functools.cache
    def epilogue_for(splits: int) -> Epilogue:
        return fastest_epilogue(Splits(target, splits).target if splits > 1 else target)

    for tiling in TILINGS:
        if tiling.m >= conv.group_oc + SLICE or tiling.n > gemm.slices * SLICE:
            continue
        down, across = gemm.tiles(tiling)
        tiles = down * across * conv.groups
        sizes = cluster_sizes(tiles, steps, device) if tiling.group_columns <= _MAX_CLUSTER_COLUMNS else []
        ways: list[tuple[int, Epilogue | None]] = [(size, in_clusters(size, tiling.group_columns)) for size in sizes]
        ways += [(count, epilogue_for(count)) for count in (1, *split_counts(tiles, steps, device))]
        for count, epilogue in ways:
            assert epilogue  # there are no steps
            splits = [Splits(target, count)] * (count > epilogue.cluster)
            pipeline = Pipeline(tiling, ROW_BYTES, epilogue, device, copy_width)
            bias = Splits(bias_target(conv), count * across) if gemm.sums_bias else None
            yield Candidate(
                f"{tiling.name}-{'cluster' * (epilogue.cluster > 1)}{count}",
                "a GEMM over the pixels on tensor cores" + f", with K split in {count}" * (count > 1),
                _workload(gemm, pipeline, count),
                functools.partial(_launch, gemm, pipeline, count, bias),
                f"{gemm.diff_dst.note} {gemm.src.note}".strip(),
                splits=(*splits, *filter(None, [bias])),
                then=apart,
            )


def _workload(gemm: _Gemm, pipeline: Pipeline, splits: int) -> Workload:
    conv, (down, across) = gemm.conv, gemm.tiles(pipeline.tiling)
    rows = copies = straddling = 0.0
    for way, channels, share in (
        (gemm.diff_dst, conv.group_oc, 1 / down),
        (gemm.src, conv.group_ic, conv.window.taps / across),
    ):
        slices = math.ceil(channels / SLICE) * share
        straddling += SLICE * slices * way.straddling(slice_channels(channels), channels * (conv.groups > 1))
        if isinstance(way, Sliced):
            rows += (channels * share) if way.along_pixels else SLICE * slices
            copies += (way.copies(slice_channels(channels)) + _LOCATING_COPIES * (not way.along_pixels)) * slices
        else:
            rows += (slice_loads(channels) if conv.groups == 1 else math.ceil(channels / SLICE)) * SLICE * share
    unshared = unshared_rows(conv.group_oc, conv.window.taps, conv.window.kernel[0])
    rows += conv.group_ic * conv.window.taps / across * unshared
    elements = min(conv.src.size, gemm.pixels * conv.window.taps * conv.src.dims[1]) + conv.dst.size
    items = down * across * conv.groups * splits
    overlaps = gemm.tap_slices == 1 and conv.window.kernel[2] > conv.window.strides[2]
    work = Workload(pipeline, items, math.ceil(gemm.steps / splits), rows, 2 * elements)
    return work._replace(
        copies=copies,
        straddling_rows=straddling,
        repeated_rows=overlaps * max(pipeline.tiling.n - 2 * SLICE, 0),
        stores_a_matrix=conv.window.taps == 1 and conv.weights.strides[2] == 1 and not conv.weights.blocks,
    )


def _diff_dst_field(gemm: _Gemm, channels: int) -> fields.Field:
    if isinstance(gemm.diff_dst, Sliced):
        return gemm.diff_dst.field
    rows = in_place(gemm.conv.dst, PIXEL_ROWS)
    assert rows
    return fields.tensor_map(TiledMap(*rows.map_fields, (channels, _STEP_PIXELS, 1)))


def _launch(gemm: _Gemm, pipeline: Pipeline, splits: int, bias: Splits | None) -> KernelLaunch:
    conv, window, steps, src = gemm.conv, gemm.conv.window, gemm.steps, gemm.src
    down, across = gemm.tiles(pipeline.tiling)
    config: dict[str, Constant] = {
        "spatial_rank": src.rank if isinstance(src, Unfolded) else 3,
        "grouped": conv.groups > 1,
        "assistants": pipeline.tiling.m // SLICE if bias else 0,
        "Operand": conv.dst.dtype,
    }
    # The assistants read whole rows, and a tile's columns span slices only if each is whole.
    a_channels = SLICE if bias else slice_channels(conv.group_oc)
    b_channels = slice_channels(conv.group_ic) if gemm.is_sliced[1] or pipeline.tiling.group_columns == SLICE else SLICE
    config |= {"a_channels": a_channels, "b_channels": b_channels, "has_taps": window.taps > 1 or not gemm.is_sliced[1]}
    config["a_row_bytes"] = ROW_BYTES if gemm.is_sliced[0] else 2 * a_channels
    config["b_row_bytes"] = ROW_BYTES if gemm.is_sliced[1] else 2 * b_channels
    bias_partials = fields.pointer(bias.name if bias else "", "f32", aligned=4, writable=True)
    params = {
        "a": _diff_dst_field(gemm, a_channels),
        "b": src.field(b_channels, _STEP_PIXELS) if isinstance(src, Unfolded) else src.field,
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
        "split_steps": fields.s32(math.ceil(steps / splits)),
    }
    a, b = (not (isinstance(way, Sliced) and way.along_pixels) for way in (gemm.diff_dst, src))
    types, items = (conv.dst.dtype, conv.src.dtype), down * across * conv.groups * splits
    return pipeline.launch("conv/wgmma/weights.cu", types, (a, b), min(items, pipeline.device.sm_count), config, params)
