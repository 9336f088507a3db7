"""The implementation cuda:skinny: products with few rows or few columns, and small ones, whose time is latency."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import ByF32, Costs, Estimate, Fixed, OnChip, Ratio, overlapped
from primdesc.cuda.epilogue.stores import direct_epilogue
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.ir.expression import IDENTITY, step
from primdesc.ir.implementation import Bound, Unsupported, require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.products import merged
from primdesc.ops.matmul.cuda import direct
from primdesc.ops.matmul.cuda.axes import HALVES, as_product, require_whole
from primdesc.ops.matmul.problem import MatmulProblem

_MAX_ROWS = 256  # each tile of them reads the wide factor again
_MAX_TILE_ROWS = 16
_MAX_INDEX = 2**30  # warps count on beyond the last term and line
_GROUPS, _GROUP_LANES = 8, 4
_VECTOR_BYTES = 16
_SM_WARPS = 16  # with 128 registers a thread
_DATA_REGISTERS = 84  # of those, for the factors and the sums
_MAX_DEPTH = 8
_MAX_CLUSTER, _CLUSTER_WARPS = 8, 8  # its blocks, and the warps of each
_MAX_VARIANTS = 8


class Workload(NamedTuple):
    """What the cost model knows of one way to run a problem."""

    memory_bytes: int
    misses: float  # the share of loads that L2 cannot serve
    loaded_bytes: int  # from L2, by all blocks together
    sm_bytes: float  # by the busiest SM
    waves: int
    rounds: int  # of loads that a warp waits for
    steps: float  # of all the warps of the busiest SM
    requests: int  # of a step: the cache lines that its loads touch
    operations: float  # of a lane in a step, on CUDA cores
    passes: int  # in which a block's threads store its tile
    warps: int
    cluster: int


@dataclass(frozen=True)
class SkinnyCosts(Costs):
    """The time of the skinny kernel."""

    latency: OnChip = 0.3  # of a round of loads from L2
    miss: Fixed = 0.3  # more from device memory
    cached: Ratio = 0.75  # what a byte from L2 counts as, beside one of device memory
    link: OnChip = 0.00001  # a byte, from L2 to one SM
    request: OnChip = 0.0008  # a cache line, through an SM's L1
    operation: ByF32 = 0.00017  # an instruction of a warp
    store: OnChip = 0.2  # a pass of the epilogue, which waits for its operands
    warp: OnChip = 0.004  # starting one, and adding its sums
    cluster: OnChip = 0.7  # its launch and its two barriers
    overlap: Ratio = 4.0

    def microseconds(self, work: Workload) -> float:
        """Return the time of memory, of the busiest SM or of the waits for loads, and then that of the epilogue."""
        in_memory = self.memory(max(work.memory_bytes, work.loaded_bytes * self.cached))
        step_time = max(work.requests * self.request, work.operations * self.operation)
        on_sm = max(work.steps * step_time, work.sm_bytes * self.link)
        end = work.passes * self.store + work.warps * self.warp + self.cluster * (work.cluster > 1)
        waiting = work.waves * work.rounds * (self.latency + work.misses * self.miss) + (work.waves - 1) * end
        hidden = self.store  # the operands of the first pass were prefetched
        return self.launch + overlapped(self.overlap, in_memory, on_sm, waiting) + end - hidden


class Access(NamedTuple):
    """How a lane loads `run` terms of each of its `lines`: `Fragment` of kernels/matmul/skinny.cu."""

    matrices: Tensor  # (batch or 1, line, term)
    lines: int
    run: int
    along_terms: bool
    width: int

    @classmethod
    def of(cls, matrices: Tensor, lines: int, run: int, aligned: bool) -> "Access":
        """Return the access with the widest vectors that are contiguous and aligned."""
        along_terms = _lies_along_terms(matrices)
        axis, other = (2, 1) if along_terms else (1, 2)
        widest = _VECTOR_BYTES // matrices.dtype.itemsize if aligned and matrices.strides[axis] == 1 else 1
        sizes = run if along_terms else lines, matrices.dims[axis], matrices.strides[other], matrices.strides[0]
        return cls(matrices, lines, run, along_terms, math.gcd(widest, *sizes))

    @property
    def loads(self) -> int:
        """The instructions of a step."""
        return self.lines * self.run // self.width

    @property
    def registers(self) -> int:
        """The registers that a step fills."""
        return self.loads * ceil_div(self.width * self.matrices.dtype.itemsize, 4)

    def requests(self, groups: int) -> int:
        """Return the cache lines that a step's loads touch, if the lines are dealt out to this many groups."""
        return self.loads * (min(groups, self.matrices.dims[1]) if self.along_terms else _GROUP_LANES)

    @property
    def field(self) -> Field:
        """The `Matrices` of the kernel's params."""
        tensor, itemsize = self.matrices, self.matrices.dtype.itemsize
        batch, line, term = tensor.strides
        data = struct.pack("qq3i4x", 0, batch, tensor.dims[1], line * itemsize, term * itemsize)
        return Field(f"Matrices<{tensor.dtype}>", data, 8, tensor.name, self.width * itemsize if self.width > 1 else 1)


