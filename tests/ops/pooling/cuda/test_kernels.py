"""The fast pooling kernels against the oracle and the CPU engine, on the host and on a GPU."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw, harness
from tests.cases import Case

WHOLE, VECTORS, TILES = "cuda:whole_image", "cuda:vectors", "cuda:tiles"
MAX, INCLUDE, EXCLUDE = "pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding"


def pool(dims, dtype, tag, algorithm=MAX, kernel=None, **keywords):
    """A forward case. With no kernel, it pools whole images."""
    src = dnn.MemoryDesc(dims, dtype, tag)
    return Case("PoolingForward", src=src, algorithm=algorithm, kernel=kernel or dims[2:], **keywords)


def backward_of(forward, engine):
    desc = forward.desc(engine)
    return Case("PoolingBackward", hint=forward, diff_src=desc.src_desc, diff_dst=desc.dst_desc)


def awkward_values(desc):
    """Few values, so that ties abound, with NaN, zeros of both signs and a channel that holds only the least value."""
    rng, dtype = np.random.default_rng(0), desc.dtype
    least, most = dtype.limits if dtype.is_integer or dtype == "f8_e4m3" else (-np.inf, np.inf)
    values = rng.choice([-2.0, -1.0, -0.0, 0.0, 3.0], desc.dims)
    for rare in (most, most if dtype.is_integer else np.nan):  # a few to a channel, and in some channels none
        values[rng.random(desc.dims) < min(0.03, 1 / np.prod(desc.dims[2:]))] = rare
    values[0, -1] = least if values.size > values[0, 0].size else values[0, -1]
    return values


def check_both_ways(forward, engine, impl, **options):
    """Against the oracle. The winning taps, which it does not give, are the CPU engine's."""
    cpu = dnn.Engine("cpu")
    desc = forward.desc(cpu)
    inputs = forward.inputs(desc, bound=8)
    if forward.keywords["algorithm"] == MAX and not forward.post_ops:
        inputs["src"] = awkward_values(desc.src_desc)
    got = forward.check(engine, impl=impl, inputs=inputs, **options)
    if "workspace" in got:
        np.testing.assert_array_equal(got["workspace"], forward.run(cpu, inputs)["workspace"])
    if not forward.post_ops and desc.query("prop_kind") == "forward_training" and not desc.src_desc.dtype.is_integer:
        backward = backward_of(forward, cpu)
        backward.check(engine, impl=impl, inputs=backward.inputs(backward.desc(cpu)) | inputs, **options)


RESNET = {"kernel": 3, "strides": 2, "padding": 1}
SAME = {"kernel": 3, "strides": 1, "padding": 1}

CASES = {
    "channels_last": (VECTORS, pool((2, 256, 9, 11), "f16", "axb", **RESNET)),
    "blocked_3d": (VECTORS, pool((2, 16, 5, 6, 7), "bf16", "aBx8b", kernel=2, ceil_mode=True)),
    "overlapping_average": (VECTORS, pool((2, 12, 7, 9), "f32", "axb", EXCLUDE, **SAME)),
    "wide_window": (VECTORS, pool((1, 8, 21, 23), "f16", "axb", kernel=(17, 16), strides=(4, 5), padding=3)),
    "rows_of_a_plane": (TILES, pool((2, 5, 67, 45), "f16", "abx", **RESNET)),
    "many_planes": (TILES, pool((9, 31, 5, 7), "bf16", "abx", INCLUDE, **RESNET, ceil_mode=True)),
    "parts_of_rows": (TILES, pool((1, 3, 6, 1201), "f32", "abx", **SAME)),
    "slices": (TILES, pool((1, 4, 21, 9, 11), "f16", "abx", EXCLUDE, kernel=(3, 2, 2), strides=2, padding=(1, 0, 0))),
    "three_channels_1d": (TILES, pool((5, 3, 1999), "f16", "axb", kernel=4, strides=3, dilation=2, padding=2)),
    "short_rows": (WHOLE, pool((3, 37, 7, 7), "f16", "abx", EXCLUDE)),
    "long_rows": (WHOLE, pool((1, 3, 3, 41, 43), "f32", "abx")),
    "short_columns": (WHOLE, pool((3, 40, 7, 7), "bf16", "axb")),
    "long_columns": (WHOLE, pool((1, 16, 57, 59), "f16", "axb", INCLUDE)),
    "f64_planes": (TILES, pool((2, 3, 17, 15), "f64", "abx", **RESNET)),
    "f64_pixels": (VECTORS, pool((2, 6, 7, 9), "f64", "axb", EXCLUDE, **SAME)),
    "f64_columns": (WHOLE, pool((1, 4, 57, 59), "f64", "axb", INCLUDE)),
    "s32_pixels": (VECTORS, pool((2, 8, 7, 9), "s32", "axb", **RESNET)),
}


@pytest.mark.parametrize("name", CASES)
def test_each_regime(device, name):
    impl, case = CASES[name]
    check_both_ways(case, device, impl)


