"""`Primitive`: its arguments, `bind`, and cache blobs."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.cases import Case
from tests.common import BIAS, CONV, DST, SOFTMAX, SRC, each_problem, execute, f32, invalid, memories, ramp

FUSED = CONV.but(bias=BIAS, post_ops=[dnn.Eltwise("relu"), dnn.Binary("add", DST)])
QUANTIZE = Case(
    "Reorder",
    src=dnn.MemoryDesc((4,), "u8"),
    dst=dnn.MemoryDesc((4,), "s8"),
    scales={"src": 0, "dst": 0},
    zero_points={"src": 0, "dst": 0},
)


def execute_and_bind(desc, engine):
    """The two ways to pass arguments, which check the same things."""
    primitive = dnn.Primitive(desc)
    return [lambda **arguments: primitive.execute(dnn.Stream(engine), **arguments), primitive.bind]


def test_an_empty_primitive_is_false_and_unusable(engine):
    empty = dnn.Primitive()
    assert not empty
    for use in (lambda: empty.execute(dnn.Stream(engine)), empty.bind, lambda: empty.cache_blob, lambda: empty.kind):
        with invalid("empty"):
            use()


@pytest.mark.parametrize("name", ["src", "weights", "bias", "dst", "post_op_1"])
def test_a_missing_argument(engine, name):
    desc = FUSED.desc(engine)
    arguments, _ = memories(FUSED, desc, engine)
    for call in execute_and_bind(desc, engine):
        with invalid(name):
            call(**arguments | {name: None})
        with invalid(name):
            call(**{key: value for key, value in arguments.items() if key != name})


@pytest.mark.parametrize(
    "wrong",
    [f32(2, 4, 7, 6, tag="nhwc"), dnn.MemoryDesc(SRC.dims, "s32"), f32(2, 4, 6, 7), f32(2, 4, 42), dnn.MemoryDesc()],
    ids=["layout", "type", "dims", "rank", "zero"],
)
def test_a_mismatched_memory(engine, wrong):
    desc = CONV.desc(engine)
    arguments, _ = memories(CONV, desc, engine)
    for call in execute_and_bind(desc, engine):
        with invalid("src"):
            call(**arguments | {"src": dnn.Memory(wrong, engine)})
    assert np.isnan(arguments["dst"].read()).all()


@pytest.mark.parametrize(
    "name", ["bias", "workspace", "diff_dst", "src_scale", "dst_zero_point", "post_op_0", "scratchpad"]
)
def test_an_unused_argument_is_invalid_unless_it_is_nothing(engine, name):
    desc = CONV.desc(engine)
    arguments, want = memories(CONV, desc, engine)
    for call in execute_and_bind(desc, engine):
        with invalid(name):
            call(**arguments, **{name: dnn.Memory(BIAS, engine)})
    for nothing in (None, dnn.Memory(dnn.MemoryDesc(), engine)):
        execute(desc, engine, **arguments, **{name: nothing})
    np.testing.assert_array_equal(arguments["dst"].read(), want)


@pytest.mark.parametrize("name", ["source", "post_op_x", "bias_scale"])
def test_an_unknown_name_is_invalid_even_for_nothing(engine, name):
    desc = CONV.desc(engine)
    for call in execute_and_bind(desc, engine):
        with invalid(name):
            call(**memories(CONV, desc, engine)[0], **{name: None})


def test_nothing_is_copied_between_engines(cpu, gpu):
    for engine, other in ((cpu, gpu), (gpu, cpu)):
        desc = CONV.desc(engine)
        arguments, _ = memories(CONV, desc, engine)
        for stranger in (dnn.Memory(SRC, other), harness.to_engine(ramp(*SRC.dims), other)):
            with invalid("src"):
                execute(desc, engine, **arguments | {"src": stranger})


def test_a_bare_array_is_in_logical_order_and_its_layout_must_match(engine):
    desc = dnn.ReorderDesc(engine, src=f32(2, 3, tag="ba"), dst=f32(2, 3))
    src, dst = harness.to_engine(ramp(3, 2), engine), harness.to_engine(ramp(2, 3), engine)
    execute(desc, engine, src=src.T, dst=dst)
    np.testing.assert_array_equal(harness.to_host(dst), ramp(3, 2).T)
    for wrong in (src, src.reshape(2, 3), harness.to_engine(ramp(3, 2).astype(np.float64), engine).T):
        with invalid("src"):
            execute(desc, engine, src=wrong, dst=dst)


@pytest.mark.parametrize(
    ("real", "integer"), [(float, int), (int, int), (np.float32, np.int32), (np.float64, np.int64)]
)
def test_scales_and_zero_points_may_be_numbers(engine, real, integer):
    src, dst = harness.memory([1, 3, 5, 7], engine, "u8"), harness.memory(np.zeros(4), engine, "s8")
    numbers = {"src_scale": real(5), "dst_scale": real(2), "src_zero_point": integer(3), "dst_zero_point": integer(-1)}
    execute(QUANTIZE.desc(engine), engine, src=src, dst=dst, **numbers)
    assert dst.read().tolist() == [-6, -1, 4, 9]


@pytest.mark.parametrize(
    ("name", "value"),
    [("src_scale", None), ("src_scale", "2"), ("src_zero_point", 0.5), ("src_zero_point", 2**31), ("src", 1)],
)
def test_a_number_that_does_not_fit(engine, name, value):
    desc = QUANTIZE.desc(engine)
    with invalid(name):
        execute(desc, engine, **memories(QUANTIZE, desc, engine)[0] | {name: value})


def test_a_user_scratchpad_must_be_given_and_large_enough(engine):
    desc = dnn.ReorderDesc(engine, src=f32(8, 8), dst=f32(8, 8, tag="ba"), attr=dnn.Attr(scratchpad="user"))
    src = harness.memory(ramp(8, 8), engine)
    dst = dnn.Memory(desc.dst_desc, engine, src.buffer)
    for too_small in (None, dnn.Memory(dnn.MemoryDesc((1,), "u8"), engine)):
        with invalid("scratchpad"):
            execute(desc, engine, src=src, dst=dst, scratchpad=too_small)
    scratchpad = harness.Tensor(desc.scratchpad_desc, engine, is_output=True)
    execute(desc, engine, src=src, dst=dst, scratchpad=scratchpad.memory)
    scratchpad.check_writes()
    np.testing.assert_array_equal(dst.read(), ramp(8, 8))


def test_a_bound_call_reads_its_memories_each_time_and_on_any_stream(engine):
    desc = FUSED.desc(engine)
    arguments, _ = memories(FUSED, desc, engine)
    call = dnn.Primitive(desc).bind(**arguments)
    assert np.isnan(arguments["dst"].read()).all()
    for seed in (1, 2):
        inputs, stream = FUSED.inputs(desc, seed), dnn.Stream(engine, own=True)
        for name, values in inputs.items():
            arguments[name].write(values)
        call(stream)
        stream.wait()
        np.testing.assert_array_equal(arguments["dst"].read(), FUSED.expected(inputs)["dst"])


def test_a_bound_call_keeps_its_arguments_alive(engine):
    desc = FUSED.desc(engine)
    arguments, want = memories(FUSED, desc, engine)
    call, dst = dnn.Primitive(desc).bind(**arguments), arguments["dst"]
    del arguments
    other, _ = memories(FUSED, desc, engine, seed=1)
    call(dnn.Stream(engine))
    np.testing.assert_array_equal(dst.read(), want)
    assert np.isnan(other["dst"].read()).all()


def test_a_cache_blob_round_trips(engine):
    desc = FUSED.desc(engine)
    blob = dnn.Primitive(desc).cache_blob
    assert isinstance(blob, bytes)
    loaded, stream = dnn.Primitive(FUSED.desc(engine), cache_blob=blob), dnn.Stream(engine)
    arguments, want = memories(FUSED, desc, engine)
    loaded.execute(stream, **arguments)
    stream.wait()
    np.testing.assert_array_equal(arguments["dst"].read(), want)
    assert (loaded.desc, loaded.cache_blob) == (desc, blob)


def test_a_foreign_or_damaged_cache_blob(engine):
    desc = FUSED.desc(engine)
    blob = dnn.Primitive(desc).cache_blob
    foreign = [dnn.Primitive(case.desc(engine)).cache_blob for case in (SOFTMAX, CONV)]
    for bad in (b"", b"junk", blob[:-1], blob[: len(blob) // 2], blob[:-1] + bytes([blob[-1] ^ 1]), *foreign):
        with invalid("cache_blob"):
            dnn.Primitive(desc, cache_blob=bad)


def test_a_cache_blob_of_the_other_engine(cpu, gpu):
    for engine, other in ((cpu, gpu), (gpu, cpu)):
        with invalid("cache_blob"):
            dnn.Primitive(CONV.desc(engine), cache_blob=dnn.Primitive(CONV.desc(other)).cache_blob)


@each_problem
def test_results_are_the_same_bits_every_time(engine, case):
    rng = np.random.default_rng(0)
    inputs = {name: rng.random(x.shape, np.float32) for name, x in case.inputs(case.desc(engine)).items()}
    first, second = (case.run(engine, inputs) for _ in range(2))
    np.testing.assert_equal(first, second)


def test_a_misaligned_scratchpad_is_refused(engine):
    desc = dnn.ReorderDesc(engine, src=f32(2, 3), dst=f32(2, 3, tag="ba"), attr=dnn.Attr(scratchpad="user"))
    src = dnn.Memory(desc.src_desc, engine)
    arena = dnn.Memory(dnn.MemoryDesc((desc.scratchpad_desc.nbytes + 1,), "u8"), engine).buffer
    with invalid("scratchpad starts at", "multiple of 16"):
        execute(desc, engine, src=src, dst=dnn.Memory(desc.dst_desc, engine, src.buffer), scratchpad=arena[1:])


@pytest.mark.parametrize("dtype", ["bf16", "f8_e4m3"])
def test_a_scale_may_be_a_scalar_of_ml_dtypes(engine, dtype):
    src, dst = dnn.reorder(ramp(3), "a", engine), dnn.Memory(f32(3), engine)
    desc = dnn.ReorderDesc(engine, src=src.desc, dst=dst.desc, attr=dnn.Attr(scales={"src": 0}))
    execute(desc, engine, src=src, dst=dst, src_scale=dnn.DataType(dtype).numpy.type(0.5))
    assert dst.read().tolist() == [0, 0.5, 1]
