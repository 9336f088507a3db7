"""The implementation cuda:direct, which follows the definition and takes every pooling."""

import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ir.tensor import Tensor
from primdesc.ops.pooling.cuda.views import tensors
from primdesc.ops.pooling.problem import PoolingProblem

_THREADS_PER_SM, _MIN_PARTS = 2048, 8  # windows are cut into parts until the GPU has so many threads
_PARTS_ORDER = (1, 4, 3, 2, 0, 5)  # innermost first: channels last, and one such tensor for each part
_HEADERS = ("pooling/definition.cuh",)


def plans(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan with one thread for each output element."""
    config: dict[str, Constant] = {
        "Math": pool.math,
        "algorithm": f"Pooling::{pool.algorithm}",
        "has_workspace": pool.workspace is not None,
    }
    params = {
        "walk": fields.walk(pool.output),
        "window": fields.window(pool.window, pool.src, pool.dst),
        "src": fields.tensor(pool.src),
        "dst": fields.tensor(pool.dst),
        "workspace": fields.tensor(tensors(pool)[2]),
        "lowest": fields.number(pool.lowest, pool.math),
    }
    path = "pooling/direct_backward.cu" if pool.backward else "pooling/direct_forward.cu"
    expressions = (lower(pool.expression, pool.math),)
    plan, parts = _window_parts(pool, device)
    config, params = config | {"has_parts": bool(parts)}, params | parts
    launches = launch(path, device, pool.output.padded_size, config, params, _HEADERS, expressions)
    yield plan.then(Plan("", launches))


def _window_parts(pool: PoolingProblem, device: DeviceInfo) -> tuple[Plan, dict[str, Field]]:
    """Plan kernels/pooling/direct_parts.cu if windows are large and few, and return the params of its results too."""
    taps = math.prod(map(min, pool.window.kernel, pool.src.dims[2:]))
    parts = min(math.isqrt(taps), device.sm_count * _THREADS_PER_SM // max(pool.dst.size, 1))
    if pool.backward or parts < _MIN_PARTS or not pool.dst.size:
        return Plan("one thread for each output element.", ()), {}
    dims = (*pool.dst.dims, parts)
    strides = tuple(math.prod(dims[inner] for inner in _PARTS_ORDER[: _PARTS_ORDER.index(axis)]) for axis in range(6))
    partials = Tensor("partial results", pool.math if pool.algorithm == "max" else DataType.f64, dims, dims, strides)
    winners = replace(partials, name="partial winners", dtype=DataType.s32)
    results = {"partials": fields.tensor(partials), "winners": fields.tensor(winners), "parts": fields.s32(parts)}
    config: dict[str, Constant] = {"Partial": partials.dtype, "algorithm": f"Pooling::{pool.algorithm}"}
    params = {
        "walk": fields.walk(partials),
        "window": fields.window(pool.window, pool.src, pool.dst),
        "src": fields.tensor(pool.src),
        **results,
    }
    launches = launch("pooling/direct_parts.cu", device, partials.size, config, params, _HEADERS)
    temporaries = {tensor.name: tensor.size * tensor.dtype.itemsize for tensor in (partials, winners)}
    return Plan(f"one thread for each of {parts} parts of a window.", launches, temporaries=temporaries), results
