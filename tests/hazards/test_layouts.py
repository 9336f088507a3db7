"""Odd addresses, axes of size 1, partial blocks, and the views and numbers that callers really pass."""

import ctypes
import itertools

import numpy as np
import pytest

import primdesc as dnn
from primdesc.memory import dlpack
from tests import harness
from tests.cases import Case
from tests.common import CONV, OnlyDLPack, copy, execute, f32, invalid, ramp
from tests.hazards.problems import DIRECTIONS, FORWARD, convolution, on_every_implementation, pooling, reorder, softmax


def test_softmax_of_a_view_that_starts_one_element_in(engine):
    case = softmax(FORWARD, (8,), 0, "f32")
    for impl in case.desc(engine).implementations():
        src, dst = (harness.to_engine(np.zeros(10, np.float32), engine) for _ in range(2))
        execute(case.desc(engine, impl=impl), engine, src=src[1:9], dst=dst[1:9])
        assert harness.to_host(dst).tolist() == [0, *[1 / 8] * 8, 0], impl


def test_rows_whose_pitch_is_no_multiple_of_a_vector(engine):
    on_every_implementation(softmax(FORWARD, (3, 30522), 1, "f32"), engine, atol=0)


@pytest.mark.parametrize(
    "case",
    [
        *(convolution(direction, (2, 16, 6, 8), 16) for direction in DIRECTIONS),
        convolution(FORWARD, (2, 16, 6, 8), 16, groups=16, tag="abx"),
        pooling(FORWARD, (2, 16, 6, 8), "max", kernel=(6, 8)),
        reorder((2, 16, 6, 8), "f16 abx", "f16 axb"),
    ],
    ids=lambda case: case.name,
)
def test_pointers_that_turn_out_not_to_be_aligned(engine, case):
    on_every_implementation(case, engine, misalign=1)


def test_a_fallback_gets_a_scratchpad_that_its_plan_does_not_need(device):
    on_every_implementation(pooling(FORWARD, (2, 16, 6, 8), "max", kernel=(6, 8)), device, misalign=1)


@pytest.mark.parametrize("stride", [9, 1])
def test_the_stride_of_a_unit_axis_does_not_count(engine, stride):
    given = harness.Tensor(dnn.MemoryDesc((2, 1, 3, 3), "f32", strides=(9, stride, 3, 1)), engine, ramp(2, 1, 3, 3))
    for tag in ("nchw", "nhwc"):
        desc = CONV.but(src=f32(2, 1, 3, 3, tag=tag), weights=f32(1, 1, 1, 1)).desc(engine)
        dst = dnn.Memory(desc.dst_desc, engine)
        execute(desc, engine, src=given.memory, weights=harness.memory([[[[2]]]], engine), dst=dst)
        np.testing.assert_array_equal(dst.read(), 2 * ramp(2, 1, 3, 3))


def test_a_partial_block_is_filled_up_with_zeros(engine):
    values, case = ramp(1, 7, 1, 5) + 1, reorder((1, 7, 1, 5), "f32 nchw", "f32 nChw8c")
    for impl in case.desc(engine).implementations():
        slots = harness.to_engine(np.full(40, np.nan, np.float32), engine)
        dst = dnn.Memory(case.keywords["dst"], engine, slots)
        execute(case.desc(engine, impl=impl), engine, src=harness.memory(values, engine), dst=dst)
        np.testing.assert_array_equal(harness.to_host(slots).reshape(5, 8), np.pad(values[0, :, 0].T, [(0, 0), (0, 1)]))


@pytest.mark.parametrize(
    "case",
    [
        CONV.but(src=f32(1, 7, 1, 5, tag="nChw8c"), weights=f32(3, 7, 1, 1, tag="OIhw8i8o")),
        Case("SoftmaxForward", src=f32(1, 7, 1, 5, tag="nChw8c"), axis=1),
        pooling(FORWARD, (1, 7, 1, 5), "max", "f32", "nChw8c", kernel=(1, 2)),
        reorder((1, 7, 1, 5), "f32 nChw8c", "f32 nChw16c"),
    ],
    ids=lambda case: case.name,
)
def test_nan_in_the_padding_of_a_block_reaches_no_result(engine, case):
    outputs = on_every_implementation(case, engine)  # the harness puts it there
    assert all(np.isfinite(got["dst"]).all() for got in outputs)


def test_a_dst_with_stride_zero_is_refused(engine):
    library = np if engine.kind == "cpu" else pytest.importorskip("cupy")
    row, src = harness.to_engine(ramp(3), engine), harness.to_engine(ramp(2, 3), engine)
    dst = library.lib.stride_tricks.as_strided(row, (2, 3), (0, 4))
    for refused in (lambda: copy(engine, src, dst), lambda: dnn.functional.softmax(src, out=dst)):
        with invalid("stride"):
            refused()
    assert row.tolist() == [0, 1, 2]


