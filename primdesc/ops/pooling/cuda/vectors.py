"""The planner of kernels/pooling/vectors.cu: a thread for each patch of a vector of channels."""

import math
from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ir.implementation import require
from primdesc.ops.pooling.cuda.patches import Patch, require_small_window
from primdesc.ops.pooling.cuda.views import MAX_COUNT, adjacent_channels, dhw_divisors, tensors, view, widest_lanes
from primdesc.ops.pooling.problem import PoolingProblem

# Measured on an H200, as are the shapes of patches.
_THREADS = 128
_GROUP_BYTES = 128  # a block takes so little of each pixel that it holds many neighbouring pixels


def plans(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each shape of patch, best first."""
    require_small_window(pool)
    inner = adjacent_channels(*tensors(pool))
    lanes = widest_lanes(pool, *(view(tensor, inner) for tensor in tensors(pool)))
    shapes = _best_shape(pool, lanes), (1, 1), (2, 1)
    unaligned = _plan(Patch.of(pool, *_best_shape(pool, 1)), device, inner, 1, None) if lanes > 1 else None
    for patch in dict.fromkeys(Patch.of(pool, *shape) for shape in shapes):
        yield _plan(patch, device, inner, lanes, unaligned)


def _best_shape(pool: PoolingProblem, lanes: int) -> tuple[int, int]:
    """Return the rows and columns of windows in a patch. More pay where windows overlap, or where lanes are few."""
    stride, extent = pool.window.strides[1], pool.window.extents[1]
    is_narrow = lanes * pool.math.itemsize <= 8
    if stride == 1 and extent > 1:
        return 4, (2 if is_narrow else 1)
    if is_narrow:
        return 4, 1
    return (2 if extent > stride and not pool.backward else 1), 1


def _blocks_per_sm(patch: Patch) -> int:
    """Return the highest occupancy that leaves a thread the registers that it needs."""
    is_plain = not patch.pool.expression and patch.pool.src.dtype.itemsize > 1 and all(patch.unrolled)
    return 6 if is_plain and patch.loads <= 15 and patch.outputs <= 4 else 4


def _plan(patch: Patch, device: DeviceInfo, inner: int, lanes: int, fallback: Plan | None) -> Plan:
    pool, itemsize = patch.pool, patch.pool.src.dtype.itemsize
    group = math.gcd(inner, _GROUP_BYTES // itemsize)
    if group * itemsize >= _GROUP_BYTES // 2 and not any(tensor.blocks for tensor in tensors(pool)):
        inner = group
    views = [view(tensor, inner) for tensor in tensors(pool)]
    count = pool.src.dims[0] * pool.src.dims[1] // lanes * math.prod(patch.counts)
    require(count < 2**31 - _THREADS, f"there are {count} patches; expected under 2**31")
    steps = [max(axis.span, axis.outputs) for axis in patch.axes]
    farthest = max(sum(map(math.prod, zip(steps, v.strides, strict=True))) for v in views)
    require(farthest < 2 * MAX_COUNT, f"a patch spans {farthest} elements of a tensor; expected under 2**31")
    per_sm = _blocks_per_sm(patch)
    config: dict[str, Constant] = {"threads": _THREADS, "blocks_per_sm": per_sm, "lanes": lanes, "staged": False}
    params = {
        **{name: v.field(lanes) for name, v in zip(("input", "output", "workspace"), views, strict=True)},
        "count": fields.s32(count),
        "vectors": fields.divisor(inner // lanes, 32),
        "patches": dhw_divisors(patch.counts),
        "groups": fields.divisor(views[0].groups, 32),
    }
    launch = patch.launch("pooling/vectors.cu", device, config, params, ceil_div(count, _THREADS))
    summary = f"a thread computes {patch.name} positions of {lanes} channels, straight from global memory."
    return Plan(summary, (launch,), patch.name, fallback=fallback)
