"""The halo kernels, exactly against the oracle: by wgmma on Hopper, and by mma.sync on the host and other GPUs."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.plans import variants
from tests.ops.convolution.cuda.problems import EPILOGUES, NAMES, conv, layer

HALO = "cuda:halo"


def random_layer(rng, direction):
    sizes, kernel, keywords = draw.window(rng, int(rng.integers(1, 4)))
    if rng.random() < 0.3:
        kernel, sizes = (*kernel[:-1], kernel[-1] + 8), (*sizes[:-1], sizes[-1] + 25)
    groups = draw.one_of(rng, (1, 1, 1, 2, 5, 9))
    inputs = draw.one_of(rng, (1, 2, 3, 4, 6, 8, 16, 24) + (13, 72) * (groups == 1))
    outputs = draw.one_of(rng, (inputs, inputs, 1, 3, 8, 20) + (40, 136) * (groups == 1))
    family = draw.one_of(rng, ("Convolution", "Convolution", "Deconvolution"))
    if direction != ("BackwardData" if family == "Convolution" else "Forward") and rng.random() < 0.3:
        keywords["padding_mode"] = draw.one_of(rng, draw.PADDING_MODES)
    blocked = ("aBx8b", "aBx16b") * (
        groups * inputs % 16 == 0 == groups * outputs % 16 and inputs % 8 + outputs % 8 == 0
    )
    tags = [draw.one_of(rng, ("axb", "axb", "abx", *blocked)) for _ in range(3)]
    tags[1] = draw.one_of(rng, ("axb", "abx", "xba"))
    keywords |= {
        "mode": draw.one_of(rng, ("cross_correlation", "convolution")),
        "dtype": draw.one_of(rng, ("f16", "bf16")),
    }
    src = (int(rng.integers(1, 4)), groups * inputs, *sizes)
    return layer(direction, src, groups * outputs, kernel, groups, tags=tags, family=family, **keywords)


def check_random_layer(engine, direction, seed):
    rng = draw.generator("halo", direction, seed)
    case = random_layer(rng, direction)
    case.check(engine, impl=draw.one_of(rng, variants(case, engine, HALO)[:12]), bound=1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("direction", NAMES)
def test_random_layers(device, direction, seed):
    check_random_layer(device, direction, seed)


@pytest.mark.parametrize("seed", range(4, 44))
@pytest.mark.parametrize("direction", NAMES)
def test_more_random_layers(gpu, direction, seed):
    check_random_layer(gpu, direction, seed)


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "padding"), [(3, 7, 2, 3), (3, 4, 4, 0), (1, 9, 2, 1), (4, 3, 1, 1), (2, 5, 2, 1)]
)
@pytest.mark.parametrize("direction", ["Forward", "BackwardWeights"])
def test_taps_that_share_a_piece_are_copied_together(device, direction, channels, kernel, stride, padding):
    case = layer(direction, (2, channels, 9, 22), 16, (2, kernel), strides=stride, padding=padding)
    launch = case.desc(device, impl=HALO).resolved.choice.plan.launches[0]
    assert launch.params["input" if direction == "Forward" else "src"].address_alignment >= 4
    case.check(device, impl=HALO)


@pytest.mark.parametrize(("channels", "stride"), [(16, 2), (32, 2), (16, 4)])
def test_narrow_pixels_under_a_stride_with_a_residual(device, channels, stride):
    case = layer("Forward", (2, channels, 9, 37), 32, (2, 3), strides=stride, padding=1, post_ops=[dnn.Sum(2.0)])
    case.check(device, impl=HALO)


@pytest.mark.parametrize("way", ["-byplanes", "-by32"])
def test_a_halo_in_chunks(device, way):
    case = layer("Forward", (1, 40, 7, 5, 11), 8, (3, 2, 1), strides=(2, 1, 1), dilation=(2, 1, 1), padding=1)
    case.check(device, impl=next(each for each in variants(case, device, HALO) if way in each))


def test_broadcast_channels_are_not_taken_for_neighbours(device):
    src = dnn.MemoryDesc((1, 2, 4, 12), "f16", strides=(96, 0, 24, 2))
    layer("Forward", src.dims, 8, 3).but(src=src).check(device, impl=HALO)


# Keywords of `layer`. Each has more tiles than an H200 has warpgroups.
LAYERS = {
    "groups": {"src": (40, 80, 30, 28), "channels": 80, "kernel": 3, "groups": 20, "padding": 1},
    "strided_groups": {"src": (50, 96, 27, 30), "channels": 96, "kernel": 3, "groups": 3, "strides": 2, "padding": 1},
    "stem": {"src": (9, 3, 200, 210), "channels": 40, "kernel": 7, "strides": 2, "padding": 3},
    "volume": {"src": (2, 32, 30, 41, 44), "channels": 24, "kernel": 3, "padding": 1},
    "few_outputs": {"src": (2, 72, 150, 170), "channels": 3, "kernel": 3, "padding": 1},
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("direction", NAMES)
def test_warpgroups_that_take_several_tiles(gpu, direction, name):
    case = layer(direction, **LAYERS[name])
    desc = case.desc(gpu, impl=HALO)
    inputs = case.inputs(desc, bound=1)
    want = case.check(gpu, impl=HALO, inputs=inputs)
    for variant in variants(case, gpu, HALO)[1:4]:
        np.testing.assert_equal(case.run(gpu, inputs, case.desc(gpu, impl=variant)), want, err_msg=variant)


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_every_epilogue(gpu, epilogue):
    conv((3, 24, 13, 21), 88, 3, padding=1, **EPILOGUES[epilogue]).check(gpu, impl=HALO)


@pytest.mark.parametrize(
    "case",
    [
        layer("Forward", (1, 16, 6, 9), 16, 3, groups=4, padding=1, post_ops=[dnn.Eltwise("linear", 2.0, 1.0)]),
        layer("Forward", (1, 3, 6, 19), 8, 3, strides=2),
        layer("BackwardData", (1, 3, 13, 15), 16, 3, strides=2),
    ],
    ids=["groups", "folded_taps", "merged_phases"],
)
def test_nan_and_infinity_reach_only_their_own_windows(device, case):
    impl = next((each for each in variants(case, device, HALO) if each.count("merged")), HALO)
    inputs = {name: np.abs(values) + 1.0 for name, values in case.inputs(case.desc(device, impl=impl)).items()}
    data = inputs.get("src", inputs.get("diff_dst"))
    data[0, 1, 2, 3], data[0, -1, 4, -2] = np.nan, np.inf
    (result,) = case.check(device, impl=impl, inputs=inputs).values()
    assert np.isnan(result).any()
    assert np.isinf(result).any()


@pytest.mark.parametrize("direction", NAMES)
def test_a_misaligned_pointer_runs_the_fallback(gpu, direction):
    layer(direction, (2, 32, 9, 9), 32, 3, groups=4).check(gpu, impl=HALO, misalign=2)


@pytest.mark.parametrize("device", [A100, H200], ids=["mma", "wgmma"])
@pytest.mark.parametrize("name", ["groups", "stem"])
@pytest.mark.parametrize("direction", NAMES)
def test_it_compiles_cleanly(device, direction, name):
    assert_compiles_cleanly(layer(direction, **LAYERS[name]).desc(planning_engine(device), impl=HALO))
