"""The fast reorders: their results on the host and on the GPU."""

import math

import numpy as np
import pytest

import primdesc as dnn
from tests import draw
from tests.cases import Case

COPY, TILED = "cuda:copy", "cuda:tiled"
TAPS = [3, 0, 8, 1, 7, 2, 6, 4, 5]


def reorder(dims, src, dst, types=("f16", "f16"), **keywords):
    """Each layout is a tag or strides."""
    src, dst = (
        dnn.MemoryDesc(dims, dtype, layout) if isinstance(layout, str) else dnn.MemoryDesc(dims, dtype, strides=layout)
        for dtype, layout in zip(types, (src, dst), strict=True)
    )
    return Case("Reorder", src=src, dst=dst, **keywords)


LAYOUTS = {
    "one element": reorder((1, 1), "ab", "ba"),
    "a copy that ends inside a vector": reorder((40001,), "a", "a"),
    "partial tiles on both axes": reorder((2, 200, 10, 28), "nchw", "nhwc"),
    "vectors across rows of 49": reorder((2, 328, 7, 7), "nchw", "nhwc"),
    "more columns than threads": reorder((1, 72, 1, 251), "nhwc", "nchw"),
    "odd rows": reorder((1, 67, 19, 19), "nchw", "nhwc"),
    "three channels last": reorder((2, 3, 72, 72), "nchw", "nhwc"),
    "three channels first": reorder((2, 3, 72, 72), "nhwc", "nchw"),
    "three channels in a block": reorder((2, 3, 24, 24), "nchw", "nChw8c"),
    "padding in both": reorder((2, 19, 9, 9), "nChw8c", "nChw16c"),
    "padding in the input alone": reorder((2, 19, 8, 8), "nChw16c", "nchw"),
    "blocks that overhang the output": reorder((2, 20, 8, 8), "nChw16c", "nChw4c"),
    "gaps in the output": reorder((2, 300, 4, 8), "nchw", (32 * 304, 1, 8 * 304, 304)),
    "gaps in the input": reorder((40, 300), (1208, 2), "ba"),
    "a broadcast input": reorder((40, 304), (0, 1), "ba"),
    "taps to the outside": reorder((72, 40, 3, 3), "oihw", "hwio"),
    "an axis blocked twice": reorder((37, 21, 3, 3), "oihw", "OIhw4i16o4i"),
    "groups": reorder((3, 20, 12, 3, 3), "goihw", "gOIhw8i8o"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(device, name):
    LAYOUTS[name].check(device, impl=TILED, bound=2000)


@pytest.mark.parametrize("name", ["partial tiles on both axes", "three channels last", "padding in both"])
def test_misaligned_memory_takes_the_fallback(device, name):
    LAYOUTS[name].check(device, impl="cuda:tiled:vectors", bound=2000, misalign=1)


@pytest.mark.parametrize("dims", [(40, 32, 3, 3), (37, 22, 3, 3)])
@pytest.mark.parametrize("tag", ["OhwI2o4i4o", "OhwI8o4i", "OIhw4i4o", "OIhw4o4i", "4ihwIO8o", "4ohwIO2o4i"])
def test_tflite_weights(device, dims, tag):
    remap = TAPS if tag.startswith("OIhw") else None
    reorder(dims, "ohwi", tag, spatial_remap=remap).check(device, impl=TILED, bound=2000)


def test_a_remap_may_repeat_the_inputs_fastest_positions(device):
    case = reorder((16, 32, 3, 3), "oihw", "oihw", spatial_remap=[8, 8, 0, 1, 7, 2, 2, 4, 5])
    case.check(device, impl=TILED, bound=2000)


@pytest.mark.parametrize(
    "types", [("u8", "u8"), ("f64", "f64"), ("f32", "bf16"), ("f16", "f8_e4m3"), ("f8_e5m2", "s32"), ("bf16", "u8")]
)
def test_types(device, types):
    reorder((2, 72, 10, 28), "nchw", "nhwc", types).check(device, impl=TILED, bound=1000)


@pytest.mark.parametrize("mask", [1, 2, 13])
@pytest.mark.parametrize(("dims", "tag"), [((2, 19, 10, 28), "nChw8c"), ((3, 3, 1, 301), "nchw")])
def test_padding_stays_zero_after_scales_zero_points_and_sum(device, dims, tag, mask):
    attributes = {"scales": {"src": mask, "dst": mask}, "zero_points": {"dst": 0}, "post_ops": [dnn.Sum(-0.5)]}
    reorder(dims, "nchw", tag, ("f32", "s8"), **attributes).check(device, impl=TILED, bound=40)


@pytest.mark.parametrize("impl", [COPY, TILED])
def test_in_place_where_each_element_keeps_its_address(device, impl):
    case = reorder((3, 9001), "ab", "ab", ("f32", "f32"), scales={"src": 0})
    case.check(device, impl=impl, bound=2000, in_place="src")


COPIES = {
    "shorter than a vector": ((3,), "a", "a"),
    "one run that ends inside a vector": ((7, 1001), "ab", "ab"),
    "runs that end inside a vector": ((9, 139), (160, 1), (144, 1)),
    "runs in another order": ((3, 5, 7, 128), "abcd", "cabd"),
    "a broadcast run": ((11, 256), (0, 1), "ab"),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize(("types", "misalign"), [(("u8", "u8"), 0), (("f32", "bf16"), 0), (("f32", "bf16"), 1)])
def test_copies(device, name, types, misalign):
    reorder(*COPIES[name], types).check(device, impl=COPY, bound=2000, misalign=misalign)


@pytest.mark.parametrize("name", COPIES)
def test_copies_with_scales_zero_points_and_sum(device, name):
    attributes = {"scales": {"src": 0, "dst": 0}, "zero_points": {"dst": 0}, "post_ops": [dnn.Sum(-0.5)]}
    reorder(*COPIES[name], ("f16", "s8"), **attributes).check(device, impl=COPY, bound=40)


@pytest.mark.parametrize("seed", range(4))
def test_random_layouts(device, seed):
    rng, checked = draw.generator("tiled", seed), 0
    while checked < 50:
        dims = tuple(rng.choice([1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 49, 100, 257, 1001], rng.integers(1, 6)).tolist())
        if math.prod(dims) > 20000:
            continue
        case = Case("Reorder", src=draw.input_layout(rng, dims, "f32"), dst=draw.layout(rng, dims, "f32"))
        if case.desc(device, impl=TILED, allow_empty=True):
            case.check(device, impl=TILED, seed=checked, bound=10**6)
            checked += 1


@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_large_copies_between_engines(gpu, tag):
    values = np.random.default_rng(0).integers(0, 2**31, (5001, 4003), np.int32)  # ends inside a pinned chunk
    memory = dnn.Memory(dnn.MemoryDesc(values.shape, "s32", tag), gpu)
    stream = dnn.Stream(gpu, own=True)

    memory.write(values, stream=stream)

    assert np.array_equal(memory.read(stream=stream), values)
    assert np.array_equal(memory.buffer.get(), values.ravel("C" if tag == "ab" else "F"))
