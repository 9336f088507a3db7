"""The parameters, defaults and refusals of convolution and deconvolution."""

import pickle

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.cases import Case
from tests.common import BIAS, CONV, DECONV, DST, SRC, WEIGHTS, f32, invalid


def line(engine, src, weights, name="ConvolutionForward", **keywords):
    """A one-channel, one-dimensional convolution of two lists."""
    case = Case(name, src=f32(1, 1, len(src)), weights=f32(1, 1, len(weights)), **keywords)
    return case.check(engine, inputs={"src": [[src]], "weights": [[weights]]})["dst"].ravel().tolist()


def test_the_first_program(engine):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-2, 3, (2, 2, 12, 12, 64)).astype(np.float16)
    w_oihw, b = rng.integers(-2, 3, (64, 64, 3, 3)).astype(np.float32), np.arange(64, dtype=np.float32)
    stream = dnn.Stream(engine)
    desc = dnn.ConvolutionForwardDesc(
        engine,
        src=dnn.MemoryDesc((2, 64, 12, 12), "f16", "nhwc"),
        weights=dnn.MemoryDesc((64, 64, 3, 3), "f16", "any"),
        bias=dnn.MemoryDesc((64,), "f32", "x"),
        padding="same",
        attr=dnn.Attr(post_ops=[dnn.Sum(), dnn.Eltwise("relu")]),
    )
    assert desc.weights_desc.tag is not None
    weights = dnn.reorder(w_oihw, desc.weights_desc, engine=engine)
    result = harness.to_engine(y, engine)
    src, dst = dnn.Memory.wrap(harness.to_engine(x, engine), "nhwc"), dnn.Memory.wrap(result, "nhwc")

    dnn.Primitive(desc).execute(stream, src=src, weights=weights, bias=harness.to_engine(b, engine), dst=dst)
    stream.wait()

    window = oracle.Window.over((12, 12), 3, padding=1)
    sums = oracle.convolution.forward(oracle.decode(x).transpose(0, 3, 1, 2), w_oihw[None], window)
    np.testing.assert_array_equal(harness.to_host(result), np.maximum(sums.transpose(0, 2, 3, 1) + b + y, 0))


@pytest.mark.parametrize(
    ("padding", "pairs"),
    [
        (1, ((1, 1), (1, 1))),
        ((1, 2), ((1, 1), (2, 2))),
        ([(0, 1), (2, 3)], ((0, 1), (2, 3))),
        ("valid", ((0, 0), (0, 0))),
        ("same", ((2, 2), (1, 2))),
    ],
)
def test_forms_of_padding(engine, padding, pairs):
    geometry = CONV.desc(engine, strides=2, dilation=2, padding=padding).geometry
    assert geometry == dnn.ConvolutionGeometry((2, 2), pairs, (2, 2), "cross_correlation")
    assert (geometry.padding, geometry.spatial_ndims) == (pairs, 2)


def test_a_geometry_stays_unresolved_until_a_descriptor_takes_it(engine):
    geometry = dnn.ConvolutionGeometry(2, "same", 1, "convolution")
    assert (geometry.strides, geometry.padding, geometry.dilation, geometry.mode) == (2, "same", 1, "convolution")
    assert {geometry, pickle.loads(pickle.dumps(geometry))} == {geometry}
    desc = CONV.desc(engine, geometry=geometry)
    assert desc == CONV.desc(engine, strides=2, padding="same", mode="convolution")
    assert desc == CONV.desc(engine, geometry=desc.geometry)
    line_desc = dnn.ConvolutionForwardDesc(engine, src=f32(1, 1, 8), weights=f32(1, 1, 3), geometry=geometry)
    assert line_desc.geometry.padding == ((0, 1),)


