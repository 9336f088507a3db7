"""Reorders between any two layouts and any two types."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw, harness, oracle
from tests.cases import Case

TYPES = list(oracle.NUMPY)
TIES = [0.5, 1.5, 2.5, 3.5, 1.0625, 1.0626, 1.125, 1.375, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 2**-11 + 2**-40]
EDGES = [0, 2.7, 127.5, 255.5, 300, 448, 464, 465, 32767.5, 57344, 61439, 61440, 65504, 65519, 65520, 65535.5]
EXTREMES = [2**24 + 1, 2**31 - 129, 2**31 - 1, 2**31, 3e9, 3.4e38, 1e300, np.inf, np.nan]
SUBNORMALS = [2**-9, 3 * 2**-11, 2**-16, 2**-17, 2**-24, 3 * 2**-25, 2**-130, 2**-133, 2**-149, 2**-1074]


def problem(rng, types=("f32", "f32"), ndims=None):
    dims = draw.integers(rng, 1, 7, ndims or rng.integers(1, 6))
    return Case("Reorder", src=draw.input_layout(rng, dims, types[0]), dst=draw.layout(rng, dims, types[1]))


@pytest.mark.parametrize("seed", range(60))
def test_layouts(engine, seed):
    rng = draw.generator("layouts", seed)
    dtype = draw.one_of(rng, ("f32", "f32", "f16", "u8", "f64"))
    problem(rng, (dtype, dtype)).check(engine, seed=seed, bound=255, misalign=seed % 2)


@pytest.mark.host
@pytest.mark.parametrize("seed", range(10))
def test_layouts_and_types_on_the_host_too(engine, seed):
    rng = draw.generator("host", seed)
    problem(rng, (draw.one_of(rng, TYPES), draw.one_of(rng, TYPES))).check(engine, seed=seed, bound=300)


def check_conversion(engine, source, target):
    values = np.array(TIES + EDGES + EXTREMES + SUBNORMALS)
    values = oracle.convert(np.concatenate([values, -values]), source)
    src, dst = (dnn.MemoryDesc(values.shape, dtype) for dtype in (source, target))
    Case("Reorder", src=src, dst=dst).check(engine, inputs={"src": values})


@pytest.mark.parametrize("source", [dtype for dtype in TYPES if dtype != "f64"])
@pytest.mark.parametrize("target", TYPES)
def test_conversions(engine, source, target):
    check_conversion(engine, source, target)


@pytest.mark.host
@pytest.mark.parametrize("target", TYPES)
def test_conversions_from_f64(engine, target):
    check_conversion(engine, "f64", target)


@pytest.mark.parametrize("seed", range(30))
def test_scales_zero_points_and_sum(engine, seed):
    rng = draw.generator("attributes", seed)
    types = [draw.one_of(rng, ("f32", "bf16", "s8", "u8", "s32")) for _ in range(2)]
    case = problem(rng, types, ndims=4)
    mask = int(rng.integers(16))
    sides = zip(("src", "dst"), types, strict=True)
    case.but(
        scales={name: draw.one_of(rng, (0, mask, mask)) for name in ("src", "dst") if rng.random() < 0.7},
        zero_points={name: int(rng.integers(16)) for name, dtype in sides if dtype in oracle.INTEGERS},
        post_ops=[dnn.Sum(draw.one_of(rng, (1.0, -0.5)))] if rng.random() < 0.5 else [],
    ).check(engine, seed=seed, bound=40)


@pytest.mark.parametrize("seed", range(9))
def test_spatial_remap(engine, seed):
    rng = draw.generator("remap", seed)
    case = problem(rng, ndims=3 + seed % 3)
    count = int(np.prod(case.keywords["src"].dims[2:]))
    case.but(spatial_remap=rng.permutation(count).tolist()).check(engine, seed=seed, bound=1000)


def test_twelve_axes(engine):
    src, dst = (dnn.MemoryDesc((2,) * 12, "f32", tag) for tag in ("abcdefghijkl", "lkjihgfedcba"))
    Case("Reorder", src=src, dst=dst).check(engine, bound=10_000)


@pytest.mark.parametrize("seed", range(20))
def test_write_and_read_agree_with_the_oracle(engine, seed):
    rng = draw.generator("write", seed)
    desc = draw.layout(rng, draw.integers(rng, 1, 6, rng.integers(1, 5)), draw.one_of(rng, TYPES))
    values = rng.normal(0, 100, desc.dims).astype(np.float32)
    tensor = harness.Tensor(desc, engine, is_output=True)

    tensor.memory.write(values)

    tensor.check_writes()
    np.testing.assert_array_equal(tensor.values(), oracle.convert(values, str(desc.dtype)))
    read = tensor.memory.read()
    assert (type(read), read.dtype) == (np.ndarray, oracle.NUMPY[str(desc.dtype)])
    np.testing.assert_array_equal(oracle.decode(read), tensor.values(), strict=True)
