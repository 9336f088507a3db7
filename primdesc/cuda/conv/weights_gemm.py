"""The planner of kernels/conv/weights_gemm.cu: backward-weights convolution by TMA and wgmma."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primdesc.cuda import fields
from primdesc.cuda.conv import staging
from primdesc.cuda.conv.cost import Workload, slice_loads
from primdesc.cuda.conv.epilogue import fastest_epilogue
from primdesc.cuda.conv.im2col import Unfolding, unfolding
from primdesc.cuda.conv.phases import axis_taps
from primdesc.cuda.conv.splits import Splits
from primdesc.cuda.conv.staging import Operand
from primdesc.cuda.conv.target import bias_target, grid_field, weights_target
from primdesc.cuda.conv.wgmma_gemm import SLICE, Pipeline, Tiling, require_half_types
from primdesc.cuda.conv.wgmma_plans import Candidate, split_counts
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Constant, KernelLaunch
from primdesc.cuda.tensor_map import ROW_BYTES, TiledMap
from primdesc.problems import ConvProblem

# Rows are output channels, and columns are input channels of one tap after another.
TILINGS = (
    Tiling(64, 256, "c"),
    Tiling(64, 192, "c"),
    Tiling(64, 128, "c"),
    Tiling(64, 64, "c"),
    Tiling(64, 64, "s", consumers=3),
    Tiling(64, 64, "s"),
)
_STEP_PIXELS = ROW_BYTES // 2


@dataclass(frozen=True)
class _Gemm:
    """The problem as the kernel sees it, before a tiling is chosen."""

    conv: ConvProblem
    unfolding: Unfolding
    diff_dst: Operand
    src: Operand

    @property
    def pixels(self) -> int:
        """K."""
        return self.conv.dst.size // self.conv.group_oc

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
        """Down the output channels, and across the slices."""
        return math.ceil(self.conv.group_oc / tiling.m), math.ceil(self.slices * SLICE / tiling.n)


def sums_bias(conv: ConvProblem) -> bool:
    """Whether the kernel adds up diff_bias too. A deconvolution's is over the operand that it reads once a tap."""
    return conv.diff_bias is not None and conv.bias_source == conv.dst


def candidates(conv: ConvProblem, device: DeviceInfo) -> Iterator[Candidate]:
    """Every tiling that is not half empty, whole and with K split."""
    require_half_types(conv, conv.src, conv.dst)
    unfolded = unfolding(conv.src, axis_taps(replace(conv, direction="forward")))
    diff_dst = staging.readable(conv.dst, [(1,), (0, 2, 3, 4), ()], "channels last", device)
    gemm = _Gemm(conv, unfolded, diff_dst, staging.readable(conv.src, unfolded.groups, "channels last", device))
    target = weights_target(conv)
    whole = fastest_epilogue(target)

    for tiling in TILINGS:
        if tiling.m >= conv.group_oc + SLICE or tiling.n > max(gemm.slices, 2 if tiling.m == SLICE else 1) * SLICE:
            continue
        steps, (down, across) = gemm.steps, gemm.tiles(tiling)
        for count in (1, *split_counts(down * across, steps, device)):
            splits = [Splits(target, count)] * (count > 1)
            pipeline = Pipeline(tiling, ROW_BYTES, fastest_epilogue(splits[0].target) if splits else whole, device)
            bias = Splits(bias_target(conv), count * across) if sums_bias(conv) else None
            loaded = slice_loads(conv.group_oc) / down + slice_loads(conv.group_ic) * conv.window.taps / across
            elements = min(conv.src.size, gemm.pixels * conv.window.taps * conv.group_ic) + conv.dst.size
            workload = Workload(pipeline, down * across * count, math.ceil(steps / count), loaded * SLICE, 2 * elements)
            yield Candidate(
                f"{tiling.name}-{count}",
                "a GEMM over the pixels on tensor cores" + f", with K split in {count}" * (count > 1),
                workload,
                functools.partial(_launch, gemm, pipeline, count, bias),
                (gemm.diff_dst, gemm.src),
                (*splits, *filter(None, [bias])),
            )


def _launch(gemm: _Gemm, pipeline: Pipeline, splits: int, bias: Splits | None) -> KernelLaunch:
    conv, window, tile_k = gemm.conv, gemm.conv.window, _STEP_PIXELS
    down, across = gemm.tiles(pipeline.tiling)
    steps, a_slices = gemm.steps, pipeline.tiling.m // SLICE
    assistants = a_slices if bias else 0
    config: dict[str, Constant] = {
        "spatial_rank": gemm.unfolding.rank,
        "assistants": assistants,
        "Operand": conv.dst.dtype,
    }
    bias_partials = fields.pointer(bias.name if bias else "", "f32", aligned=4, writable=True)
    params = {
        "a_map": fields.tensor_map(TiledMap(*gemm.diff_dst.map_fields, (SLICE, tile_k, 1))),
        "b_map": fields.tensor_map(gemm.unfolding.tensor_map(gemm.src, SLICE, tile_k)),
        "bias_partials": bias_partials if bias else bias_partials._replace(argument=None),
        "bias_stride": fields.s32(bias.row_stride if bias else 0),
        "grid": grid_field(conv.dst.dims[2:]),
        "kernel": grid_field(window.kernel),
        "lower": fields.dhw(gemm.unfolding.lower),
        "strides": fields.dhw(window.strides),
        "dilations": fields.dhw(window.dilations),
        "flip": fields.s32(conv.flip),
        "tap_count": fields.s32(window.taps),
        "tap_slices": fields.divisor(gemm.tap_slices, 32),
        "slices": fields.s32(gemm.slices),
        "tiles_down": fields.divisor(down, 32),
        "tiles_across": fields.divisor(across, 32),
        "splits": fields.s32(splits),
        "steps": fields.s32(steps),
        "split_steps": fields.s32(math.ceil(steps / splits)),
    }
    types = conv.dst.dtype, conv.src.dtype
    return pipeline.launch("conv/weights_gemm.cu", types, (True, True), down * across * splits, config, params)
