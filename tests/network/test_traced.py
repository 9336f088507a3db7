"""A traced value means what a NumPy array does, and every function can be traced."""

import operator

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from tests.network.running import channels_last, normal, run

TYPES = [np.bool_, np.uint8, np.int8, np.int32, np.int64, np.float16, np.float32, np.float64]
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "ge", "eq", "ne"]


def values_of(dtype, shift):
    return np.roll(np.array([3, -7, 100, 1, 127, -128, 5, 2]), shift).astype(dtype)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_give_numpys_types_and_values(cpu, name):
    function = getattr(operator, name)
    for left in TYPES:
        for right in [*TYPES, 3, 0.5, True, np.float32(1.5)]:
            a, b = values_of(left, 0), values_of(right, 3) if isinstance(right, type) else right
            if name == "sub" and np.result_type(a, b).kind == "b":
                continue
            with np.errstate(all="ignore"):
                expected = function(a, b)
            result = run(cpu, lambda a, b: function(a, b), a=a, b=b)
            assert result.dtype == expected.dtype, (left, right)
            np.testing.assert_allclose(
                result, expected, rtol=2e-3 * (result.dtype.kind == "f"), err_msg=f"{left} {right}"
            )


EXPRESSIONS = {
    "reflected": lambda x, n: 1 - 2 / (x + 9) + 2**x,
    "integers wrap at each step": lambda x, n: (n * n * n) // 7 + abs(-n) ** 2,
    "logic": lambda x, n: ~((x > 0) & (n < 3)) ^ (x < -1) | (n == 5),
    "a cast truncates": lambda x, n: (x * 3).astype(np.int8) + n.astype(np.uint8),
    "s64 through a float": lambda x, n: (n.astype(np.int64) * 0.5).astype(np.int64),
    "s64 in gathered maps": lambda x, n: (n.astype(np.int64) - 4)[:, None] + (n.astype(np.int64)[:2] - 1),
    "a cast rounds": lambda x, n: (x * 1e5).astype(np.float16).astype(np.float32),
    "f64 inside": lambda x, n: ((x.astype(np.float64) + 1e9) - 1e9).astype(np.float32),
    "slices": lambda x, n: x[1:, ::2, None, -1] + x[..., 1, :2],
    "backwards": lambda x, n: x[::-1, 3:0:-2] * 2,
    "a scalar": lambda x, n: x[0, 1, 2] * x[1, 0, 0],
    "nothing": lambda x, n: x[:, 2:2] + 1,
    "a reshape that moves data": lambda x, n: (x + 1).transpose(2, 0, 1).reshape(-1, 4) * 2,
    "swapaxes": lambda x, n: (x * x).swapaxes(0, -1).T.mT,
    "an input as it is": lambda x, n: x,
    "products": lambda x, n: x @ x[0].T @ x[1, :, 0],
    "sum and max": lambda x, n: x.sum((0, -1)) + x.max(),
    "mean and min": lambda x, n: x.mean(1, keepdims=True) - x.min(axis=0),
    "reductions of integers": lambda x, n: n.mean() + n.sum() + (n > 0).sum(),
    "reductions over no axes": lambda x, n: x.sum(()) + x[0, 0, 0].max(),
    "clip and ravel": lambda x, n: x.T.ravel()[:8].clip(-0.5, 0.5) + n.clip(max=2.5) + n.clip(n // 2),
    "Python's types": lambda x, n: (n.astype(float) / 3).astype(int),
    "a weak number is rounded": lambda x, n: (x * 0 + 0.1).astype(np.float16) == 0.1,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions_are_numpys(engine, name):
    (x,), n = normal(0, (2, 4, 8)), values_of(np.int8, 0)
    with np.errstate(over="ignore"):
        expected = np.atleast_1d(EXPRESSIONS[name](x, n))
    result = run(engine, EXPRESSIONS[name], x=x, n=n)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-6)


CALLS = {
    "conv": lambda x, w, v: F.conv(x, w, v, 2, 1, padding_mode="reflect", activation="relu"),
    "conv with no batch": lambda x, w, v: F.conv(x[0], w, padding="same"),
    "conv_transpose": lambda x, w, v: F.conv_transpose(x, w[:, :2], v, 2, 1, 1, groups=2),
    "max_pool": lambda x, w, v: F.max_pool(x, 3, 2, 1, ceil_mode=True),
    "avg_pool": lambda x, w, v: F.avg_pool(x, 2, divisor_override=3),
    "batch_norm": lambda x, w, v: F.batch_norm(x, v, F.exp(v), v, v),
    "batch_norm in training": lambda x, w, v: F.batch_norm(x, None, None, v, training=True),
    "group_norm": lambda x, w, v: F.silu(F.group_norm(x, 2, v, v)),
    "instance_norm": lambda x, w, v: F.instance_norm(x),
    "layer_norm": lambda x, w, v: F.layer_norm(x.swapaxes(1, 3), 4, v, v),
    "rms_norm": lambda x, w, v: F.rms_norm(x, (6, 5)),
    "linear": lambda x, w, v: F.gelu(F.linear(x.swapaxes(1, 3), w[..., 0, 0], v)),
    "matmul": lambda x, w, v: F.matmul(x, x.swapaxes(2, 3)),
    "attention": lambda x, w, v: F.scaled_dot_product_attention(x, x[:, :1], x[:, 1:2], is_causal=True),
    "softmax": lambda x, w, v: F.log_softmax(x, 1),
    "reductions": lambda x, w, v: F.add(F.mean(x, (2, 3)), F.amax(x, (0, 2, 3))),
    "sum of all": lambda x, w, v: F.sum(x),
    "argmax": lambda x, w, v: F.argmax(x, 1),
    "cat": lambda x, w, v: F.cat([x, F.relu(x), x[:, :1]], 1),
    "pad": lambda x, w, v: F.pad(x, (1, 2, 0, 1), "replicate"),
    "embedding": lambda x, w, v: F.embedding(F.argmax(x, 1), w[..., 0, 0]),
    "interpolate": lambda x, w, v: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "prelu": lambda x, w, v: F.prelu(x, v),
    "where": lambda x, w, v: F.where(x > 0, F.rsqrt(F.abs(x)), F.clamp(F.div(x, 3), -0.2, 0.2)),
    "local_response_norm": lambda x, w, v: F.local_response_norm(x, 3),
    "channel_shuffle": lambda x, w, v: F.channel_shuffle(x, 2),
    "reorder": lambda x, w, v: F.reorder(F.mul(x, 99), "nchw", "s8"),
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_each_function_gives_what_it_does_on_arrays(engine, name, fuse):
    x, w, v = normal(1, (2, 4, 6, 5), (4, 4, 3, 3), (4,))
    expected = np.atleast_1d(CALLS[name](channels_last(x), w, v))
    result = run(engine, CALLS[name], fuse, x=channels_last(x), w=w, v=v)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


CLOSED_OVER = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + CLOSED_OVER, "primdesc.constant"),
        (lambda x: CLOSED_OVER * x, "primdesc.constant"),
        (lambda x: CLOSED_OVER @ x, "primdesc.constant"),
        (lambda x: F.linear(x, CLOSED_OVER), "weight is a ndarray.*primdesc.constant"),
        (lambda x: F.linear(CLOSED_OVER, x), "input is a ndarray.*primdesc.constant"),
        (lambda x: CLOSED_OVER, "primdesc.constant"),
        (lambda x: x if x[0, 0] > 0 else -x, "no elements to read"),
        (lambda x: F.relu(x, inplace=True), "immutable"),
        (lambda x: x + x[:3], r"shapes \(4, 4\) and \(3, 4\)"),
        (lambda x: x.reshape(5, -1), r"shape is \(5, -1\)"),
        (lambda x: x[4], "the index of axis 0 is 4"),
        (lambda x: x[[0, 1]], r"is \[0, 1\]; expected an integer"),
        (lambda x: x.transpose(0, 0), "none twice"),
        (lambda x: x.astype(np.int8) + 300, "a number is 300"),
        (lambda x: x.astype(np.int8) @ x.astype(np.int8), "the operands of @ hold s8"),
        (lambda x: x & x, "expected two of bool"),
        (lambda x: None, "returns None"),
        (lambda x: (), "returns no value"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        dnn.trace(function, x=dnn.MemoryDesc((4, 4), "f32"))


def test_operations_with_a_second_result_are_refused():
    x, v = dnn.MemoryDesc((2, 4, 4), "f32"), dnn.MemoryDesc((4,), "f32")
    with pytest.raises(dnn.UnimplementedError, match="several results"):
        dnn.trace(lambda x: F.max_pool(x, 2, return_indices=True), x=x)
    with pytest.raises(dnn.Error, match=r"running_mean|cannot be written"):
        dnn.trace(lambda x, v: F.batch_norm(x, v, v, training=True), x=x, v=v)


@pytest.mark.parametrize("name", ["stream", "scratchpad", "dst", "dst_1", "self"])
def test_an_input_may_not_take_a_name_of_execute(name):
    with pytest.raises(dnn.InvalidArgumentError, match=f"an input is named {name}"):
        dnn.trace(lambda **inputs: inputs[name], **{name: dnn.MemoryDesc((4,), "f32")})


def test_a_value_of_another_trace_is_refused():
    kept, desc = [], dnn.MemoryDesc((4,), "f32")
    dnn.trace(lambda x: kept.append(x) or x, x=desc)
    with pytest.raises(dnn.InvalidArgumentError, match="x of another trace"):
        dnn.trace(lambda y: y + kept[0], y=desc)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"])
def test_an_operator_in_place_keeps_the_type_and_changes_the_value_under_each_name(cpu, name):
    def function(x, z):
        y = alias = x.astype("f2")
        before, element = y.flatten(), y[0, 0]
        getattr(operator, f"i{name}")(y, z)
        element += 1
        return alias, y.T, before, element

    x, z = np.float16([[1, 2], [3, 4]]), np.float32([[2, 1], [1, 2]])
    for result, expected in zip(run(cpu, function, x=x, z=z), function(x, z), strict=True):
        np.testing.assert_array_equal(result, np.atleast_1d(expected), strict=True)


@pytest.mark.parametrize(
    ("written_and_read", "message"),
    [
        (lambda x, y: (x, y), "an argument"),
        (lambda x, y: (x[::-1].T, y), "an argument"),
        (lambda x, y: (dnn.constant(np.ones((2, 2))), y), "a constant"),
        (lambda x, y: (y[0], y), "shares its memory"),
        (lambda x, y: (y, y[::-1]), "shares its memory"),
        (lambda x, y: (y[:, :1], x), "fits"),
        (lambda x, y: (y.astype(int), x), "fits"),
    ],
)
def test_a_change_in_place_that_would_be_lost_is_refused(written_and_read, message):
    def function(x):
        written, read = written_and_read(x, x * 2)
        written += x[0]
        return read

    with pytest.raises(dnn.InvalidArgumentError, match=message):
        dnn.trace(function, x=dnn.MemoryDesc((2, 2), "f32"))
