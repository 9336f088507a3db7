"""The wgmma kernels on a Hopper GPU, exactly against the oracle."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw
from tests.cuda.plans import check_variants, variants
from tests.ops.convolution.cuda.problems import EPILOGUES, conv

GEMM, HALO = "cuda:wgmma", "cuda:halo"


@pytest.mark.parametrize("epilogue", ["none", "residual", "f32_channels_first"])
def test_blocks_that_take_several_tiles(hopper, epilogue):
    # 22,090 pixels by 200 channels leave every tiling a ragged edge both ways, and an odd number of steps.
    case = conv((10, 24, 47, 49), 200, (1, 3), **EPILOGUES[epilogue])
    check_variants(case, hopper, GEMM)


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize(("impl", "channels"), [(GEMM, 72), (HALO, 3)])
def test_every_epilogue(hopper, impl, channels, epilogue):
    conv((3, channels, 13, 21), 88, 3, padding=1, **EPILOGUES[epilogue]).check(hopper, impl=impl)


@pytest.mark.parametrize("seed", range(48))
def test_random_geometry_on_the_implicit_gemm(hopper, seed):
    rng = draw.generator("implicit_gemm", seed)
    sizes, kernel, geometry = draw.window(rng, 1 + seed % 3)
    src = (int(rng.integers(1, 20)), draw.one_of(rng, (8, 16, 64, 72, 136)), *sizes)
    mode = draw.one_of(rng, ("cross_correlation", "convolution"))
    case = conv(src, draw.one_of(rng, (8, 64, 104, 200)), kernel, mode=mode, **geometry)
    case.check(hopper, impl=draw.one_of(rng, variants(case, hopper, GEMM)))


@pytest.mark.parametrize("seed", range(36))
def test_random_geometry_on_the_halo(hopper, seed):
    rng = draw.generator("stem", seed)
    sizes, kernel, geometry = draw.window(rng, 1 + seed % 3)
    src = (int(rng.integers(1, 5)), int(rng.integers(1, 16)), *sizes[:-1], sizes[-1] + int(rng.integers(0, 70)))
    layouts = {"tag": draw.one_of(rng, ("axb", "abx")), "weights_tag": draw.one_of(rng, ("any", "abx", "xba"))}
    mode = draw.one_of(rng, ("cross_correlation", "convolution"))
    conv(src, draw.one_of(rng, (3, 16, 64, 136)), kernel, mode=mode, **layouts, **geometry).check(hopper, impl=HALO)


@pytest.mark.parametrize(
    "case",
    [
        conv((2, 3, 224, 224), 64, 7, strides=2, padding=3),
        conv((700, 3, 9, 9), 72, 3, strides=2, padding=1, **EPILOGUES["residual"]),
        conv((2, 3, 227, 227), 96, 11, strides=4),
        conv((2, 1, 9000), 72, 10, strides=5),
        conv((1, 1, 6, 33, 40), 32, 3, padding=1),
    ],
    ids=["resnet", "several_tiles_with_residual", "alexnet", "audio", "volume"],
)
def test_stems_of_real_networks(hopper, case):
    case.check(hopper, impl=HALO)


@pytest.mark.parametrize(
    "case",
    [
        conv((2, 16, 30, 31), 16, 3, dilation=120, padding=127),
        conv((2, 16, 260, 9), 16, (2, 1), dilation=(254, 1), padding=((0, 126), (0, 0))),
        conv((2, 16, 900), 24, 5, dilation=200, padding=[(700, 150)]),
        conv((1, 16, 5, 6, 7), 16, 3, dilation=15, padding=15),
        conv((3, 16, 50, 61), 16, 2, strides=8),
        conv((1, 8, 1, 1), 8, 1),
        conv((300, 2048, 1, 1), 1000, 1),
    ],
    ids=["padding_2d", "offset_2d", "wide_1d", "padding_3d", "stride_8", "one_pixel", "fully_connected"],
)
def test_the_limits_of_tma(hopper, case):
    case.check(hopper, impl=GEMM)


@pytest.mark.parametrize("scratchpad", ["library", "user"])
@pytest.mark.parametrize(
    ("channels", "tag", "weights_tag"), [(32, "abx", "abx"), (21, "axb", "any"), (20, "aBx16b", "ABx8b8a")]
)
def test_layouts_that_tma_cannot_read_are_copied_first(hopper, channels, tag, weights_tag, scratchpad):
    case = conv((3, channels, 9, 11), 37, 3, tag=tag, weights_tag=weights_tag, padding=1, scratchpad=scratchpad)
    assert "copy of" in case.desc(hopper, impl=GEMM).explain()
    case.check(hopper, impl=GEMM)


@pytest.mark.parametrize(("impl", "channels"), [(GEMM, 32), (HALO, 3)])
def test_channel_slices_are_read_and_written_where_they_lie(hopper, impl, channels):
    src = dnn.MemoryDesc((3, 64, 9, 20), "f16", "nhwc").submemory((3, channels, 9, 20), (0, 16, 0, 0))
    dst = dnn.MemoryDesc((3, 96, 9, 20), "f16", "nhwc").submemory((3, 40, 9, 20), (0, 24, 0, 0))
    case = conv(src.dims, 40, 3, padding=1, **EPILOGUES["residual"]).but(src=src, dst=dst)
    assert case.desc(hopper, impl=impl).query("memory_consumption") == 0
    case.check(hopper, impl=impl)


@pytest.mark.parametrize(("impl", "channels"), [(GEMM, 32), (HALO, 3)])
def test_a_misaligned_pointer_takes_the_fallback(hopper, impl, channels):
    conv((2, channels, 9, 20), 16, 3, **EPILOGUES["residual"]).check(hopper, impl=impl, misalign=1)


@pytest.mark.parametrize(("impl", "channels"), [(GEMM, 24), (HALO, 3)])
def test_a_nan_reaches_only_the_windows_that_cover_it(hopper, impl, channels):
    case = conv((2, channels, 12, 20), 16, 3, padding=1, **EPILOGUES["residual"])
    inputs = case.inputs(case.desc(hopper))
    inputs["src"] = np.array(inputs["src"])
    inputs["src"][1, 0, 5, 7] = np.nan
    dst = case.check(hopper, impl=impl, inputs=inputs)["dst"]
    assert np.isnan(dst).sum() == 16 * 9


def test_a_residual_that_is_also_dst(hopper):
    case = conv((4, 64, 30, 30), 128, 1, post_ops=lambda dst: [dnn.Binary("add", dst)])
    case.check(hopper, impl=GEMM, in_place="post_op_0")


@pytest.mark.parametrize("epilogue", ["none", "residual", "s8", "f32_channels_first"])
def test_few_pixels_split_k(hopper, epilogue):
    case = conv((1, 200, 7, 9), 264 if epilogue == "none" else 72, 3, padding=1, **EPILOGUES[epilogue])
    assert any("-" in variant for variant in variants(case, hopper, GEMM))
    check_variants(case, hopper, GEMM)


@pytest.mark.parametrize("dtype", ["f16", "f32", "s8"])
def test_a_ragged_channel_count_leaves_the_rest_of_the_pixel_alone(hopper, dtype):
    dst = dnn.MemoryDesc((2, 32, 9, 20), dtype, "nhwc").submemory((2, 19, 9, 20), (0, 0, 0, 0))
    conv((2, 16, 9, 20), 19, 1).but(dst=dst).check(hopper, impl=GEMM)


def test_weights_with_output_channels_innermost_are_read_where_they_lie(hopper):
    case = conv((4, 40, 9, 20), 200, 3, weights_tag="xba")
    assert "copy of" not in case.desc(hopper, impl=GEMM).explain()
    check_variants(case, hopper, GEMM)
