"""Work that has not run yet when the next call comes, and calls that a capture cannot hold.

The CPU engine has finished by the time a call returns, so there only a capture leaves work pending.
"""

import weakref

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.common import OnlyDLPack, f32, invalid, keep_busy, ramp

COUNT = 1 << 16


def copier(engine, count=COUNT):
    return dnn.Primitive(dnn.ReorderDesc(engine, src=f32(count), dst=f32(count)))


def test_an_argument_dropped_in_flight_stays_alive(gpu):
    import cupy

    stream, primitive = dnn.Stream(gpu, own=True), copier(gpu)
    dst = dnn.Memory(f32(COUNT), gpu)
    with cupy.cuda.Stream(non_blocking=True) as allocating:
        src = harness.to_engine(ramp(COUNT), gpu)
        keep_busy(stream.native)
        primitive.execute(stream, src=src, dst=dst)
        del src
        other = cupy.zeros(COUNT, np.float32)
        allocating.synchronize()
    stream.wait()
    np.testing.assert_array_equal(dst.read(), ramp(COUNT))
    assert not other.get().any()


def test_hand_over_on_a_pytorch_stream(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    primitive = copier(gpu)
    src, dst, side = torch.zeros(COUNT, device="cuda"), torch.zeros(COUNT, device="cuda"), torch.cuda.Stream()
    stream = dnn.Stream(gpu, side)
    torch.cuda.synchronize()
    keep_busy(stream.native)
    with torch.cuda.stream(side):
        src.fill_(3)
        primitive.execute(stream, src=src, dst=dst)
        doubled = 2 * dst
    stream.wait()
    assert stream.native.ptr == side.cuda_stream
    assert (doubled.cpu().numpy() == 6).all()


@pytest.mark.parametrize("then", ["read", "write", "reorder"])
def test_without_a_stream_earlier_work_is_waited_for(gpu, then):
    stream, primitive = dnn.Stream(gpu, own=True), copier(gpu, 4)
    src, dst = harness.memory(ramp(4), gpu), harness.memory(np.zeros(4), gpu)
    keep_busy(stream.native)
    primitive.execute(stream, src=src, dst=dst)
    if then == "write":
        src.write(np.ones(4, np.float32))
    got = dnn.reorder(dst, "a").buffer.get() if then == "reorder" else dst.read()
    np.testing.assert_array_equal(got, ramp(4))


@pytest.mark.parametrize("way", ["execute", "wrap", "bind"])
def test_a_dlpack_producers_pending_work_comes_before_ours(gpu, way):
    import cupy

    stream, copy = dnn.Stream(gpu, own=True), copier(gpu)
    values, src, dst = harness.to_engine(ramp(COUNT), gpu), cupy.zeros(COUNT, np.float32), dnn.Memory(f32(COUNT), gpu)
    copy.execute(stream, src=src, dst=dst)
    dst.read()
    with cupy.cuda.Stream(non_blocking=True) as producing:
        keep_busy(producing)
        src.data.copy_from_device_async(values.data, values.nbytes, producing)
        if way == "bind":
            copy.bind(src=OnlyDLPack(src), dst=dst)(stream)
        else:
            copy.execute(stream, src=OnlyDLPack(src) if way == "execute" else dnn.Memory.wrap(OnlyDLPack(src)), dst=dst)
    np.testing.assert_array_equal(dst.read(stream), ramp(COUNT))


def test_a_view_that_must_be_copied_first_is_copied_after_the_streams_work(gpu):
    stream, copy, result = dnn.Stream(gpu, own=True), copier(gpu), dnn.Memory(f32(COUNT), gpu)
    src, filled = harness.memory(ramp(COUNT), gpu), dnn.Memory(f32(COUNT), gpu)
    result.write(filled.buffer[::-1])  # compiles CuPy's copy, which would outlast the busy stream
    keep_busy(stream.native)
    copy.execute(stream, src=src, dst=filled)
    result.write(filled.buffer[::-1], stream)
    np.testing.assert_array_equal(result.read(stream), ramp(COUNT)[::-1])


def test_what_repeated_calls_hold_is_bounded(gpu, monkeypatch):
    monkeypatch.setattr("primdesc.cuda.runtime.queue._MAX_REPEATING", 4)
    first, second, copy, held = dnn.Stream(gpu), dnn.Stream(gpu, own=True), copier(gpu, 4), []
    for _ in range(30):
        src = harness.to_engine(ramp(4), gpu)
        call = copy.bind(src=src, dst=dnn.Memory(f32(4), gpu))
        for stream in (first, second):
            call(stream)
            stream.native.synchronize()  # not `wait`, which lets go of all
        held.append(weakref.ref(src))
    assert sum(reference() is not None for reference in held) <= 8


@pytest.mark.parametrize("call", ["wait", "read", "write", "allocate"])
def test_a_call_that_would_wait_is_refused_and_leaves_the_capture_whole(gpu, call):
    stream, copy = dnn.Stream(gpu, own=True), copier(gpu, 4)
    src, dst = harness.memory(ramp(4), gpu), dnn.Memory(f32(4), gpu)
    calls = {"wait": stream.wait, "read": src.read, "write": lambda: src.write(ramp(4))}
    with stream.capture() as graph, stream.native:
        with invalid("capturing"):
            calls.get(call, lambda: dnn.Memory(f32(4), gpu))()
        copy.execute(stream, src=src, dst=dst)
    graph.launch()
    np.testing.assert_array_equal(dst.read(), ramp(4))


@pytest.mark.parametrize("route", ["gpu cpu cpu", "gpu cpu gpu", "cpu gpu cpu"], ids="from, to and stream: {}".format)
def test_a_copy_between_engines_that_a_graph_could_not_repeat_is_refused(gpu, route):
    source, target, recording = map(dnn.Engine, route.split())
    src, dst, stream = dnn.Memory(f32(4), source), dnn.Memory(f32(4), target), dnn.Stream(recording, own=True)
    move = dnn.Primitive(dnn.ReorderDesc(source, src=f32(4), dst=f32(4), dst_engine=target))
    for call in (lambda: move.execute(stream, src=src, dst=dst), lambda: dst.write(src, stream)):
        with invalid("capturing"), stream.capture():
            call()


def test_a_capture_that_another_library_has_spoilt_raises_our_error(gpu):
    import cupy

    stream, copy = dnn.Stream(gpu, own=True), copier(gpu, 4)
    src, dst = harness.memory(ramp(4), gpu), dnn.Memory(f32(4), gpu)
    with pytest.raises(dnn.DeviceError, match="spoilt"), stream.capture():
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            stream.native.synchronize()
        copy.execute(stream, src=src, dst=dst)
    copy.execute(stream, src=src, dst=dst)
    np.testing.assert_array_equal(dst.read(), ramp(4))


def test_a_primitive_with_a_table_can_be_made_while_cupys_current_stream_captures(gpu):
    stream, src, dst = dnn.Stream(gpu, own=True), harness.memory(ramp(1, 1, 3), gpu), dnn.Memory(f32(1, 1, 3), gpu)
    desc = dnn.ReorderDesc(gpu, src=src.desc, dst=dst.desc, spatial_remap=[2, 0, 1])
    with stream.capture() as graph, stream.native:
        dnn.Primitive(desc).execute(stream, src=src, dst=dst)
    graph.launch()
    assert dst.read().ravel().tolist() == [2, 0, 1]
