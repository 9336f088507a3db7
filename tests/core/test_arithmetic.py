"""How wide the sums are, and what becomes of values at the edge of a type."""

import numpy as np
import pytest

import primdesc as dnn
from tests import oracle
from tests.cases import Case
from tests.common import CONV, f32


def dot(engine, src, weights, types, **attributes):
    """The dot product of two vectors, as a convolution over channels."""
    dims = (1, len(src), 1)
    tensors = zip(("src", "weights", "dst"), (dims, dims, (1, 1, 1)), types.split(), strict=True)
    case = Case("ConvolutionForward", **{name: dnn.MemoryDesc(d, dtype) for name, d, dtype in tensors}, **attributes)
    return case.check(engine, inputs={"src": np.reshape(src, dims), "weights": np.reshape(weights, dims)})["dst"].item()


@pytest.mark.host
def test_int8_sums_are_exact_beyond_f32(engine):
    assert dot(engine, [255] * 1001, [127] * 1001, "u8 s8 s32") == 255 * 127 * 1001


@pytest.mark.host
def test_int8_sums_that_cancel_lose_nothing(engine):
    assert dot(engine, [255] * 4001, [127] * 2001 + [-127] * 2000, "u8 s8 f32") == 255 * 127


@pytest.mark.host
@pytest.mark.parametrize("dtype", ["f8_e5m2", "f8_e4m3"])
def test_fp8_saturates_outside_a_reorder(engine, dtype):
    largest = oracle.limits(dtype)[1]
    assert [dot(engine, [x], [1], f"f32 f32 {dtype}") for x in (1e6, -np.inf)] == [largest, -largest]
    assert np.isnan(dot(engine, [np.nan], [1], f"f32 f32 {dtype}"))


@pytest.mark.parametrize("name", ["ConvolutionForward", "DeconvolutionForward"])
def test_nan_and_infinity_reach_only_the_outputs_that_read_them(engine, name):
    case = Case(name, src=f32(2, 4, 7, 6), weights=f32(4, 2, 2, 2), groups=2, strides=2, dilation=(1, 3), padding=1)
    src = np.ones((2, 4, 7, 6))
    src[0, 0, 3, 3], src[1, 3, 0, 1] = np.nan, np.inf
    got = case.check(engine, inputs={"src": src, "weights": np.ones((4, 2, 2, 2))})["dst"]
    assert 0 < np.count_nonzero(~np.isfinite(got)) <= 16


def test_padding_stays_zero_after_a_post_op_that_moves_zero(engine):
    dst = f32(2, 6, 5, 4, tag="NChw4n8c")
    assert CONV.but(dst=dst, post_ops=[dnn.Eltwise("linear", 0.0, 5.0)]).check(engine)["dst"].min() == 5
