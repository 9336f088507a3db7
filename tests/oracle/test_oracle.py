"""The oracle against NumPy, worked examples and its own adjoints; and the harness against faulty writes."""

import itertools

import numpy as np
import pytest

import primdesc as dnn
from tests import draw, harness, oracle


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8_e5m2", "f8_e4m3"])
def test_rounding_agrees_with_ml_dtypes(dtype):
    patterns = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint32)
    values = np.concatenate([patterns, patterns & np.uint32(0xFFFFF000)]).view(np.float32)  # the latter have ties
    with np.errstate(all="ignore"):
        want = values.astype(oracle.NUMPY[dtype])
    np.testing.assert_array_equal(oracle.convert(values, dtype), oracle.decode(want))


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [("zeros", "constant"), ("reflect",) * 2, ("replicate", "edge"), ("circular", "wrap"), ("symmetric",) * 2],
)
@pytest.mark.parametrize("size", [1, 2, 5])
def test_borders_are_numpys(ours, numpys, size):
    x = np.arange(1.0, size + 1)
    window = oracle.Window.over((size,), 1, padding=7, padding_mode=ours)
    np.testing.assert_array_equal(window.pad(x), np.pad(x, 7, numpys))


@pytest.mark.parametrize(("mode", "numpys"), [("convolution", np.convolve), ("cross_correlation", np.correlate)])
def test_modes_are_numpys(mode, numpys):
    x, w = np.array([1.0, 4, -2, 7, 3]), np.array([2.0, -1, 5])
    window = oracle.Window.over((5,), 3, padding=2, mode=mode)
    got = oracle.convolution.forward(x.reshape(1, 1, 5), w.reshape(1, 1, 1, 3), window)
    np.testing.assert_array_equal(got.ravel(), numpys(x, w, "full"))


@pytest.mark.parametrize("padding_mode", draw.PADDING_MODES)
@pytest.mark.parametrize("mode", ["convolution", "cross_correlation"])
def test_backward_passes_are_adjoints(padding_mode, mode):
    rng = draw.generator(padding_mode, mode)
    sizes, kernel, geometry = draw.window(rng, 2)
    window = oracle.Window.over(sizes, kernel, **geometry, mode=mode, padding_mode=padding_mode)
    x, w, y = (rng.normal(size=shape) for shape in [(2, 6, *sizes), (2, 4, 3, *kernel), (2, 8, *window.output)])
    product = np.vdot(oracle.convolution.forward(x, w, window), y)
    assert np.vdot(oracle.convolution.backward_data(y, w, window), x) == pytest.approx(product)
    assert np.vdot(oracle.convolution.backward_weights(x, y, window, 2), w) == pytest.approx(product)


def test_ceil_mode_is_pytorchs():
    torch = pytest.importorskip("torch")
    for size, kernel, stride, padding in itertools.product(range(4, 9), range(2, 5), range(1, 5), range(2)):
        x = np.random.default_rng(size).normal(size=(1, 1, size))
        window = oracle.Window.over((size,), kernel, stride, padding, ceil_mode=True)
        for algorithm, counted in (("pooling_avg_include_padding", True), ("pooling_avg_exclude_padding", False)):
            want = torch.nn.functional.avg_pool1d(torch.tensor(x), kernel, stride, padding, True, counted)
            np.testing.assert_allclose(oracle.pooling.forward(x, window, algorithm), want.numpy(), strict=True)


@pytest.mark.parametrize("position", [-1, 3, 4], ids=["guard", "padding", "gap"])
def test_the_harness_sees_a_stray_write(cpu, position):
    desc = dnn.MemoryDesc((2, 3, 2), "f32", "aBc4b").submemory((2, 3, 1), (0, 0, 0))
    tensor = harness.Tensor(desc, cpu, is_output=True)
    elements = tensor.bytes.view(np.float32)
    elements[tensor.padding] = 0
    tensor.check_writes()
    elements[tensor.offsets.min() + position] = 1
    with pytest.raises(AssertionError, match=r"stray|padding"):
        tensor.check_writes()


@pytest.mark.parametrize("got", [np.nan, np.inf, 1 + 2**-10, 1 - 2**-11])
def test_the_comparison_sees_one_wrong_bit(got):
    with pytest.raises(AssertionError, match="1 of 1 elements"):
        harness.assert_rounds_to(np.array([got]), np.array([1.0]), "f16", rtol=1e-5, atol=1e-5)
