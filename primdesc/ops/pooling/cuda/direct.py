"""The implementation cuda:direct, which follows the definition and takes every pooling."""

import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.pooling.cuda.views import HEADERS, reduction_config, tensors
from primdesc.ops.pooling.problem import PoolingProblem

_THREADS_PER_SM, _MIN_PARTS = 2048, 8  # windows are cut into parts until the GPU has so many threads
_PARTS_ORDER = (5, 0, 2, 3, 4, 1)  # slowest first: channels last, and one such tensor for each part


def plans(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan with one thread for each output element, after one for each part if windows are cut."""
    cuts = _cuts(pool, device)
    parts = math.prod(cuts)
    dims = (*pool.dst.dims, parts)
    strides = dense_strides(dims, _PARTS_ORDER)
    partials = Tensor("partial results", pool.math if pool.algorithm == "max" else DataType.f64, dims, dims, strides)
    winners = replace(partials, name="partial winners", dtype=DataType.s32)
    temporaries = {t.name: t.size * t.dtype.itemsize for t in (partials, winners) if parts > 1}

    def launches(output: Tensor, writes_parts: bool) -> tuple[KernelLaunch, ...]:
        passes = {"writes_parts": writes_parts, "reads_parts": parts > 1 and not writes_parts}
        config: dict[str, Constant] = {**reduction_config(pool), "Math": pool.math, **passes}
        params = {
            "walk": fields.walk(output),
            "window": fields.window(pool.window, pool.src, pool.dst),
            "src": fields.tensor(pool.src),
            "dst": fields.tensor(pool.dst),
            "workspace": fields.tensor(tensors(pool)[2]),
            "lowest": fields.number(pool.lowest, pool.math),
            "parts": fields.dhw(cuts),
            "partials": fields.tensor(partials)._replace(argument=partials.name if temporaries else None),
            "winners": fields.tensor(winners)._replace(argument=winners.name if temporaries else None),
        }
        expressions = (lower(pool.expression, pool.math),)
        return launch("pooling/direct.cu", device, output.padded_size, config, params, HEADERS, expressions)

    first = launches(partials, writes_parts=True) if parts > 1 else ()
    last = launches(pool.output.pick((0, 1, 2, 3, 4, None)), writes_parts=False)
    work = f"of {parts} parts of a window" if parts > 1 else "output element"
    yield Plan(f"one thread for each {work}.", first + last, temporaries=temporaries)


def _cuts(pool: PoolingProblem, device: DeviceInfo) -> Ints:
    """Return the parts of a window along D, H and W. An axis is cut only once those before it are in single taps."""
    taps = list(map(min, pool.window.kernel, pool.src.dims[2:]))
    parts = min(math.isqrt(math.prod(taps)), device.sm_count * _THREADS_PER_SM // max(pool.dst.size, 1))
    if pool.backward or parts < _MIN_PARTS or not pool.dst.size:
        return 1, 1, 1
    return tuple(min(ceil_div(parts, math.prod(taps[:axis])), taps[axis]) for axis in range(3))
