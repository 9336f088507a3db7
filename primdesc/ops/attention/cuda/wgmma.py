"""The fused kernel on Hopper, and the choice of its tiles."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.gemm.wgmma_instruction import wgmma_function
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.plan.tensor_map import MAX_STRIDE_BYTES, ROW_BYTES, TiledMap, in_place
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.attention.cuda import fused, mma, views
from primdesc.ops.attention.problem import AttentionProblem

_GROUP_ROWS = 64  # the queries of a consumer warpgroup
_SLICE = 64  # the columns of a box
_MAP_AXES: list[Ints] = [(4,), (3,), (2,), (1,), (0,)]
_BARRIER_BYTES = 256
_MAX_STAGES = 4
_MAX_KEYS, _USUAL_KEYS = 208, 128  # of a step. The second keeps the diagonal of `causal` to one step
_MASK_REGISTERS = 8  # for the addresses of a mask
_STEP_COST, _TILE_COST = 24, 48  # what a step and a tile cost beyond their keys, in keys
_LATE_QUERY_COST = 32  # what a tile costs more where there is no room to load its queries ahead
_NARROW_WIDTHS = 128  # of query and value together, up to which a third consumer pays
_PINGPONG_WIDTHS = 384  # and up to which taking turns does


class _Block(NamedTuple):
    """The facts of a block with some number of consumer warpgroups."""

    consumer_registers: int
    producer_registers: int
    tile_registers: int  # those of a consumer that scores, weights and sums may take with no spill
    time: float  # for one key, relative to other blocks


_BLOCKS = {1: _Block(255, 255, 208, 1.4), 2: _Block(240, 24, 200, 2.0), 3: _Block(160, 32, 128, 2.53)}


def plans(problem: AttentionProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plans of kernels/attention/wgmma.cu, best guess first."""
    require(device.sm == 90, f"wgmma needs sm_90, and the device is sm_{device.sm}")
    staged = fused.restated(problem, _suits_tma, device)
    schedules = sorted(_schedules(staged.problem, device), key=_time)
    fallback = mma.unaligned(staged.problem, device)
    for schedule in schedules:
        yield staged.around(_plan(schedule).but(fallback=fallback))


def _suits_tma(tensor: Tensor) -> bool:
    """Return whether TMA can read a factor where it lies. Its rows may not repeat, but the kernel lets its heads."""
    has_own_rows = tensor.strides[-2] > 0 or tensor.dims[-2] == 1
    return views.has_aligned_rows(tensor) and has_own_rows and 2 * max(tensor.strides) < MAX_STRIDE_BYTES


def _schedules(problem: AttentionProblem, device: DeviceInfo) -> Iterator[fused.Schedule]:
    """Yield the plausible tiles. The keys go in equal steps, so that the last one wastes little."""
    queries, keys = problem.query.dims[3], problem.key.dims[3]
    for consumers, block in _BLOCKS.items():
        rows = consumers * _GROUP_ROWS
        if consumers == 3 and sum(fused.tile_widths(problem)) > _NARROW_WIDTHS:
            continue
        # A key takes half a register for its score, and a quarter for its weight.
        spare = block.tile_registers - fused.tile_widths(problem)[1] // 2 - _MASK_REGISTERS * bool(problem.mask)
        most = int(spare / (3 / 4 + fused.mask_registers(problem))) // 16 * 16
        most = min(most, _USUAL_KEYS if problem.causal or consumers == 1 else _MAX_KEYS)
        while most > 0 and _shared_bytes(problem, rows, most, 1, 2) > device.shared_bytes:
            most -= 16
        if most < 48 or rows - _GROUP_ROWS >= queries:
            continue
        limits = {most, min(most, _USUAL_KEYS)} if consumers == 2 and not problem.causal else {most}
        for step in sorted({round_up(ceil_div(keys, ceil_div(keys, limit)), 16) for limit in limits}):
            schedule = fused.Schedule(problem, device, rows, step, device.sm_count, is_persistent=True)
            # A lone consumer overlaps nothing, so it pays only where two would leave rows or SMs idle.
            if consumers > 1 or queries <= _GROUP_ROWS or schedule.tiles <= 3 * device.sm_count:
                yield schedule


