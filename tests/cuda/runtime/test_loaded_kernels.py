"""The kernels that stay loaded on a GPU are bounded, and none goes while anything may still launch it."""

import gc

import numpy as np
import pytest

import primdesc as dnn
from primdesc.cuda.runtime import resident
from tests.common import f32, keep_busy, ramp

TYPES = "f16", "bf16", "s8", "u8"


@pytest.fixture(autouse=True)
def few_idle_kernels(monkeypatch):
    monkeypatch.setattr(resident, "MAX_IDLE", 2)


def test_the_idle_kernels_that_were_used_longest_ago_go():
    kernels = resident.ResidentKernels()
    in_use = kernels.add("in use", b"", lambda: "its function")
    for key in "abc":
        assert not kernels.is_crowded
        kernels.add(key, b"", key.upper)
    kernels.find("a")
    assert kernels.is_crowded
    assert kernels.take_surplus() == ["B", "C"]
    assert (kernels.find("in use"), kernels.find("a").function, kernels.find("b")) == (in_use, "A", None)


def converter(engine, dtype):
    return dnn.Primitive(dnn.ReorderDesc(engine, src=f32(4), dst=dnn.MemoryDesc((4,), dtype), impl="cuda:direct"))


def load_and_drop_others(engine):
    """And return how many kernels are then loaded."""
    for dtype in TYPES:
        gc.collect()
        converter(engine, dtype)
    return len(engine.backend._loader._resident)


def test_an_unloaded_kernel_comes_back_and_its_queued_work_is_done(fresh):
    stream, src = dnn.Stream(fresh, own=True), dnn.reorder(ramp(4), "a", fresh)
    for _ in range(2):
        dst = dnn.Memory(f32(4), fresh)
        keep_busy(stream.native)
        converter(fresh, "f32").execute(stream, src=src, dst=dst)
        assert load_and_drop_others(fresh) <= 3
        np.testing.assert_array_equal(dst.read(), ramp(4))


@pytest.mark.parametrize("whose", ["ours", "CuPy's"])
def test_a_graph_outlives_its_primitive(fresh, whose):
    stream, src, dst = dnn.Stream(fresh, own=True), dnn.reorder(ramp(4), "a", fresh), dnn.Memory(f32(4), fresh)
    addresses = src.region.buffer.address, dst.region.buffer.address
    if whose == "ours":
        with stream.capture() as graph:
            converter(fresh, "f32").execute_unchecked(stream, addresses)
            assert load_and_drop_others(fresh) == 1 + len(TYPES)  # unloading would spoil the capture
    else:
        with stream.native:
            stream.native.begin_capture()
            converter(fresh, "f32").execute_unchecked(stream, addresses)
            assert load_and_drop_others(fresh) == 1 + len(TYPES)
            graph = stream.native.end_capture()

    converter(fresh, "s32")

    assert len(fresh.backend._loader._resident) == 3
    graph.launch()
    np.testing.assert_array_equal(dst.read(), ramp(4))


@pytest.mark.parametrize("captured", [False, True])
def test_a_table_outlives_its_primitive_and_stream(fresh, captured):
    import cupy

    native, src, dst = cupy.cuda.Stream(non_blocking=True), cupy.arange(4, dtype="f4"), cupy.zeros(4, "f4")
    cupy.cuda.runtime.deviceSynchronize()

    def remap(table):
        return dnn.Primitive(dnn.ReorderDesc(fresh, src=f32(1, 1, 4), dst=f32(1, 1, 4), spatial_remap=table))

    primitive, stream = remap([3, 2, 1, 0]), dnn.Stream(fresh, native)
    native.begin_capture() if captured else keep_busy(native)
    primitive.execute_unchecked(stream, (src.data.ptr, dst.data.ptr))
    graph = native.end_capture() if captured else None
    del primitive, stream
    gc.collect()
    others = [remap([1, 0, 3, 2]) for _ in range(4)]  # one would get the table's memory, were that free
    if graph:
        graph.launch(native)
    native.synchronize()
    assert others and dst.get().tolist() == [3, 2, 1, 0]
