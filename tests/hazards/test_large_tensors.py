"""More elements, or more bytes, than 32 bits count: in many images, and in a single one.

The CPU engine would take minutes over each, and its offsets are NumPy's 64-bit ones. It has the test of far strides.
"""

import contextlib

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.hazards import periodic
from tests.hazards.problems import DIRECTIONS, FORWARD, convolution, pooling, reorder, softmax

BOTH_WAYS = FORWARD, "Backward"
RESNET = {"kernel": 3, "strides": 2, "padding": 1}


def grown(dims, axis, periods):
    return tuple(size * periods if i == axis else size for i, size in enumerate(dims))


# The implementation, the dims of one period, the axis along which it repeats, and the rest of the layer.
CONVOLUTIONS = [
    ("wgmma", (3, 64, 20, 24), 0, {"channels": 64}),
    ("wgmma", (3, 64, 20, 24), 0, {"channels": 128, "strides": 2, "tag": "abx"}),
    ("wgmma", (3, 8, 40, 72), 0, {"channels": 32, "strides": 2}),
    ("mma", (3, 40, 20, 24), 0, {"channels": 40}),
    ("fma", (3, 16, 40, 48), 0, {"channels": 16, "taps": 1, "dtype": "f32"}),
    ("fma", (3, 16, 40, 48), 0, {"channels": 16, "dtype": "f32", "padding_mode": "circular"}),
    ("halo", (3, 16, 40, 48), 0, {"channels": 16}),
    ("narrow_groups", (3, 64, 20, 24), 0, {"channels": 64, "groups": 8}),
    ("pointwise", (3, 32, 30, 36), 0, {"channels": 32, "taps": 1}),
    ("stencil", (3, 64, 20, 24), 0, {"channels": 64, "groups": 64}),
    ("stencil", (3, 8, 60, 72), 0, {"channels": 8, "groups": 8, "tag": "abx"}),
    ("stencil", (3, 8, 60, 72), 0, {"channels": 8, "groups": 8, "tag": "abx", "padding_mode": "reflect"}),
    ("toeplitz", (3, 32, 28, 40), 0, {"channels": 32, "groups": 32, "taps": 7, "tag": "abx"}),
    ("direct", (1, 2048, 6, 7), 0, {"channels": 2048, "groups": 2048, "taps": 1}),
    ("wgmma", (1, 64, 6, 360), 2, {"channels": 64}),
    ("mma", (1, 40, 6, 360), 2, {"channels": 40}),
    ("halo", (1, 16, 6, 1200), 2, {"channels": 16}),
    ("narrow_groups", (1, 64, 6, 360), 2, {"channels": 64, "groups": 8}),
    ("stencil", (1, 64, 6, 360), 2, {"channels": 64, "groups": 64}),
]


def check(gpu, impl, make, axis, **options):
    if impl == "wgmma" and gpu.info["architecture"] != "sm_90":
        pytest.skip("wgmma needs sm_90")
    periodic.check(make, axis, gpu, f"cuda:{impl}", **options)


def test_the_check_finds_one_wrong_element(gpu, monkeypatch):
    def spoiling(primitive, stream, **memories):
        execute(primitive, stream, **memories)
        if stream.engine == gpu:
            memories["dst"].buffer[-1:].data.memset(7, 1)

    execute = dnn.Primitive.execute
    monkeypatch.setattr(dnn.Primitive, "execute", spoiling)
    with pytest.raises(AssertionError, match="first wrong"):
        check(gpu, "direct", lambda periods: reorder((periods, 30), "u8 ab", "u8 ab"), 0, past=1000)


@pytest.mark.parametrize(
    ("direction", "impl", "dims", "axis", "layer"),
    [(d, *row) for row in CONVOLUTIONS for d in DIRECTIONS if (row[0], d) != ("pointwise", "BackwardWeights")],
    ids=str,
)
def test_convolution(gpu, direction, impl, dims, axis, layer):
    check(gpu, impl, lambda periods: convolution(direction, grown(dims, axis, periods), **layer), axis)


def test_int8_with_a_zero_point(gpu):
    def layer(periods):
        case = convolution(FORWARD, (3 * periods, 64, 20, 24), 64, dtype="s8", zero_points={"src": 0})
        return case.but(dst=case.keywords["dst"].like(dtype="f16"))

    check(gpu, "wgmma", layer, 0)


@pytest.mark.parametrize("direction", BOTH_WAYS)
@pytest.mark.parametrize(
    ("impl", "dims", "axis", "tag", "algorithm", "window"),
    [
        ("vectors", (3, 64, 20, 24), 0, "axb", "max", RESNET),
        ("vectors", (1, 64, 6, 360), 2, "axb", "max", RESNET),
        ("tiles", (3, 5, 60, 72), 0, "abx", "max", RESNET),
        ("tiles", (1, 3, 6, 6000), 2, "abx", "max", RESNET),
        ("whole_image", (3, 520, 7, 7), 0, "axb", "avg_include_padding", {"kernel": 7}),
        ("whole_image", (3, 520, 7, 7), 0, "abx", "max", {"kernel": 7}),
        ("direct", (3, 64, 20, 24), 0, "axb", "max", {"kernel": 2}),
    ],
    ids=str,
)
def test_pooling(gpu, direction, impl, dims, axis, tag, algorithm, window):
    check(gpu, impl, lambda periods: pooling(direction, grown(dims, axis, periods), algorithm, tag=tag, **window), axis)


