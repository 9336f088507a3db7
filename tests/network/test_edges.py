"""Where a pass or a fusion could change a value, copy without need, or keep memory."""

import gc
import math
import weakref

import ml_dtypes
import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.network.traced import primitive
from tests.network.running import channels_last, described, executed, normal, operations, run, whole


def test_a_quotient_that_is_whole_stays_whole(engine):
    x = np.arange(40, dtype=np.float16)
    np.testing.assert_array_equal(run(engine, lambda x: F.floor(x / 41), x=x * 41), x)


def test_bytes_are_rounded_on_their_way_through_fp8(cpu):
    def function(n):
        return n.astype(ml_dtypes.float8_e4m3fn).astype(np.float32) + 1

    n = np.arange(100, dtype=np.int8)
    np.testing.assert_array_equal(run(cpu, function, n=n), function(n))


def test_a_norm_of_integers_stays_spelled_out(cpu):
    def function(n):
        deviation = n - n.sum(-1, keepdims=True) / 4
        return deviation / F.sqrt((deviation**2).mean(-1, keepdims=True))

    n = np.arange(8).reshape(2, 4) ** 2
    np.testing.assert_allclose(run(cpu, function, n=n), function(n))


@pytest.mark.parametrize("is_inverted", [False, True])
def test_a_key_that_is_masked_may_be_nan(engine, is_inverted):
    def function(q, k, seen):
        scores = q @ k.mT
        return F.softmax(F.where(~seen, -math.inf, scores) if is_inverted else F.where(seen, scores, -math.inf)) @ q

    q, k = normal(0, (2, 6, 8), (2, 6, 8))
    k[:, 5] = np.nan
    arrays = {"q": q, "k": k, "seen": np.arange(6) < 5}
    desc = described(engine, function, **arrays)
    assert operations(desc)[-1] == "attention"
    np.testing.assert_allclose(executed(desc, **arrays)[0], function(**arrays), atol=1e-5, equal_nan=False)


def test_a_pad_of_zeros_is_not_the_padding_of_data_with_a_zero_point(cpu):
    def function(x, w, zero):
        inputs = {"src": F.pad(x, (1, 1, 1, 1)), "weights": w, "src_zero_point": zero}

        def describe(engine, src_zero_point, **tensors):
            dst, attr = dnn.MemoryDesc((1, 2, 4, 4), "s32"), dnn.Attr(zero_points={"src": 0})
            return dnn.ConvolutionForwardDesc(engine, **tensors, dst=dst, attr=attr)

        return primitive(describe, inputs)

    x, w = whole(0, (1, 2, 4, 4), (2, 2, 3, 3), dtype=np.int8)
    expected = F.conv(F.pad(x, (1, 1, 1, 1)) - np.float32(3), w.astype(np.float32))
    np.testing.assert_array_equal(run(cpu, function, x=x, w=w, zero=np.array([3], np.int32)), expected)


def test_the_concats_of_a_dense_block_copy_nothing(engine):
    def function(x, w):
        features = [F.conv(x, w[:, :8])]
        for count in 1, 2, 3:
            features.append(F.conv(F.relu(F.cat(features, 1)), w[:, : 8 * count]))
        return F.cat(features, 1)

    x, w = whole(0, (2, 8, 3, 3), (8, 24, 1, 1))
    desc = described(engine, function, x=channels_last(x), w=dnn.constant(w))
    assert set(operations(desc)) == {"convolution", "relu"}
    np.testing.assert_array_equal(executed(desc, x=x)[0], function(x, w))


def test_concats_that_only_start_alike_stay_apart(cpu):
    def function(a, b):
        return F.cat([a, b]), F.cat([a, b, a], 1), F.cat([a, a, b]), F.cat([a, a, b, b])

    a, b = whole(0, (2, 4), (2, 4))
    for result, expected in zip(run(cpu, function, a=a, b=b), function(a, b), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_a_shortcut_is_not_copied_into_windows(cpu):
    def function(x, w):
        windows = x.reshape(2, 3, 2, 3, 4).swapaxes(1, 2).reshape(4, 9, 4) @ w
        return x + windows.reshape(2, 2, 3, 3, 4).swapaxes(1, 2).reshape(x.shape)

    x, w = whole(0, (6, 6, 4), (4, 4))
    desc = described(cpu, function, x=x, w=dnn.constant(w))
    assert operations(desc).count("reorder") == 1
    np.testing.assert_array_equal(executed(desc, x=x)[0], function(x, w))


def test_a_long_chain_of_views_does_not_overflow_the_stack(cpu):
    def function(x):
        for _ in range(1100):
            x = x[1:]
        return x + 1

    x = np.arange(1104, dtype=np.float32)
    np.testing.assert_array_equal(run(cpu, function, x=x), function(x))


def test_networks_differ_by_the_offset_of_an_input():
    whole = dnn.MemoryDesc((8, 8), "f32")
    first, second = (dnn.trace(lambda x: x + 1, x=whole.submemory((4, 4), (row, 0))) for row in (0, 1))
    assert first != second


def test_compile_traces_once_for_nan():
    traces = []
    function = dnn.compile(lambda x, fill: traces.append(fill) or x + fill)
    for _ in range(2):
        function(np.ones(2, np.float32), float("nan"))
    assert len(traces) == 1


def test_an_array_passed_to_compile_inside_a_trace_gets_the_advice():
    inner, w = dnn.compile(lambda x, w: x * w), np.ones(2, np.float32)
    with pytest.raises(dnn.InvalidArgumentError, match=r"primdesc\.constant"):
        dnn.trace(lambda x: inner(x, w), x=w)


def test_weights_are_freed_with_the_function_and_need_no_collection():
    x = np.ones(4, np.float32)
    weights, function = dnn.constant(x), dnn.compile(lambda x, w: x + w * 2)
    values = weakref.ref(weights.node.parameters["values"])
    gc.disable()
    try:
        function(x, weights)
        del weights, function
        assert values() is None
    finally:
        gc.enable()


def test_a_large_mean_does_not_cancel_in_a_batch_norm(engine):
    x = np.arange(8, dtype=np.float32).reshape(1, 2, 4) / 64 + 30000
    mean, variance = np.float32([30000, 30000]), np.float32([1e-4, 3e-4])
    result = run(engine, lambda x, m, v: F.batch_norm(x, m, v, eps=1e-6), x=x, m=mean, v=variance)
    np.testing.assert_allclose(result, (x - 30000) / np.sqrt(variance + 1e-6)[:, None], rtol=1e-5)


def test_a_split_that_is_joined_again_is_not_copied(engine):
    def function(x, w):
        y = F.conv(x, w)
        return F.cat([y[:, :4], y[:, 4:], F.conv(y[:, 4:], w[:, :4])], 1)

    x, w = whole(0, (2, 8, 3, 3), (8, 8, 1, 1))
    desc = described(engine, function, x=channels_last(x), w=dnn.constant(w))
    assert operations(desc) == ["convolution"] * 2
    np.testing.assert_array_equal(executed(desc, x=x)[0], function(x, w))


def test_only_slices_that_are_neighbours_are_joined(cpu):
    parts = [np.s_[:2, :2], np.s_[2:, :2], np.s_[:2, 2:], np.s_[::2, :2], np.s_[1:3, :2], np.s_[:2, ::2]]

    def function(x):
        return [F.cat([x[a], x[b]], axis) for a in parts for b in parts for axis in (0, -1)] + [F.cat([x[:1], x[1:]])]

    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    for result, expected in zip(run(cpu, function, x=x), function(x), strict=True):
        np.testing.assert_array_equal(result, expected)
