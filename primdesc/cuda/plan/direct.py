"""Planners for the direct kernels, which follow the definitions and take every valid problem."""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import Chain, chain
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.tensor import ConvProblem, PoolingProblem, ReorderProblem, SoftmaxProblem, Step, Tensor

_THREADS = 256
_WARP = 32
_BLOCKS_PER_SM = 64  # enough to even out the tail; beyond that, threads loop
_THREADS_PER_SM, _MIN_PARTS = 2048, 8  # windows are cut into parts until the GPU has so many threads
_PARTS_ORDER = (1, 4, 3, 2, 0, 5)  # innermost first: channels last, and one such tensor for each part
_POOLING_HEADERS = ("pooling/divisor.cuh",)


def launch(
    path: str,
    device: DeviceInfo,
    threads: int,
    config: Mapping[str, Constant],
    params: Mapping[str, Field],
    headers: tuple[str, ...] = (),
    chains: tuple[Chain, ...] = (),
) -> tuple[KernelLaunch, ...]:
    """The launch that has work for `threads` threads, or none if there is no work."""
    blocks = min(-(-threads // _THREADS), device.sm_count * _BLOCKS_PER_SM)
    members = {**params, **{name: member for c in chains for name, member in c.params.items()}}
    functions = tuple(c.function for c in chains)
    return (KernelLaunch(path, {"threads": _THREADS, **config}, members, blocks, headers, functions),) * bool(blocks)


def _padded_size(tensor: Tensor) -> int:
    return math.prod(tensor.padded_dims)


def convolution(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One thread for each output element, or backward, one warp for each weight."""
    config: dict[str, Constant] = {"Math": conv.math, "border": f"Border::{conv.border}"}
    params = {
        "walk": fields.walk(conv.output),
        "window": fields.window(conv.window, conv.src, conv.dst),
        "filter": fields.conv_filter(conv),
        "weights": fields.tensor(conv.weights),
    }
    outputs, headers = _padded_size(conv.output), ("conv/filter.cuh",)
    if conv.direction == "backward_weights":
        pixels = fields.walk(conv.dst, without=1, padding=False)
        params |= {"src": fields.tensor(conv.src), "dst": fields.tensor(conv.dst), "pixels": pixels}
        launches = launch("conv/direct_weights.cu", device, outputs * _WARP, config, params, headers)
        yield Plan("one warp for each weight, on CUDA cores.", launches + bias_gradient(conv, device))
        return
    config |= {"Accumulator": conv.accumulator, "backward": conv.direction == "backward_data"}
    params |= {"input": fields.tensor(conv.input), "output": fields.tensor(conv.output)}
    on_input = [Step("sub", conv.input_zero_point)] if conv.input_zero_point else []
    chains = chain(on_input, conv.math, "input_steps"), chain(conv.steps, conv.math)
    launches = launch("conv/direct.cu", device, outputs, config, params, headers, chains)
    yield Plan("one thread for each output element, on CUDA cores.", launches)


def bias_gradient(conv: ConvProblem, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    """One warp for each channel of diff_bias, if there is one."""
    if conv.diff_bias is None or conv.bias_source is None:
        return ()
    params = {
        "walk": fields.walk(conv.diff_bias),
        "pixels": fields.walk(conv.bias_source, without=1, padding=False),
        "diff_dst": fields.tensor(conv.bias_source),
        "diff_bias": fields.tensor(conv.diff_bias),
    }
    config = {"Math": DataType.f64}  # so that the sum is rounded once
    return launch("conv/direct_bias.cu", device, _padded_size(conv.diff_bias) * _WARP, config, params)


def pooling(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One thread for each output element."""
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
        "workspace": fields.tensor(pool.workspace or replace(pool.dst, dtype=DataType.u8)),  # a stand-in is not used
        "lowest": fields.number(pool.lowest, pool.math),
    }
    path = "pooling/direct_backward.cu" if pool.backward else "pooling/direct_forward.cu"
    chains = (chain(pool.steps, pool.math),)
    plan, parts = _window_parts(pool, device)
    config, params = config | {"has_parts": bool(parts)}, params | parts
    launches = launch(path, device, _padded_size(pool.output), config, params, _POOLING_HEADERS, chains)
    yield plan.then(Plan("", launches))


def _window_parts(pool: PoolingProblem, device: DeviceInfo) -> tuple[Plan, dict[str, Field]]:
    """The pass of kernels/pooling/direct_parts.cu if windows are large and few, and the params of its results."""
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
    launches = launch("pooling/direct_parts.cu", device, partials.size, config, params, _POOLING_HEADERS)
    temporaries = {tensor.name: tensor.size * tensor.dtype.itemsize for tensor in (partials, winners)}
    return Plan(f"one thread for each of {parts} parts of a window.", launches, temporaries=temporaries), results


def softmax(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One warp for each row."""
    output, axis = problem.output, problem.axis
    config: dict[str, Constant] = {"Math": problem.math, "rank": len(output.dims), "axis": axis, "log": problem.log}
    params = {
        "rows": fields.walk(output, without=axis),
        "length": fields.s64(output.dims[axis]),
        "padded_length": fields.s64(output.padded_dims[axis]),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(output),
    }
    if problem.forward_dst:
        params["forward_dst"] = fields.tensor(problem.forward_dst)
    path = "softmax/direct_backward.cu" if problem.forward_dst else "softmax/direct_forward.cu"
    rows = _padded_size(output) // max(output.padded_dims[axis], 1)
    launches = launch(path, device, rows * _WARP, config, params, chains=(chain(problem.steps, problem.math),))
    yield Plan("one warp for each row.", launches)


def reorder(problem: ReorderProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One thread for each output element."""
    remap = problem.spatial_remap or ()
    config: dict[str, Constant] = {
        "Math": problem.math,
        "rank": len(problem.output.dims),
        "remaps": bool(remap),
        "keeps_bits": not problem.steps and problem.input.dtype == problem.output.dtype,
    }
    params = {
        "walk": fields.walk(problem.output),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(problem.output),
        "remap": fields.pointer("remap", "s64")._replace(argument="remap" if remap else None),
    }
    on_input, on_output = problem.steps[: problem.input_steps], problem.steps[problem.input_steps :]
    chains = chain(on_input, problem.math, "input_steps"), chain(on_output, problem.math)
    launches = launch("map/direct.cu", device, _padded_size(problem.output), config, params, chains=chains)
    constants = {"remap": struct.pack(f"{len(remap)}q", *remap)} if remap else {}
    yield Plan("one thread for each output element.", launches, constants=constants)
