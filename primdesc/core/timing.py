"""The time of one call, measured the same way for every contender.

On a GPU, calls are replayed from a CUDA graph between events, which leaves the host's time out. Each call has
buffers of its own, several times the L2 cache in all, so that repeats read from memory. On the CPU it is wall time.
"""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from primdesc.base.integers import ceil_div
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.core.operands import Operands, random_operands
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine, Stream
from primdesc.memory.exchange import on_gpu

ROTATION_L2_SIZES = 3.18  # which is 200 MB on an H200
MAX_ROTATIONS = 24
MIN_CALLS_IN_A_GRAPH = 10

T = TypeVar("T")


class Recording(NamedTuple):
    """A piece of work that can be queued again and again."""

    replay: Callable[[], object]
    calls: int = 1  # in one replay
    keep_alive: object = None


@functools.cache
def timing_stream(engine: Engine) -> Stream:
    """Return the stream on which every contender runs."""
    return Stream(engine, own=True)


def rotating_operands(stream: Stream, desc: PrimitiveDesc) -> list[Operands]:
    """Return enough sets of random arguments that a call does not find its own in the GPU's cache."""
    count = 1
    if stream.engine.kind == "gpu":
        device: Any = stream.engine.backend.device
        wanted = math.ceil(ROTATION_L2_SIZES * device.profile.l2_bytes / max(desc.query("bytes"), 1))
        count = min(MAX_ROTATIONS, max(2, wanted))
    return [random_operands(stream, desc) for _ in range(count)]


def fill_graph(stream: Stream, calls: Sequence[T]) -> list[T]:
    """Repeat `calls` until the cost of launching their graph no longer counts."""
    return list(calls) * (ceil_div(MIN_CALLS_IN_A_GRAPH, len(calls)) if stream.engine.kind == "gpu" else 1)


def record(stream: Stream, desc: PrimitiveDesc, operand_sets: Sequence[Operands]) -> Recording:
    """Record our primitive on each set of operands in turn."""
    primitive = Primitive(desc)
    calls = fill_graph(stream, [primitive.bind(**operands) for operands in operand_sets])
    calls[0](stream)  # whatever a first launch sets up must not happen during capture
    stream.wait()
    with stream.capture() as graph:
        for call in calls:
            call(stream)
    return Recording(graph.launch, len(calls), keep_alive=calls)


def microseconds(stream: Stream, recording: Recording, replays: int = 5) -> float:
    """Return the median time of one call over several replays, after one to warm up."""
    measure = _device_seconds if stream.engine.kind == "gpu" else _wall_seconds
    return statistics.median(measure(stream, recording, replays)) * 1e6 / recording.calls


def race(stream: Stream, recordings: Sequence[Recording]) -> list[float]:
    """Return each contender's microseconds: the better of two interleaved turns, so that none has the cooler chip."""
    first, second = ([microseconds(stream, recording) for recording in recordings] for _ in range(2))
    return [min(times) for times in zip(first, second, strict=True)]


def time_descriptor(desc: PrimitiveDesc, replays: int = 3) -> float:
    """Return the microseconds of one call of a descriptor's primitive on random data, as the median of `replays`."""
    stream = timing_stream(desc.engine)
    return microseconds(stream, record(stream, desc, rotating_operands(stream, desc)), replays)


def _device_seconds(stream: Stream, recording: Recording, replays: int) -> list[float]:
    import cupy

    with on_gpu(stream.engine.index):
        marks = [cupy.cuda.Event() for _ in range(replays + 1)]
        for mark in marks:
            recording.replay()
            mark.record(stream.native)
        stream.wait()
        return [cupy.cuda.get_elapsed_time(start, end) * 1e-3 for start, end in itertools.pairwise(marks)]


def _wall_seconds(stream: Stream, recording: Recording, replays: int) -> list[float]:
    marks = []
    for _ in range(replays + 1):
        recording.replay()
        stream.wait()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]
