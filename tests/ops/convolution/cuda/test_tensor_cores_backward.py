"""Backward passes and deconvolution on the wgmma kernels, exactly against the oracle."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw
from tests.cases import Case
from tests.cuda.plans import check_variants, variants
from tests.ops.convolution.cuda.problems import backward_data, backward_weights, conv

GEMM, HALO = "cuda:wgmma", "cuda:halo"
ALPHA_BETA = [dnn.Eltwise("linear", 2.0), dnn.Sum(-0.5)]


def random_forward(rng, seed, **keywords):
    sizes, kernel, geometry = draw.window(rng, 1 + seed % 3)
    src = (int(rng.integers(1, 12)), draw.one_of(rng, (3, 8, 24, 64, 136)), *sizes)
    mode, dtype = draw.one_of(rng, ("cross_correlation", "convolution")), draw.one_of(rng, ("f16", "bf16"))
    return conv(src, draw.one_of(rng, (8, 32, 72, 200)), kernel, dtype, mode=mode, **geometry, **keywords)


def check_a_variant(case, engine, rng):
    case.check(engine, impl=draw.one_of(rng, variants(case, engine, GEMM)))


@pytest.mark.parametrize("seed", range(48))
def test_random_backward_data(hopper, seed):
    rng = draw.generator("backward_data", seed)
    result = draw.one_of(rng, (None, None, ("f32", "axb"), ("f16", "abx")))
    post_ops = draw.one_of(rng, ([], ALPHA_BETA))
    check_a_variant(backward_data(random_forward(rng, seed), result, post_ops=post_ops), hopper, rng)


@pytest.mark.parametrize("seed", range(48))
def test_random_backward_weights(hopper, seed):
    rng = draw.generator("backward_weights", seed)
    forward = random_forward(rng, seed, bias=draw.one_of(rng, (None, "f32", "bf16")))
    check_a_variant(backward_weights(forward, draw.one_of(rng, (None, ("f32", "axb"), ("f16", "abx")))), hopper, rng)


@pytest.mark.parametrize(
    "forward",
    [
        conv((9, 136, 57, 53), 8, 3, strides=2, padding=1),
        conv((3, 192, 28, 28), 16, 1, strides=2),
        conv((5, 64, 4, 6, 9), 8, 3, strides=(2, 1, 3), padding=1),
        conv((3, 64, 40, 41), 24, (5, 2), strides=(6, 17), dilation=(4, 3), padding=(7, 1)),
        conv((4, 3, 90, 91), 24, 7, strides=2, padding=3),
        conv((4, 12, 31, 29), 8, 3, strides=3),
    ],
    ids=["whole_turns_and_a_tail", "phases_with_no_taps", "equal_phases_3d", "large_strides", "rgb", "twelve_channels"],
)
def test_every_tiling_of_strided_backward_data(hopper, forward):
    check_variants(backward_data(forward), hopper, GEMM)


@pytest.mark.parametrize("bias", [None, "f32"])
@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(72, 264, (1, 3)), (56, 40, 3), (8, 64, 1)])
def test_every_tiling_of_backward_weights(hopper, inputs, outputs, kernel, bias):
    forward = conv((5, inputs, 21, 23), outputs, kernel, padding=1, bias=bias)
    check_variants(backward_weights(forward, ("f32", "axb")), hopper, GEMM)


def test_backward_weights_with_more_tiles_than_sms(hopper):
    check_variants(backward_weights(conv((2, 520, 4, 5), 264, 3, padding=1, bias="f32")), hopper, GEMM)


@pytest.mark.parametrize("mode", ["cross_correlation", "convolution"])
def test_backward_data_from_few_channels_runs_on_the_halo(hopper, mode):
    forward = conv((2, 40, 11, 37), 3, (3, 2), padding=((4, 0), (1, 2)), dilation=(1, 2), mode=mode)
    backward_data(forward, post_ops=ALPHA_BETA).check(hopper, impl=HALO)


@pytest.mark.parametrize("groups_axis", [(), (1,)])
@pytest.mark.parametrize("direction", ["Forward", "BackwardData", "BackwardWeights"])
def test_deconvolution(hopper, direction, groups_axis):
    src, dst = (dnn.MemoryDesc(dims, "f16", "nhwc") for dims in ((3, 40, 9, 10), (3, 72, 18, 20)))
    weights, bias = dnn.MemoryDesc((*groups_axis, 72, 40, 4, 4), "f16", "any"), dnn.MemoryDesc((72,), "f32")
    tensors = {
        "Forward": {"src": src, "weights": weights, "bias": bias, "dst": dst, "post_ops": [dnn.Sum(), dnn.Prelu(2)]},
        "BackwardData": {"diff_src": src, "weights": weights, "diff_dst": dst},
        "BackwardWeights": {"src": src, "diff_weights": weights, "diff_bias": bias, "diff_dst": dst},
    }[direction]
    case = Case("Deconvolution" + direction, strides=2, padding=1, **tensors)
    assert "copy of" not in case.desc(hopper, impl=GEMM).explain()
    case.check(hopper, impl=GEMM)


def test_an_infinite_gradient_reaches_only_the_pixels_of_its_window(hopper):
    case = backward_data(conv((2, 64, 12, 12), 16, 3, strides=2, padding=1))
    inputs = {name: np.ones(values.shape) for name, values in case.inputs(case.desc(hopper)).items()}
    inputs["diff_dst"][1, 3, 2, 2] = np.inf
    assert np.isinf(case.check(hopper, impl=GEMM, inputs=inputs)["diff_src"]).sum() == 64 * 9
