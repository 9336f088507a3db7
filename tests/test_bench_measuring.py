"""What the benchmark runs and how it judges results. No test here depends on how long anything takes."""

import itertools

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench import Settings, describe, parse_layer, time_descriptor, timing
from primdesc.bench.floor import Rates
from primdesc.bench.operands import random_memory, random_operands
from primdesc.bench.timing import Recording, race, record, rotating_operands, timing_stream

LAYER = parse_layer("mb2ic16ih9oc24kh3ph1")


@pytest.fixture
def stream(engine):
    return timing_stream(engine)


@pytest.fixture
def peer(stream):
    torch = pytest.importorskip("torch")
    if stream.engine.kind == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    from primdesc.bench.peer import Peer

    return Peer(stream)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_random_memory_is_filled_to_the_end_and_never_twice_alike(stream, dtype):
    desc = dnn.MemoryDesc((2**20 + 4096,), dtype)  # more than one piece of the stock
    first, second = (random_memory(stream, desc, scale=0.25).read().astype(np.float32) for _ in range(2))
    assert [first[:4096].std(), first[-4096:].std()] == pytest.approx([0.25, 0.25], rel=0.1)
    assert not np.array_equal(first, second)


def test_random_memory_keeps_padding_zero(stream):
    memory = random_memory(stream, dnn.MemoryDesc((1, 3, 1, 1), "f32", "nChw8c"))
    assert [bool(value) for value in memory.buffer.tolist()] == [True] * 3 + [False] * 5


def test_a_recording_computes_every_set_however_often_it_is_replayed(stream):
    desc = describe(stream.engine, parse_layer("mb2ic16ih9oc24kh1"), Settings("f32", fused=True))
    operand_sets = rotating_operands(stream, desc)
    timing.microseconds(stream, record(stream, desc, operand_sets))
    for operands in operand_sets:
        src, weights, bias, residual = (operands[name].read() for name in ("src", "weights", "bias", "post_op_0"))
        expected = np.einsum("nchw,oc->nohw", src, weights[:, :, 0, 0]) + bias[:, None, None] + residual
        np.testing.assert_allclose(operands["dst"].read(), np.maximum(expected, 0), atol=1e-4)


def test_any_primitive_can_be_timed(engine):
    assert time_descriptor(dnn.SoftmaxForwardDesc(engine, src=dnn.MemoryDesc((64, 100), "f32"))) > 0


def test_the_time_is_the_median_replay_over_its_calls(cpu, monkeypatch):
    marks = itertools.accumulate([100, 3, 50, 4, 1, 5])  # the warm-up, then five replays
    monkeypatch.setattr(timing.time, "perf_counter", lambda: next(marks, 0))
    assert timing.microseconds(timing_stream(cpu), Recording(lambda: None, calls=2)) == 2e6


def test_contenders_take_turns_and_keep_their_better_time(monkeypatch):
    turns = iter([("peer", 9), ("ours", 5), ("peer", 7), ("ours", 6)])

    def scripted(stream, recording):
        expected, time = next(turns)
        assert recording == expected
        return time

    monkeypatch.setattr(timing, "microseconds", scripted)
    assert race(None, ["peer", "ours"]) == [7, 5]


def test_the_floor_is_the_slower_of_memory_and_arithmetic(cpu):
    desc = describe(cpu, parse_layer("mb1ic10iw10oc10kw1"), Settings("f32"))  # 1200 bytes, 2000 FLOPs
    floors = [Rates(1e6, matmul).floor_microseconds(desc) for matmul in (1e6, 1e9, None)]
    assert floors == pytest.approx([2000, 1200, 1200])


@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        ("mb2ic16ih9oc24kh3sh2ph1", Settings("f16", fused=True)),
        ("g2mb2ic16iw20oc16kw3sw2dw1pw1", Settings("bf16")),
        ("mb2ic8id6oc8kd3pd1", Settings("f32", "nchw")),
        ("mb2ic8ih16oc8oh8kh3sh2ph0", Settings("f32", "aBx16b")),  # more padding at the end
        ("mb2ic8iw16oc8ow15kw3pw1", Settings("f64")),  # and less
    ],
)
def test_the_peer_solves_the_same_problem(stream, peer, problem, settings):
    layer = parse_layer(problem)
    desc = describe(stream.engine, layer, settings)
    operands = random_operands(stream, desc)
    call = peer.convolution(layer, operands)
    assert peer.error(operands["dst"], call) > 0.1
    dnn.Primitive(desc).execute(stream, **operands)
    assert peer.error(operands["dst"], call) < {"bf16": 1e-2, "f16": 2e-3, "f32": 1e-4, "f64": 1e-12}[settings.dtype]


def test_one_wrong_element_is_a_large_error(stream, peer):
    desc = describe(stream.engine, LAYER, Settings("f32"))
    operands = random_operands(stream, desc)
    dnn.Primitive(desc).execute(stream, **operands)
    dst = operands["dst"].read()
    dst[-1, -1, -1, -1] += 1
    operands["dst"].write(dst)
    assert peer.error(operands["dst"], peer.convolution(LAYER, operands)) > 0.1
