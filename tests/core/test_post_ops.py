"""Every eltwise and binary algorithm, behind a convolution that passes its input through."""

import numpy as np
import pytest

import primdesc as dnn
from tests import oracle
from tests.cases import Case

PARAMETERS = {
    "clip": [(-1.5, 2.25)],
    "clip_v2": [(-1.5, 2.25)],
    "elu": [(0.75, 0.0)],
    "hardsigmoid": [(0.25, 0.375)],
    "hardswish": [(0.25, 0.375)],
    "linear": [(-1.5, 0.25)],
    "pow": [(0.5, 2.0), (2.0, 3.0), (1.5, 0.5), (1.0, -1.0)],
    "relu": [(0.0, 0.0), (0.125, 0.0)],
    "soft_relu": [(1.0, 0.0), (-1.0, 0.0), (2.5, 0.0)],
    "swish": [(1.0, 0.0), (1.5, 0.0)],
}
ELTWISE = [(name, *pair) for name in oracle.ELTWISE for pair in PARAMETERS.get(name, [(0.0, 0.0)])]


def identity(dims, *post_ops, dtype="f32"):
    src = dnn.MemoryDesc(dims, dtype)
    weights = dnn.MemoryDesc((dims[1], dims[1], *[1] * (len(dims) - 2)), dtype)
    return Case("ConvolutionForward", src=src, weights=weights, dst=src, post_ops=post_ops)


def check_on(engine, values, *post_ops, tolerance=None, **operands):
    inputs = {"src": np.reshape(values, (1, 1, -1)), "weights": np.ones((1, 1, 1))}
    case = identity(inputs["src"].shape, *post_ops)
    return case.check(engine, inputs=inputs | operands, rtol=tolerance, atol=tolerance)["dst"].ravel()


@pytest.mark.host
@pytest.mark.parametrize(("algorithm", "alpha", "beta"), ELTWISE)
def test_eltwise(engine, algorithm, alpha, beta):
    far = [-1e4, -200, -60, -20, 20, 60, 200, 1e4]  # where a careless formula overflows
    values = np.concatenate([np.arange(-48, 49) / 8, far])
    got = check_on(engine, [*values, np.nan], dnn.Eltwise(algorithm, alpha, beta), tolerance=1e-5)
    assert np.isnan(got[-1])


@pytest.mark.parametrize(
    ("algorithm", "given", "alpha", "beta"),
    [
        ("relu", (), 0, 0),
        ("swish", (), 1, 0),
        ("elu", (), 1, 0),
        ("soft_relu", (), 1, 0),
        ("hardswish", (), 1 / 6, 1 / 2),
        ("hardsigmoid", (), 1 / 6, 1 / 2),
        ("linear", (), 1, 0),
        ("linear", (3.0,), 3, 0),
    ],
)
def test_omitted_parameters_take_their_usual_values(engine, algorithm, given, alpha, beta):
    values = np.arange(-16, 17) / 4
    got = check_on(engine, values, dnn.Eltwise(algorithm, *given))
    np.testing.assert_allclose(got, oracle.eltwise(values, algorithm, alpha, beta), rtol=1e-5, atol=1e-6)


@pytest.mark.host
@pytest.mark.parametrize("algorithm", oracle.BINARY)
def test_binary(engine, algorithm):
    special = [-np.inf, -3, -0.5, 0, 0.5, 2, np.inf, np.nan]
    x, y = (grid.reshape(1, 1, -1) for grid in np.meshgrid(special, special))
    check_on(engine, x, dnn.Binary(algorithm, dnn.MemoryDesc(y.shape, "f32")), post_op_0=y)


@pytest.mark.parametrize("mask", range(16))
def test_operands_broadcast_over_any_axes(engine, mask):
    dims = (2, 3, 4, 5)
    operand = dnn.MemoryDesc([dim if mask >> axis & 1 else 1 for axis, dim in enumerate(dims)], "f32")
    identity(dims, dnn.Binary("sub", operand), dnn.Prelu(mask)).check(engine, bound=5)


def test_post_ops_apply_in_order(engine):
    negate, relu = dnn.Eltwise("linear", -1.0), dnn.Eltwise("relu")
    assert check_on(engine, [-2, 3], negate, relu).tolist() == [2, 0]
    assert check_on(engine, [-2, 3], relu, negate).tolist() == [0, -3]


def test_a_second_sum_reads_the_same_old_dst(engine):
    assert check_on(engine, [1], dnn.Sum(), dnn.Sum(2.0), dst=np.full((1, 1, 1), 10)).tolist() == [31]


def test_the_longest_chain(engine):
    assert check_on(engine, [5], *[dnn.Eltwise("linear", 1.0, 1.0)] * 32).tolist() == [37]


def test_sum_reinterprets_dst_and_leaves_its_quantization(engine):
    src, weights, dst = (dnn.MemoryDesc((1, 1, n), dtype) for n, dtype in ((3, "u8"), (1, "s8"), (3, "u8")))
    attributes = {"post_ops": [dnn.Sum(2.0, 1, "s8")], "scales": {"dst": 0}, "zero_points": {"dst": 0}}
    case = Case("ConvolutionForward", src=src, weights=weights, dst=dst, **attributes)
    inputs = {"src": [[[20, 20, 20]]], "weights": [[[1]]], "dst": [[[255, 1, 5]]]}
    got = case.check(engine, inputs=inputs | {"dst_scale": [2], "dst_zero_point": [7]})
    assert got["dst"].ravel().tolist() == [(20 - 4) / 2 + 7, 20 / 2 + 7, (20 + 8) / 2 + 7]


def test_post_ops_see_the_unrounded_result(engine):
    case = identity((1, 1, 1), dnn.Eltwise("linear", 1.0, 4096.0), dnn.Eltwise("linear", 1.0, -4096.0), dtype="f16")
    assert case.check(engine, inputs={"src": [[[1]]], "weights": [[[1]]]})["dst"].item() == 1
