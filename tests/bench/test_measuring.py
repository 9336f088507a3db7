"""What the benchmark runs and how it judges results. No test here depends on how long anything takes."""

import itertools

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench import Settings, checking, describe, parse_layer, read_problems, time_descriptor
from primdesc.bench.descriptors import schedule
from primdesc.bench.floor import Rates, bytes_moved
from primdesc.bench.jobs import Batch, Job
from primdesc.bench.runner import Runner
from primdesc.core import timing
from primdesc.core.operands import random_memory, random_operands
from primdesc.core.timing import Recording, race, record, rotating_operands, timing_stream
from primdesc.ops.registry import drivers

LAYER = parse_layer("mb2ic16ih9oc24kh3ph1")
SOFTMAX, POOLING, REORDER = {"driver": "softmax"}, {"driver": "pool"}, {"driver": "reorder"}

pytestmark = pytest.mark.usefixtures("small_floors")


def section_of(engine, problems, settings, impls=(None,)):
    (section,) = schedule(engine, {"": Batch([Job(problem, settings) for problem in problems])}, impls)
    return section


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


def test_the_floor_is_the_slower_of_memory_and_arithmetic():
    floors = [Rates(1e6, matmul).floor_microseconds(nbytes=1200, flops=2000) for matmul in (1e6, 1e9, None)]
    assert floors == pytest.approx([2000, 1200, 1200])


@pytest.mark.parametrize(
    ("problem", "direction", "elements"),
    [
        ("mb1ic1oc1ih8kh1sh2", "FWD_I", 16 + 1 + 16),
        ("mb1ic1oc1ih8kh1sh2", "BWD_W", 16 + 1 + 16),
        ("mb1ic1oc1ih8kh1sh2", "BWD_D", 64 + 1 + 16),  # which writes the zeros between the taps
        ("mb1ic1oc1iw8kw3sw2pw1", "FWD_I", 8 + 3 + 4),
        ("mb1ic1oc1iw9kw3sw2dw1pw1", "FWD_I", 4 + 3 + 4),  # only the odd positions
    ],
)
def test_the_floor_leaves_out_inputs_that_no_tap_reads(cpu, problem, direction, elements):
    layer = parse_layer(problem)
    desc = describe(cpu, layer, Settings("f32", direction=direction))
    assert bytes_moved(layer, desc) == 4 * elements


@pytest.mark.parametrize("dtype", ["u8:s8:u8", "s8", "f8_e4m3"])
def test_scales_spread_an_8_bit_result_over_its_range(cpu, dtype):
    stream, desc = timing_stream(cpu), describe(cpu, LAYER, Settings(dtype))
    operands = random_operands(stream, desc)
    dnn.Primitive(desc).execute(stream, **operands)
    dst = operands["dst"].read().astype(np.float32)
    assert len(np.unique(dst)) > 60
    assert np.mean(dst == desc.dst_desc.dtype.limits[1]) < 0.02


def test_the_gradient_of_the_weights_stays_far_from_overflow(cpu):
    desc = describe(cpu, parse_layer("mb4ic2ih512oc2kh1"), Settings("f16", direction="BWD_W"))
    operands = random_operands(timing_stream(cpu), desc)
    dnn.Primitive(desc).execute(timing_stream(cpu), **operands)
    assert 1 < np.abs(operands["diff_weights"].read()).max() < 500


@pytest.mark.parametrize(
    ("text", "options", "settings"),
    [
        ("mb2ic16ih9oc24kh3sh2ph1", {}, Settings("f16", fused=True)),
        ("g2mb2ic16iw20oc16kw3sw2dw1pw1", {}, Settings("bf16", direction="FWD_B")),
        ("mb2ic8id6oc8kd3pd1", {}, Settings("f32", "nchw", direction="BWD_WB")),
        ("mb2ic8ih16oc8oh8kh3sh2ph0", {}, Settings("f32", "aBx16b", direction="BWD_D")),  # more padding at the end
        ("mb2ic8iw16oc8ow15kw3pw1", {}, Settings("f64", direction="BWD_W")),  # and less
        ("mb2ic32ih9oc32kh3", {}, Settings("f32", fpmath="tf32")),
        ("mb2ic32ih9oc32kh3", {}, Settings("u8:s8:u8", fused=True)),
        ("mb2ic32ih9oc32kh3", {}, Settings("f8_e4m3")),
        ("g2ic8oc4ih5oh10kh3sh2ph1", {"driver": "deconv"}, Settings("f32", direction="FWD_B")),
        ("ic8oc4iw5kw4sw2", {"driver": "deconv"}, Settings("f32", direction="BWD_WB")),
        ("g2ic8oc4ih5kh3", {}, Settings("f32", "any", direction="BWD_W", weights_tag="decab")),
        ("4x19x5", {**SOFTMAX, "stag": "aBx8b"}, Settings("f16", inplace=True)),
        ("4x19x5", {**SOFTMAX, "alg": "LOGSOFTMAX", "axis": "0"}, Settings("bf16", direction="BWD_D", inplace=True)),
        ("ic5ih8oh4kh3sh2ph0", {**POOLING, "tag": "nhwc"}, Settings("f16", direction="BWD_D")),  # a window overhangs
        ("ic5iw9kw3pw1", {**POOLING, "alg": "avg_np"}, Settings("f32")),
        ("ic5id4kd4", {**POOLING, "alg": "avg_p"}, Settings("f32", direction="BWD_D")),
        ("12x19x3x3", {**REORDER, "dtag": "4ohwIO2o4i", "remap": "reverse"}, Settings("f32:f16")),
        ("2x16x3x3", {**REORDER, "stag": "nChw8c", "dtag": "nhwc"}, Settings("bf16")),
    ],
    ids=lambda value: str(value) if not isinstance(value, dict) else value.get("driver", "conv"),
)
def test_the_peer_solves_the_same_problem(engine, peer, text, options, settings):
    section = section_of(engine, read_problems(text, options), settings)
    (result,) = Runner(engine).run(section, section.contests[0])
    assert result.error < result.tolerance / 2
    assert result.repeatable
    assert result.peer_us > 0


