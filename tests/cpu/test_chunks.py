"""The CPU engine works in chunks. With a tiny budget, small problems cross every kind of chunk edge."""

import math
import tracemalloc

import numpy as np
import pytest

import primdesc as dnn
from primdesc.cpu import chunks
from primdesc.cpu.expression import erf
from tests import draw, harness
from tests.cases import Case

LAYOUTS = (*draw.LAYOUT_KINDS, "broadcast")
POOLINGS = ["pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding"]

each_direction = pytest.mark.parametrize("direction", ["Forward", "BackwardData", "BackwardWeights"])
each_softmax = pytest.mark.parametrize("algorithm", ["softmax_accurate", "softmax_log"])


@pytest.fixture
def set_budget(monkeypatch):
    return lambda elements: monkeypatch.setattr(chunks, "BUDGET", elements)


def f32(dims, tag=None):
    return dnn.MemoryDesc(dims, "f32", tag)


def convolution(direction, src, weights, dst, **keywords):
    names = {
        "Forward": ("src", "weights", "dst"),
        "BackwardData": ("diff_src", "weights", "diff_dst"),
        "BackwardWeights": ("src", "diff_weights", "diff_dst"),
    }[direction]
    return Case(f"Convolution{direction}", **dict(zip(names, (src, weights, dst), strict=True)), **keywords)


