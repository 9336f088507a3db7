"""Softmax over shapes, axes, layouts, types, scales and post-ops."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw, oracle
from tests.cases import Case

each_algorithm = pytest.mark.parametrize("algorithm", ["softmax_accurate", "softmax_log"])


def problem(rng, algorithm, direction, types=("f32", "f32")):
    dims = list(draw.integers(rng, 1, 5, rng.integers(1, 7)))
    axis = int(rng.integers(-len(dims), len(dims)))
    dims[axis] = draw.one_of(rng, (1, 2, 7, 33))
    inputs, output = (("src",), "dst") if direction == "Forward" else (("dst", "diff_dst"), "diff_src")
    tensors = {name: draw.input_layout(rng, dims, types[0]) for name in inputs}
    if direction == "Backward":
        tensors["dst"] = draw.layout(rng, dims, types[0])
    tensors[output] = draw.layout(rng, dims, types[1])
    return Case(f"Softmax{direction}", axis=axis, algorithm=algorithm, **tensors)


@each_algorithm
@pytest.mark.parametrize("seed", range(16))
def test_forward(engine, algorithm, seed):
    rng = draw.generator(algorithm, seed)
    case = problem(rng, algorithm, "Forward")
    case.but(post_ops=draw.continuous_post_ops(rng, case.keywords["dst"].dims)).check(engine, seed=seed, bound=4)


@each_algorithm
@pytest.mark.parametrize("seed", range(12))
def test_backward(engine, algorithm, seed):
    problem(draw.generator("backward", algorithm, seed), algorithm, "Backward").check(engine, seed=seed)


@pytest.mark.host
@each_algorithm
@pytest.mark.parametrize("direction", ["Forward", "Backward"])
@pytest.mark.parametrize("types", ["f16 f16", "bf16 f32", "f32 f8_e4m3", "f64 f64"])
def test_types(engine, algorithm, direction, types):
    tolerance = 1e-13 if "f64" in types else None
    case = problem(draw.generator(algorithm, direction, types), algorithm, direction, types.split())
    case.check(engine, rtol=tolerance, atol=tolerance, misalign=1)


@pytest.mark.parametrize("types", ["s8 f32", "u8 u8", "f32 s8", "f16 u8", "f32 f8_e4m3"])
def test_the_src_scale_multiplies_the_result(engine, types):
    case = problem(draw.generator(types), "softmax_accurate", "Forward", types.split())
    case = case.but(scales={"src": 0, "dst": 0}, post_ops=[dnn.Eltwise("linear", 1.0, 0.25)])
    inputs = case.inputs(case.desc(engine)) | {"src_scale": [0.75], "dst_scale": [1 / 128]}
    case.check(engine, inputs=inputs, atol=1e-4)


@each_algorithm
@pytest.mark.parametrize("length", [31, 32, 33, 255, 257, 1024, 1025, 30522])  # either side of warps and blocks
@pytest.mark.parametrize("axis", [0, 1])
def test_row_lengths(engine, algorithm, length, axis):
    desc = dnn.MemoryDesc((length, 3) if axis == 0 else (3, length), "f32")
    src = oracle.convert(np.random.default_rng(length).normal(0, 3, desc.dims), "f32")
    case = Case("SoftmaxForward", src=desc, axis=axis, algorithm=algorithm)
    case.check(engine, inputs={"src": src}, rtol=5e-5, atol=5e-5 if algorithm == "softmax_log" else 0.0)
