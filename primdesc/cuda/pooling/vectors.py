"""The planner of kernels/pooling/vectors.cu: a thread for each patch of a vector of channels."""

import math
from collections.abc import Iterator

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Constant, Plan
from primdesc.cuda.pooling.patches import Patch, require_small_window, tensors
from primdesc.cuda.pooling.views import MAX_COUNT, adjacent_channels, dhw_divisors, view, widest_lanes
from primdesc.problems import PoolingProblem


def plans(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """A plan for each shape of patch, best first."""
    require_small_window(pool)
    inner = adjacent_channels(*tensors(pool))
    lanes = widest_lanes(pool, *(view(tensor, inner) for tensor in tensors(pool)))
    yield _plan(Patch.of(pool, 2, 1), device, inner, lanes, 256, 2, 16)


def _plan(patch: Patch, device: DeviceInfo, inner: int, lanes: int, threads: int, per_sm: int, most: int) -> Plan:
    pool = patch.pool
    fallback = _plan(patch, device, inner, 1, threads, per_sm, 999) if lanes > 1 else None
    if not any(tensor.blocks for tensor in tensors(pool)):
        inner = next((n * lanes for n in range(most, most // 2 - 1, -4) if inner % (n * lanes) == 0), inner)
    views = [view(tensor, inner) for tensor in tensors(pool)]
    count = pool.src.dims[0] * pool.src.dims[1] // lanes * math.prod(patch.counts)
    require(count < 2**31 - threads, f"there are {count} patches; expected under 2**31")
    steps = [max(axis.span, axis.outputs) for axis in patch.axes]
    farthest = max(sum(map(math.prod, zip(steps, v.strides, strict=True))) for v in views)
    require(farthest < 2 * MAX_COUNT, f"a patch spans {farthest} elements of a tensor; expected under 2**31")
    config: dict[str, Constant] = {"threads": threads, "blocks_per_sm": per_sm, "lanes": lanes, "staged": False}
    params = {
        **{name: v.field(lanes) for name, v in zip(("input", "output", "workspace"), views, strict=True)},
        "count": fields.s32(count),
        "vectors": fields.divisor(inner // lanes, 32),
        "patches": dhw_divisors(patch.counts),
        "groups": fields.divisor(views[0].groups, 32),
    }
    launch = patch.launch("pooling/vectors.cu", device, config, params, -(-count // threads))
    summary = f"a thread computes {patch.name} positions of {lanes} channels, straight from global memory."
    return Plan(summary, (launch,), f"{patch.name}_{threads}_{most}", fallback=fallback)
