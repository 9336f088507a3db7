"""An array with `__cuda_array_interface__` is used where it lies, on whichever GPU that is."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import primdesc as dnn
from primdesc.memory.exchange import view_of
from tests.common import copy, invalid, keep_busy, ramp
from tests.cuda.runtime.fake_driver import PRIMARY

ADDRESS, STREAM = 0x7000, 0x5000


def exported(**fields):
    interface = {"version": 3, "data": (ADDRESS, False), "shape": (2, 3), "typestr": "<f4", **fields}
    return SimpleNamespace(__cuda_array_interface__=interface, shape=interface["shape"])


def queue(handle, captures=False):
    return SimpleNamespace(native=SimpleNamespace(ptr=handle), is_capturing=lambda: captures)


@pytest.fixture
def driver(fake_driver):
    """The array is on GPU 1, and the thread on GPU 0."""
    fake_driver.current, fake_driver.allocations = PRIMARY, {ADDRESS: 1}
    return fake_driver


@pytest.mark.parametrize(("strides", "expected"), [(None, (12, 4)), ((4, 8), (4, 8))])
@pytest.mark.parametrize("read_only", [False, True])
def test_the_address_is_its_own_and_the_gpu_is_the_drivers_answer(driver, strides, expected, read_only):
    array = exported(strides=strides, data=(ADDRESS, read_only))
    view = view_of(array, "dst")
    assert (view.address, view.gpu, view.shape, view.stride_bytes) == (ADDRESS, 1, (2, 3), expected)
    assert (view.dtype, view.writable, view.owner) == ("f32", not read_only, array)
    assert (driver.created, driver.waits) == (set(), [])


@pytest.mark.parametrize(
    ("stream", "ours", "waits"),
    [
        (STREAM, None, True),
        (STREAM, queue(0), True),
        (1, queue(1), True),  # which may be the default stream of another GPU
        (STREAM, queue(STREAM), False),
        (STREAM, queue(0x6000, captures=True), False),
        (None, None, False),
    ],
)
def test_its_stream_is_waited_for_on_its_gpu(driver, stream, ours, waits):
    view_of(exported(stream=stream), "src", ours)
    assert (driver.waits, driver.current) == ([(PRIMARY + 1, stream)] * waits, PRIMARY)


def test_a_stream_that_is_being_captured_is_not_waited_for(driver):
    driver.capturing = {STREAM}
    assert (view_of(exported(stream=STREAM), "src").gpu, driver.waits) == (1, [])


def test_an_empty_array_needs_no_address(driver):
    assert view_of(exported(data=(0, False), shape=(0, 3)), "src").gpu == 0


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (exported(data=(0x9000, False)), "starts at 0x9000"),
        (exported(mask=exported()), "masked"),
        (exported(strides=(4,)), "one for each axis"),
        (exported(typestr="nonsense"), "nonsense"),
        (exported(typestr=">f4"), "holds >f4"),
        (SimpleNamespace(__cuda_array_interface__={"shape": (2,)}), "no data or typestr"),
    ],
)
def test_refusals(driver, array, words):
    with invalid("array", words):
        dnn.Memory.wrap(array)


def test_results_reach_an_array_of_the_last_gpu_from_a_thread_with_no_context(gpu):
    import cupy

    engine = dnn.Engine("gpu", dnn.Engine.count("gpu") - 1)
    with cupy.cuda.Device(engine.index):
        array = cupy.zeros((2, 3), np.float32)
    with ThreadPoolExecutor(1) as pool:
        memory = pool.submit(dnn.Memory.wrap, exported(**array.__cuda_array_interface__)).result()
    assert memory.engine == engine
    memory.write(ramp(2, 3))
    np.testing.assert_array_equal(array.get(), ramp(2, 3))
    with invalid("dst", "read-only"):
        copy(engine, memory.buffer.reshape(2, 3), exported(data=(array.data.ptr, True)))
    host = ramp(2, 3)
    with invalid("starts at"):
        dnn.Memory.wrap(exported(data=(host.ctypes.data, False)))


def test_work_in_the_producers_stream_comes_first(gpu):
    import cupy

    src, dst, values = cupy.zeros((2, 3), np.float32), cupy.zeros((2, 3), np.float32), cupy.asarray(ramp(2, 3))
    copy(gpu, src, dst)  # so that no compiling hides a missing wait
    producer = cupy.cuda.Stream(non_blocking=True)
    keep_busy(producer)
    src.data.copy_from_device_async(values.data, values.nbytes, producer)
    copy(gpu, exported(data=(src.data.ptr, True), stream=producer.ptr), dst)
    np.testing.assert_array_equal(dst.get(), ramp(2, 3))
