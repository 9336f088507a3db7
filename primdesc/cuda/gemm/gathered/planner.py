"""The planners of the two gathered kernels: list the tilings and splits that are legal, and rank them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.epilogue.stores import SLAB_CHANNELS, SLAB_PIXELS, rows_epilogue
from primdesc.cuda.gemm.gathered import costs, tilings
from primdesc.cuda.gemm.gathered.access import accesses
from primdesc.cuda.gemm.gathered.layouts import Places
from primdesc.cuda.gemm.gathered.tilings import Tiling
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.operands import Operand
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import Bound, Unsupported, require
from primdesc.ops.convolution.cuda import direct
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.gathered.gemms import as_gemm
from primdesc.ops.convolution.cuda.limits import (
    ProblemOnCopies,
    factors,
    require_countable,
    require_zero_padding,
    scratchpad_limit,
)
from primdesc.ops.convolution.cuda.zero_point import zero_point_sums
from primdesc.ops.convolution.problem import ConvProblem

_MIN_SPLIT_STEPS = 2
_INT8_MARGIN = 3  # the model is not fitted to int8, which must be this much faster by it to beat a family that is
_GAP_BYTES = 256  # at most, between two temporaries


def mma_plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """On tensor cores, by mma.sync."""
    dtype = factors(conv)[0].dtype
    require(
        _suits_tensor_cores(conv),
        f"the inputs are {dtype} with fpmath {conv.fpmath}; mma.sync takes f16, bf16, int8, or f32 with fpmath tf32",
    )
    yield from _bounded_plans(conv, device, tensor_cores=True)


def fma_plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """On CUDA cores, with tiles in registers."""
    yield from _bounded_plans(conv, device, tensor_cores=False)


def _bounded_plans(conv: ConvProblem, device: DeviceInfo, tensor_cores: bool) -> Iterator[Plan | Bound]:
    _require_legal(conv, tensor_cores)
    yield Bound(costs.lower_bound(conv, costs.MMA_16_BIT if tensor_cores else costs.FMA_F32, device))
    yield from _Planner(conv, device, tensor_cores).bounded_plans()


def unaligned_plan(conv: ConvProblem, device: DeviceInfo) -> Plan | None:
    """The fastest plan that asks no alignment of any tensor, or None if both kernels refuse the problem."""
    try:
        plans = _unaligned_planner(conv, device, _suits_tensor_cores(conv)).plans()
        # A fallback's scratchpad is reported with every plan, so only backward weights, which must, splits K.
        return next(plan for plan in plans if conv.direction == "backward_weights" or not plan.temporaries)
    except Unsupported:
        return None


@lru_cache(maxsize=4)
def _unaligned_planner(conv: ConvProblem, device: DeviceInfo, tensor_cores: bool) -> "_Planner":
    """Every family's fallback comes from it."""
    return _Planner(conv, device, tensor_cores, aligned=False)


def _suits_tensor_cores(conv: ConvProblem) -> bool:
    dtype = factors(conv)[0].dtype
    is_tf32 = dtype == DataType.f32 and conv.fpmath in ("tf32", "any")
    return dtype in (DataType.f16, DataType.bf16) or is_tf32 or conv.weights.dtype == DataType.s8


def _require_legal(conv: ConvProblem, tensor_cores: bool) -> None:
    a, b = factors(conv)
    require(
        tensor_cores or a.dtype in (DataType.f32, DataType.f64) or b.dtype == DataType.s32,
        f"{a.name} is {a.dtype}, and the kernel takes f32 or f64",
    )
    is_int8 = b.dtype == DataType.s8
    require(a.dtype == b.dtype or is_int8, f"{a.name} is {a.dtype} and {b.name} is {b.dtype}; give both one type")
    sums = DataType.s32 if is_int8 else DataType.f32 if tensor_cores else a.dtype
    require(conv.accumulator == sums, f"{conv.output.name} needs sums in {conv.accumulator}, and these are in {sums}")
    require_zero_padding(conv)
    require_countable(conv)
    for tensor in (a, b):
        require(not tensor.blocks, f"{tensor.name} has a blocked layout; use a plain one")


class _Choice(NamedTuple):
    microseconds: float
    tiling: Tiling
    splits: int


