"""`ReorderDesc` and `dnn.reorder`, on one engine and across two."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.cases import Case
from tests.common import REORDER, SRC, execute, f32, invalid, ramp


def test_one_call_with_a_tag_keeps_type_and_engine(engine):
    array = harness.to_engine(ramp(1, 7, 1, 5).astype(np.float16) + 1, engine)
    for source in (array, dnn.Memory.wrap(array)):
        memory = dnn.reorder(source, "nChw8c")
        assert (memory.desc, memory.engine) == (dnn.MemoryDesc((1, 7, 1, 5), "f16", "nChw8c"), engine)
        slots = harness.to_host(memory.buffer).reshape(5, 8)
        np.testing.assert_array_equal(slots, np.pad(ramp(7, 5).T + 1, [(0, 0), (0, 1)]))


def test_one_call_with_a_descriptor_converts_and_moves(engine, cpu):
    desc = dnn.MemoryDesc((2, 2), "s8", "ba")
    memory = dnn.reorder(np.array([[2.5, 3.5], [-2.7, 300]]), desc, engine=engine)
    assert (memory.desc, memory.engine, memory.buffer.tolist()) == (desc, engine, [2, -3, 4, 127])
    back = dnn.reorder(memory, f32(2, 2), engine=cpu)
    assert (back.engine, back.buffer.tolist()) == (cpu, [2, 4, -3, 127])


def test_one_call_always_gives_a_new_memory(engine):
    source = harness.memory(ramp(4), engine)
    dnn.reorder(source, source.desc).write(np.zeros(4))
    np.testing.assert_array_equal(source.read(), ramp(4))


def test_one_call_on_a_stream(engine):
    stream = dnn.Stream(engine, own=True)
    memory = dnn.reorder(harness.memory(ramp(2, 3), engine), "ba", stream=stream)
    stream.wait()
    assert memory.buffer.tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize("target", ["any", "abc", f32(3, 2), dnn.MemoryDesc()])
def test_one_call_with_a_target_that_does_not_fit(engine, target):
    with invalid():
        dnn.reorder(ramp(2, 3), target, engine=engine)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"zero_points": {"src": 0}}, ["zero", "f32"]),
        ({"spatial_remap": [0, 1]}, ["spatial_remap", "42"]),
        ({"spatial_remap": [42] * 42}, ["spatial_remap", "42"]),
        ({"spatial_remap": [-1] * 42}, ["spatial_remap", "-1"]),
        ({"dst": dnn.MemoryDesc(SRC.dims, "f32", strides=(0, 42, 6, 1))}, ["dst", "stride"]),
        ({"dst_engine": "gpu"}, ["dst_engine"]),
    ],
    ids=lambda value: "-".join(value),
)
def test_refusals_name_the_value(engine, changes, words):
    with invalid(*words):
        REORDER.but(**changes).desc(engine)


def test_spatial_remap_gathers(engine):
    case = Case("Reorder", src=f32(1, 1, 2, 2), dst=f32(1, 1, 2, 2), spatial_remap=[3, 0, 0, 1])
    assert case.check(engine, inputs={"src": 10 + ramp(1, 1, 2, 2)})["dst"].ravel().tolist() == [13, 10, 10, 11]


@pytest.mark.parametrize("direction", ["to the GPU", "from the GPU"])
@pytest.mark.parametrize("stream_kind", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("src", "dst"),
    [
        (SRC, SRC),
        (f32(2, 4, 7, 6, tag="nhwc"), dnn.MemoryDesc(SRC.dims, "bf16", "nChw8c")),
        (
            f32(3, 5, 7, 6).submemory(SRC.dims, (1, 1, 0, 0)),
            f32(2, 9, 7, 6, tag="nhwc").submemory(SRC.dims, (0, 2, 0, 0)),
        ),
    ],
    ids=["copy", "convert", "views"],
)
def test_across_engines(cpu, gpu, direction, stream_kind, src, dst):
    source, target = (cpu, gpu) if direction == "to the GPU" else (gpu, cpu)
    desc = dnn.ReorderDesc(source, src=src, dst=dst, dst_engine=target)
    assert (desc.query("reorder_src_engine"), desc.query("reorder_dst_engine")) == (source, target)
    given, written = harness.Tensor(src, source, ramp(*SRC.dims)), harness.Tensor(dst, target, is_output=True)

    execute(desc, dnn.Engine(stream_kind), src=given.memory, dst=written.memory)

    given.check_writes()
    written.check_writes()
    np.testing.assert_array_equal(written.values(), oracle.convert(ramp(*SRC.dims), str(dst.dtype)))


def test_attributes_across_engines(cpu, gpu):
    attr = dnn.Attr(scales={"src": 0}, post_ops=[dnn.Sum(2.0)])
    for source, target in ((cpu, gpu), (gpu, cpu)):
        desc = dnn.ReorderDesc(source, src=f32(4), dst=f32(4), dst_engine=target, attr=attr)
        dst = harness.memory(np.ones(4), target)
        execute(desc, gpu, src=harness.memory(ramp(4), source), dst=dst, src_scale=10.0)
        assert dst.read().tolist() == [2, 12, 22, 32]