def test_a_geometry_with_one_tuple_reads_back_as_tuples():
    geometry = dnn.ConvolutionGeometry([2, 3], 1)
    assert (geometry.strides, geometry.padding, geometry.dilation) == ((2, 3), ((1, 1), (1, 1)), (1, 1))
    with invalid("strides", "dilation"):
        dnn.ConvolutionGeometry((1, 1), 0, (1, 1, 1))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"dilation": 0}, ["dilation", "0", "dense"]),
        ({"strides": (1, 0)}, ["strides", "0"]),
        ({"strides": (1, 1, 1)}, ["strides", "(1, 1, 1)"]),
        ({"padding": -1}, ["padding", "-1"]),
        ({"padding": "full"}, ["padding", "full", "same"]),
        ({"padding": (1, 1, 1, 1)}, ["padding"]),
        ({"padding": [(1, 2, 3), (1, 2)]}, ["padding"]),
        ({"mode": "flipped"}, ["mode", "flipped", "cross_correlation"]),
        ({"padding_mode": "edge"}, ["padding_mode", "edge", "replicate"]),
        ({"prop_kind": "backward_data"}, ["prop_kind", "backward_data"]),
        ({"algorithm": "deconvolution_direct"}, ["algorithm", "deconvolution_direct"]),
        ({"groups": 0}, ["groups", "0"]),
        ({"groups": 4, "weights": f32(6, 1, 3, 3)}, ["groups", "4", "6"]),
        ({"groups": 1, "weights": f32(2, 3, 2, 3, 3)}, ["groups"]),
        ({"weights": f32(6, 5, 3, 3)}, ["weights", "5", "4"]),
        ({"weights": f32(6, 4, 0, 3)}, ["weights"]),
        ({"weights": f32(6, 4, 8, 3)}, ["8", "7"]),
        ({"weights": dnn.MemoryDesc()}, ["weights"]),
        ({"bias": f32(5)}, ["bias", "5", "6"]),
        ({"dst": f32(2, 6, 5, 5)}, ["dst", "(2, 6, 5, 5)", "5, 4)"]),
        ({"dst": dnn.MemoryDesc(DST.dims, "f32", strides=(120, 0, 4, 1))}, ["dst", "stride"]),
        ({"geometry": dnn.ConvolutionGeometry(2), "strides": 3}, ["geometry", "strides"]),
        ({"geometry": dnn.PoolingGeometry("pooling_max", 2)}, ["geometry"]),
        ({"src": dnn.MemoryDesc(SRC.dims, "u8"), "weights": dnn.MemoryDesc(WEIGHTS.dims, "s8")}, ["dst"]),
        (
            {name: dnn.MemoryDesc(d.dims, "s32") for name, d in [("src", SRC), ("weights", WEIGHTS), ("dst", DST)]},
            ["s32"],
        ),
    ],
    ids=lambda value: "-".join(value),
)
def test_refusals_name_the_value(engine, changes, words):
    with invalid(*words):
        CONV.but(**changes).desc(engine)


@pytest.mark.parametrize("strides", [True, 1.0, (1, True), (1.0, 1)], ids=repr)
def test_a_remembered_geometry_lets_no_equal_value_of_another_type_pass(engine, strides):
    for valid in 1, (1, 1):
        dnn.ConvolutionForwardDesc(engine, src=SRC, weights=WEIGHTS, strides=valid)
    with invalid("strides", "integer"):
        dnn.ConvolutionForwardDesc(engine, src=SRC, weights=WEIGHTS, strides=strides)


@pytest.mark.parametrize("case", [CONV, DECONV], ids=lambda case: case.name)
@pytest.mark.parametrize(
    ("src", "dtype", "tag"),
    [
        (dnn.MemoryDesc(SRC.dims, "bf16", "chwn"), "bf16", "chwn"),
        (dnn.MemoryDesc(SRC.dims, "bf16", "nChw8c"), "bf16", "nChw8c"),
        (dnn.MemoryDesc((3, 9, 7, 6), "bf16", "nhwc").submemory(SRC.dims, (1, 2, 0, 0)), "bf16", "nhwc"),
        (dnn.MemoryDesc(SRC.dims, "u8", "nhwc"), "bf16", "nhwc"),
    ],
)
def test_an_omitted_dst_follows_src(engine, case, src, dtype, tag):
    dst = case.but(src=src, weights=dnn.MemoryDesc(WEIGHTS.dims, "bf16")).desc(engine).dst_desc
    assert dst == dnn.MemoryDesc(dst.dims, dtype, tag)


def test_any_is_resolved_for_every_tensor(engine):
    tensors = {"src": SRC, "weights": WEIGHTS, "bias": BIAS, "dst": DST}
    case = CONV.but(**{name: f32(*desc.dims, tag="any") for name, desc in tensors.items()})
    desc = case.desc(engine)
    assert [desc.arg_desc(name).dims for name in tensors] == [given.dims for given in tensors.values()]
    assert not any(desc.arg_desc(name).is_any for name in tensors)
    case.check(engine)