class _Planner:
    """The plans of one problem on one kernel. Unless `aligned`, they read and write single elements."""

    def __init__(self, conv: ConvProblem, device: DeviceInfo, tensor_cores: bool, aligned: bool = True) -> None:
        _require_legal(conv, tensor_cores)
        self._conv, self._device, self._tensor_cores, self._aligned = conv, device, tensor_cores, aligned
        self._gemm = as_gemm(conv)
        self._dtype = self._gemm.a.tensor.dtype
        self._places = Places(self._gemm)
        self._a, self._b = accesses(self._gemm, tensor_cores, aligned)
        require(
            not self._dtype.is_int8 or all(each.along_terms and each.width >= 4 for each in (self._a, self._b)),
            "int8 operands need the channels that are summed over innermost, in multiples of 4",
        )
        self._tables: list[Operand] = []
        if conv.input_zero_point:
            sums, table = zero_point_sums(conv)
            self._gemm = replace(self._gemm, target=replace(self._gemm.target, zero_point_sums=sums))
            self._tables.append(table)
        self._bias = bias_gradient(conv, device) if conv.diff_bias else Plan("", ())
        self._sum_bytes = conv.accumulator.itemsize
        self._resident, self._plan = cache(self._count_resident), cache(self._make_plan)

    def plans(self) -> Iterator[Plan]:
        """Fastest first."""
        choices = self._ranked
        require(choices, f"a block has {self._device.shared_bytes} bytes of shared memory, too few for any tile")
        return map(self._plan, choices)

    def bounded_plans(self) -> Iterator[Plan | Bound]:
        """The same, after the estimate of the first."""
        plans = self.plans()
        yield Bound(self._ranked[0].microseconds)
        yield from plans

    @cached_property
    def _ranked(self) -> list[_Choice]:
        return sorted(self._choices())

    def _family(self) -> tuple[tilings.Tiers, costs.Rates]:
        if not self._tensor_cores:
            rates = costs.FMA_F32 if self._dtype == DataType.f32 else costs.FMA_F64  # s32 too has half the rate
            return tilings.FMA_F64 if self._dtype == DataType.f64 else tilings.FMA_F32, rates
        wide = min(self._a.width, self._b.width) * self._dtype.itemsize == 16 and self._places.bits == 32
        rates = costs.MMA_TF32 if self._dtype == DataType.f32 else costs.MMA_16_BIT
        return tilings.MMA_WIDE_LOADS if wide else tilings.MMA_NARROW_LOADS, rates

    def _shared_bytes(self, tiling: Tiling) -> int:
        parked = tiling.warps * SLAB_PIXELS * SLAB_CHANNELS * self._sum_bytes
        return max(tiling.shared_bytes(self._dtype.itemsize, self._places.bits, not self._tensor_cores), parked)

    def _steps(self, tiling: Tiling) -> int:
        return ceil_div(self._gemm.terms * self._dtype.itemsize, tiling.step_bytes)

    def _count_resident(self, tiling: Tiling) -> int:
        return tiling.blocks_per_sm(self._shared_bytes(tiling), self._device)

    def _best_of(self, tier: tuple[Tiling, ...]) -> Tiling | None:
        """The legal tiling that overhangs the channels least, and then has the room that it was meant to have."""
        rows, columns = self._gemm.rows, self._gemm.columns
        rows_are_channels = self._conv.direction == "backward_weights"

        def waste(tiling: Tiling) -> tuple[int, float]:
            covered = (round_up(columns, tiling.columns)) * (round_up(rows, tiling.rows) if rows_are_channels else 1)
            return covered, tiling.resident / self._resident(tiling)

        legal = (
            tiling for tiling in tier if tiling.warp_columns >= min(columns, SLAB_CHANNELS) and self._resident(tiling)
        )
        return min(legal, key=waste, default=None)

    def _choices(self) -> Iterator[_Choice]:
        gemm, device = self._gemm, self._device
        tiers, rates = self._family()
        model = costs.CostModel(gemm, self._a, self._b, rates, device)
        room = scratchpad_limit(self._conv) - self._bias.scratchpad_bytes - _GAP_BYTES
        room -= sum(table.nbytes for table in self._tables)
        most_splits = 1 if gemm.phase_taps else room // Splits(gemm.target, 1).nbytes
        margin = _INT8_MARGIN if self._dtype.is_int8 else 1
        for tiling in filter(None, map(self._best_of, tiers)):
            # Split not at all, or so as to give each SM one block, or whole waves of them.
            steps, tiles, resident = self._steps(tiling), model.tiles(tiling), self._resident(tiling)
            wanted = (device.sm_count * blocks // tiles for blocks in (0, 1, resident, 2 * resident, 3 * resident))
            counts = {max(min(splits, most_splits, steps // _MIN_SPLIT_STEPS), 1) for splits in wanted}
            for splits in {ceil_div(steps, ceil_div(steps, count)) for count in counts}:  # none is left without a step
                yield _Choice(margin * model.microseconds(tiling, resident, splits), tiling, splits)

    def _make_plan(self, choice: _Choice) -> Plan:
        tiling, splits = choice.tiling, Splits(self._gemm.target, choice.splits)
        launches = [*(launch for table in self._tables for launch in table.launches), self._launch(tiling, splits)]
        temporaries = {table.tensor.name: table.nbytes for table in self._tables}
        unit = "tensor cores, by mma.sync" if self._tensor_cores else "CUDA cores"
        a_bytes, b_bytes = (access.width * self._dtype.itemsize for access in (self._a, self._b))
        summary = (
            f"a GEMM on {unit}, in tiles of {tiling.rows} by {tiling.columns}. It gathers {self._gemm.a.tensor.name} "
            f"{a_bytes} bytes at a time, and {self._gemm.b.tensor.name} {b_bytes}."
        )
        if splits.count > 1:
            launches.append(splits.sum_launch(self._device, self._aligned))
            temporaries[splits.name] = splits.nbytes
            summary += f" Its sums are split {splits.count} ways."
        variant = tiling.name + (f"k{splits.count}" if splits.count > 1 else "")
        plan = Plan(summary, tuple(launches), variant, temporaries, {}, self._fallback, choice.microseconds)
        return plan.then(self._bias)

    @cached_property
    def _fallback(self) -> Plan | None:
        """For a misaligned tensor, single elements."""
        if not self._aligned or isinstance(self._conv, ProblemOnCopies):
            return None
        if self._dtype.is_int8:
            return next(direct.plans(self._conv, self._device))
        return next(_unaligned_planner(self._conv, self._device, self._tensor_cores).plans())

    def _launch(self, tiling: Tiling, splits: Splits) -> KernelLaunch:
        gemm, a, b = self._gemm, self._a, self._b
        if splits.count > 1:
            epilogue = rows_epilogue(splits.target)
        else:
            epilogue = rows_epilogue(gemm.target, 8 if self._aligned else 1)
        shared_bytes = self._shared_bytes(tiling)
        config: dict[str, Constant] = {
            "Input": self._dtype,
            "threads": 32 * tiling.warps,
            "resident_blocks": self._resident(tiling),
            "warps_down": tiling.warps_down,
            "warps_across": tiling.warps_across,
            "warp_rows": tiling.warp_rows,
            "warp_columns": tiling.warp_columns,
            "terms": tiling.step_bytes // self._dtype.itemsize,
            "stages": tiling.stages,
            "shared_bytes": shared_bytes,
            "warp_bytes": epilogue.slab_bytes,
            "grouped": gemm.target.groups > 1,
            "phased": bool(gemm.phase_taps),
            "first_tap_digit": int(bool(gemm.phase_taps) and gemm.a.inner[0].axis == 1),
            **epilogue.config,
        }
        for name, operand, access in (("a", gemm.a, a), ("b", gemm.b, b)):
            config[f"{name}_width"] = access.width
            config[f"{name}_along_terms"] = access.along_terms
            config[f"{name}_bounded"] = bool(operand.bounded)
        row_tiles, column_tiles = ceil_div(gemm.rows, tiling.rows), ceil_div(gemm.columns, tiling.columns)
        params = {
            **self._places.params(a.width, b.width),
            **epilogue.params,
            "row_tiles": fields.divisor(row_tiles, 32),
            "column_tiles": fields.divisor(column_tiles, 32),
            "groups": fields.divisor(gemm.target.groups, 32),
            "phase_count": fields.divisor(gemm.phases, 32),
            "split_steps": fields.s32(ceil_div(self._steps(tiling), splits.count)),
        }
        blocks = row_tiles * column_tiles * gemm.target.groups * gemm.phases * splits.count
        require(blocks < 2**31, f"there are {blocks} tiles, and a grid holds fewer than 2^31")
        path = "gemm/gathered/mma.cu" if self._tensor_cores else "gemm/gathered/fma.cu"
        headers = ("epilogue/output.cuh", "gemm/gathered/layout.cuh")
        return KernelLaunch(path, config, params, blocks, headers, epilogue.functions, shared_bytes)
