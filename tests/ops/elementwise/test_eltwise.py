"""Eltwise against the oracle, and its gradients against the oracle's finite differences."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.common import execute, f32, invalid
from tests.oracle.attributes import ELTWISE, eltwise

PARAMETERS = dict.fromkeys(ELTWISE, (0.75, 1.5)) | {"hardsigmoid": (0.25, 0.5), "hardswish": (0.25, 0.5)}
FROM_DST = ["clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh"]
POINTS = (np.arange(-48, 48).reshape(2, 3, 16) + 0.5) / 16  # none lies at a kink


def backward(engine, tensor, algorithm, alpha=None, beta=None, **options):
    tensors = dict.fromkeys(("diff_src", "diff_dst", "src", "dst"), tensor)
    return dnn.EltwiseBackwardDesc(engine, **tensors, algorithm=algorithm, alpha=alpha, beta=beta, **options)


def slope(x, algorithm, alpha, beta):
    return (eltwise(x + 1e-6, algorithm, alpha, beta) - eltwise(x - 1e-6, algorithm, alpha, beta)) / 2e-6


@pytest.mark.parametrize("algorithm", ELTWISE)
def test_forward(engine, algorithm):
    alpha, beta = PARAMETERS[algorithm]
    src, dst = f32(*POINTS.shape, tag="acb"), dnn.MemoryDesc(POINTS.shape, "f16", "aBc8b")
    desc = dnn.EltwiseForwardDesc(engine, src=src, dst=dst, algorithm=algorithm, alpha=alpha, beta=beta)
    got = harness.run(desc, engine, {"src": POINTS})["dst"]
    harness.assert_rounds_to(got, eltwise(POINTS, algorithm, alpha, beta), "f16", rtol=2**-13, atol=1e-6)


@pytest.mark.parametrize("algorithm", sorted(ELTWISE.keys() - {"round"}) + [f"{a}_use_dst_for_bwd" for a in FROM_DST])
def test_backward(engine, algorithm):
    function = algorithm.removesuffix("_use_dst_for_bwd"), *PARAMETERS[algorithm.removesuffix("_use_dst_for_bwd")]
    x = np.abs(POINTS) if function[0] == "log" else POINTS
    desc = backward(engine, dnn.MemoryDesc(x.shape, "f64", "aBc8b"), algorithm, *function[1:])
    data = {"src": x} if algorithm in ELTWISE else {"dst": eltwise(x, *function)}
    got = harness.run(desc, engine, {"diff_dst": POINTS[::-1], **data}, in_place="diff_dst")["diff_src"]
    np.testing.assert_allclose(got, POINTS[::-1] * slope(x, *function), rtol=1e-6, atol=1e-8)


@pytest.mark.host
def test_kernel_of_a_gradient_with_padding(engine):
    desc = backward(engine, f32(*POINTS.shape, tag="aBc8b"), "gelu_erf")
    got = harness.run(desc, engine, {"diff_dst": POINTS, "src": POINTS}, in_place="diff_dst")["diff_src"]
    np.testing.assert_allclose(got, POINTS * slope(POINTS, "gelu_erf", 0, 0), atol=1e-5)


@pytest.mark.parametrize("algorithm", ["gelu_erf", "gelu_tanh", "soft_relu", "mish", "swish", "hardswish"])
def test_large_values_give_the_slopes_of_relu(engine, algorithm):
    x = np.outer([1, -1], [24, 300, 60000, 2.0**127])
    got = harness.run(backward(engine, f32(2, 4), algorithm), engine, {"diff_dst": 1, "src": x})["diff_src"]
    np.testing.assert_allclose(got, x > 0, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (("relu", 0.5), [0.5, 0.5, 1]),
        (("abs",), [-1, 0, 1]),
        (("clip", -3, 3), [0, 1, 1]),
        (("clip_v2", -3, 3), [0, 1, 0]),
        (("hardswish",), [0, 0.5, 1]),
        (("pow", 1, 0), [0, 0, 0]),
    ],
)
def test_slopes_at_the_kinks(engine, function, slopes):
    got = harness.run(backward(engine, f32(3), *function), engine, {"diff_dst": 1, "src": [-3, 0, 3]})
    assert got["diff_src"].tolist() == slopes


def test_fp8_saturates(engine):
    desc = dnn.EltwiseForwardDesc(engine, src=f32(3), dst=dnn.MemoryDesc((3,), "f8_e4m3"), algorithm="square")
    np.testing.assert_array_equal(harness.run(desc, engine, {"src": [2, 99, np.nan]})["dst"], [4, 448, np.nan])


@pytest.mark.host
def test_s64_keeps_every_bit(engine):
    x = harness.to_engine(np.array([-(2**61) - 1, 2**60 + 1, 0]), engine)
    attr = dnn.Attr(post_ops=[dnn.Eltwise("linear", 3, -1), dnn.Eltwise("clip", 5, np.inf), dnn.Eltwise("relu")])
    desc = dnn.EltwiseForwardDesc(engine, src=dnn.MemoryDesc((3,), "s64"), algorithm="abs", attr=attr)
    execute(desc, engine, src=x, dst=x)
    assert x.tolist() == [3 * 2**61 + 2, 3 * 2**60 + 2, 5]


def test_the_hint_gives_the_function_and_any_follows(cpu):
    src, anything = f32(2, 3, 4, tag="acb"), f32(2, 3, 4, tag="any")
    hint = dnn.EltwiseForwardDesc(cpu, src=src, dst=anything, algorithm="elu", alpha=2)
    desc = dnn.EltwiseBackwardDesc(cpu, diff_src=anything, diff_dst=anything, src=src, hint=hint)
    assert (desc.query("alg_kind"), desc.query("alpha")) == ("eltwise_elu", 2)
    assert hint.dst_desc == desc.diff_src_desc == desc.diff_dst_desc == src


def test_refusals(cpu):
    with invalid("tanh", "s8"):
        dnn.EltwiseForwardDesc(cpu, src=dnn.MemoryDesc((3,), "s8"), algorithm="tanh")
    with invalid("dst has dims (4,)"):
        dnn.EltwiseForwardDesc(cpu, src=f32(3), dst=f32(4), algorithm="tanh")
    with invalid("round", "gradient"):
        backward(cpu, f32(3), "round")
    with invalid("alpha is -1"):
        backward(cpu, f32(3), "relu_use_dst_for_bwd", -1)
    with pytest.raises(dnn.UnimplementedError, match="loses bits"):
        dnn.EltwiseForwardDesc(cpu, src=dnn.MemoryDesc((3,), "s64"), algorithm="relu", alpha=0.5)
