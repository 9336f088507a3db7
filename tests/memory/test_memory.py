"""`Memory`: allocating, adopting, writing and reading."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.common import f32, invalid, ramp


def test_a_new_memory_has_zero_padding(engine):
    desc = f32(1, 7, 1, 5, tag="nChw8c")
    dnn.Memory(desc, engine).buffer.fill(np.nan)  # leaves a dirty block for the allocator to hand out again
    memory = dnn.Memory(desc, engine)
    assert (memory.desc, memory.engine, memory.buffer.shape) == (desc, engine, (40,))
    assert type(memory.buffer).__module__.startswith("numpy" if engine.kind == "cpu" else "cupy")
    assert not harness.to_host(memory.buffer)[7::8].any()


@pytest.mark.parametrize(("dtype", "numpy"), oracle.NUMPY.items())
def test_every_type_is_held(engine, dtype, numpy):
    memory = dnn.Memory(dnn.MemoryDesc((2, 3), dtype, "ba"), engine)
    memory.write(ramp(2, 3))
    raw_bits = engine.kind == "gpu" and "f8" in dtype
    assert memory.buffer.dtype == (np.uint8 if raw_bits else numpy)
    assert oracle.decode(harness.to_host(memory.buffer).view(numpy)).tolist() == [0, 3, 1, 4, 2, 5]
    assert memory.read().dtype == numpy
    np.testing.assert_array_equal(oracle.decode(memory.read()), ramp(2, 3))


def test_a_buffer_is_adopted_with_no_copy_and_not_cleared(engine):
    buffer = harness.to_engine(np.full(8, 7, np.float32), engine)
    memory = dnn.Memory(f32(1, 3, tag="aB4b"), engine, buffer)
    assert harness.to_host(buffer).tolist() == [7] * 8
    memory.write(ramp(1, 3))
    assert harness.to_host(buffer).tolist() == [0, 1, 2, 0, 7, 7, 7, 7]


def test_too_small_a_buffer(engine):
    with invalid("buffer"):
        dnn.Memory(f32(1, 7, tag="aB8b"), engine, harness.to_engine(ramp(7), engine))


def test_a_buffer_with_gaps_is_refused(engine):
    with invalid("buffer"):
        dnn.Memory(f32(4), engine, harness.to_engine(ramp(8), engine)[::2])


def test_a_buffer_of_the_other_engine_is_refused(cpu, gpu):
    for engine, other in ((cpu, gpu), (gpu, cpu)):
        with invalid("buffer"):
            dnn.Memory(f32(4), engine, harness.to_engine(ramp(4), other))


def test_any_has_no_memory(engine):
    with invalid("any"):
        dnn.Memory(f32(2, 3, tag="any"), engine)


def test_an_empty_memory(engine):
    memory = dnn.Memory(f32(2, 0, 3), engine)
    memory.write(np.zeros((2, 0, 3)))
    assert (memory.buffer.size, memory.read().shape) == (0, (2, 0, 3))


def test_a_submemory_shares_its_parents_buffer(engine):
    parent = harness.memory(ramp(2, 6, 3), engine, tag="nwc")
    view = dnn.Memory(parent.desc.submemory((1, 2, 3), (1, 4, 0)), engine, parent.buffer)
    np.testing.assert_array_equal(view.read(), ramp(2, 6, 3)[1:, 4:])
    view.write(np.full((1, 2, 3), -1))
    want = ramp(2, 6, 3)
    want[1:, 4:] = -1
    np.testing.assert_array_equal(parent.read(), want)


def test_a_views_bounds_end_at_its_last_element(engine):
    view = f32(4, 6).submemory((2, 2), (1, 1))
    buffer = harness.to_engine(ramp(15), engine)
    assert dnn.Memory(view, engine, buffer).read().tolist() == [[7, 8], [13, 14]]
    with invalid("buffer"):
        dnn.Memory(view, engine, buffer[:14])


@pytest.mark.parametrize("source", [np.float64, np.float32, np.float16])
def test_write_converts_as_a_reorder_does(engine, source):
    memory = dnn.Memory(dnn.MemoryDesc((5,), "s8"), engine)
    memory.write(np.array([2.5, 3.5, -2.7, 300, np.nan], source))
    assert memory.read().tolist() == [2, 4, -3, 127, 0]


def test_write_saturates_numpys_default_integers(engine):
    memory = dnn.Memory(dnn.MemoryDesc((3,), "s32"), engine)
    memory.write(np.array([2**40, -(2**40), 2**31 - 2]))
    assert memory.read().tolist() == [2**31 - 1, -(2**31), 2**31 - 2]


def test_write_takes_an_array_of_either_engine(cpu, gpu):
    for engine in (cpu, gpu):
        memory = dnn.Memory(f32(2, 3, tag="ba"), engine)
        memory.write(harness.to_engine(ramp(2, 3), gpu))
        np.testing.assert_array_equal(memory.read(), ramp(2, 3))


def test_write_checks_the_shape(engine):
    with invalid("(3, 2)", "(2, 3)"):
        dnn.Memory(f32(2, 3), engine).write(ramp(3, 2))


def test_write_and_read_copy(engine):
    values, memory = ramp(4), dnn.Memory(f32(4), engine)
    memory.write(values)
    values[:] = memory.read()[:] = -1
    np.testing.assert_array_equal(memory.read(), ramp(4))


def test_write_and_read_on_a_stream(engine):
    stream, memory = dnn.Stream(engine, own=True), dnn.Memory(f32(2, 3, tag="ba"), engine)
    memory.write(ramp(2, 3), stream=stream)
    got = memory.read(stream=stream)
    stream.wait()
    np.testing.assert_array_equal(got, ramp(2, 3))


@pytest.mark.parametrize("dtype", [">f4", "object"])
def test_a_buffer_whose_bytes_would_be_misread_is_refused(cpu, dtype):
    with invalid("buffer holds", dtype):
        dnn.Memory(f32(4), cpu, buffer=np.ones(4, dtype))
