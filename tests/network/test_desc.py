"""A network is one more primitive, and `compile` runs one on arrays."""

import gc
import pickle
import threading
from typing import NamedTuple

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.network import constants
from tests.network.running import channels_last, described, executed, whole


def block(x, w1, w2):
    return F.relu(x + F.conv(F.relu(F.conv(x, w1, padding=1)), w2, padding=1))


def answer(x, w1, w2):
    return np.maximum(x + F.conv(F.relu(F.conv(x, w1, padding=1)), w2, padding=1), 0)


@pytest.fixture
def arrays():
    x, w1, w2 = whole(0, (2, 8, 6, 6), (8, 8, 3, 3), (8, 8, 3, 3))
    return channels_last(x), w1, w2


@pytest.fixture
def desc(engine, arrays):
    x, w1, w2 = arrays
    return dnn.NetworkDesc(engine, dnn.trace(block, x=x, w1=dnn.constant(w1), w2=w2))


def filled(desc, **arrays):
    memories = {name: dnn.Memory(each, desc.engine) for name, each in desc.arguments.items()}
    for name, array in arrays.items():
        memories[name].write(array)
    return memories


def test_queries_text_and_pickles(desc):
    assert list(desc.arguments) == ["x", "w2", "dst"]
    assert desc.dst_desc == desc.arg_desc("x")
    assert desc.query("flops") >= 2 * 2 * (2 * 8 * 6 * 6) * 8 * 9
    assert desc.query("memory_consumption") >= desc.dst_desc.nbytes
    assert str(desc.network).splitlines()[0] == "x: f32[2x8x6x6] = input(acdb)"
    assert pickle.loads(pickle.dumps(desc)) == desc != desc.replace(fuse=False)
    with pytest.raises(dnn.InvalidArgumentError, match="immutable"):
        desc.network.nodes = ()


def test_arguments_may_move_and_change_between_calls(desc, arrays):
    x, w1, w2 = arrays
    primitive, stream = dnn.Primitive(desc), dnn.Stream(desc.engine)
    calls = [filled(desc, x=x + step, w2=w2 - step) for step in range(10)]  # more than it keeps graphs for
    for memories in calls + calls[::-1]:
        primitive.execute(stream, **memories)
    for step, memories in enumerate(calls):
        np.testing.assert_array_equal(memories["dst"].read(), answer(x + step, w1, w2 - step))


def test_an_argument_that_becomes_misaligned_gets_other_kernels(gpu, monkeypatch):
    monkeypatch.setattr("primdesc.cuda.runtime.graphs._MAX_GRAPHS", 1)
    x, w = whole(0, (2, 64, 8, 8), (64, 64, 1, 1), dtype=np.float16)
    x = channels_last(x)
    desc = dnn.NetworkDesc(gpu, dnn.trace(lambda x: F.conv(F.conv(x, dnn.constant(w)), dnn.constant(w)), x=x))
    primitive, room = dnn.Primitive(desc), dnn.Memory(dnn.MemoryDesc((x.size + 8,), "f16"), gpu).buffer
    for start in 0, 1, 8:
        src, dst = dnn.Memory(desc.arg_desc("x"), gpu, room[start : start + x.size]), dnn.Memory(desc.dst_desc, gpu)
        src.write(x)
        primitive.execute(dnn.Stream(gpu), x=src, dst=dst)
        np.testing.assert_array_equal(dst.read(), F.conv(F.conv(x, w), w))


def test_a_bound_call_can_be_captured_and_made_from_a_blob(desc, arrays):
    x, w1, w2 = arrays
    primitive = dnn.Primitive(desc, dnn.Primitive(desc).cache_blob)
    memories, stream = filled(desc, w2=w2), dnn.Stream(desc.engine, own=True)
    with stream.capture() as graph:
        primitive.bind(**memories)(stream)
    del primitive
    gc.collect()
    memories["x"].write(x)
    graph.launch()
    np.testing.assert_array_equal(memories["dst"].read(stream), answer(x, w1, w2))


