"""The ways to run a `Gemm`: each tiling, and where there are few tiles, the ways to split K."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.epilogue.stores import Epilogue, cluster_epilogue, fastest_epilogue
from primdesc.cuda.gemm.ranking import NOTHING, Candidate
from primdesc.cuda.gemm.split_k import SecondPasses, Splits
from primdesc.cuda.gemm.wgmma.costs import WgmmaCosts, Workload, slice_loads
from primdesc.cuda.gemm.wgmma.gemm import LARGE, SMALL, Gemm, is_usable, whole_tilings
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
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.plan.sliced import Sliced
from primdesc.cuda.plan.tensor_map import TiledMap

_MIN_BUSY_SHARE = 0.95  # of the SMs, if some must idle so that blocks keep their B
_MIN_STEPS_FOR_EIGHT_BLOCKS = 64  # K alone decides the size of a cluster, as each size is another kernel
_CUT_SECTOR_BYTES = 200  # what a sector that two tiles share counts as, in a result that L2 cannot hold
_K_BYTES_TO_HIDE_STORES = 256
_BLOCK_TILES, _MIN_ROUNDS = 8, 4  # the tiles of a block that makes way for others, and such blocks for each SM


class Schedule:
    """A pipeline for a GEMM, with K in `splits` parts, and the persistent blocks that share out the tiles.

    Where stores set the pace, a block ends after a few tiles, and each SM runs several `rounds` of blocks. The GPU then
    deals the work out to SMs as they come free, so that those which reach memory faster do not run ahead of the rest.
    """

    def __init__(self, gemm: Gemm, tiling: Tiling, epilogue: Epilogue, device: DeviceInfo, splits: int = 1) -> None:
        self.gemm, self.splits, self.sms = gemm, splits, device.sm_count
        self.down, self.across = gemm.tiles(tiling)
        self.tiles = self.down * self.across * gemm.target.lines
        self.parts = len(gemm.runs) * splits
        copy_width = gemm.a.width if isinstance(gemm.a, Sliced) else 0
        self.pipeline = Pipeline(tiling, gemm.k_bytes, epilogue, device, copy_width)
        if self.parts == gemm.target.lines == 1:
            # To keep B, a block must meet the same columns in every wave. A lost stage would cost more than that gains.
            sms = self.sms - self.sms % self.across
            if sms >= _MIN_BUSY_SHARE * self.sms and self.pipeline.stages_with(gemm.steps) >= self.pipeline.stages:
                self.pipeline, self.sms = Pipeline(tiling, gemm.k_bytes, epilogue, device, copy_width, gemm.steps), sms
        rounds = ceil_div(self.tiles, self.sms * _BLOCK_TILES)
        self.rounds = rounds if rounds >= _MIN_ROUNDS and _is_bound_by_stores(gemm, tiling, epilogue) else 1

    def workload(self, splits: list[Splits]) -> Workload:
        """Return what the cost model needs."""
        gemm, pipeline, tiling = self.gemm, self.pipeline, self.pipeline.tiling
        rows, tile_k, channels = tiling.m, gemm.tile_k, gemm.target.channels
        tiles, columns = self.tiles * self.parts, channels / self.across
        waves, steps = ceil_div(tiles, self.sms), gemm.mean_steps

        copies, nbytes = 0.0, gemm.memory_bytes
        if isinstance(gemm.a, Sliced):
            copies = gemm.a.copies(tile_k) * rows / SLICE
            if gemm.a.along_pixels and rows == SLICE:  # memory is slower on runs of only one cache line
                nbytes += nbytes // 10
        if pipeline.epilogue.row_runs and nbytes > pipeline.device.profile.l2_bytes:
            nbytes += gemm.target.lines * gemm.target.width * pipeline.epilogue.row_runs * _CUT_SECTOR_BYTES

        b_rows, b_straddling = columns, gemm.b_straddling
        if gemm.transposed[1]:
            b_rows = slice_loads(channels) * tile_k / self.across
            b_straddling = gemm.b.straddling(slice_channels(channels), tiling.n * (self.across > 1))
        b_share = 1 / waves if pipeline.kept_steps else 1  # of the tiles, that load B
        return Workload(
            pipeline,
            tiles,
            steps if self.splits == 1 else math.ceil(steps / self.splits),
            rows * gemm.a_rows + b_share * b_rows,
            nbytes,
            SecondPasses.of(splits),
            copies,
            rows * gemm.a_straddling + b_share * columns * b_straddling,
            imbalance=(self.splits == 1) * max(max(gemm.runs) * gemm.run_steps - waves * steps, 0),
            stored_lines=rows * pipeline.epilogue.lines_a_pixel(columns),
            idle_sms=pipeline.device.sm_count - self.sms,
        )

    def launch(
        self, path: str, a: Field, config: Mapping[str, Constant], params: Mapping[str, Field], *headers: str
    ) -> KernelLaunch:
        """Return the launch of the kernel `path`, which loads A from `a` and has a `config` and `params` of its own."""
        gemm, n, columns = self.gemm, self.pipeline.tiling.n, self.gemm.target.channels
        dtype, blocks = gemm.b.tensor.dtype, min(self.tiles * self.parts, self.sms * self.rounds)
        slice_columns = slice_channels(columns) if gemm.transposed[1] else SLICE

        def b_map(width: int, k_bytes: int) -> Field:
            k = (k_bytes if gemm.transposed[1] else gemm.k_bytes) // dtype.itemsize
            box = (slice_columns, 1, k, 1) if gemm.transposed[1] else (k, 1, width, 1)
            return fields.tensor_map(TiledMap(*gemm.b.map_fields, box, rounds_to_tf32=dtype == DataType.f32))

        config = {
            "batched": gemm.target.lines > 1,
            "phased": len(gemm.runs) > 1,
            "splits": self.splits > 1,
            "b_row_bytes": 2 * slice_columns,
            "promotes": gemm.promotes,
            "short_k_bytes": gemm.short_k_bytes,
            **config,
        }
        params = {
            "a": a,
            "b": b_map(n, gemm.k_bytes),
            "last_b": b_map(columns - (self.across - 1) * n, gemm.short_k_bytes),
            **params,
            "batches": fields.divisor(gemm.target.lines, 32),
            "run_length": fields.s32(gemm.run_length),
            "run_steps": fields.divisor(gemm.run_steps, 32),
            "split_steps": fields.s32(ceil_div(gemm.steps, self.splits)),
            "tiles": fields.divisor(self.tiles, 32),
            "column_tiles": fields.divisor(self.across, 32),
            "parts": fields.divisor(self.parts, 32),
            "whole_waves": fields.s32(self.tiles // blocks * self.parts),
            "last_tiles": fields.divisor(self.tiles % blocks, 32),
            "has_last_tiles": fields.s32(self.tiles % blocks > 0),
        }
        types = gemm.a.tensor.dtype, dtype
        return self.pipeline.launch(path, types, gemm.transposed, blocks, config, params, headers)


def candidates(
    gemm: Gemm, device: DeviceInfo, launch: Callable[[Schedule], KernelLaunch], what: str, before: Plan = NOTHING
) -> Iterator[Candidate]:
    """Yield every way to run `gemm`. `launch` adds the kernel's own part to a schedule, and `what` starts a summary."""
    costs, note = WgmmaCosts.on(device.profile), gemm.a.note if isinstance(gemm.a, Sliced) else ""
    for schedule in _schedules(gemm, device):
        pipeline, count = schedule.pipeline, schedule.splits
        if pipeline.stages < MIN_STAGES:
            continue
        suffix, words, splits = "-merged" * gemm.target.merged, "", []
        if pipeline.epilogue.cluster > 1:
            suffix, words = f"-cluster{count}", f", with K split over clusters of {count} blocks"
        elif count > 1:
            suffix, words, splits = f"-{count}", f", with K split in {count}", [Splits(gemm.target, count)]
        elif schedule.rounds > 1:
            words = f", by blocks that end after {_BLOCK_TILES} tiles"
        elif pipeline.kept_steps:
            words = ", whose weights stay in shared memory"
        work = schedule.workload(splits)
        variant, summary = pipeline.tiling.name + suffix, pipeline.summary(what + words, note)
        yield Candidate(variant, summary, costs.estimate(work), work.tiles, partial(launch, schedule), splits, before)


