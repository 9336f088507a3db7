"""Convolution and deconvolution over geometry, layouts, types and quantization."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw, oracle
from tests.cases import Case

each_family = pytest.mark.parametrize("family", ["Convolution", "Deconvolution"])
each_direction = pytest.mark.parametrize("direction", ["Forward", "BackwardData", "BackwardWeights"])
ALL_LAYOUTS = (*draw.LAYOUT_KINDS, "broadcast", "any")


@each_family
@each_direction
@pytest.mark.parametrize("padding_mode", draw.PADDING_MODES)
@pytest.mark.parametrize("seed", range(6))
def test_geometry(engine, family, direction, padding_mode, seed):
    rng = draw.generator(family, direction, padding_mode, seed)
    draw.convolution(rng, family, direction, padding_mode=padding_mode).check(engine, seed=seed)


@each_family
@each_direction
@pytest.mark.parametrize("seed", range(12))
def test_layouts(engine, family, direction, seed):
    rng = draw.generator(family, direction, seed)
    case = draw.convolution(rng, family, direction, kinds=ALL_LAYOUTS, scratchpad=("library", "user")[seed % 2])
    case.check(engine, seed=seed, misalign=seed % 3)


@pytest.mark.host
@each_family
@each_direction
@pytest.mark.parametrize("padding_mode", draw.PADDING_MODES)
def test_everything_at_once(engine, family, direction, padding_mode):
    rng = draw.generator("everything", family, direction, padding_mode)
    types = draw.one_of(rng, [("f32",) * 3, ("f16",) * 3, ("bf16",) * 3])
    case = draw.convolution(rng, family, direction, types, ALL_LAYOUTS, padding_mode=padding_mode)
    if direction != "BackwardWeights":
        output = case.keywords["dst" if direction == "Forward" else "diff_src"]
        case = case.but(post_ops=draw.exact_post_ops(rng, output.dims))
    case.check(engine)


@each_family
@each_direction
@pytest.mark.parametrize(
    "types",
    ["f64 f64 f64", "f16 f16 f16", "bf16 bf16 bf16", "f32 f16 f16", "bf16 f32 bf16", "f8_e4m3 f8_e5m2 f16"],
)
def test_float_types(engine, family, direction, types):
    draw.convolution(draw.generator(family, direction, types), family, direction, types.split()).check(engine, bound=8)


@each_family
@pytest.mark.parametrize(
    "types",
    [
        "f16 f16 f32",
        "f32 f32 bf16",
        "f8_e4m3 f8_e4m3 f8_e4m3",
        "f8_e5m2 f8_e5m2 f8_e5m2",
        "u8 f32 f32",
        "s8 f16 f16",
        "u16 f32 f32",
        "s16 f64 f64",
        "u8 s8 s32",
        "s8 s8 s8",
        "u8 s8 u8",
        "s8 s8 bf16",
    ],
)
def test_forward_types(engine, family, types):
    draw.convolution(draw.generator(family, types), family, "Forward", types.split()).check(engine, bound=20)


@each_family
@pytest.mark.parametrize("direction", ["Forward", "BackwardData"])
@pytest.mark.parametrize("seed", range(12))
def test_post_op_chains(engine, family, direction, seed):
    rng = draw.generator("chains", family, direction, seed)
    case = draw.convolution(rng, family, direction, kinds=("plain", "blocked", "strided"))
    output = case.keywords["dst" if direction == "Forward" else "diff_src"]
    case.but(post_ops=draw.exact_post_ops(rng, output.dims)).check(engine, seed=seed)


def quantized(family, seed):
    rng = draw.generator("quantized", family, seed)
    types = (draw.one_of(rng, ("u8", "s8")), "s8", draw.one_of(rng, ("u8", "s8", "s32", "f32")))
    case = draw.convolution(rng, family, "Forward", types, ("plain", "blocked", "any"))
    per_channel = 3 if case.keywords["weights"].ndims > case.keywords["src"].ndims else 1
    scales = {"src": 0, "weights": draw.one_of(rng, (0, per_channel, per_channel)), "dst": 0}
    zero_points = {name: draw.one_of(rng, (0, 2)) for name in (["src"] if types[2] == "f32" else ["src", "dst"])}
    post_ops = [dnn.Sum(0.5, zero_point=3 if types[2] in ("u8", "s8") else 0), dnn.Eltwise("relu", 0.25)]
    return case.but(
        scales={name: mask for name, mask in scales.items() if rng.random() < 0.8},
        zero_points={name: mask for name, mask in zero_points.items() if rng.random() < 0.8},
        post_ops=post_ops[: rng.integers(3)],
    )


@each_family
@pytest.mark.parametrize("seed", range(4, 20))
def test_scales_and_zero_points(engine, family, seed):
    quantized(family, seed).check(engine, seed=seed, bound=6)


@pytest.mark.host
@each_family
@pytest.mark.parametrize("seed", range(4))
def test_scales_and_zero_points_on_the_host_too(engine, family, seed):
    quantized(family, seed).check(engine, seed=seed, bound=6)


@pytest.mark.parametrize("padding_mode", draw.PADDING_MODES)
def test_src_zero_point_applies_to_the_border_unless_that_is_zeros(engine, padding_mode):
    case = quantized("Convolution", 0).but(padding_mode=padding_mode, zero_points={"src": 2})
    case.check(engine, bound=6)


@each_family
@pytest.mark.parametrize("seed", range(10))
def test_inferred_dst(engine, family, seed):
    rng = draw.generator("inferred", family, seed)
    case = draw.convolution(rng, family, "Forward")
    keywords, dims = dict(case.keywords), case.keywords["dst"].dims
    del keywords["dst"]
    if family == "Deconvolution":
        kernel = keywords["weights"].dims[2 - len(dims) :]
        geometry = {key: keywords[key] for key in ("strides", "padding", "dilation")}
        smallest = oracle.Window.giving(keywords["src"].dims[2:], kernel, **geometry).input
        keywords["output_padding"] = [size - least for size, least in zip(dims[2:], smallest, strict=True)]
    assert Case(case.name, **keywords).check(engine)["dst"].shape == dims


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("seed", range(6))
def test_named_padding(engine, padding, seed):
    rng = draw.generator(padding, seed)
    src = dnn.MemoryDesc((2, 3, *draw.integers(rng, 7, 12, 2)), "f32", "nhwc")
    weights = dnn.MemoryDesc((4, 3, *draw.integers(rng, 1, 4, 2)), "f32", "any")
    geometry = {"strides": draw.integers(rng, 1, 4, 2), "dilation": draw.integers(rng, 1, 2, 2)}
    Case("ConvolutionForward", src=src, weights=weights, padding=padding, **geometry).check(engine)


@each_family
@each_direction
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 2e-5), ("f64", 1e-13)])
def test_real_numbers_keep_their_precision(engine, family, direction, dtype, tolerance):
    rng = draw.generator("real", family, direction, dtype)
    case = draw.convolution(rng, family, direction, (dtype,) * 3)
    desc = case.desc(engine)
    inputs = {
        name: oracle.convert(rng.uniform(-1, 1, np.shape(values)), str(desc.arg_desc(name).dtype))
        for name, values in case.inputs(desc).items()
    }
    want = case.expected(inputs)
    got = case.run(engine, inputs)
    name = next(iter(want))  # the gradient of the bias may have a narrower type
    np.testing.assert_allclose(got[name], want[name], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("src", "weights", "geometry"),
    [
        ((2, 64, 14, 14), (64, 64, 3, 3), {"padding": "same"}),
        ((3, 128, 9, 11), (72, 128, 1, 1), {"strides": 2}),
        ((1, 72, 13, 10), (136, 72, 3, 2), {"padding": [(2, 1), (0, 3)], "dilation": (2, 1), "strides": (1, 2)}),
        ((2, 3, 32, 32), (64, 3, 7, 7), {"strides": 2, "padding": 3}),
    ],
    ids=["3x3", "1x1", "uneven", "stem"],
)
def test_network_layers_on_every_implementation(engine, dtype, src, weights, geometry):
    case = Case(
        "ConvolutionForward",
        src=dnn.MemoryDesc(src, dtype, "nhwc"),
        weights=dnn.MemoryDesc(weights, dtype, "any"),
        bias=dnn.MemoryDesc(weights[:1], "f32"),
        post_ops=[dnn.Sum(), dnn.Eltwise("relu")],
        **geometry,
    )
    for impl in case.desc(engine).implementations():
        case.check(engine, impl=impl)
    case.check(engine, misalign=1)