@each_direction
@pytest.mark.parametrize("family", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize("padding_mode", draw.PADDING_MODES)
@pytest.mark.parametrize("seed", range(4))
def test_convolution(cpu, set_budget, family, direction, padding_mode, seed):
    rng = draw.generator("chunks", family, direction, padding_mode, seed)
    case = draw.convolution(rng, family, direction, kinds=LAYOUTS, padding_mode=padding_mode)
    if direction != "BackwardWeights":
        output = case.keywords["dst" if direction == "Forward" else "diff_src"]
        case = case.but(post_ops=draw.exact_post_ops(rng, output.dims))
    set_budget(case.desc(cpu).query("flops") // (8, 60)[seed % 2])
    case.check(cpu, seed=seed)


@each_direction
@pytest.mark.parametrize("padding_mode", draw.PADDING_MODES)
@pytest.mark.parametrize("budget", [1, 40])
def test_every_loop_is_cut_under_a_border_wider_than_the_image(cpu, set_budget, direction, padding_mode, budget):
    set_budget(budget)
    geometry = {"padding": [(7, 5)], "strides": 2, "dilation": 2, "mode": "convolution", "padding_mode": padding_mode}
    convolution(direction, f32((2, 4, 3)), f32((6, 2, 3)), f32((2, 6, 6)), groups=2, **geometry).check(cpu)


@each_direction
@pytest.mark.parametrize("budget", [6000, chunks.BUDGET])
@pytest.mark.parametrize("weights_tag", ["oihw", "ohwi", "hwio"])
def test_channels_last_tiles(cpu, set_budget, direction, budget, weights_tag):
    set_budget(budget)
    src, dst = f32((2, 64, 7, 6), "nhwc"), f32((2, 20, 4, 3), "nhwc")
    convolution(direction, src, f32((20, 32, 3, 3), weights_tag), dst, groups=2, strides=2, padding=1).check(cpu)


@pytest.mark.parametrize("budget", [2000, chunks.BUDGET])
@pytest.mark.parametrize("zero_point", [None, 2**31 - 1])
def test_integer_sums_are_exact_and_wrap(cpu, set_budget, budget, zero_point):
    set_budget(budget)
    channels, rng = 70_001, np.random.default_rng(0)
    src, weights = rng.integers(250, 256, (1, channels, 1)), rng.integers(123, 128, (2, channels, 1))
    desc = dnn.ConvolutionForwardDesc(
        cpu,
        src=dnn.MemoryDesc(src.shape, "u8"),
        weights=dnn.MemoryDesc(weights.shape, "s8"),
        dst=dnn.MemoryDesc((1, 2, 1), "s32"),
        attr=dnn.Attr(zero_points={"src": 0} if zero_point else {}),
    )
    inputs = {"src": src, "weights": weights} | ({"src_zero_point": [zero_point]} if zero_point else {})
    want = ((src - (zero_point or 0)) * weights).sum((1, 2)).astype(np.int32)
    np.testing.assert_array_equal(harness.run(desc, cpu, inputs)["dst"].ravel(), want)


def test_a_long_sum_for_the_weights_is_wide(cpu):
    values = np.full((2, 1, 1 << 19), np.float32(0.1))
    case = convolution("BackwardWeights", f32(values.shape), f32((1, 1, 1)), f32(values.shape))
    got = case.run(cpu, {"src": values, "diff_dst": values})["diff_weights"]
    np.testing.assert_allclose(got, np.square(values, dtype=np.float64).sum(), rtol=2e-5)


@pytest.mark.parametrize("budget", [1, 100, chunks.BUDGET])
def test_an_infinite_gradient_reaches_no_tap_through_the_padding(cpu, set_budget, budget):
    set_budget(budget)
    case = convolution("BackwardWeights", f32((1, 1, 4, 4)), f32((1, 1, 3, 3)), f32((1, 1, 4, 4)), padding=1)
    diff_dst = np.ones((1, 1, 4, 4))
    diff_dst[0, 0, 0, 0] = np.inf
    got = case.run(cpu, {"src": np.ones((1, 1, 4, 4)), "diff_dst": diff_dst})["diff_weights"]
    np.testing.assert_array_equal(got[0, 0], [[9, 12, 9], [12, np.inf, np.inf], [9, np.inf, np.inf]])


@pytest.mark.parametrize("algorithm", POOLINGS)
@pytest.mark.parametrize("seed", range(6))
def test_pooling(cpu, set_budget, algorithm, seed):
    rng = draw.generator("chunks", algorithm, seed)
    forward = draw.pooling(rng, algorithm)
    src, dst = forward.keywords["src"].dims, forward.keywords["dst"].dims
    set_budget(forward.desc(cpu).query("flops") // (2, 20)[seed % 2])
    forward.but(post_ops=draw.continuous_post_ops(rng, dst)).check(cpu, seed=seed)
    gradients = {"diff_src": draw.layout(rng, src, "f32"), "diff_dst": draw.input_layout(rng, dst, "f32")}
    Case("PoolingBackward", hint=forward, **gradients).check(cpu, seed=seed)


@pytest.mark.parametrize("budget", [1, 12, 24])
def test_the_first_maximum_wins_across_parts_of_a_window(cpu, set_budget, budget):
    src = np.random.default_rng(0).choice([-np.inf, 0, 1, np.nan], (1, 2, 6, 6), p=[0.8, 0.08, 0.08, 0.04])
    case = Case("PoolingForward", src=f32(src.shape), algorithm="pooling_max", kernel=(3, 4), strides=2, padding=2)
    want = case.run(cpu, {"src": src})
    set_budget(budget)
    np.testing.assert_equal(case.run(cpu, {"src": src}), want)


@each_softmax
@pytest.mark.parametrize("budget", [1, 300, 3000])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_in_place(cpu, set_budget, algorithm, budget, axis):
    set_budget(budget)
    rng = draw.generator("chunks", algorithm, budget, axis)
    desc = draw.layout(rng, (3, 19, 5), "f32", ("plain", "blocked"))
    keywords = {"axis": axis, "algorithm": algorithm, "dst": desc}
    post_ops = draw.continuous_post_ops(rng, desc.dims)
    Case("SoftmaxForward", src=desc, post_ops=post_ops, **keywords).check(cpu, in_place="src")
    Case("SoftmaxBackward", diff_src=desc, diff_dst=desc, **keywords).check(cpu, in_place="diff_dst")


@each_softmax
def test_special_values_in_one_piece_of_a_row(cpu, set_budget, algorithm):
    set_budget(100)
    src = np.full((4, 10), -np.inf)
    src[:, -1] = [0, -np.inf, np.inf, np.nan]
    Case("SoftmaxForward", src=f32(src.shape), algorithm=algorithm).check(cpu, inputs={"src": src})


@pytest.mark.parametrize("seed", range(24))
def test_reorder(cpu, set_budget, seed):
    rng = draw.generator("chunks", seed)
    dims = draw.integers(rng, 2, 9, 4)
    case = Case("Reorder", src=draw.input_layout(rng, dims, "s8"), dst=draw.layout(rng, dims, "f32"))
    if seed % 2:
        case = case.but(spatial_remap=rng.permutation(math.prod(dims[2:])).tolist())
    if seed % 3:
        masks = {"src": int(rng.integers(16))}
        case = case.but(scales=masks, zero_points=masks, post_ops=[dnn.Sum(0.5)])
    set_budget(draw.one_of(rng, (200, 1500, 5000)))
    case.check(cpu, seed=seed, bound=100)


def _large_problems():
    long_row, image = f32((1, 1, 1 << 19)), f32((1, 8, 256, 256), "nChw8c")
    yield Case("SoftmaxForward", src=long_row)
    yield Case("Reorder", src=image, dst=dnn.MemoryDesc(image.dims, "s8", "nchw"))
    yield Case("PoolingForward", src=image, algorithm="pooling_max", kernel=256)
    for direction in ("Forward", "BackwardData", "BackwardWeights"):
        yield convolution(direction, image, f32((8, 8, 3, 3)), image, padding=1, padding_mode="circular")
        yield convolution(direction, long_row, long_row, f32((1, 1, 1)))


@pytest.mark.parametrize("case", list(_large_problems()), ids=lambda case: case.name)
def test_temporaries_follow_the_budget_and_not_the_problem(cpu, set_budget, case):
    set_budget(1 << 15)
    desc = case.desc(cpu)
    names = [*case.inputs(desc), *harness.output_names(desc)]
    launch = dnn.Primitive(desc).bind(**{name: dnn.Memory(desc.arg_desc(name), cpu) for name in names})
    tracemalloc.start()
    try:
        launch(dnn.Stream(cpu))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1 << 20  # half of one tensor


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_accurate_between_the_nodes_of_its_table(dtype):
    x = np.concatenate([np.linspace(-7, 7, 20_011), np.geomspace(1e-30, 1, 500), [np.inf, -np.inf]]).astype(dtype)
    np.testing.assert_allclose(erf(x), [math.erf(value) for value in x], rtol=3 * np.finfo(dtype).eps)