@pytest.mark.parametrize("tags", [("nchw", "OhwI2o4i4o"), ("nChw8c", "nhwc"), ("nChw4c", "nChw8c")])
def test_the_peers_reorder_is_the_same_one(stream, peer, tags):
    from primdesc.cases.peer import blocked_view

    (problem,) = read_problems("8x16x3x2", {**REORDER, "stag": tags[0], "dtag": tags[1]})
    operands = random_operands(stream, describe(stream.engine, problem, Settings("f32")))
    operands["dst"].write(operands["src"])
    with peer.current():
        theirs = drivers()["reorder"].peer.timed_call(problem, Settings("f32"), operands)()
        assert theirs.flatten().equal(blocked_view(operands["dst"]).flatten())


@pytest.mark.parametrize(
    ("text", "options", "settings", "spoil"),
    [
        ("mb2ic16ih9oc24kh3", {}, Settings("f16"), lambda flat: (-1, flat[-1] + 0.1)),
        ("mb2ic16ih9oc24kh3", {}, Settings("f16"), lambda flat: (0, np.nan)),
        ("mb2ic16ih9oc24kh3", {}, Settings("s8"), lambda flat: (0, flat[0] ^ 2)),
        ("mb2ic16ih9oc20kh3", {}, Settings("f32", "nChw8c"), lambda flat: (-1, 0.1)),  # padding
        ("2x5000", SOFTMAX, Settings("bf16"), lambda flat: (np.argsort(flat.astype(float))[5000], 0)),  # the median
        ("2x50", REORDER, Settings("f16"), lambda flat: (0, flat[0] * 1.004)),
    ],
)
@pytest.mark.parametrize("by_reference", [False, True])
def test_one_wrong_element_is_a_wrong_result(cpu, monkeypatch, text, options, settings, spoil, by_reference):
    def spoiled(*arguments, run_once=checking.run_once):
        outputs = run_once(*arguments)
        index, value = spoil(outputs["dst"].buffer)
        outputs["dst"].buffer[index] = value
        return outputs

    pytest.importorskip("torch")
    monkeypatch.setattr(checking, "run_once", spoiled)
    section = section_of(cpu, read_problems(text, options), settings)
    (result,) = Runner(cpu, "judge", by_reference).run(section, section.contests[0])
    assert result.is_wrong
    assert not result.repeatable


def test_the_judge_takes_a_boolean_mask_to_hide_keys(cpu):
    pytest.importorskip("torch")
    problems = read_problems("2x2x9x8:2x2x9x8:2x2x9x8:2x1x1x9", {"driver": "attention", "mdt": "bool"})
    section = section_of(cpu, problems, Settings("f32"))
    (result,) = Runner(cpu, "judge").run(section, section.contests[0])
    assert result.error < 1e-5


def test_the_peer_has_tf32_exactly_when_we_may(cpu, monkeypatch):
    torch = pytest.importorskip("torch")
    from primdesc.bench.peer import Peer

    monkeypatch.setattr(Peer, "record", lambda self, calls: torch.backends.cudnn.allow_tf32)
    peer = Peer(timing_stream(cpu))
    jobs = [Job(LAYER, Settings("f32", fpmath=mode)) for mode in ("tf32", "strict")]
    assert [peer.record_problem(job, []) for job in jobs] == [1, 0]


def test_the_peer_is_timed_once_for_all_implementations(engine, peer):
    section = section_of(engine, [LAYER], Settings(), [None, "cpu:numpy", "cuda:direct"])
    first, second = Runner(engine).run(section, section.contests[0])
    assert first.peer_us == second.peer_us
    assert len(section.skipped) == 1


@pytest.mark.parametrize("text", ["mb2ic8ih6oc16kh1ph0", "mb2ic1ih6oc16kh3ph1"])
@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
def test_the_peer_keeps_the_layout_where_unit_axes_leave_it_open(cpu, text, tag):
    pytest.importorskip("torch")
    layer, settings = parse_layer(text), Settings("f32", tag)
    operands = random_operands(timing_stream(cpu), describe(cpu, layer, settings))
    result = drivers()["conv"].peer.timed_call(layer, settings, operands)()
    assert result.stride(1) == (result[0, 0].numel() if tag == "nchw" else 1)
