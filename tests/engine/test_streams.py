"""Order on a stream, foreign streams and captured graphs."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.common import CONV, REORDER, each_problem, f32, invalid, memories, ramp


def accumulator(engine, scale=1.0, count=4):
    """The primitive `dst = src + scale * dst`."""
    attr = dnn.Attr(post_ops=[dnn.Sum(scale)], scratchpad="user")
    return dnn.Primitive(dnn.ReorderDesc(engine, src=f32(count), dst=f32(count), attr=attr))


def scratchpad_for(primitive, engine):
    return dnn.Memory(primitive.desc.scratchpad_desc, engine)


@pytest.mark.parametrize("own", [False, True])
def test_a_stream_runs_in_order(engine, own):
    stream, shift = dnn.Stream(engine, own=own), accumulator(engine, 10.0)
    dst, scratchpad = harness.memory(np.zeros(4), engine), scratchpad_for(shift, engine)
    for digit in range(1, 7):
        shift.execute(stream, src=harness.memory(np.full(4, digit), engine), dst=dst, scratchpad=scratchpad)
    stream.wait()
    assert harness.to_host(dst.buffer).tolist() == [123456] * 4


def test_a_captured_graph_runs_only_when_launched(engine):
    stream, add = dnn.Stream(engine, own=True), accumulator(engine)
    src, dst = harness.memory(ramp(4), engine), harness.memory(np.zeros(4), engine)
    scratchpad = scratchpad_for(add, engine)
    bound = add.bind(src=src, dst=dst, scratchpad=scratchpad)

    with stream.capture() as graph:
        add.execute(stream, src=src, dst=dst, scratchpad=scratchpad)
        bound(stream)

    assert not dst.read().any()
    graph.launch()
    stream.wait()
    np.testing.assert_array_equal(dst.read(), 2 * ramp(4))
    src.write(np.ones(4))
    graph.launch()
    stream.wait()
    np.testing.assert_array_equal(dst.read(), 2 * ramp(4) + 2)


def test_a_graph_keeps_its_arguments_alive(engine):
    case = CONV.but(scratchpad="user")
    stream, primitive = dnn.Stream(engine, own=True), dnn.Primitive(case.desc(engine))
    arguments, want = memories(case, primitive.desc, engine)
    arguments["scratchpad"] = scratchpad_for(primitive, engine)
    with stream.capture() as graph:
        primitive.execute(stream, **arguments)
    dst = arguments["dst"]
    stream.wait()
    del arguments
    others = [memories(case, primitive.desc, engine, seed) for seed in (1, 2)]  # would reuse what was freed

    graph.launch()

    stream.wait()
    np.testing.assert_array_equal(dst.read(), want)
    assert all(np.isnan(other["dst"].read()).all() for other, _ in others)


@each_problem
def test_with_the_users_scratchpad_execute_neither_allocates_nor_waits(gpu, case):
    import cupy

    def refuse(nbytes):
        raise AssertionError(f"execute allocated {nbytes} bytes")

    desc = case.but(scratchpad="user").desc(gpu)
    names = [name for tensor in ("src", "weights", "bias", "dst") for name in (tensor, f"diff_{tensor}")]
    arguments = {name: dnn.Memory(desc.arg_desc(name), gpu) for name in (*names, "workspace", "scratchpad")}
    output = arguments[harness.output_names(desc)[0]]
    output.write(np.full(output.desc.dims, np.nan))
    stream, primitive = dnn.Stream(gpu, own=True), dnn.Primitive(desc)

    with stream.capture() as graph, cupy.cuda.using_allocator(refuse):  # to wait on a stream in capture is an error
        primitive.execute(stream, **arguments)

    graph.launch()
    stream.wait()
    assert np.isfinite(output.read()).all()


def test_a_stream_survives_an_error_during_capture(engine):
    stream, primitive = dnn.Stream(engine, own=True), dnn.Primitive(REORDER.desc(engine))
    arguments, want = memories(REORDER, primitive.desc, engine)
    with invalid("dst"), stream.capture():
        primitive.execute(stream, src=arguments["src"])
    primitive.execute(stream, **arguments)
    stream.wait()
    np.testing.assert_array_equal(arguments["dst"].read(), want)


def test_a_stream_adopts_cupys_current_one_or_a_foreign_one(gpu):
    import cupy

    side = cupy.cuda.Stream(non_blocking=True)
    with side:
        assert dnn.Stream(gpu).native.ptr == side.ptr
        assert dnn.Stream(gpu, own=True).native.ptr not in (0, side.ptr)
    assert dnn.Stream(gpu).native.ptr == cupy.cuda.get_current_stream().ptr
    assert dnn.Stream(gpu, side).native.ptr == dnn.Stream(gpu, foreign=side.ptr).native.ptr == side.ptr
    with invalid("foreign", "own"):
        dnn.Stream(gpu, side, own=True)


def test_the_cpu_has_no_foreign_stream(cpu):
    with invalid("foreign"):
        dnn.Stream(cpu, foreign=1)


def test_a_stream_of_another_engine(cpu, gpu):
    for engine, other in ((cpu, gpu), (gpu, cpu)):
        primitive = dnn.Primitive(CONV.desc(engine))
        arguments, _ = memories(CONV, primitive.desc, engine)
        with invalid("stream"):
            primitive.execute(dnn.Stream(other), **arguments)
        with invalid("stream"):
            primitive.bind(**arguments)(dnn.Stream(other))


def test_a_capturing_stream_has_nothing_to_read(engine):
    memory, stream = dnn.reorder(ramp(2, 3), "ab", engine), dnn.Stream(engine, own=True)
    with invalid("capturing"), stream.capture():
        memory.read(stream)
    np.testing.assert_array_equal(memory.read(stream), ramp(2, 3))
