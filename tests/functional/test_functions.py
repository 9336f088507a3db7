"""`primdesc.functional` on each array library: types, layouts, `out=`, streams and bad input."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from tests import harness, oracle
from tests.common import OnlyCudaArrayInterface, OnlyDLPack, invalid, keep_busy, ramp


def integers(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def correlated(x, w, **geometry):
    window = oracle.Window.over(x.shape[2:], w.shape[2:], **geometry)
    return oracle.convolution.forward(x.astype(float), w.astype(float)[None], window)


X, W = integers(2, 4, 7, 6), integers(6, 4, 3, 3, seed=1)
WANT = correlated(X, W)


class Arrays:
    """Moves values into and out of one library, on one engine."""

    def __init__(self, library, engine):
        self.library, self.engine = library, engine
        if library == "torch":
            self.torch = pytest.importorskip("torch")
            if engine.kind == "gpu" and not self.torch.cuda.is_available():
                pytest.skip("this PyTorch has no CUDA")
        if library == "jax":
            self.jax = pytest.importorskip("jax")
            try:
                self.device = self.jax.devices(engine.kind.value)[0]
            except RuntimeError:
                pytest.skip("this JAX has no CUDA")

    def __call__(self, values):
        if self.library == "torch":
            return self.torch.tensor(values, device="cuda" if self.engine.kind == "gpu" else "cpu")
        if self.library == "jax":
            return self.jax.device_put(values, self.device)
        return harness.to_engine(values, self.engine)

    def values(self, array):
        assert type(array) is type(self(np.zeros(1, np.float32)))
        if self.library == "native":
            return harness.to_host(array)
        return np.asarray(array.cpu() if self.library == "torch" else array)

    def channels_last(self, values):
        return self(np.ascontiguousarray(np.moveaxis(values, 1, -1))).swapaxes(1, 3).swapaxes(2, 3)


@pytest.fixture(params=["native", "torch", "jax"])
def arrays(request, engine):
    return Arrays(request.param, engine)


@pytest.fixture(params=["native", "torch"])
def mutable(request, engine):
    return Arrays(request.param, engine)


def test_each_function_gives_an_array_of_the_callers_library(arrays):
    x, w = arrays(X), arrays(W)
    for _ in range(2):  # the second time from the cache
        np.testing.assert_array_equal(arrays.values(F.conv(x, w)), WANT)
    assert arrays.values(F.conv_transpose(arrays(WANT.astype(np.float32)), w)).shape == X.shape
    np.testing.assert_allclose(arrays.values(F.softmax(x, 1)).sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(np.exp(arrays.values(F.log_softmax(x))).sum(-1), 1, rtol=1e-5)
    np.testing.assert_array_equal(arrays.values(F.max_pool(x, (7, 6)))[..., 0, 0], X.max((2, 3)))
    np.testing.assert_allclose(arrays.values(F.avg_pool(x, (7, 6)))[..., 0, 0], X.mean((2, 3)), atol=1e-6)
    np.testing.assert_array_equal(arrays.values(F.reorder(x, "nhwc", "f16")), X.astype(np.float16), strict=True)
    where = arrays.values(F.max_pool(x, (7, 6), return_indices=True)[1])
    np.testing.assert_array_equal(where[..., 0, 0], X.reshape(2, 4, -1).argmax(-1))


@pytest.mark.parametrize("channels", [1, 4])
def test_the_result_has_the_inputs_memory_format(mutable, channels):
    w = mutable(W[:, :channels].copy())
    for tag, x in ("nchw", mutable(X[:, :channels].copy())), ("nhwc", mutable.channels_last(X[:, :channels])):
        for result in F.conv(x, w), F.max_pool(x, 2), F.avg_pool(x, 2), F.softmax(x, 1):
            assert dnn.Memory.wrap(result).desc.matches(tag)


def test_out_is_written_and_returned_in_any_layout(mutable):
    x, w = mutable(X), mutable(W)
    both = mutable.channels_last(np.zeros((2, 12, 5, 4), np.float16))
    for half in both[:, :6], both[:, 6:]:
        assert F.conv(x, w, out=half) is half
    np.testing.assert_array_equal(mutable.values(both), np.concatenate([WANT, WANT], 1))
    one = mutable(np.zeros((6, 5, 4), np.float32))
    assert F.conv(x[1], w, out=one) is one
    np.testing.assert_array_equal(mutable.values(one), WANT[1])


def test_out_may_be_the_input_of_a_softmax_or_a_slice_beside_the_input(mutable):
    x = mutable(X)
    F.softmax(x, 1, out=x)
    np.testing.assert_allclose(mutable.values(x), oracle.softmax.forward(X.astype(float), 1, None), rtol=1e-5)
    both = mutable.channels_last(np.concatenate([X, 0 * X], 1))
    F.max_pool(both[:, :4], 1, out=both[:, 4:])
    np.testing.assert_array_equal(mutable.values(both)[:, 4:], X)


def test_an_out_that_overlaps_is_refused_even_after_a_call_of_the_same_form(mutable):
    flat = mutable(ramp(16))
    F.softmax(flat[:8], out=flat[8:])
    with invalid("overlaps"):
        F.softmax(flat[:8], out=flat[1:9])


def test_views_that_no_descriptor_states_are_copied(engine):
    x = harness.to_engine(X, engine)
    flipped = F.conv(x[:, :, ::-1], harness.to_engine(W, engine)[:, :, ::-1])
    np.testing.assert_array_equal(harness.to_host(flipped), WANT[:, :, ::-1])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.int64),
        lambda x: x.tolist(),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        np.asfortranarray,
    ],
    ids=["big-endian", "int64", "list", "misaligned", "fortran"],
)
def test_awkward_numpy_inputs_count_by_their_values(view):
    F.conv(np.frombuffer(X.tobytes(), np.float32).reshape(X.shape), W)
    np.testing.assert_array_equal(F.conv(view(X), view(W)), WANT)


def test_integer_images_and_weights_give_floats_and_int8_gives_s32():
    image = np.abs(X).astype(np.uint8)
    want = correlated(image, W)
    for weights, dtype in (W, np.float32), (W.astype(int), np.float32), (W.astype(np.int8), np.int32):
        np.testing.assert_array_equal(F.conv(image, weights), want.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("data", "taps", "result"),
    [
        *[("u8", "f16", "f16"), ("u8", "bf16", "bf16"), ("u8", "f8_e4m3", "f16"), ("s8", "f8_e5m2", "f16")],
        *[("u16", "f16", "f32"), ("s16", "bf16", "f32"), ("u16", "f64", "f64"), ("s32", "f32", "f64")],
        *[("s32", "f16", "f64"), ("s64", "f16", "f64"), ("f32", "f16", "f32"), ("bf16", "f8_e4m3", "bf16")],
    ],
)
def test_the_result_of_a_convolution_holds_its_input(data, taps, result):
    x, w = oracle.encode([[oracle.limits(data)]], data), np.ones((1, 1, 1), oracle.NUMPY[taps])
    for function in F.conv, F.conv_transpose:
        np.testing.assert_array_equal(function(x, w), x.astype(oracle.NUMPY[result]), strict=True)
    src, weights = (dnn.Memory.wrap(array).desc for array in (x, w))
    assert dnn.ConvolutionForwardDesc(dnn.Engine("cpu"), src=src, weights=weights).dst_desc.dtype == result


@pytest.mark.parametrize("x", [np.int64([[[1, 2]]]), np.uint32([[[1, 2]]]), [[[1, 2]]], np.array([[[False, True]]])])
def test_wide_integers_bools_and_lists_give_f64(x):
    for result in F.avg_pool(x, 2), F.softmax(x), F.conv(x, np.float32([[[1]]])), F.conv(x, [[[1]]]):
        assert result.dtype == np.float64
    assert F.avg_pool(x, 2).item() == np.mean(x)


@pytest.mark.parametrize(
    ("padding", "pairs"), [("same", [(1, 1), (0, 1)]), ("valid", [(0, 0)] * 2), ([(2, 0), 1], [(2, 0), (1, 1)])]
)
def test_pooling_takes_the_padding_that_its_descriptor_does(engine, padding, pairs):
    x, window = harness.to_engine(X, engine), oracle.Window.over(X.shape[2:], 3, strides=2, padding=pairs)
    maxima, where = map(harness.to_host, F.max_pool(x, 3, 2, padding, return_indices=True))
    np.testing.assert_array_equal(maxima, oracle.pooling.forward(X, window, "pooling_max"))
    picked = np.take_along_axis(X.reshape(2, 4, -1), where.reshape(2, 4, -1), 2)
    np.testing.assert_array_equal(picked.reshape(maxima.shape), maxima)
    for options, want in (
        ({}, oracle.pooling.forward(X, window, "pooling_avg_include_padding")),
        ({"count_include_pad": False}, oracle.pooling.forward(X, window, "pooling_avg_exclude_padding")),
        ({"divisor_override": 2}, oracle.pooling.window_sums(X, window) / 2),
    ):
        np.testing.assert_allclose(harness.to_host(F.avg_pool(x, 3, 2, padding, **options)), want, atol=1e-6)


@pytest.mark.parametrize("padding_mode", ["reflect", "replicate", "circular", "symmetric"])
def test_borders_flipped_taps_and_an_activation(engine, padding_mode):
    x, w = harness.to_engine(X, engine), harness.to_engine(W, engine)
    got = F.conv(x, w, padding="same", padding_mode=padding_mode, mode="convolution", activation="relu6")
    want = correlated(X, W[..., ::-1, ::-1], padding=1, padding_mode=padding_mode)
    np.testing.assert_array_equal(harness.to_host(got), want.clip(0, 6))


def test_complex_convolution_conjugates_nothing(arrays):
    x, w = X + 1j * integers(*X.shape, seed=2), W + 1j * integers(*W.shape, seed=3)
    bias = (np.arange(6) * (1 - 2j)).astype(np.complex64)
    want = correlated(x.real, w.real) - correlated(x.imag, w.imag)
    want = want + 1j * (correlated(x.real, w.imag) + correlated(x.imag, w.real)) + bias[:, None, None]
    got = arrays.values(F.conv(arrays(x), arrays(w), arrays(bias)))
    np.testing.assert_array_equal(got, want.astype(np.complex64), strict=True)
    np.testing.assert_array_equal(arrays.values(F.conv(arrays(X), arrays(w))), WANT + 1j * correlated(X, w.imag))


def test_wide_integers_keep_their_precision_against_complex_weights():
    for dtype in np.int32, np.uint32, np.int64:
        assert F.conv(np.array([[2**24 + 1]], dtype), np.complex64([[[1j]]])).tolist() == [[(2**24 + 1) * 1j]]


def test_blocked_layouts_have_their_physical_shape_and_come_back(arrays):
    packed = F.reorder(arrays(W), "OIhw4i4o")
    assert arrays.values(packed).shape == (2, 1, 3, 3, 4, 4)
    np.testing.assert_array_equal(arrays.values(packed)[1, 0, 2, 1, 3], [*W[4:, 3, 2, 1], 0, 0])
    back = F.reorder(packed, source=dnn.MemoryDesc(W.shape, "f32", "OIhw4i4o"))
    np.testing.assert_array_equal(arrays.values(back), W)


def test_empty_batches_and_scalars(mutable):
    assert tuple(F.conv(mutable(X[:0]), mutable(W)).shape) == (0, 6, 5, 4)
    assert tuple(F.max_pool(mutable(X[:0]), 2).shape) == (0, 4, 3, 3)
    assert mutable.values(F.softmax(mutable(ramp(1))[0, ...])).tolist() == 1


@pytest.mark.parametrize("call", [lambda: F.conv(X + 0, W + 0, stride=[2, 1]), lambda: F.reorder(W + 0, "aBx4b")])
def test_a_repeated_call_makes_no_primitive_until_the_cache_is_cleared(call, capsys):
    def primitives_made():
        level = dnn.set_verbose(2)
        call()
        dnn.set_verbose(level)
        return capsys.readouterr().out.count(",create")

    call()
    assert primitives_made() == 0
    F.clear_cache()
    assert primitives_made() == 1


def test_the_work_is_on_cupys_current_stream(gpu):
    import cupy

    x, w = harness.to_engine(0 * X, gpu), harness.to_engine(W, gpu)
    values = harness.to_engine(X, gpu)
    F.conv(x, w)
    with cupy.cuda.Stream(non_blocking=True) as side:
        keep_busy(side)
        x[...] = values
        doubled = 2 * F.conv(x, w)
        side.synchronize()
    np.testing.assert_array_equal(doubled.get(), 2 * WANT)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: F.conv(OnlyCudaArrayInterface(x), w),
        lambda x, w: F.conv(x, OnlyDLPack(w)),
        lambda x, w: F.conv_transpose(OnlyDLPack(x), w[:4]),
        lambda x, w: F.max_pool(OnlyCudaArrayInterface(x), 2, return_indices=True),
        lambda x, w: F.avg_pool(OnlyDLPack(x), 2),
        lambda x, w: F.softmax(OnlyCudaArrayInterface(x)),
        lambda x, w: F.reorder(OnlyDLPack(x), "nhwc"),
    ],
)
def test_a_call_on_an_array_of_an_unknown_library_waits(gpu, call):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as side:
        x, w = cupy.asarray(X), cupy.asarray(W)
        call(x, w)
        keep_busy(side)
        call(x, w)
        assert side.done


def test_a_call_can_be_in_a_graph_of_cupys_current_stream(gpu):
    stream = dnn.Stream(gpu, own=True)
    x, w, out = (harness.to_engine(values, gpu) for values in (X, W, np.zeros(WANT.shape, np.float32)))
    with stream.native:
        F.conv(x, w, out=out)
        with stream.capture() as graph:
            F.conv(x, w, out=out)
        x *= 2
    graph.launch()
    stream.wait()
    np.testing.assert_array_equal(out.get(), 2 * WANT)


def test_an_array_on_another_device_is_named(gpu):
    with invalid("weight is on Engine('cpu')", "Engine('gpu', 0)"):
        F.conv(harness.to_engine(X, gpu), W)


def test_a_jax_array_is_no_out_and_a_tracer_no_input(cpu):
    arrays = Arrays("jax", cpu)
    with invalid("out is a"):
        F.softmax(X, out=arrays(X))
    with invalid("pure_callback"):
        arrays.jax.jit(F.softmax)(X)
    with invalid("input holds key<"):
        F.softmax(arrays.jax.random.split(arrays.jax.random.key(0)))


READ_ONLY = np.broadcast_to(np.float32(0), WANT.shape)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: F.conv(X, W[0, 0]), ["weight has shape (3, 3)"]),
        (lambda: F.conv(X[0, 0], W), ["input has shape (7, 6)"]),
        (lambda: F.conv(X[:, :3], W), ["3 channels", "expected 4"]),
        (lambda: F.conv(X, W, np.ones(5)), ["bias", "(5,)"]),
        (lambda: F.conv(X, W, stride=(1, 1, 1)), ["stride is (1, 1, 1)"]),
        (lambda: F.conv(X, W, stride=0), ["stride", "is 0"]),
        (lambda: F.conv(X, W, stride={2}), ["{2}"]),
        (lambda: F.conv(X, W, padding="full"), ["'full'"]),
        (lambda: F.conv(X, W, dilation=4), ["kernel spans (9, 9)"]),
        (lambda: F.conv(X, W, activation="rleu"), ["'rleu'", "relu"]),
        (lambda: F.conv(X + 0j, W, activation="relu"), ["'relu'", "complex"]),
        (lambda: F.conv(X, W, out=np.zeros((2, 6, 5, 5), np.float32)), ["(2, 6, 5, 5)", "(2, 6, 5, 4)"]),
        (lambda: F.conv(X, W, out=READ_ONLY), ["out", "read-only"]),
        (lambda: F.conv(X, W, out=[0]), ["out is a list"]),
        (lambda: F.conv("image", W), ["input is 'image'"]),
        (lambda: F.conv(X, None), ["weight is None"]),
        (lambda: F.conv_transpose(X, W[:4], groups=3), ["groups is 3"]),
        (lambda: F.conv_transpose(X, W[:4], stride=2, output_padding=2), ["output_padding is (2, 2)"]),
        (lambda: F.softmax(X, 4), ["dim is 4"]),
        (lambda: F.softmax(X + 0j), ["complex64"]),
        (lambda: F.softmax(X, dtype="f17"), ["'f17'"]),
        (lambda: F.softmax(np.ma.masked_less(X, 0)), ["masked"]),
        (lambda: F.max_pool(X, 9), ["kernel_size is (9, 9)"]),
        (lambda: F.max_pool(X, 2, padding="full"), ["'full'"]),
        (lambda: F.avg_pool(X, 2, padding=[(1, 2, 3), 0]), ["padding", "(1, 2, 3)"]),
        (lambda: F.max_pool(X, 2.5), ["kernel_size", "2.5"]),
        (lambda: F.max_pool(X[0, 0, 0], 2), ["input has shape (6,)"]),
        (lambda: F.avg_pool(X, 2, divisor_override=0), ["divisor_override is 0"]),
        (lambda: F.reorder(X.astype(np.uint32), "nhwc"), ["uint32", "dtype"]),
        (lambda: F.conv(X[:, :3] + 0j, W), ["6 channels", "counts as two"]),
        (lambda: F.reorder(X, "any"), ["layout is 'any'"]),
        (lambda: F.reorder(X, "nhwc", out=np.empty_like(X)), ["out is", "acdb"]),
        (lambda: F.reorder(X, "nhwc", source=dnn.MemoryDesc(X.shape, "f32"), out=X.copy()), ["out is", "acdb"]),
        (lambda: F.reorder(X, None, "f16", source=dnn.MemoryDesc(X.shape, "f32"), out=X.copy()), ["out is", "f16"]),
        (lambda: F.reorder(X, source=dnn.MemoryDesc(X.shape, "f32", "any")), ["source is", "with a layout"]),
    ],
)
def test_bad_input_is_named(call, words):
    with invalid(*words):
        call()
