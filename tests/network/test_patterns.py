"""Formulas are recognised however they are spelled, and those that only look alike are left as they are."""

import math

import numpy as np
import pytest

from primdesc import functional as F
from primdesc.network.traced import apply
from tests.network.running import described, executed, normal, operations

SLOPE = math.sqrt(2 / math.pi)


def erf(x):
    return apply("erf", x)


def centred(x, axis):
    return x - F.mean(x, axis, keepdim=True)


def variance(x, axis):
    return F.mean(x**2, axis, keepdim=True)


def heads(x):
    return x.reshape(2, 6, 2, 4).swapaxes(1, 2)


def merged(x):
    return x.reshape(4, *x.shape[2:])


def scores(x):
    return heads(x) @ heads(x).mT


def attended(logits, x, axis=-1):
    return F.softmax(logits, axis) @ heads(x)


FOUND = {
    "gelu_erf": [
        lambda x, m: 0.5 * x * (1 + erf(x / math.sqrt(2))),
        lambda x, m: x * (erf(x * 0.70710678) + 1) / 2,
        lambda x, m: (0.5 * erf(x / 1.4142135) + 0.5) * x,
    ],
    "gelu_tanh": [
        lambda x, m: 0.5 * x * (1 + F.tanh(SLOPE * (x + 0.044715 * x**3))),
        lambda x, m: x * 0.5 * (F.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)) + 1),
    ],
    "swish": [lambda x, m: x * F.sigmoid(x), lambda x, m: F.sigmoid(1.702 * x) * x],
    "layer_normalization": [
        lambda x, m: centred(x, -1) / F.sqrt(variance(centred(x, -1), -1) + 1e-5),
        lambda x, m: F.rsqrt(0.1 + variance(centred(x, 1), 1)) * centred(x, 1),
        lambda x, m: x * (F.sum(x * x, (1, 2), keepdim=True) / 48 + 1e-6) ** -0.5,
        lambda x, m: x.astype("f64") * F.rsqrt(variance(x.astype("f64"), 2)),
    ],
    "attention": [
        lambda x, m: attended(scores(x) / 2, x),
        lambda x, m: F.where((p := F.softmax(scores(x) + m)) != p, 0.0, p) @ heads(x),
        lambda x, m: attended(m + (heads(x) * 0.3) @ (heads(x).mT * 2), x),
        lambda x, m: (
            merged(F.softmax((merged(heads(x)) @ merged(heads(x)).mT).reshape(2, 2, 6, 6) + m)) @ merged(heads(x))
        ),
        lambda x, m: attended(F.where(m > -1, scores(x) * 0.5, -math.inf), x),
    ],
}
LEFT = {
    "gelu_erf": [
        lambda x, m: 0.5 * x * (1 + erf(x / 1.4)),
        lambda x, m: x * (1 + erf(x / math.sqrt(2))),
        lambda x, m: 0.5 * x * (1 + erf((x + 1) / math.sqrt(2))),
    ],
    "gelu_tanh": [lambda x, m: 0.5 * x * (1 + F.tanh(SLOPE * (x + 0.044715 * x**2)))],
    "swish": [lambda x, m: x * F.sigmoid(x + 1), lambda x, m: x * F.sigmoid(x * x)],
    "layer_normalization": [
        lambda x, m: centred(x, -1) / F.sqrt(variance(x, -1) + 1e-5),
        lambda x, m: x / F.sqrt(F.sum(x * x, -1, keepdim=True) / 7),
        lambda x, m: centred(x, -1) / (F.sqrt(variance(centred(x, -1), -1)) + 1e-2),
    ],
    "attention": [
        lambda x, m: attended(scores(x), x, axis=2),
        lambda x, m: attended(F.where(m > 0, scores(x), -3.0), x),
        lambda x, m: attended(F.tanh(scores(x)), x),
        lambda x, m: F.log_softmax(scores(x)) @ heads(x),
    ],
}


def spellings(table):
    return [pytest.param(op, each, id=f"{op}-{index}") for op in table for index, each in enumerate(table[op])]


def fused_operations(engine, function):
    x, m = normal(0, (2, 6, 8), (2, 1, 6, 6))
    desc = described(engine, function, x=x, m=m)
    (expected,) = executed(described(engine, function, fuse=False, x=x, m=m), x=x, m=m)
    np.testing.assert_allclose(executed(desc, x=x, m=m)[0], expected, rtol=1e-4, atol=1e-5)
    return " ".join(operations(desc)).split()


@pytest.mark.parametrize(("op", "function"), spellings(FOUND))
def test_a_formula_becomes_one_node(cpu, op, function):
    assert [each for each in fused_operations(cpu, function) if each not in ("gt", "select", "reorder")] == [op]


@pytest.mark.parametrize(("op", "function"), spellings(LEFT))
def test_one_that_is_only_like_it_stays(cpu, op, function):
    assert op not in fused_operations(cpu, function)


def test_a_norm_of_widened_data_reads_the_data_itself(cpu):
    (x,) = normal(0, (3, 8), dtype=np.float16)
    desc = described(cpu, lambda x: F.layer_norm(x.astype("f32"), 8).astype("f16"), x=x)
    assert operations(desc) == ["layer_normalization convert"]
    np.testing.assert_array_equal(executed(desc, x=x)[0], F.layer_norm(x, 8))


def test_attention_is_found_where_query_and_key_are_narrowed_for_it(cpu):
    def function(x, v):
        return F.softmax(x.astype("f16") @ x.mT.astype("f16") / 4) @ v

    (x,), (v,) = normal(0, (2, 6, 8)), normal(1, (2, 6, 8), dtype=np.float16)
    desc = described(cpu, function, x=x, v=v)
    assert operations(desc)[-1] == "attention"
    np.testing.assert_allclose(executed(desc, x=x, v=v)[0], F.softmax(x @ x.mT / 4) @ v, atol=1e-2)