def test_a_broadcast_array_is_an_input(engine):
    row = harness.to_engine(ramp(3), engine)
    library = np if engine.kind == "cpu" else pytest.importorskip("cupy")
    dst = harness.to_engine(np.zeros((2, 3), np.float32), engine)
    copy(engine, library.broadcast_to(row, (2, 3)), dst)
    assert harness.to_host(dst).tolist() == [[0, 1, 2]] * 2


def test_negative_strides_are_refused(engine):
    reversed_array = harness.to_engine(ramp(4), engine)[::-1]
    for array in (reversed_array, OnlyDLPack(reversed_array)):
        with invalid("stride"):
            dnn.Memory.wrap(array)
    with invalid("dst"):
        copy(engine, harness.to_engine(ramp(4), engine), reversed_array)


@pytest.mark.parametrize("present", [lambda x: x, dnn.Memory.wrap, OnlyDLPack], ids=["bare", "wrapped", "dlpack"])
def test_a_read_only_array_is_an_input_only(cpu, present):
    frozen, dst = ramp(4), np.zeros(4, np.float32)
    frozen.flags.writeable = False
    desc = dnn.ReorderDesc(cpu, src=f32(4), dst=f32(4))
    execute(desc, cpu, src=present(frozen), dst=dst)
    with invalid("dst", "read-only"):
        execute(desc, cpu, src=-dst, dst=present(frozen))
    with invalid("read-only"):
        dnn.Memory.wrap(frozen).write(-dst)
    assert frozen.tolist() == dst.tolist() == [0, 1, 2, 3]


def test_a_jax_array_is_an_input_only(engine):
    jax = pytest.importorskip("jax")
    try:
        array = jax.device_put(ramp(4), jax.devices(engine.kind.value)[0])
    except RuntimeError:
        pytest.skip("this JAX has no CUDA")
    dst, zeros = (harness.to_engine(0 * ramp(4), engine) for _ in range(2))
    copy(engine, array, dst)
    for argument in (array, dnn.Memory.wrap(array)):
        with invalid("dst"):
            execute(dnn.ReorderDesc(engine, src=f32(4), dst=f32(4)), engine, src=zeros, dst=argument)
    assert array.tolist() == dst.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "view",
    [lambda x: x[::-1], lambda x: x.T, lambda x: np.broadcast_to(x[0], (3, 3)), lambda x: x.astype(">f4")],
    ids=["reversed", "transposed", "broadcast", "big-endian"],
)
def test_write_takes_the_logical_values_of_any_array(engine, view):
    memory = dnn.Memory(f32(3, 3), engine)
    memory.write(view(ramp(3, 3)))
    np.testing.assert_array_equal(memory.read(), view(ramp(3, 3)))


@pytest.mark.parametrize("view", [lambda x: x[::-1], lambda x: x.T], ids=["reversed", "transposed"])
def test_a_function_takes_the_logical_values_of_a_view(engine, view):
    got = dnn.functional.max_pool(view(harness.to_engine(ramp(4, 4), engine))[None], (2,))
    np.testing.assert_array_equal(harness.to_host(got)[0], view(ramp(4, 4)).reshape(4, 2, 2).max(2))


class Flagged(OnlyDLPack):
    """A producer that sets these bits in its capsule's flags."""

    def __init__(self, array, flags):
        super().__init__(array)
        export = self.__dlpack__

        def flagged(**options):
            capsule = export(**options)
            ctypes.c_uint64.from_address(dlpack._content(capsule, b"dltensor_versioned") + 24).value |= flags
            return capsule

        self.__dlpack__ = flagged


@pytest.mark.parametrize("flags", [1, 2], ids=["read-only", "a copy"])
def test_what_dlpack_flags_is_an_input_only(engine, flags):
    flagged, plain = (harness.to_engine(values, engine) for values in (ramp(4), 0 * ramp(4)))
    desc = dnn.ReorderDesc(engine, src=f32(4), dst=f32(4))
    with invalid("dst", "read-only"):
        execute(desc, engine, src=plain, dst=Flagged(flagged, flags))
    execute(desc, engine, src=Flagged(flagged, flags), dst=OnlyDLPack(plain))
    assert flagged.tolist() == plain.tolist() == [0, 1, 2, 3]


def test_a_python_number_as_a_scale_acts_like_an_f32(engine):
    case = reorder((1,), "f64", "f64").but(scales={"src": 0})
    for impl, scale in itertools.product(case.desc(engine).implementations(), (5.0, 5, np.float32(5), 0.1)):
        dst = harness.memory([0], engine, "f64")
        execute(case.desc(engine, impl=impl), engine, src=harness.memory([1], engine, "f64"), dst=dst, src_scale=scale)
        assert dst.read().item() == float(np.float32(scale))
