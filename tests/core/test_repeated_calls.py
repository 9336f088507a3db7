"""A call that is like an earlier one skips most checks. It must still see what has changed, and keep things alive."""

import gc
import weakref

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.common import f32, invalid, keep_busy, ramp

COUNT = 1 << 16


def copier(engine, count=8, **attr):
    return dnn.Primitive(dnn.ReorderDesc(engine, src=f32(count), dst=f32(count), attr=dnn.Attr(**attr)))


@pytest.mark.host
def test_new_addresses_and_new_numbers_are_used(engine):
    stream, scale = dnn.Stream(engine), copier(engine, scales={"src": 0})
    sources, targets = harness.to_engine(ramp(100, 8), engine), harness.to_engine(0 * ramp(100, 8), engine)
    for row in [*range(100), 0]:
        scale.execute(stream, src=sources[row], dst=targets[row], src_scale=-1.0 if row == 7 else 2.0)
    stream.wait()
    np.testing.assert_array_equal(
        harness.to_host(targets), ramp(100, 8) * np.where(np.arange(100) == 7, -1, 2)[:, None]
    )


def test_the_checks_on_addresses_and_streams_remain(engine):
    stream, copy, flat = dnn.Stream(engine), copier(engine), harness.to_engine(ramp(16), engine)
    copy.execute(stream, src=flat[:8], dst=flat[8:])
    with invalid("overlaps"):
        copy.execute(stream, src=flat[:8], dst=flat[7:15])
    with invalid("stream"):
        copy.execute(None, src=flat[:8], dst=flat[8:])


def test_an_array_that_has_changed_in_place_is_checked_again(cpu):
    stream, copy, src, dst = dnn.Stream(cpu), copier(cpu), ramp(8), ramp(8)
    copy.execute(stream, src=src, dst=dst)
    with invalid("multiple of 4"):
        copy.execute(stream, src=np.zeros(33, np.uint8)[1:].view(np.float32), dst=dst)
    dst.flags.writeable = False
    with invalid("read-only"):
        copy.execute(stream, src=src, dst=dst)


def test_a_primitive_keeps_no_argument_once_the_work_is_done(cpu):
    copy, src = copier(cpu), np.ones(8, np.float32)
    for _ in range(3):
        copy.execute(dnn.Stream(cpu), src=src, dst=ramp(8))
    alive = weakref.ref(src)
    del src
    assert alive() is None


@pytest.mark.parametrize("way", ["bind", "execute"])
@pytest.mark.parametrize("drops_the_stream", [False, True])
def test_arguments_of_a_repeated_call_stay_alive_in_flight(gpu, way, drops_the_stream):
    import cupy

    native, copy, dst = cupy.cuda.Stream(non_blocking=True), copier(gpu, COUNT), dnn.Memory(f32(COUNT), gpu)
    stream = dnn.Stream(gpu, native)
    with cupy.cuda.Stream(non_blocking=True) as allocating:
        arguments = {"src": harness.to_engine(ramp(COUNT), gpu), "dst": dst}
        call = copy.bind(**arguments) if way == "bind" else lambda stream: copy.execute(stream, **arguments)
        call(stream)
        stream.wait()
        keep_busy(native)
        call(stream)
        arguments.clear()
        del call
        if drops_the_stream:
            del stream
            gc.collect()
        other = cupy.zeros(COUNT, np.float32)
        allocating.synchronize()
    np.testing.assert_array_equal(dst.read(), ramp(COUNT))
    assert not other.get().any()


def test_waiting_lets_go_of_a_repeated_calls_arguments(gpu):
    import cupy

    stream, copy, pool = dnn.Stream(gpu, own=True), copier(gpu, COUNT), cupy.get_default_memory_pool()
    call = copy.bind(src=dnn.Memory(f32(COUNT), gpu), dst=dnn.Memory(f32(COUNT), gpu))
    for _ in range(3):
        call(stream)
    del call
    used = pool.used_bytes()
    stream.wait()
    assert pool.used_bytes() <= used - 8 * COUNT


@pytest.mark.host
def test_execute_unchecked_takes_addresses_in_the_order_of_the_arguments(engine):
    stream, copy = dnn.Stream(engine), copier(engine)
    memories = {"src": harness.memory(ramp(8), engine), "dst": dnn.Memory(f32(8), engine)}
    copy.execute_unchecked(stream, tuple(memories[name].region.buffer.address for name in copy.desc.arguments))
    np.testing.assert_array_equal(memories["dst"].read(), ramp(8))
    with invalid("addresses", "src, dst"):
        copy.execute_unchecked(stream, (0,))