@pytest.mark.parametrize("direction", BOTH_WAYS)
@pytest.mark.parametrize(
    ("impl", "dims", "axis", "softmax_axis"),
    [
        ("teams", (93, 1024), 0, 1),
        ("teams", (3, 50_257), 0, 1),
        ("slabs", (2001, 43), 0, 1),
        ("teams", (3, 19, 1000), 0, 1),
        ("teams", (16, 6000), 1, 0),
        ("lanes", (999, 64), 0, 1),
        ("direct", (93, 1024), 0, 1),
    ],
    ids=str,
)
def test_softmax(gpu, direction, impl, dims, axis, softmax_axis):
    check(gpu, impl, lambda periods: softmax(direction, grown(dims, axis, periods), softmax_axis), axis)


@pytest.mark.parametrize(
    ("impl", "dims", "axis", "src", "dst", "past"),
    [
        ("copy", (3, 30_000), 0, "f16 ab", "bf16 ab", 0.99 * 2**31),  # nearly the most that it takes
        ("tiled", (3, 30_000), 0, "f16 ab", "bf16 ab", 2**31),
        ("tiled", (3, 61, 20, 24), 0, "f16 abx", "f16 aBx16b", 2**31),
        ("tiled", (1, 64, 6, 360), 2, "f16 abx", "f16 axb", 2**31),
        ("tiled", (24, 65_560), 0, "u8 ab", "u8 ba", 2**32),
        ("direct", (3, 61, 20, 24), 0, "u8 abx", "u8 axb", 2**31),
    ],
    ids=str,
)
def test_reorder(gpu, impl, dims, axis, src, dst, past):
    check(gpu, impl, lambda periods: reorder(grown(dims, axis, periods), src, dst), axis, past=past)


@pytest.mark.parametrize(
    "case",
    [
        *(convolution(direction, (3, 16, 6, 8), 16, groups=groups) for direction in DIRECTIONS for groups in (1, 16)),
        pooling(FORWARD, (3, 16, 6, 8), "max", kernel=(6, 8), prop_kind="forward_inference"),
        softmax(FORWARD, (3, 16, 6, 8), 1),
        reorder((3, 16, 6, 8), "f16 abx", "f16 axb"),
    ],
    ids=lambda case: f"{case.name} {case.keywords.get('groups', '')}",
)
def test_images_that_lie_more_than_2_to_the_31_elements_apart(engine, case):
    """The host gives no memory to the pages between them, which nothing touches."""
    pitch, dense = 2**30 + 2**20, case.desc(engine)
    inputs, images = case.inputs(dense), [name for name in dense.arguments if name.endswith(("src", "dst"))]
    wanted = case.expected(inputs)
    far = {name: dense.arg_desc(name) for name in images}
    far = {name: dnn.MemoryDesc(d.dims, d.dtype, strides=(pitch, *d.strides[1:])) for name, d in far.items()}
    primitives = [dnn.Primitive(case.desc(engine, **far, impl=i)) for i in case.desc(engine, **far).implementations()]

    def run():
        whole, stream = dnn.Memory(dnn.MemoryDesc((2 * pitch + 2**14,), "f16"), engine), dnn.Stream(engine)
        memories = {name: dnn.Memory(desc, engine) for name, desc in dense.arguments.items()}
        memories |= {name: dnn.Memory(far[name], engine, whole.buffer[4096 * i :]) for i, name in enumerate(images)}
        for primitive in primitives:
            for name, memory in memories.items():
                memory.write(inputs.get(name, np.full(memory.desc.dims, np.nan)))
            primitive.execute(stream, **memories)
            for name, want in wanted.items():
                got, dtype = oracle.decode(memories[name].read()), memories[name].desc.dtype
                harness.assert_rounds_to(got, want, dtype, rtol=case.tolerance, name=primitive.desc.query("variant"))

    with periodic.room_on_the_gpu(5 * pitch) if engine.kind == "gpu" else contextlib.nullcontext():
        run()


def all_equal(array, value):
    """Whether every element of a CuPy array of a 16-bit type has the bits of `value`."""
    return bool((array.view(np.uint16).reshape(1024, -1) == value.view(np.uint16).item()).all(axis=1).get().all())


def test_one_softmax_row_of_more_than_2_to_the_31_elements(gpu):
    def run():
        row, stream = dnn.Memory(desc.src_desc, gpu), dnn.Stream(gpu)
        row.buffer[-1:].set(np.float16([64]))  # all else is 0, so the sum is this one's alone
        primitive.execute(stream, src=row, dst=row)
        stream.wait()
        return all_equal(row.buffer[:-1], np.float16(-64)), row.buffer[-1:].get().item()

    desc = dnn.SoftmaxForwardDesc(gpu, src=dnn.MemoryDesc((1, 2**31 + 2**24 + 1), "f16"), algorithm="softmax_log")
    primitive = dnn.Primitive(desc)
    with periodic.room_on_the_gpu(2 * desc.src_desc.nbytes):
        assert run() == (True, 0)


def test_fewer_elements_but_more_than_2_to_the_31_bytes(gpu):
    def run():
        src, weights, dst = (dnn.Memory(desc.arg_desc(name), gpu) for name in ("src", "weights", "dst"))
        for memory in (src, weights):
            memory.buffer.view(np.uint16).fill(bf16(1).view(np.uint16))
        stream = dnn.Stream(gpu)
        primitive.execute(stream, src=src, weights=weights, dst=dst)
        stream.wait()
        return all_equal(dst.buffer, bf16(144))

    bf16 = dnn.DataType.bf16.numpy.type
    src, weights = dnn.MemoryDesc((1, 16, 124, 1282, 722), "bf16"), dnn.MemoryDesc((16, 16, 1, 3, 3), "bf16")
    desc = dnn.ConvolutionForwardDesc(gpu, src=src, weights=weights)
    primitive = dnn.Primitive(desc)
    with periodic.room_on_the_gpu(3 * src.nbytes + desc.query("memory_consumption")):
        assert run()