@pytest.mark.parametrize(
    ("impl", "case"),
    [
        (TILES, pool((2, 3, 9, 11), "s64", "abx", **RESNET)),
        (VECTORS, pool((2, 4, 9, 11), "s64", "axb", **SAME)),
        (WHOLE, pool((1, 3, 41, 43), "s64", "abx")),
        (TILES, pool((2, 3, 19, 21), "s32", "abx", EXCLUDE, **SAME)),
        (VECTORS, pool((2, 4, 19, 21), "s32", "axb", INCLUDE, kernel=7, dst=dnn.MemoryDesc((2, 4, 2, 3), "f64"))),
    ],
)
def test_wide_integers_give_the_bits_of_the_cpu_engine(device, impl, case):
    """Neighbouring s64 values are one number in f64, and an average must be rounded as a true division is."""
    src, rng = case.keywords["src"], np.random.default_rng(0)
    least, most = src.dtype.limits
    values = most - rng.integers(0, 200, src.dims)
    values[0, 0], values[0, 1] = least, ~values[0, 1]
    got = case.run(device, {"src": values}, case.desc(device, impl=impl))
    np.testing.assert_equal(got, case.run(dnn.Engine("cpu"), {"src": values}))


def test_the_last_nan_wins_in_a_window_that_is_reduced_in_parts(device):
    case, inputs = pool((1, 1, 20, 20), "f32", "abx"), {"src": np.full((1, 1, 20, 20), np.nan)}
    desc = case.desc(device, impl="cuda:direct")
    assert "parts of a window" in desc.explain()
    assert case.run(device, inputs, desc)["workspace"].item() == 399


@pytest.mark.parametrize(("algorithm", "tag"), [(MAX, "aBx4b"), (EXCLUDE, "axb")])
def test_the_direct_kernel_cuts_a_window_along_every_axis(device, algorithm, tag):
    case = pool((1, 3, 2, 3, 80), "f32", tag, algorithm, kernel=(2, 3, 70), strides=(1, 2, 15), padding=(1, 1, 9))
    assert "24 parts of a window" in case.desc(device, impl="cuda:direct").explain()
    check_both_ways(case, device, "cuda:direct")


def random_case(seed):
    """Any geometry, in the layouts and types that the fast kernels take, large enough for several tiles."""
    rng = draw.generator("fast pooling", seed)
    algorithm = draw.one_of(rng, (MAX, MAX, INCLUDE, EXCLUDE))
    drawn = draw.pooling(rng, algorithm).keywords
    sizes = [*drawn.pop("src").dims[2:]]
    sizes[rng.integers(len(sizes))] += int(rng.integers(2000 // np.prod(sizes) + 1))
    tag, channels = draw.one_of(rng, (("abx", 1), ("abx", 7), ("abx", 18), ("axb", 5), ("axb", 24), ("aBx4b", 8)))
    dtype = draw.one_of(rng, ("f16", "f16", "bf16", "f32", "s8", "f8_e4m3", "f64", "s32"))
    case = pool((int(rng.integers(1, 4)), channels, *sizes), dtype, tag, **drawn | {"dst": None})
    if seed % 4 == 0:
        case = pool(case.keywords["src"].dims, dtype, tag, algorithm)
    if seed % 3 == 0:
        dims = case.desc(dnn.Engine("cpu")).dst_desc.dims
        post_ops = [draw.binary(rng, dims, ("add", "mul")), dnn.Eltwise("relu")]
        case = case.but(dst=dnn.MemoryDesc(dims, "f32", tag), post_ops=post_ops, prop_kind="forward_inference")
    return case


@pytest.mark.parametrize("seed", range(24))
def test_random_problems(gpu, seed):
    check_both_ways(random_case(seed), gpu, None, misalign=seed % 5 // 4)


@pytest.mark.parametrize(("tag", "kernel"), [("abx", 2), ("axb", 2), ("abx", 126), ("axb", 126)])
def test_images_past_two_to_the_31_elements(gpu, tag, kernel, images=2200):
    """Equal images give equal results, in both directions."""
    forward = pool((images, 64, 126, 126), "f16", tag, kernel=kernel)
    desc, stream = forward.desc(gpu), dnn.Stream(gpu)
    src, dst, workspace = (dnn.Memory(desc.arg_desc(name), gpu) for name in ("src", "dst", "workspace"))
    image = dnn.Memory(dnn.MemoryDesc((1, 64, 126, 126), "f16", tag), gpu)
    image.write(np.random.default_rng(0).integers(1, 2000, image.desc.dims).astype(np.float16))
    src.buffer.reshape(images, -1)[:] = image.buffer
    dnn.Primitive(desc).execute(stream, src=src, dst=dst, workspace=workspace)
    backward = dnn.Primitive(backward_of(forward, gpu).desc(gpu))
    backward.execute(stream, diff_src=src, diff_dst=dst, workspace=workspace)
    stream.wait()
    for memory in (dst, src):
        results = memory.buffer.reshape(images, -1)
        first, last = harness.to_host(results[0]), harness.to_host(results[-1])
        assert np.count_nonzero(first) == dst.buffer.size // images
        np.testing.assert_array_equal(last, first)
