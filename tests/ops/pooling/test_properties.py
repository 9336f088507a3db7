"""Pooling over geometry, layouts, types and post-ops."""

import pytest

from tests import draw
from tests.cases import Case

each_algorithm = pytest.mark.parametrize(
    "algorithm", ["pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding"]
)


def backward_of(rng, forward):
    src, dst = forward.keywords["src"], forward.keywords["dst"]
    gradients = {
        "diff_src": draw.layout(rng, src.dims, src.dtype),
        "diff_dst": draw.input_layout(rng, dst.dims, dst.dtype),
    }
    return Case("PoolingBackward", hint=forward, **gradients)


@each_algorithm
@pytest.mark.parametrize("seed", range(14))
def test_forward(engine, algorithm, seed):
    rng = draw.generator(algorithm, seed)
    case = draw.pooling(rng, algorithm)
    case = case.but(prop_kind=("forward_training", "forward_inference")[seed % 2])
    case.but(post_ops=draw.continuous_post_ops(rng, case.keywords["dst"].dims)).check(engine, seed=seed, bound=4)


@each_algorithm
@pytest.mark.parametrize("seed", range(12))
def test_backward(engine, algorithm, seed):
    rng = draw.generator("backward", algorithm, seed)
    backward_of(rng, draw.pooling(rng, algorithm)).check(engine, seed=seed)  # so few values that ties abound


@each_algorithm
@pytest.mark.parametrize(
    "types", ["f64 f64", "f16 f16", "bf16 f32", "f8_e4m3 f8_e4m3", "s8 s8", "u8 s8", "u8 f32", "s32 s32", "u16 u16"]
)
def test_types(engine, algorithm, types):
    case = draw.pooling(draw.generator(algorithm, types), algorithm, types.split())
    case.check(engine, bound=200, atol=1e-4 * ("avg" in algorithm))


@pytest.mark.host
@each_algorithm
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f64"])
def test_both_ways_on_the_host_too(engine, algorithm, dtype):
    rng = draw.generator("both", algorithm, dtype)
    forward = draw.pooling(rng, algorithm, (dtype, dtype))
    forward.check(engine, misalign=1)
    backward_of(rng, forward).check(engine, misalign=1)
