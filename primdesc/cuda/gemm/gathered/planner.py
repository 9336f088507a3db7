"""The ways to run a `Gemm` on the two gathered kernels: a tiling of each size, whole and with K split."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.epilogue.operands import pixel_strides
from primdesc.cuda.epilogue.stores import SLAB_CHANNELS, SLAB_PIXELS, rows_epilogue
from primdesc.cuda.gemm.gathered.costs import Workload, costs_for
from primdesc.cuda.gemm.gathered.gemm import Addressing, Gemm, accesses, extent
from primdesc.cuda.gemm.ranking import NOTHING, Candidate
from primdesc.cuda.gemm.split_k import MIN_SPLIT_STEPS, SecondPasses, Splits, without_empty_splits
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import require

_FEW_CHANNELS = 16


@dataclass(frozen=True)
class Tiling:
    """Warps of `warp_rows` by `warp_columns`, and a ring of `stages` steps, each `step_bytes` along the terms.

    Registers are shared out so that an SM can hold `occupancy` blocks. A warp of fewer than 64 columns is only for
    GEMMs that have no more than it has.
    """

    warps_down: int
    warps_across: int
    warp_rows: int
    warp_columns: int
    step_bytes: int
    stages: int
    occupancy: int

    @cached_property
    def rows(self) -> int:
        """The rows of a block's tile."""
        return self.warps_down * self.warp_rows

    @cached_property
    def columns(self) -> int:
        """The columns of a block's tile."""
        return self.warps_across * self.warp_columns

    @cached_property
    def warps(self) -> int:
        """The warps of a block."""
        return self.warps_down * self.warps_across


# Large, middling and small tiles. A layer takes one of each tier, chosen by its fixed extents alone, so that it
# needs few kernels whatever its varying extent. Of equals it takes the first.
Tiers = tuple[tuple[Tiling, ...], ...]

# Where both operands come in vectors of 16 bytes.
MMA_WIDE_LOADS: Tiers = (
    (
        Tiling(2, 2, 64, 64, 128, 3, 2),
        Tiling(2, 2, 64, 64, 64, 4, 2),
        Tiling(4, 1, 64, 64, 64, 4, 2),
        Tiling(1, 4, 64, 64, 64, 4, 2),
    ),
    (
        Tiling(2, 2, 32, 64, 128, 3, 3),
        Tiling(4, 1, 32, 64, 128, 3, 3),
        Tiling(4, 1, 32, 32, 128, 3, 3),
        Tiling(4, 1, 32, 16, 128, 3, 3),
    ),
    (Tiling(4, 1, 16, 64, 128, 3, 4), Tiling(1, 4, 16, 64, 64, 3, 3)),
)
# Smaller loads need more registers for their offsets and their data.
MMA_NARROW_LOADS: Tiers = (
    (Tiling(4, 2, 32, 64, 64, 3, 1),),
    (
        Tiling(2, 2, 32, 64, 64, 3, 2),
        Tiling(4, 1, 32, 64, 64, 3, 2),
        Tiling(4, 1, 32, 32, 64, 3, 3),
        Tiling(4, 1, 32, 16, 64, 3, 4),
    ),
    (Tiling(4, 1, 16, 64, 64, 3, 4), Tiling(1, 2, 16, 64, 64, 3, 4)),
)
FMA_F32: Tiers = (
    (Tiling(2, 2, 64, 64, 32, 3, 2), Tiling(4, 1, 64, 64, 32, 3, 2)),
    (
        Tiling(2, 2, 32, 64, 64, 2, 3),
        Tiling(4, 1, 32, 64, 64, 2, 3),
        Tiling(4, 1, 32, 32, 64, 3, 4),
        Tiling(4, 1, 32, 16, 64, 3, 4),
    ),
    (Tiling(4, 1, 16, 64, 64, 3, 4), Tiling(1, 2, 16, 64, 64, 3, 6)),
)
FMA_F64: Tiers = (
    (Tiling(4, 1, 32, 64, 64, 3, 2), Tiling(4, 1, 32, 16, 64, 3, 4)),
    (Tiling(4, 1, 16, 64, 64, 3, 3), Tiling(1, 2, 16, 64, 64, 3, 4)),
)


