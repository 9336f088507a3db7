"""The time of a `NetworkDesc` as a whole, and of each of its partitions alone."""

import functools
import math
from dataclasses import replace
from typing import Any

import primdesc as dnn
from primdesc.base.values import as_instance
from primdesc.bench import floor
from primdesc.bench.descriptors import describe
from primdesc.bench.lists import read_problems
from primdesc.bench.networks.operands import network_operands, partition_operands
from primdesc.bench.networks.result import NetworkResult
from primdesc.bench.networks.sources import Loaded
from primdesc.cases.settings import Settings
from primdesc.core.compiling import compile_kernels
from primdesc.core.timing import (
    MAX_ROTATIONS,
    ROTATION_L2_SIZES,
    Recording,
    microseconds,
    record,
    time_descriptor,
    timing_stream,
)
from primdesc.network.explain import Row, row_of
from primdesc.network.partition import Partition

_MOST_MEMORIES = 128  # of one partition, over all its rotations. The work on all weights has hundreds of arguments
_REPLAYS, _WHOLE_REPLAYS = 3, 7


def time_network(desc: dnn.NetworkDesc, /, **inputs: Any) -> NetworkResult:
    """Time a network as a whole and kernel by kernel. The result prints as a table.

    The whole runs on `inputs`, as `execute` takes them, and on random values for those that are left out.
    """
    as_instance(desc, "desc", dnn.NetworkDesc)
    return NetworkResult(time_us=time_whole(desc, **inputs), partitions=time_partitions(desc))


def time_networks(loaded: Loaded) -> NetworkResult:
    """Time all the networks of a model as one."""
    rows = [row for desc in loaded.descs for row in time_partitions(desc)]
    whole = sum(map(time_whole, loaded.descs))
    return NetworkResult(name=loaded.title, time_us=whole, partitions=rows, stay=loaded.stay)


def time_whole(desc: dnn.NetworkDesc, /, **inputs: Any) -> float:
    """Return the microseconds of one call. On a GPU that is one launch of the network's own CUDA graph."""
    stream = timing_stream(desc.engine)
    call = dnn.Primitive(desc).bind(**network_operands(stream, desc, inputs))
    desc.engine.backend.synchronize()  # another stream may still be writing the given inputs
    return microseconds(stream, Recording(lambda: call(stream)), _WHOLE_REPLAYS)


def time_partitions(desc: dnn.NetworkDesc) -> list[Row]:
    """Return each partition with its time alone and its floor. A layer that repeats is timed once."""
    compile_kernels([desc])
    times: dict[dnn.PrimitiveDesc, dict[str, Any]] = {}
    for partition in desc.partitions:
        if partition.desc not in times:
            times[partition.desc] = {"time_us": _time_alone(partition), "floor_us": _floor_of(partition.desc)}
    return [replace(row_of(partition), **times[partition.desc]) for partition in desc.partitions]


def _time_alone(partition: Partition) -> float:
    desc, count = partition.desc, 1
    stream = timing_stream(desc.engine)
    if desc.engine.kind == "gpu":  # enough sets of arguments that a call does not find its own in L2
        device: Any = desc.engine.backend.device
        wanted = math.ceil(ROTATION_L2_SIZES * device.profile.l2_bytes / max(desc.query("bytes"), 1))
        count = max(min(wanted, MAX_ROTATIONS, _MOST_MEMORIES // len(desc.arguments)), 1)
    recording = record(stream, desc, [partition_operands(stream, partition) for _ in range(count)])
    return microseconds(stream, recording, _REPLAYS)


def _floor_of(desc: dnn.PrimitiveDesc) -> float:
    """Return the time of a partition's bytes at the speed of a copy, or of its products at that of a large matmul."""
    factor = desc.arguments.get("weights") or desc.arguments.get("key")
    has_products = factor is not None and not (factor.dtype.is_integral or factor.dtype.is_fp8)
    rate = _matmul_rate(desc.engine, factor.dtype, desc.attr.fpmath) if factor and has_products else None
    return floor.Rates(_copy_rate(desc.engine), rate).floor_microseconds(_bytes_needed(desc), desc.query("flops"))


def _bytes_needed(desc: dnn.PrimitiveDesc) -> int:
    """Return the bytes of the arguments, less the part of src that indices or the strides of a window pass over."""
    src, dst, weights = (desc.arg_desc(name).dims for name in ("src", "dst", "weights"))
    read = math.prod(src)
    if "indices" in desc.arguments:
        read = math.prod(dst)
    elif desc.geometry and weights:
        read = math.prod(src[:2]) * math.prod(dst[2:]) * math.prod(weights[2 - len(src) :])
    unread = max(math.prod(src) - read, 0)
    return int(desc.query("bytes") - (unread and unread * desc.src_desc.dtype.itemsize))


@functools.cache
def _copy_rate(engine: dnn.Engine) -> float:
    return floor.copy_rate(timing_stream(engine))


@functools.cache
def _matmul_rate(engine: dnn.Engine, dtype: dnn.DataType, fpmath: str) -> float | None:
    """Return the FLOPs in a second of a large matmul. On a GPU it is our own, so that a floor needs no PyTorch."""
    if engine.kind == "cpu":
        return floor.matmul_rate(timing_stream(engine), dtype, None)
    size = 4096 if dtype.itemsize == 2 else 2048
    (problem,) = read_problems(f"{2 * size}x{size}:{size}x{size}", {"driver": "matmul"})
    desc = describe(engine, problem, Settings(dtype, fpmath=fpmath))
    return float(desc.query("flops") / time_descriptor(desc) * 1e6)