class Tiling(NamedTuple):
    """The columns of a block, its warps, and the blocks that share out the terms of a tile."""

    columns: int
    warps: int
    cluster: int


def plans(problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans of kernels/matmul/skinny.cu, fastest first."""
    fewest = min(problem.output.dims[-2:])
    require(fewest <= _MAX_ROWS, f"there are {fewest} rows or columns, and the kernel takes {_MAX_ROWS} at most")
    costs = SkinnyCosts.on(device.profile)
    # Each tile of the rows, or of the columns, loads the whole other factor. That often rules the kernel out.
    others = zip(problem.output.dims[-2:], (problem.weights, problem.src), strict=True)
    loads = min(ceil_div(lines, _MAX_TILE_ROWS) * other.size * other.dtype.itemsize for lines, other in others)
    yield Bound(costs.launch + costs.memory(loads * costs.cached))
    planner = _Planner(problem, device, aligned=True)
    yield Bound(costs.launch + costs.memory(max(planner.memory_bytes, planner.wide_loads * costs.cached)))
    yield from planner.plans()


class _Planner:
    """The planner of one problem. Unless `aligned`, its kernels load single elements."""

    def __init__(self, problem: MatmulProblem, device: DeviceInfo, aligned: bool) -> None:
        require_whole(problem)
        require(not problem.src_zero_point, "src has a zero point")
        product = as_product(problem)
        a, b = product.a.in_place(), product.b.in_place()
        self._problem, self._device, self._aligned, self._target = problem, device, aligned, product.target
        self._transposed = b.dims[1] < a.dims[1] and not problem.weights_zero_point
        self._narrow, self._wide = narrow, wide = (b, a) if self._transposed else (a, b)
        (_, rows, self._terms), columns = narrow.dims, wide.dims[1]
        require(rows <= _MAX_ROWS, f"there are {rows} rows, and the kernel takes {_MAX_ROWS} at most")
        strides = (stride * each.dtype.itemsize for each in (a, b) for stride in each.strides[1:])
        largest = max(self._terms, self._target.lines * rows * columns, *strides)
        require(largest < _MAX_INDEX, f"a size or a stride is {largest}, and the limit is {_MAX_INDEX}")

        is_exact = narrow.dtype in HALVES and (wide.dtype == narrow.dtype or wide.dtype.itemsize == 1)
        self._tensor_cores = is_exact and problem.accumulator == DataType.f32 and not problem.weights_zero_point
        self._row_groups = _GROUPS if self._tensor_cores else 1
        # On CUDA cores every lane holds all the rows, and twice over if it must widen them.
        heights = (
            (8, _MAX_TILE_ROWS) if self._tensor_cores else (1, 4, 8) if narrow.dtype == problem.accumulator else (1, 4)
        )
        self._tile_rows = next((height for height in heights if rows <= height), heights[-1])
        self._row_tiles = ceil_div(rows, self._tile_rows)
        if _lies_along_terms(wide):
            self._run = _VECTOR_BYTES // wide.dtype.itemsize
        else:
            self._run = 8 if self._tensor_cores else 4
        self._steps = ceil_div(self._terms, _GROUP_LANES * self._run)
        self._rows = Access.of(narrow, self._tile_rows // self._row_groups, self._run, aligned)
        tensors = a, b, self._target.tensor, *self._target.residuals
        self.memory_bytes = sum(each.size * each.dtype.itemsize for each in tensors)
        self.wide_loads = self._row_tiles * wide.size * wide.dtype.itemsize  # in bytes, from L2
        least = self._registers(self._columns(_GROUPS), 1)
        require(least <= _DATA_REGISTERS, f"these types and layouts need {least} registers; {_DATA_REGISTERS} fit")

    def plans(self) -> Iterator[Plan | Bound]:
        """Yield the few plans that the model finds fastest, each after its `Bound`."""
        costs = SkinnyCosts.on(self._device.profile)
        rated = [(costs.estimate(work), tiling, columns, depth) for tiling, columns, depth, work in self._options()]
        for estimate, tiling, columns, depth in sorted(rated, key=lambda each: each[0].microseconds)[:_MAX_VARIANTS]:
            yield Bound(estimate.microseconds)
            yield self._plan(tiling, columns, depth, estimate)

    def _columns(self, count: int) -> Access:
        return Access.of(self._wide, count // _GROUPS, self._run, self._aligned)

    def _registers(self, columns: Access, depth: int) -> int:
        """Count those of the loads and the sums, and on CUDA cores those of the values once they are widened."""
        loaded, words = depth * (self._rows.registers + columns.registers), self._target.accumulator.itemsize // 4
        if self._tensor_cores:
            return loaded + 4 * columns.lines
        widened = self._tile_rows * self._run * (self._narrow.dtype != self._target.accumulator)
        return loaded + words * (widened + (self._tile_rows + 1) * columns.lines)

    def _options(self) -> Iterator[tuple[Tiling, Access, int, Workload]]:
        """Yield, for each width of tile, the most warps that have work and run at once, with and without a cluster."""
        device, slots = self._device, self._device.sm_count * _SM_WARPS
        for count in (8, 16, 32, 64):
            columns = self._columns(count)
            if count > _GROUPS and (count >= 2 * self._wide.dims[1] or self._registers(columns, 1) > _DATA_REGISTERS):
                return
            tiles = self._tiles(count)
            storing = ceil_div(min(self._narrow.dims[1], self._tile_rows) * count, WARP)  # warps that have results
            room = _power_of_two_below(slots // tiles)
            warps = min(room, _power_of_two_below(2 * max(self._steps, storing) - 1), _SM_WARPS)
            tilings = [Tiling(count, warps, 1), Tiling(count, max(warps // 2, 1), 1)]
            cluster = min(min(room, _power_of_two_below(self._steps)) // _CLUSTER_WARPS, _MAX_CLUSTER)
            if cluster > 1 and device.allows_cluster(cluster):
                tilings.append(Tiling(count, _CLUSTER_WARPS, cluster))
            for tiling in dict.fromkeys(tilings):
                steps, depth = ceil_div(self._steps, tiling.warps * tiling.cluster), 1
                while depth < min(steps, _MAX_DEPTH) and self._registers(columns, 2 * depth) <= _DATA_REGISTERS:
                    depth *= 2
                yield tiling, columns, depth, self._workload(tiling, columns, depth)

    def _tiles(self, columns: int) -> int:
        return self._target.lines * self._row_tiles * ceil_div(self._wide.dims[1], columns)

    def _workload(self, tiling: Tiling, columns: Access, depth: int) -> Workload:
        narrow, wide, tiles = self._narrow, self._wide, self._tiles(tiling.columns)
        blocks, rows = ceil_div(tiles * tiling.cluster, self._device.sm_count), min(narrow.dims[1], self._tile_rows)
        for_each_element = 3.0 * (wide.dtype.itemsize < 4 and not (self._tensor_cores and wide.dtype == narrow.dtype))
        if not self._tensor_cores:
            slowdown = {DataType.f64: self._device.profile.f64_slowdown, DataType.s32: 2}
            for_each_element += self._tile_rows * slowdown.get(self._target.accumulator, 1)
        # Memory moves at least two sectors, however few of their bytes the tile has.
        column_bytes = max(tiling.columns * wide.dtype.itemsize, 0 if columns.along_terms else 64)
        sharers = blocks if self._row_tiles == narrow.dims[0] == 1 else 1  # that find the same rows in an SM's L1
        tile_bytes = self._terms * (column_bytes + rows * narrow.dtype.itemsize // sharers)
        return Workload(
            memory_bytes=self.memory_bytes,
            misses=min(2 * self.memory_bytes / self._device.profile.l2_bytes, 1),
            loaded_bytes=tiles * tile_bytes,
            sm_bytes=blocks * tile_bytes / tiling.cluster,
            waves=ceil_div(blocks * tiling.warps, _SM_WARPS),
            rounds=ceil_div(self._steps, tiling.warps * tiling.cluster * depth),
            steps=blocks * self._steps / tiling.cluster,
            requests=self._rows.requests(self._row_groups) + columns.requests(_GROUPS),
            operations=columns.lines * self._run * for_each_element + 5 * (self._rows.loads + columns.loads),
            passes=ceil_div(rows * tiling.columns, WARP * tiling.warps),
            warps=tiling.warps,
            cluster=tiling.cluster,
        )

    def _launch(self, tiling: Tiling, columns: Access, depth: int) -> KernelLaunch:
        problem, zero_point = self._problem, self._problem.weights_zero_point
        centring = step("sub", merged(zero_point, [(len(zero_point.dims) - 1,)])) if zero_point else IDENTITY
        centre = lower(centring, problem.math, "centre_wide")
        operands = self._target.expression.operands
        bias = next((each for each in operands if each.strides[1] == 1 and not each.blocks), None)
        config: dict[str, Constant] = {
            "threads": WARP * tiling.warps,
            "occupancy": _SM_WARPS // tiling.warps,
            "cluster": tiling.cluster,
            "tensor_cores": self._tensor_cores,
            "tile_rows": self._tile_rows,
            "tile_columns": tiling.columns,
            "run": self._run,
            "depth": depth,
            "transposed": self._transposed,
            "centres": bool(zero_point),
            "bias_bytes": bias.dtype.itemsize if bias else 0,
        }
        params = {
            "terms": fields.s32(self._terms),
            "row_tiles": fields.divisor(self._row_tiles, 32),
            "column_tiles": fields.divisor(ceil_div(self._wide.dims[1], tiling.columns), 32),
            "bias": fields.pointer(bias.name if bias else None, "u8"),
            **centre.params,
        }
        for name, access in (("narrow", self._rows), ("wide", columns)):
            config[name.title()] = access.matrices.dtype
            config[f"{name}_along_terms"] = access.along_terms
            config[f"{name}_width"] = access.width
            params[name] = access.field
        blocks = self._tiles(tiling.columns) * tiling.cluster
        shared_bytes = tiling.warps * self._tile_rows * (tiling.columns + 1) * problem.accumulator.itemsize
        epilogue = direct_epilogue(self._target, 1)
        launch = epilogue.launch("matmul/skinny.cu", config, params, blocks, ("matmul/matrices.cuh",), shared_bytes)
        return replace(launch, functions=(*launch.functions, centre.function))

    def _plan(self, tiling: Tiling, columns: Access, depth: int, estimate: Estimate) -> Plan:
        in_cluster = tiling.cluster > 1
        return Plan(
            f"warps stream {self._wide.name} through registers, {columns.width * self._wide.dtype.itemsize} bytes at a "
            f"time, for tiles of {self._tile_rows} by {tiling.columns} on {'tensor' if self._tensor_cores else 'CUDA'} "
            f"cores. Each sum is split over {tiling.warps} warps{f' of {tiling.cluster} blocks' * in_cluster}.",
            lambda: (self._launch(tiling, columns, depth),),
            f"{self._tile_rows}x{tiling.columns}w{tiling.warps}" + f"-cluster{tiling.cluster}" * in_cluster,
            fallback=deferred(partial(_unaligned_plan, self._problem, self._device)) if self._aligned else None,
            microseconds=estimate.microseconds,
            estimates=(estimate,),
        )


def _unaligned_plan(problem: MatmulProblem, device: DeviceInfo) -> Plan:
    try:
        return next(plan for plan in _Planner(problem, device, aligned=False).plans() if isinstance(plan, Plan))
    except Unsupported:
        return next(direct.plans(problem, device))


def _lies_along_terms(matrices: Tensor) -> bool:
    """Return whether neighbouring terms lie closer together than neighbouring lines."""
    _, line, term = matrices.strides
    return not line or 0 < term <= line


def _power_of_two_below(number: int) -> int:
    """Return the largest that is not above `number`, or 1."""
    return 1 << max(number, 1).bit_length() - 1
