"""The gathered kernels, exactly against the oracle: a few cases compiled for the host, and more on a GPU."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw
from tests.cuda.host import A100, planning_engine
from tests.cuda.plans import check_variants, variants
from tests.ops.convolution.cuda.gathered import ARITHMETIC, DIRECTIONS, FMA, MMA, layer
from tests.ops.convolution.cuda.problems import EPILOGUES, conv

NCHW = ("abx", "abx", "abx")


@pytest.fixture(params=["host", "gpu"])
def device(request):
    return planning_engine(A100) if request.param == "host" else request.getfixturevalue("gpu")


def random_case(seed):
    rng = draw.generator("gathered", seed)
    arithmetic = list(ARITHMETIC)[seed % 5]
    sizes, kernel, geometry = draw.window(rng, int(rng.integers(1, 4)))
    channels = (1, 3, 6, 12, 16, 40, 72)
    src = (int(rng.integers(1, 6)), draw.one_of(rng, channels), *sizes)
    tags = [draw.one_of(rng, ("axb", "axb", "abx", "xba")) for _ in range(3)]
    mode = draw.one_of(rng, ("cross_correlation", "convolution"))
    case = layer(DIRECTIONS[seed % 3], src, draw.one_of(rng, channels), kernel, arithmetic, tags, mode=mode, **geometry)
    return case, ARITHMETIC[arithmetic], rng


# Between them these reach each direction, way of reading, kind of tile and kind of phase.
CASES = {
    "forward": (MMA, layer("Forward", (2, 24, 9, 9), 72, 3, padding=1)),
    "phases": (MMA, layer("BackwardData", (2, 12, 7, 8), 16, (3, 1), "bf16", strides=2, padding=(1, 0))),
    "patches": (MMA, layer("BackwardData", (2, 3, 61), 6, 33, strides=20, padding=7, mode="convolution")),
    "weights": (MMA, layer("BackwardWeights", (3, 3, 11, 12), 8, 3, strides=2, padding=1, mode="convolution")),
    "tf32_weights": (MMA, layer("BackwardWeights", (2, 8, 9, 9), 20, 3, "tf32", padding=1)),
    "tf32_pointwise": (MMA, layer("Forward", (3, 20, 4, 6), 24, 1, "tf32", NCHW)),
    "f32_volume": (
        FMA,
        layer("BackwardData", (1, 5, 4, 5, 6), 7, 3, "f32", NCHW, strides=(1, 2, 3), dilation=(1, 1, 2), padding=1),
    ),
    "f64": (FMA, layer("Forward", (2, 6, 70), 66, 3, "f64", bias=dnn.MemoryDesc((66,), "f64"))),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_gemm(device, name):
    impl, case = CASES[name]
    case.check(device, impl=impl)


@pytest.mark.parametrize("seed", range(6))
def test_random_problems(gpu, seed):
    case, impl, rng = random_case(seed)
    case.check(gpu, impl=draw.one_of(rng, variants(case, gpu, impl)))


@pytest.mark.parametrize(
    ("direction", "arithmetic", "channels"),
    [("BackwardData", "f16", 120), ("Forward", "f32", 132)],
)
def test_each_size_of_tile(gpu, direction, arithmetic, channels):
    case = layer(direction, (3, channels, 19, 21), channels, 3, arithmetic, padding=1)
    by_tiling = {name.split("k")[0]: name for name in variants(case, gpu, ARITHMETIC[arithmetic])}
    check_variants(case, gpu, ARITHMETIC[arithmetic], list(by_tiling.values()))


@pytest.mark.parametrize("epilogue", ["residual", "f32_channels_first"])
def test_epilogues(gpu, epilogue):
    conv((3, 12, 13, 21), 88, 3, padding=1, **EPILOGUES[epilogue]).check(gpu, impl=MMA)


def test_a_misaligned_pointer_takes_single_elements(device):
    case = layer("BackwardWeights", (2, 8, 9, 20), 16, 3, diff_bias=dnn.MemoryDesc((16,), "f32"))
    case.check(device, impl=MMA, misalign=1)


def test_a_nan_reaches_only_the_windows_that_cover_it(device):
    impl, case = CASES["forward"]
    inputs = {name: np.array(values) for name, values in case.inputs(case.desc(device, impl=impl)).items()}
    inputs["src"][0, 0, 0, 0] = np.nan  # where rows and terms that do not exist point
    assert np.isnan(case.check(device, impl=impl, inputs=inputs)["dst"]).sum() == 72 * 4


@pytest.mark.parametrize(
    ("dims", "tag", "misalign"),
    [((3, 40, 10, 11), "axb", 0), ((3, 40, 10, 11), "axb", 1), ((3, 3, 40, 42), "abx", 0), ((2, 3, 20, 21), "axb", 0)],
)
def test_the_bias_gradient(device, dims, tag, misalign):
    src = (dims[0], 8, *dims[2:])
    case = layer(
        "BackwardWeights", src, dims[1], 1, tags=("axb", "axb", tag), diff_bias=dnn.MemoryDesc(dims[1:2], "f32")
    )
    case.check(device, impl=MMA, misalign=misalign)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_tensors_past_31_bits_of_elements(gpu, direction):
    """Only the last two images are not zero, so the result is that of a small problem."""
    import cupy

    small, large = (layer(direction, (batch, 16, 8, 8), 16, 3, padding=1) for batch in (2, 2**21 + 2))
    inputs, desc = small.inputs(small.desc(gpu)), large.desc(gpu, impl=MMA)
    ((output, want),) = small.expected(inputs).items()
    arrays = {name: cupy.zeros(desc.arg_desc(name).nbytes // 2, "f2") for name in (*inputs, output)}
    for name, values in inputs.items():
        arrays[name][-values.size :] = cupy.asarray(np.moveaxis(values, 1, -1).astype("f2").ravel())
    arrays[output].fill(np.nan)
    stream = dnn.Stream(gpu)
    dnn.Primitive(desc).execute(stream, **{k: dnn.Memory(desc.arg_desc(k), gpu, v) for k, v in arrays.items()})
    stream.wait()
    np.testing.assert_array_equal(arrays[output][-want.size :].get(), np.moveaxis(want, 1, -1).ravel())
    assert not arrays[output][: -want.size].any()
    del arrays
    cupy.get_default_memory_pool().free_all_blocks()


def test_padding_whose_positions_take_more_than_32_bits(device):
    """Only the middle tap ever lies inside src."""
    case = layer("Forward", (1, 8, 3, 4, 5), 8, 3, dilation=900, padding=900)
    desc = case.desc(device, impl=MMA)
    assert "u64" in desc.resolved.choice.plan.launches[0].params["a"].ctype
    inputs = case.inputs(desc)
    want = np.einsum("nidhw,oi->nodhw", inputs["src"], inputs["weights"][:, :, 1, 1, 1])
    np.testing.assert_array_equal(case.run(device, inputs, desc)["dst"], want)


def test_tf32_rounds_its_inputs_to_nearest(device):
    impl, case = CASES["tf32_pointwise"]
    desc = case.desc(device, impl=impl)
    inputs = {"src": np.full(desc.src_desc.dims, 1 + 3 * 2.0**-12), "weights": np.ones(desc.weights_desc.dims)}
    assert (case.run(device, inputs, desc)["dst"] == 20 * (1 + 2.0**-10)).all()