def _schedules(gemm: Gemm, device: DeviceInfo) -> Iterator[Schedule]:
    target = gemm.target
    for tiling, epilogue in whole_tilings(gemm).items():
        yield Schedule(gemm, tiling, epilogue, device)
    if target.is_phased or target.accumulator.is_integer:
        return

    tiling = LARGE if is_usable(gemm, LARGE) else SMALL
    for count in split_counts(math.prod(gemm.tiles(tiling)) * target.lines, gemm.steps, device):
        yield Schedule(gemm, tiling, fastest_epilogue(Splits(target, count).target), device, count)

    tiling, size = SMALL, 8 if gemm.steps >= _MIN_STEPS_FOR_EIGHT_BLOCKS else 4
    sizes = cluster_sizes(math.prod(gemm.tiles(tiling)) * target.lines, gemm.steps // 2, device)
    if not gemm.is_layer:
        size = max((each for each in sizes if each <= size), default=size)
    if size in sizes and (in_cluster := cluster_epilogue(target, size, tiling.n)):
        yield Schedule(gemm, tiling, in_cluster, device, size)


def _is_bound_by_stores(gemm: Gemm, tiling: Tiling, epilogue: Epilogue) -> bool:
    """Return whether a tile has little to load and to compute: a short K, and at most a bias."""
    is_short = gemm.runs == (1,) and gemm.run_bytes < _K_BYTES_TO_HIDE_STORES and not isinstance(gemm.a, Sliced)
    only_adds = all(node.op == "add" for node in gemm.target.expression.operations) and not epilogue.prefetches
    return is_short and only_adds and tiling == LARGE and epilogue.by_tma