def test_threads_share_one_primitive(desc, arrays):
    x, w1, w2 = arrays
    primitive, calls = dnn.Primitive(desc), [filled(desc, x=x + step, w2=w2) for step in range(10)]

    def work(memories):
        stream = dnn.Stream(desc.engine, own=True)
        for _ in range(3):
            primitive.execute(stream, **memories)
        stream.wait()

    threads = [threading.Thread(target=work, args=(memories,)) for memories in calls]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    for step, memories in enumerate(calls):
        np.testing.assert_array_equal(memories["dst"].read(), answer(x + step, w1, w2))


def test_tuning_keeps_the_result(desc, arrays, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMDESC_TUNING_FILE", str(tmp_path / "tuning.json"))
    monkeypatch.setattr("primdesc.core.tuning.candidates", lambda part: part.alternatives()[:2])
    x, w1, w2 = arrays
    np.testing.assert_array_equal(executed(dnn.tune(desc), x=x, w2=w2)[0], answer(x, w1, w2))
    assert (tmp_path / "tuning.json").exists() == (desc.engine.kind == "gpu")


def test_a_constant_is_a_copy_that_shapes_share_until_the_last_is_gone(engine, arrays):
    x, w1, w2 = arrays
    expected, weights = answer(x, w1 * 2, w2), {"w1": dnn.constant(w1) * 2, "w2": dnn.constant(w2)}
    w1[...] = 0
    gc.collect()
    before, first = len(constants._known), dnn.Primitive(described(engine, block, x=x, **weights))
    held = len(constants._known)
    second = dnn.Primitive(described(engine, block, x=x[:1], **weights))
    assert before < held == len(constants._known)
    np.testing.assert_array_equal(executed(second.desc, x=x[:1])[0], expected[:1])
    dnn.Stream(engine).wait()
    del first, second
    gc.collect()
    assert len(constants._known) <= before


def test_a_missing_or_unknown_argument_is_named(desc):
    primitive, memories, stream = dnn.Primitive(desc), filled(desc), dnn.Stream(desc.engine)
    with pytest.raises(dnn.InvalidArgumentError, match="w2 is missing"):
        primitive.execute(stream, x=memories["x"], dst=memories["dst"])
    with pytest.raises(dnn.InvalidArgumentError, match=r"w1.* x, w2, dst"):
        primitive.execute(stream, **memories, w1=memories["w2"])


class Pair(NamedTuple):
    image: object
    total: object


def test_compile_takes_containers_and_traces_once_for_each_form(arrays):
    traces = []

    @dnn.compile
    def function(x, weights, *, gain=1):
        traces.append(x.shape)
        y = block(x, *weights["block"])
        return {"pair": Pair(y * gain, F.sum(y)), "name": "block"}

    x, w1, w2 = arrays
    for step in range(2):
        w1 += step
        result = function(x, {"block": [w1, w2]}, gain=2)
        np.testing.assert_array_equal(result["pair"].image, 2 * answer(x, w1, w2))
    assert (result["name"], result["pair"].total.shape, result["pair"].image.strides) == ("block", (), x.strides)
    function(x[:1], {"block": [w1, dnn.constant(w2)]})
    assert traces == [x.shape, x[:1].shape]


def test_compile_tells_equal_numbers_of_other_types_apart():
    function, n = dnn.compile(lambda n, k: n * k), np.arange(4, dtype=np.int8)
    assert [function(n, k).dtype for k in (1, 1.0)] == [np.int8, np.float64]
    assert [np.signbit(function(n[1:] * 1.0, k)).all() for k in (0.0, -0.0)] == [False, True]


def test_compile_gives_tensors_for_tensors_and_refuses_to_drop_a_gradient(torch_device, arrays):
    import torch

    x, w1, w2 = (torch.from_numpy(each).to(torch_device) for each in arrays)
    function = dnn.compile(lambda *tensors: dnn.compile(block)(*tensors))
    with pytest.raises(dnn.InvalidArgumentError, match='backend="primdesc"'):
        function(x, w1.requires_grad_(), w2)
    with torch.no_grad():
        np.testing.assert_array_equal(function(x, w1, w2).cpu().numpy(), answer(*arrays))
