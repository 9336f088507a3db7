"""Windows at the edge of their input, and axes longer than a grid's, on every implementation that accepts each case."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.cases import Case
from tests.common import execute, f32, invalid, ramp
from tests.hazards.problems import BACKWARD_DATA, FORWARD, assert_all_give, on_every_implementation, pooling, softmax

# One channel of f32 suits few of the fast kernels, so each case also runs on many, which it treats alike.
each_form = pytest.mark.parametrize(
    "form", [(1, 1, "f32", "abx"), (16, 1, "f16", "axb"), (16, 16, "f16", "abx")], ids=["plain", "dense", "depthwise"]
)


def single_channel(form, direction, given, taps, sizes, **geometry):
    """The case and inputs in which every channel of `given` meets `taps` alone. `sizes` are those of the result."""
    channels, groups, dtype, tag = form
    given = np.broadcast_to(given, (1, channels, *np.shape(given)))
    weights = np.multiply.outer(np.eye(channels) if groups == 1 else np.ones((channels, 1)), taps)
    source, result = ("src", "dst") if direction == FORWARD else ("diff_dst", "diff_src")
    shapes = {source: given.shape, "weights": weights.shape, result: (1, channels, *sizes)}
    tensors = {name: dnn.MemoryDesc(dims, dtype, tag) for name, dims in shapes.items()}
    return Case(f"Convolution{direction}", **tensors, groups=groups, **geometry), {source: given, "weights": weights}


def test_a_kernel_larger_than_the_padded_input_is_refused_unless_dst_is_empty(engine):
    case = Case("ConvolutionForward", src=f32(1, 1, 2), weights=f32(1, 1, 3), strides=2)
    for refused in (case, case.but(dst=f32(1, 1, 1))):
        with invalid():
            refused.desc(engine)
    assert all(got["dst"].size == 0 for got in on_every_implementation(case.but(dst=f32(1, 1, 0)), engine))


@each_form
def test_padding_makes_room_for_a_kernel_larger_than_the_input(engine, form):
    case, inputs = single_channel(form, FORWARD, [1, 2], [1] * 5, [2], padding=2)
    assert_all_give(case, engine, inputs, dst=[3, 3])


@each_form
def test_dilation_spreads_the_taps(engine, form):
    case, inputs = single_channel(form, FORWARD, range(8), [1, 1, 1], [4], dilation=2)
    assert_all_give(case, engine, inputs, dst=[6, 9, 12, 15])


@each_form
def test_inputs_between_the_taps_get_a_zero_gradient(engine, form):
    case, inputs = single_channel(form, BACKWARD_DATA, [1, 2, 3], [1], [6], strides=2)
    assert_all_give(case, engine, inputs, diff_src=[1, 0, 2, 0, 3, 0])


@each_form
def test_inputs_past_the_last_window_get_a_zero_gradient(engine, form):
    case, inputs = single_channel(
        form, BACKWARD_DATA, np.ones((10, 10)), np.ones((5, 5)), [32, 32], strides=3, padding=1
    )
    for outputs in on_every_implementation(case, engine, inputs):
        is_reached = np.arange(32) < 31
        assert ((outputs["diff_src"] != 0) == np.outer(is_reached, is_reached)).all()


@pytest.mark.parametrize("tag", ["abx", "axb"])
@pytest.mark.parametrize(
    ("algorithm", "window", "last"),
    [
        ("avg_exclude_padding", {"padding": [(0, 1)]}, 5),
        ("avg_include_padding", {"padding": [(0, 1)]}, 2.5),
        ("avg_include_padding", {"ceil_mode": True}, 5),
    ],
)
def test_the_divisor_of_the_last_window(engine, tag, algorithm, window, last):
    src = np.broadcast_to([1, 2, 3, 4, 5], (1, 8, 5))
    case = pooling(FORWARD, src.shape, algorithm, tag=tag, kernel=2, **window)
    assert_all_give(case, engine, {"src": src}, dst=[1.5, 3.5, last])


@pytest.mark.parametrize("dims", [(70_000, 1, 2, 2), (1, 70_000, 2, 2), (1, 1, 70_000, 2)])
def test_pooling_over_an_axis_longer_than_a_grids(engine, dims):
    assert_all_give(
        pooling(FORWARD, dims, "max", "f32", "abx", kernel=1), engine, {"src": ramp(*dims)}, dst=ramp(*dims)
    )


def test_softmax_over_more_rows_than_a_grid_has(engine):
    assert_all_give(softmax(FORWARD, (70_000, 2), 1, "f32"), engine, {"src": np.zeros((70_000, 2))}, dst=0.5)


def test_an_axis_longer_than_f32_counts(engine):
    values = np.random.default_rng(0).integers(256, size=(1, 1, 2**24 + 1, 2), dtype=np.uint8)
    case = pooling(FORWARD, values.shape, "max", "u8", "abx", kernel=1, prop_kind="forward_inference")
    for impl in case.desc(engine).implementations():
        dst = harness.to_engine(np.zeros_like(values), engine)
        execute(case.desc(engine, impl=impl), engine, src=harness.to_engine(values, engine), dst=dst)
        assert np.array_equal(harness.to_host(dst), values), impl
