"""The fused kernel on mma.sync."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.ops.attention.cuda import fused, views
from primdesc.ops.attention.problem import AttentionProblem

_WARPS = 4
_BLOCKS_PER_SM = 2  # as many as the registers allow


def plans(problem: AttentionProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plans of kernels/attention/mma.cu, best guess first."""
    staged = fused.restated(problem, views.is_plain, device)
    problem = staged.problem
    # With two slabs a warp reads half as much shared memory for each product, but there are half as many tiles.
    choices = [1, 2] if max(fused.tile_widths(problem)) <= 128 and problem.query.dims[3] > 64 else [1]
    if _schedule(problem, device, choices[-1]).tiles >= _BLOCKS_PER_SM * device.sm_count:
        choices.reverse()
    for slabs in choices:
        schedule = replace(_schedule(problem, device, slabs), slots=_BLOCKS_PER_SM * device.sm_count)
        yield staged.around(_plan(schedule, is_aligned=True).but(fallback=unaligned(problem, device)))


def unaligned(problem: AttentionProblem, device: DeviceInfo) -> Plan:
    """Return the fallback of a restated problem, which takes any address and needs no scratchpad."""
    return deferred(partial(_plan, _schedule(problem, device, 1), is_aligned=False))


def _schedule(problem: AttentionProblem, device: DeviceInfo, slabs: int) -> fused.Schedule:
    keys = 64 if slabs * max(fused.tile_widths(problem)) <= 128 else 32
    return fused.Schedule(problem, device, 16 * _WARPS * slabs, keys)


def _plan(schedule: fused.Schedule, is_aligned: bool) -> Plan:
    launch = partial(_launch, schedule, is_aligned)
    return schedule.plan("a fused kernel on mma.sync", f"{schedule.rows}x{schedule.keys}", launch, is_aligned)


def _launch(schedule: fused.Schedule, is_aligned: bool) -> KernelLaunch:
    problem, (width, value_width) = schedule.problem, fused.tile_widths(schedule.problem)
    factors = {name: getattr(problem, name) for name in views.FACTORS}
    loads_vectors = is_aligned and all(views.has_whole_pieces(tensor, 8, 16) for tensor in factors.values())
    config: dict[str, Constant] = {
        "threads": _WARPS * WARP,
        "slabs": schedule.rows // (16 * _WARPS),
        "loads_vectors": loads_vectors,
    }
    params = {name: fields.tensor(tensor, 16 if loads_vectors else 1) for name, tensor in factors.items()}
    params["width"] = fields.s32(problem.query.dims[-1])
    shared_bytes = 2 * ((schedule.rows + schedule.keys) * (width + 8) + schedule.keys * (value_width + 8))
    return KernelLaunch("attention/mma.cu", config, params, schedule.grid.blocks, shared_bytes=shared_bytes)
