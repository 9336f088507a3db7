"""Timing a network as a whole and kernel by kernel."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.bench import time_network
from primdesc.bench.networks import timing
from primdesc.bench.networks.operands import network_operands, partition_operands
from primdesc.core.timing import timing_stream

pytestmark = pytest.mark.usefixtures("small_floors")


def deep(x, w, depthwise, mean, variance, spelled_out, linear):
    for _ in range(8):
        x = F.relu(F.batch_norm(F.conv(x, w, padding=1), mean, variance))
    x = F.conv(x, depthwise, stride=2, groups=32) / F.sqrt(spelled_out + 1e-5)
    return F.mean(x, (2, 3)) @ linear.T


def described(engine):
    shapes = {"w": (32, 32, 3, 3), "depthwise": (32, 1, 1, 1), "variance": (32,), "spelled_out": (32, 1, 1)}
    inputs = {name: dnn.MemoryDesc(dims, "f16") for name, dims in (shapes | {"mean": (32,), "linear": (8, 32)}).items()}
    return dnn.NetworkDesc(engine, dnn.trace(deep, x=dnn.MemoryDesc((2, 32, 8, 8), "f16", "nhwc"), **inputs))


def root_mean_square_of_result(desc, operands):
    stream = timing_stream(desc.engine)
    dnn.Primitive(desc).execute(stream, **operands)
    results = [operands[name].read(stream).astype(float).ravel() for name in operands if name.startswith("dst")]
    return np.sqrt(np.square(np.concatenate(results)).mean())


def test_random_arguments_neither_overflow_nor_vanish(engine):
    desc, stream = described(engine), timing_stream(engine)
    assert 0.01 < root_mean_square_of_result(desc, network_operands(stream, desc, {})) < 10
    for partition in desc.partitions:
        assert 0.1 < root_mean_square_of_result(partition.desc, partition_operands(stream, partition)) < 10


def test_each_partition_has_a_time_and_a_floor_and_repeats_are_timed_once(engine, monkeypatch):
    timed, time_alone = [], timing._time_alone
    monkeypatch.setattr(timing, "_time_alone", lambda partition: timed.append(partition) or time_alone(partition))
    desc = described(engine)
    result = time_network(desc)
    assert len(result.partitions) == len(desc.partitions) >= len(timed) + 6
    assert result.time_us > 0 and all(row.time_us > 0 and row.floor_us > 0 for row in result.partitions)
    sums = {line.split("  ")[0]: line for line in str(result).split("\n\n")[1].splitlines()}
    assert {"convolution", "depthwise convolution", "matmul", "reduction"} < sums.keys()
    assert f"{sum(row.time_us for row in result.partitions):,.1f} us" in sums["all"]


def test_the_floor_counts_only_the_pixels_that_a_strided_convolution_reads(cpu):
    x, w = dnn.MemoryDesc((1, 4, 8, 8), "f32"), dnn.MemoryDesc((2, 4, 1, 1), "f32")
    (partition,) = dnn.NetworkDesc(cpu, dnn.trace(lambda x, w: F.conv(x, w, stride=2), x=x, w=w)).partitions
    assert timing._bytes_needed(partition.desc) == 4 * (4 * 16 + 2 * 4 + 2 * 16)