def test_the_zero_descriptor_means_no_bias(engine):
    assert CONV.desc(engine, bias=dnn.MemoryDesc()) == CONV.desc(engine)


@pytest.mark.parametrize("family", ["Convolution", "Deconvolution"])
def test_backward_passes_inherit_from_the_hint(engine, family):
    weights = f32(6, 2, 3, 2)
    geometry = {"strides": 2, "padding": 1, "dilation": (1, 2), "mode": "convolution", "padding_mode": "reflect"}
    hint = Case(f"{family}Forward", src=SRC, weights=weights, groups=2, **geometry)
    forward = hint.desc(engine)
    for case in (
        Case(f"{family}BackwardData", diff_src=SRC, weights=weights, diff_dst=forward.dst_desc, hint=hint),
        Case(f"{family}BackwardWeights", src=SRC, diff_weights=weights, diff_dst=forward.dst_desc, hint=hint),
    ):
        assert case.desc(engine).geometry == forward.geometry
        case.check(engine)


def test_a_hint_of_another_primitive(engine):
    with invalid("hint"):
        dnn.ConvolutionBackwardDataDesc(engine, diff_src=SRC, weights=WEIGHTS, diff_dst=DST, hint=DECONV.desc(engine))


def test_output_padding(engine):
    assert line(engine, [1, 2], [1, 1], "DeconvolutionForward", strides=3) == [1, 1, 0, 2, 2]
    assert line(engine, [1, 2], [1, 1], "DeconvolutionForward", strides=3, output_padding=2) == [1, 1, 0, 2, 2, 0, 0]
    for output_padding in (-1, 3):
        with invalid("output_padding", output_padding):
            DECONV.desc(engine, strides=3, output_padding=output_padding)


def test_convolution_mode_flips_the_taps(engine):
    assert line(engine, [1, 2, 3], [1, 10]) == [21, 32]
    assert line(engine, [1, 2, 3], [1, 10], mode="convolution") == [12, 23]


@pytest.mark.parametrize(
    ("padding_mode", "want"),
    [
        ("zeros", [0, 0, 1, 2, 3, 0, 0]),
        ("reflect", [3, 2, 1, 2, 3, 2, 1]),
        ("replicate", [1, 1, 1, 2, 3, 3, 3]),
        ("circular", [2, 3, 1, 2, 3, 1, 2]),
        ("symmetric", [2, 1, 1, 2, 3, 3, 2]),
    ],
)
def test_borders(engine, padding_mode, want):
    assert line(engine, [1, 2, 3], [1], padding=2, padding_mode=padding_mode) == want


@pytest.mark.parametrize("family", ["Convolution", "Deconvolution"])
def test_an_empty_batch(engine, family):
    src, dst = f32(0, 4, 7, 6), f32(0, 6, 7, 6)
    assert Case(f"{family}Forward", src=src, weights=WEIGHTS, padding=1).check(engine)["dst"].shape == dst.dims
    case = Case(f"{family}BackwardWeights", src=src, diff_weights=WEIGHTS, diff_bias=BIAS, diff_dst=dst, padding=1)
    assert not any(gradient.any() for gradient in case.check(engine).values())


def test_an_empty_diff_dst_gives_a_zero_diff_src(engine):
    case = Case(
        "ConvolutionBackwardData", diff_src=f32(1, 1, 2), weights=f32(1, 1, 3), diff_dst=f32(1, 1, 0), strides=2
    )
    assert case.check(engine)["diff_src"].tolist() == [[[0, 0]]]


def test_backward_takes_no_padding_from_a_hint_of_another_size(engine):
    hint = dnn.ConvolutionForwardDesc(engine, src=f32(1, 1, 5), weights=f32(1, 1, 3), strides=2, padding="same")
    tensors = {"diff_src": f32(1, 1, 6), "weights": hint.weights_desc, "diff_dst": hint.dst_desc}
    with invalid("diff_src", "hint", "give padding"):
        dnn.ConvolutionBackwardDataDesc(engine, **tensors, hint=hint)
    assert dnn.ConvolutionBackwardDataDesc(engine, **tensors, hint=hint, padding="same").geometry.padding == ((0, 1),)
