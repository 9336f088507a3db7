"""int8, fp8 and TF32 on the wgmma kernels."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.cuda.plans import check_variants
from tests.ops.convolution.cuda.problems import backward_data, conv, residual_relu

GEMM = "cuda:wgmma"
SCALES = {"src": 0, "weights": 1, "dst": 0}


def with_weights(case, dtype):
    return case.but(weights=dnn.MemoryDesc(case.keywords["weights"].dims, dtype, "any"))


@pytest.mark.parametrize("channels", [16, 64, 144])  # rows of 32, 64 and 128 bytes
@pytest.mark.parametrize(("src", "dst"), [("u8", "u8"), ("s8", "s8"), ("s8", "f32"), ("u8", "bf16"), ("s8", "s32")])
def test_int8(hopper, src, dst, channels):
    case = conv((3, channels, 13, 21), 80, 3, src, dst=(dst, "axb"), bias="f32", padding=1, post_ops=residual_relu)
    with_weights(case, "s8").but(scales=SCALES).check(hopper, impl=GEMM, bound=5)


def test_every_tiling_of_int8(hopper):
    case = conv((4, 64, 20, 21), 272, 1, "u8", bias="f32", scales=SCALES)
    check_variants(with_weights(case, "s8"), hopper, GEMM)


def test_int8_sums_beyond_f32_are_exact(hopper):
    case = with_weights(conv((1, 2048, 3, 3), 16, 1, "u8", dst=("s32", "axb")), "s8")
    inputs = {"src": np.full((1, 2048, 3, 3), 255.0), "weights": np.full((16, 2048, 1, 1), 127.0)}
    inputs["weights"][:, 0] = 126
    assert case.check(hopper, impl=GEMM, inputs=inputs)["dst"].max() == 255 * (127 * 2048 - 1)


@pytest.mark.parametrize("mask", [0, 2])
@pytest.mark.parametrize(
    ("src", "geometry"),
    [
        ((2, 32, 13, 21), {"padding": 1}),
        ((2, 48, 14, 9), {"padding": ((5, 0), (1, 7)), "strides": (2, 3), "dilation": (2, 1)}),
        ((2, 32, 2, 3, 4), {"padding": 2, "mode": "convolution"}),
        ((2, 32, 40), {}),
    ],
)
def test_zero_points(hopper, src, geometry, mask):
    case = conv(src, 48, 3, "u8", dst=("s8", "axb"), scales=SCALES, zero_points={"src": mask, "dst": mask}, **geometry)
    with_weights(case, "s8").check(hopper, impl=GEMM)


@pytest.mark.parametrize("dst", ["f8_e4m3", "f8_e5m2", "f16", "f32"])
@pytest.mark.parametrize(("src", "weights"), [("f8_e4m3", "f8_e4m3"), ("f8_e5m2", "f8_e4m3")])
def test_fp8(hopper, src, weights, dst):
    case = conv((3, 144, 13, 21), 80, 3, src, dst=(dst, "axb"), bias="f32", padding=1, scales=SCALES)
    with_weights(case, weights).check(hopper, impl=GEMM)


def test_long_fp8_sums_keep_their_precision_for_a_wide_dst(hopper):
    case = conv((1, 4096, 4, 4), 16, 3, "f8_e4m3", dst=("f32", "axb"))
    inputs = {name: np.abs(values) + 1 for name, values in case.inputs(case.desc(hopper), bound=3).items()}
    case.check(hopper, impl=f"{GEMM}:64x32p", inputs=inputs)


def test_a_long_fp8_sum_does_not_stall_for_an_fp8_dst(hopper):
    case = conv((1, 4096, 4, 4), 16, 3, "f8_e4m3", dst=("f8_e4m3", "axb"), scales={"dst": 0})
    inputs = {name: np.ones(values.shape) for name, values in case.inputs(case.desc(hopper)).items()}
    case.check(hopper, impl=GEMM, inputs=inputs | {"dst_scale": np.array([128.0])})


@pytest.mark.parametrize("strides", [1, 2])
def test_tf32(hopper, strides):
    forward = conv((3, 40, 13, 21), 72, 3, "f32", padding=1, strides=strides)
    check_variants(forward.but(post_ops=residual_relu(None), fpmath="tf32"), hopper, GEMM)
    case = backward_data(forward, fpmath="tf32")
    assert "copy of" not in case.desc(hopper, impl=GEMM).explain()
    check_variants(case, hopper, GEMM)


def test_tf32_rounds_to_nearest_and_only_when_allowed(hopper):
    case = conv((1, 32, 8, 8), 32, 1, "f32")
    inputs = {"src": np.full((1, 32, 8, 8), 1 + 3 * 2.0**-12), "weights": np.ones((32, 32, 1, 1))}
    assert (case.check(hopper, inputs=inputs)["dst"] == 32 + 3 * 2.0**-7).all()
    allowed = case.but(fpmath="tf32").desc(hopper, impl=GEMM)
    assert (harness.run(allowed, hopper, inputs)["dst"] == 32 + 2.0**-5).all()
