"""A forward or backward-data convolution as kernels/conv/wgmma/data.cu sees it, and the work that it is."""

import math
from dataclasses import dataclass

from primdesc.base.integers import round_up
from primdesc.cuda.epilogue.stores import Epilogue
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.wgmma.costs import Workload, slice_loads, unshared_rows
from primdesc.cuda.gemm.wgmma.pipeline import SLICE, Pipeline, Tiling, slice_channels
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.operands import Operand
from primdesc.cuda.plan.sliced import Sliced
from primdesc.cuda.plan.tensor_map import ROW_BYTES
from primdesc.ops.convolution.cuda.groups import group_inputs
from primdesc.ops.convolution.cuda.phases import AxisTaps, taps_by_phase
from primdesc.ops.convolution.cuda.wgmma.im2col import Unfolded
from primdesc.ops.convolution.problem import ConvProblem

INSTRUCTION_K_BYTES = 32
_L2_BYTES = 50 * 2**20
_MIN_BUSY_SHARE = 0.95  # of the SMs
_MAX_UNPROMOTED_TERMS = 8192  # each instruction may drop 2**-13 of the sum, and 256 of them half a step of e4m3


@dataclass(frozen=True)
class DataGemm:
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
        return (round_up(self.channel_bytes, INSTRUCTION_K_BYTES) - 1) % self.k_bytes + 1

    @property
    def promotes(self) -> bool:
        """Whether each step's sum is added in f32: fp8 tensor cores are precise enough only for short fp8 sums."""
        conv = self.conv
        is_long = group_inputs(conv) * conv.window.taps > _MAX_UNPROMOTED_TERMS
        return conv.input.dtype.is_fp8 and (is_long or not conv.output.dtype.is_fp8)

    def pipeline(self, tiling: Tiling, epilogue: Epilogue, device: DeviceInfo) -> Pipeline:
        """For this input."""
        copy_width = self.input.width if isinstance(self.input, Sliced) else 0
        return Pipeline(tiling, self.k_bytes, epilogue, device, copy_width)

    def keeping_weights(self, pipeline: Pipeline) -> Pipeline:
        """With each block's weights kept in shared memory, where that pays. It follows from the channels alone."""
        taps = taps_by_phase(self.axes)
        if len(taps) > 1 or self.conv.groups > 1:
            return pipeline
        kept = pipeline._replace(kept_steps=taps[0] * self.tap_steps)
        has_stages = kept.stages >= pipeline.stages  # on an H200, losing one costs more than keeping gains
        return kept if has_stages and self.usable_sms(kept) >= _MIN_BUSY_SHARE * pipeline.device.sm_count else pipeline

    def usable_sms(self, pipeline: Pipeline) -> int:
        """To keep its weights, a block must meet the same channels in every turn."""
        sms = pipeline.device.sm_count
        return sms - sms % self.tiles(pipeline.tiling)[1] if pipeline.kept_steps else sms

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        """Down the pixels, and across the channels of a group."""
        return math.ceil(self.target.width / tiling.m), math.ceil(self.target.channels / tiling.n)

    def workload(self, pipeline: Pipeline, splits: int) -> Workload:
        """For the cost model."""
        conv, tiling, taps = self.conv, pipeline.tiling, taps_by_phase(self.axes)
        (down, across), itemsize = self.tiles(tiling), conv.input.dtype.itemsize
        items, mean_steps = down * across * conv.groups * len(taps) * splits, sum(taps) * self.tap_steps / len(taps)
        sms = self.usable_sms(pipeline)
        turns, columns = math.ceil(items / sms), self.target.channels / across

        tile_k, weights_bytes = self.k_bytes // itemsize, conv.weights.size * itemsize
        if isinstance(self.input, Sliced):
            input_rows, copies = float(tiling.m), self.input.copies(tile_k) * tiling.m / SLICE
        else:  # a row that TMA must fill up with zeros takes it nearly twice as long
            input_rows, copies = tiling.m * (1 + 0.8 * bool(self.channel_bytes % self.k_bytes) / self.tap_steps), 0
        unshared = unshared_rows(self.target.channels, max(taps), conv.window.kernel[0])
        input_rows += tiling.m * tile_k * itemsize / ROW_BYTES * unshared
        weights_rows, weights_row, tile_offset = columns, tile_k, 0
        if self.transposed:
            weights_rows = slice_loads(self.target.channels) * tile_k / across
            weights_row, tile_offset = slice_channels(self.target.channels), tiling.n * (across > 1)
        weights_share = 1 / turns if pipeline.kept_steps else 1  # of the tiles, that load them
        straddling = tiling.m * self.input.straddling(tile_k, group_inputs(conv) * (conv.groups > 1))
        return Workload(
            pipeline,
            items,
            math.ceil(mean_steps / splits) if splits > 1 else mean_steps,
            input_rows + weights_share * weights_rows,
            self._memory_bytes(tiling),
            imbalance=max(max(taps) * self.tap_steps - turns * mean_steps, 0) if splits == 1 else 0,
            copies=copies,
            straddling_rows=straddling + weights_share * columns * self.weights.straddling(weights_row, tile_offset),
            rereads=weights_share * down * ROW_BYTES / (weights_row * itemsize),
            streamed_bytes=(turns - 1) * weights_bytes * (weights_bytes > _L2_BYTES and splits == 1),
            stored_lines=tiling.m * pipeline.epilogue.lines_a_pixel(columns),
            idle_sms=pipeline.device.sm_count - sms,
        )

    def _memory_bytes(self, tiling: Tiling) -> int:
        """A tenth more where channels-first tiles make runs of only one cache line, on which memory is slower."""
        conv, output = self.conv, self.conv.output
        unfolded = self.target.width * sum(taps_by_phase(self.axes)) * conv.input.dims[1]
        has_residual = any(operand.size == output.size for operand in conv.expression.operands)
        nbytes = (min(conv.input.size, unfolded) + conv.weights.size) * conv.input.dtype.itemsize
        nbytes += output.size * (1 + has_residual) * output.dtype.itemsize
        has_short_runs = tiling.m == SLICE and isinstance(self.input, Sliced) and self.input.along_pixels
        return nbytes + has_short_runs * nbytes // 10
