"""Infinities, NaN, long sums and the edges of the types, on every implementation that accepts each case."""

import numpy as np
import pytest

import primdesc as dnn
from tests import oracle
from tests.cases import Case
from tests.common import f32
from tests.hazards.problems import FORWARD, assert_all_give, convolution, on_every_implementation, pooling, reorder

each_layout = pytest.mark.parametrize("tag", ["abx", "axb"])


def softmaxes(engine, rows, algorithm):
    """Each implementation's result."""
    case = Case("SoftmaxForward", src=f32(*np.shape(rows)), algorithm=f"softmax_{algorithm}")
    return [outputs["dst"] for outputs in on_every_implementation(case, engine, {"src": rows})]


@pytest.mark.host
@pytest.mark.parametrize("algorithm", ["accurate", "log"])
@pytest.mark.parametrize("length", [3, 1000])
def test_a_row_that_is_all_masked_or_holds_nan_or_infinity_is_nan_and_spoils_no_other(engine, algorithm, length):
    rows = np.zeros((6, length))
    rows[0], rows[2, -1], rows[3, 0], rows[5, :-1], rows[5, -1] = -np.inf, np.nan, np.inf, -np.inf, np.nan
    for got in softmaxes(engine, rows, algorithm):
        assert np.isnan(got[[0, 2, 3, 5]]).all()
        assert np.isfinite(got[[1, 4]]).all()


def test_a_row_that_is_masked_but_for_its_last_element(engine):
    row = [-np.inf] * 8191 + [0]
    assert all(got.tolist() == [0] * 8191 + [1] for got in softmaxes(engine, row, "accurate"))
    assert all(got.tolist() == row for got in softmaxes(engine, row, "log"))


def test_softmax_neither_overflows_nor_underflows(engine):
    rows = [[1000, 1000], [-1000, -1000], [2.0**127, -(2.0**127)]]
    assert all(got.tolist() == [[0.5, 0.5], [0.5, 0.5], [1, 0]] for got in softmaxes(engine, rows, "accurate"))
    assert all(got.tolist() == [0, -200] for got in softmaxes(engine, [0, -200], "log"))


@each_layout
def test_a_maximum_keeps_nan_and_minus_infinity_and_knows_where_they_are(engine, tag):
    pairs = np.broadcast_to(np.reshape([np.nan, 1, 1, np.nan, -np.inf, -np.inf], (3, 1, 2)), (3, 8, 2))
    forward, backward = (pooling(way, pairs.shape, "max", "f32", tag, kernel=2) for way in (FORWARD, "Backward"))
    maxima, taps = np.reshape([np.nan, np.nan, -np.inf], (3, 1, 1)), np.reshape([0, 1, 0], (3, 1, 1))
    assert_all_give(forward, engine, {"src": pairs}, dst=maxima, workspace=taps)
    assert_all_give(backward, engine, {"src": pairs, "diff_dst": np.ones((3, 8, 1))}, diff_src=taps == [0, 1])


@pytest.mark.host
def test_padding_does_not_beat_minus_infinity(engine):
    case = pooling("Backward", (1, 1, 2), "max", "f32", kernel=2, padding=1)
    assert_all_give(case, engine, {"src": np.full((1, 1, 2), -np.inf), "diff_dst": [[[5, 7]]]}, diff_src=[5, 7])


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8_e4m3", "u8"])
def test_an_average_is_summed_in_a_wider_type(engine, dtype):
    dims = (1, 1, 16, 56, 56)
    case = pooling(FORWARD, dims, "avg_include_padding", dtype, kernel=dims[2:])
    for impl in case.desc(engine).implementations():  # the oracle would take a step for each tap
        assert case.run(engine, {"src": 1}, case.desc(engine, impl=impl))["dst"].item() == 1


@pytest.mark.parametrize(("dtype", "result"), [("bf16", "bf16"), ("f16", "f16"), ("f8_e4m3", "f32"), ("s8", "s32")])
def test_a_convolution_is_summed_in_a_wider_type(engine, dtype, result):
    case = convolution(FORWARD, (1, 4000, 1), 1, 1, dtype=dtype).but(dst=dnn.MemoryDesc((1, 1, 1), result))
    assert_all_give(case, engine, dict.fromkeys(("src", "weights"), np.ones((1, 4000, 1))), dst=4000)


@pytest.mark.parametrize("groups", [1, 16])
@each_layout
def test_nan_in_dst_or_the_scratchpad_is_not_read_by_a_sum_with_scale_zero(engine, groups, tag):
    case = convolution(FORWARD, (2, 16, 6, 8), 16, groups=groups, tag=tag, post_ops=[dnn.Sum(0.0)], scratchpad="user")
    inputs = case.inputs(case.desc(engine)) | {"dst": np.nan}  # the harness fills the scratchpad with NaN
    assert all(np.isfinite(outputs["dst"]).all() for outputs in on_every_implementation(case, engine, inputs))


def test_subnormals_are_kept(engine):
    case = convolution(FORWARD, (1, 1, 1), 1, 1, dtype="f32", post_ops=[dnn.Eltwise("relu")])
    assert_all_give(case, engine, {"src": [[[2.0**-140]]], "weights": [[[0.5]]]}, dst=2.0**-141)


@pytest.mark.parametrize("source", ["f16", "bf16", "f8_e5m2", "f8_e4m3"])
@pytest.mark.parametrize("target", ["f32", "f16", "bf16", "f8_e5m2", "f8_e4m3", "s8", "u8"])
def test_every_bit_pattern_is_converted_as_the_oracle_does(engine, source, target):
    itemsize = oracle.NUMPY[source].itemsize
    values = oracle.decode(np.arange(256**itemsize).astype(f"u{itemsize}").view(oracle.NUMPY[source]))
    for outputs in on_every_implementation(reorder(values.shape, source, target), engine, {"src": values}):
        zeros = outputs["dst"] == 0
        assert target not in oracle.FLOATS or (np.signbit(outputs["dst"]) == np.signbit(values))[zeros].all()


@pytest.mark.parametrize(
    ("dtype", "values", "want"),
    [
        ("f8_e5m2", [1.125, 1.375, 1e6], [1, 1.5, np.inf]),
        ("f8_e4m3", [1.0626, 464, 465, np.inf], [1.125, 448, np.nan, np.nan]),
        ("f16", [65519, 65520], [65504, np.inf]),
        ("bf16", [2.0**-130], [2.0**-130]),
        ("s8", [2.5, 3.5, -2.7, 300, np.nan], [2, 4, -3, 127, 0]),
        ("s32", [3e9, -np.inf, np.nan], [2**31 - 1, -(2**31), 0]),
    ],
)
def test_ties_go_to_even_and_integers_saturate(engine, dtype, values, want):
    assert_all_give(reorder((len(values),), "f32", dtype), engine, {"src": oracle.convert(values, "f32")}, dst=want)