def _time(schedule: fused.Schedule) -> float:
    """Return a figure by which the schedules of one problem can be ranked."""
    problem, block = schedule.problem, _BLOCKS[schedule.rows // _GROUP_ROWS]
    waves: float = ceil_div(schedule.tiles, schedule.device.sm_count)
    steps: float = ceil_div(schedule.splits.keys, schedule.keys)
    if problem.causal and waves > 1:  # long tiles and short ones even out
        waves = schedule.tiles / schedule.device.sm_count
        steps = min(steps, ((schedule.row_tiles + 1) * schedule.rows / schedule.keys) / 2)
    tile_cost = _TILE_COST + _LATE_QUERY_COST * (_stages(schedule)[0] == 1)
    return waves * (steps * (schedule.keys + _STEP_COST) + tile_cost) * block.time


def _shared_bytes(problem: AttentionProblem, rows: int, keys: int, query_stages: int, stages: int) -> int:
    row_bytes, value_row_bytes = (ceil_div(width, _SLICE) * ROW_BYTES for width in fused.tile_widths(problem))
    return query_stages * rows * row_bytes + stages * keys * (row_bytes + value_row_bytes) + _BARRIER_BYTES


def _stages(schedule: fused.Schedule) -> tuple[int, int]:
    """Return the stages of the queries, and those of the keys and values: as many as fit, and as many as each other."""
    choices = [(max(stages - fewer, 1), stages) for stages in range(_MAX_STAGES, 1, -1) for fewer in (0, 1)]
    sizes = schedule.problem, schedule.rows, schedule.keys
    return next(choice for choice in choices if _shared_bytes(*sizes, *choice) <= schedule.device.shared_bytes)


def _plan(schedule: fused.Schedule) -> Plan:
    pingpong = schedule.rows > _GROUP_ROWS and sum(fused.tile_widths(schedule.problem)) <= _PINGPONG_WIDTHS
    variant = f"{schedule.rows}x{schedule.keys}{'p' * pingpong}"
    return schedule.plan("a fused kernel on wgmma", variant, partial(_launch, schedule, pingpong))


def _launch(schedule: fused.Schedule, pingpong: bool) -> KernelLaunch:
    problem, consumers, (query_stages, stages) = schedule.problem, schedule.rows // _GROUP_ROWS, _stages(schedule)
    shared_bytes = _shared_bytes(problem, schedule.rows, schedule.keys, query_stages, stages)
    config: dict[str, Constant] = {
        "threads": 128 * (consumers + 1),
        "consumers": consumers,
        "pingpong": pingpong,
        "consumer_registers": _BLOCKS[consumers].consumer_registers,
        "producer_registers": _BLOCKS[consumers].producer_registers,
        "query_stages": query_stages,
        "stages": stages,
        "shared_bytes": shared_bytes,
    }
    params = {}
    for name in views.FACTORS:
        operand = in_place(views.without_repeats(getattr(problem, name)), _MAP_AXES)
        assert operand
        box = _SLICE, schedule.rows if name == "query" else schedule.keys, 1, 1, 1
        params[f"{name}_map"] = fields.tensor_map(TiledMap(*operand.map_fields, box))
    params |= {name: fields.tensor(getattr(problem, name)) for name in views.FACTORS}
    types, value_width = (problem.query.dtype, problem.query.dtype), fused.tile_widths(problem)[1]
    instructions = (
        wgmma_function(*types, schedule.keys, name="multiply_keys", adds=False),
        wgmma_function(*types, schedule.keys, name="add_keys"),
        wgmma_function(*types, value_width, (False, True), name="add_values", a_in_registers=True),
    )
    blocks = schedule.grid.blocks
    return KernelLaunch("attention/wgmma.cu", config, params, blocks, ("ptx/tma.cuh",), instructions, shared_bytes)