class Planner:
    """The planner of one GEMM, on tensor cores or CUDA cores. Unless `aligned`, its kernels move single elements."""

    def __init__(self, gemm: Gemm, device: DeviceInfo, tensor_cores: bool, aligned: bool = True) -> None:
        self._gemm, self._device, self._tensor_cores, self._aligned = gemm, device, tensor_cores, aligned
        self._dtype, self._addressing = gemm.a.tensor.dtype, Addressing(gemm)
        self._rows, self._columns, self._terms = map(extent, (gemm.a.outer, gemm.b.outer, gemm.a.inner))
        self._a, self._b = accesses(gemm, tensor_cores, aligned)
        require(
            not self._dtype.is_int8 or all(each.along_terms and each.width >= 4 for each in (self._a, self._b)),
            "int8 operands need the channels that are summed over innermost, in multiples of 4",
        )

    def candidates(self, room: int, before: Plan = NOTHING, after: Plan = NOTHING) -> Iterator[Candidate]:
        """Yield every way to run the GEMM whose partial sums take at most `room` bytes."""
        gemm, device = self._gemm, self._device
        costs, workload = costs_for(self._dtype, self._tensor_cores, device), self._workload()
        most_splits = 1 if gemm.phase_sizes else room // Splits(gemm.target, 1).nbytes
        for tiling in filter(None, map(self._best_of, self._tiers())):
            name = f"{tiling.rows}x{tiling.columns}x{tiling.step_bytes}w{tiling.warps}s{tiling.stages}"
            # Split not at all, or so as to give each SM one block, or whole waves of them.
            steps, tiles, occupancy = self._steps(tiling), self._tiles(tiling), self._occupancy(tiling)
            summary = self._summary(tiling)
            wanted = [device.sm_count * blocks // tiles for blocks in (0, 1, occupancy, 2 * occupancy, 3 * occupancy)]
            counts = {max(min(count, most_splits, steps // MIN_SPLIT_STEPS), 1) for count in wanted}
            for count in sorted({without_empty_splits(count, steps) for count in counts}):
                splits = [Splits(gemm.target, count, self._aligned)] if count > 1 else []
                yield Candidate(
                    name + f"k{count}" * (count > 1),
                    summary + f" Its sums are split {count} ways." * (count > 1),
                    costs.estimate(workload(tiling, tiles, occupancy, count, splits)),
                    tiles * count,
                    partial(self._launch, tiling, count),
                    splits,
                    before,
                    after,
                )

    def _tiers(self) -> Tiers:
        if not self._tensor_cores:
            return FMA_F64 if self._dtype == DataType.f64 else FMA_F32
        is_wide = min(self._a.width, self._b.width) * self._dtype.itemsize == 16 and self._addressing.bits == 32
        return MMA_WIDE_LOADS if is_wide else MMA_NARROW_LOADS

    def _best_of(self, tier: tuple[Tiling, ...]) -> Tiling | None:
        """Choose the legal tiling that overhangs the fixed extents least, and then has the occupancy meant for it."""

        wastes, narrowest = {}, min(self._columns, SLAB_CHANNELS)
        for tiling in tier:
            if tiling.warp_columns >= narrowest and (occupancy := self._occupancy(tiling)):
                rows = 1 if self._gemm.varying == "rows" else round_up(self._rows, tiling.rows)
                wastes[tiling] = rows * round_up(self._columns, tiling.columns), tiling.occupancy / occupancy
        return min(wastes, key=wastes.__getitem__, default=None)

    def _shared_bytes(self, tiling: Tiling) -> int:
        """Count the stages and the tables of offsets, which the epilogue reuses."""
        padding = 0 if self._tensor_cores else 32 * tiling.step_bytes // self._dtype.itemsize  # 16 bytes to a line
        stage_bytes = (tiling.rows + tiling.columns) * tiling.step_bytes + padding
        table_bytes = (tiling.rows + tiling.columns + 4 * WARP * tiling.warps) * self._addressing.bits // 4
        epilogue_bytes = tiling.warps * SLAB_PIXELS * SLAB_CHANNELS * self._gemm.target.accumulator.itemsize
        return max(tiling.stages * stage_bytes + table_bytes, epilogue_bytes)

    def _occupancy(self, tiling: Tiling) -> int:
        return min(tiling.occupancy, self._device.blocks_that_fit(self._shared_bytes(tiling)))

    def _steps(self, tiling: Tiling) -> int:
        return ceil_div(self._terms * self._dtype.itemsize, tiling.step_bytes)

    def _tiles(self, tiling: Tiling) -> int:
        products = self._gemm.phases * self._gemm.target.lines
        return ceil_div(self._rows, tiling.rows) * ceil_div(self._columns, tiling.columns) * products

    def _summary(self, tiling: Tiling) -> str:
        unit, itemsize = "tensor cores, by mma.sync" if self._tensor_cores else "CUDA cores", self._dtype.itemsize
        return (
            f"a GEMM on {unit}, in tiles of {tiling.rows} by {tiling.columns}. It gathers {self._gemm.a.tensor.name} "
            f"{self._a.width * itemsize} bytes at a time, and {self._gemm.b.tensor.name} {self._b.width * itemsize}."
        )

    def _workload(self) -> Callable[[Tiling, int, int, int, list[Splits]], Workload]:
        """Count once what no tiling changes, and return the function of a tiling and its splits."""
        gemm, target, itemsize = self._gemm, self._gemm.target, self._dtype.itemsize
        lengths = Counter(map(math.prod, itertools.product(*gemm.phase_sizes)))
        phases_by_terms = {self._terms * length // max(lengths): count for length, count in lengths.items()}
        slowdown = {DataType.f64: self._device.profile.f64_slowdown, DataType.s32: 2}.get(self._dtype, 1)
        operands = (gemm.a, self._rows), (gemm.b, self._columns)
        read = sum(min(each.tensor.size * each.copies, outer * self._terms * target.lines) for each, outer in operands)
        data, access = (gemm.a, self._a) if gemm.varying == "rows" else (gemm.b, self._b)
        scatters = target.merged and gemm.varying == "rows" and target.dims[1] % 8
        of_problem = partial(
            Workload,
            residuals=sum(any(pixel_strides(operand)) for operand in target.residuals),
            scatter=1 / math.gcd(8, target.dims[1]) if scatters else 0,
            is_starved=self._tensor_cores and access.width * itemsize < 16 and data.channels < _FEW_CHANNELS,
            is_int8=self._dtype.is_int8,
            memory_bytes=read * itemsize + sum(t.size * t.dtype.itemsize for t in (target.tensor, *target.residuals)),
        )

        def workload(tiling: Tiling, tiles: int, occupancy: int, count: int, splits: list[Splits]) -> Workload:
            rows, columns, terms = tiling.rows, tiling.columns, tiling.step_bytes // itemsize
            return of_problem(
                blocks=ceil_div(tiles * count, self._device.sm_count),
                occupancy=occupancy,
                steps=sum(ceil_div(n, terms * count) * phases for n, phases in phases_by_terms.items()) / gemm.phases,
                longest_steps=ceil_div(self._terms, terms * count),
                products=rows * columns * terms * slowdown / 1024,
                copies=terms * (rows / self._a.width + columns / self._b.width) / WARP,
                loads=(rows + columns) * tiling.step_bytes / 1024,
                results=rows * columns / 1024,
                second_passes=SecondPasses.of(splits),
            )

        return workload

    def _launch(self, tiling: Tiling, splits: int) -> KernelLaunch:
        gemm, shared_bytes = self._gemm, self._shared_bytes(tiling)
        if splits > 1:
            epilogue = rows_epilogue(Splits(gemm.target, splits).target)
        else:
            epilogue = rows_epilogue(gemm.target, 8 if self._aligned else 1)
        config: dict[str, Constant] = {
            **asdict(tiling),
            "Input": self._dtype,
            "threads": WARP * tiling.warps,
            "occupancy": self._occupancy(tiling),
            "terms": tiling.step_bytes // self._dtype.itemsize,
            "shared_bytes": shared_bytes,
            "warp_bytes": epilogue.slab_bytes,
            "batched": gemm.target.lines > 1,
            "phased": bool(gemm.phase_sizes),
            "first_phased_mode": int(bool(gemm.phase_sizes) and gemm.a.inner[0].axis == 1),
        }
        for name, operand, access in (("a", gemm.a, self._a), ("b", gemm.b, self._b)):
            config[f"{name}_width"] = access.width
            config[f"{name}_along_terms"] = access.along_terms
            config[f"{name}_bounded"] = bool(operand.bounded)
        params = {
            **self._addressing.params(self._a.width, self._b.width),
            **epilogue.code().params,
            "row_tiles": fields.divisor(ceil_div(self._rows, tiling.rows), 32),
            "column_tiles": fields.divisor(ceil_div(self._columns, tiling.columns), 32),
            "batches": fields.divisor(gemm.target.lines, 32),
            "phases": fields.divisor(gemm.phases, 32),
            "split_steps": fields.s32(ceil_div(self._steps(tiling), splits)),
        }
        path = "gemm/gathered/mma.cu" if self._tensor_cores else "gemm/gathered/fma.cu"
        blocks = self._tiles(tiling) * splits
        return epilogue.launch(path, config, params, blocks, ("gemm/gathered/layout.cuh",), shared_bytes)
