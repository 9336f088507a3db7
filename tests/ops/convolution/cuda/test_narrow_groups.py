"""The kernels for narrow groups, exactly against the oracle."""

import numpy as np
import pytest

import primdesc as dnn
from tests import draw
from tests.cases import Case
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, host_engine, planning_engine
from tests.cuda.plans import variants
from tests.ops.convolution.cuda.problems import EPILOGUES, NAMES, conv, layer

GROUPS = "cuda:narrow_groups"

# Channels in and out of a group, and a number of groups that fills whole pieces.
WIDTHS = (1, 2, 8), (2, 2, 4), (4, 4, 2), (6, 6, 4), (8, 8, 1), (12, 12, 2), (16, 16, 1), (20, 20, 2), (24, 24, 1)
WIDTHS += (32, 32, 1), (4, 8, 2), (32, 8, 1), (3, 6, 8), (16, 24, 1)


def random_layer(rng, direction):
    inputs, outputs, unit = draw.one_of(rng, WIDTHS)
    groups = unit * int(rng.integers(1 + (unit == 1), 6))
    kernel = draw.one_of(rng, ((3, 3), (3, 3), (1, 3), (3, 1), (1, 1), (2, 2), (2, 4), (1, 7)))
    strides, dilation = (tuple(draw.one_of(rng, (1, 1, 1, 2, 2, most)) for _ in "hw") for most in (3, 1))
    strides = (min(strides[0], 2), strides[1]) if min(strides) > 1 else strides
    padding = tuple(int(rng.integers(0, size + 2)) for size in kernel)
    sizes = [(size - 1) * step + int(rng.integers(1, 13)) for size, step in zip(kernel, dilation, strict=True)]
    keywords = {
        "strides": strides,
        "dilation": dilation,
        "padding": padding,
        "mode": draw.one_of(rng, ("cross_correlation", "convolution")),
        "dtype": draw.one_of(rng, ("f16", "bf16")),
        "family": draw.one_of(rng, ("Convolution", "Convolution", "Deconvolution")),
        "tags": ("axb", draw.one_of(rng, ("axb", "axb", "abx", "xba")), "axb"),
    }
    if direction == "Forward" and rng.random() < 0.5:
        channels = groups * (outputs if keywords["family"] == "Convolution" else inputs)
        keywords |= {"bias": dnn.MemoryDesc((channels,), "f32"), "post_ops": [dnn.Sum(), dnn.Eltwise("relu")]}
    return layer(
        direction, (int(rng.integers(1, 6)), groups * inputs, *sizes), groups * outputs, kernel, groups, **keywords
    )


def check_random_layer(engine, direction, seed):
    rng = draw.generator("narrow_groups", direction, seed)
    case = random_layer(rng, direction)
    case.check(engine, impl=draw.one_of(rng, variants(case, engine, GROUPS)), bound=1)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("direction", NAMES)
def test_random_layers(device, direction, seed):
    check_random_layer(device, direction, seed)


@pytest.mark.parametrize("seed", range(2, 24))
@pytest.mark.parametrize("direction", NAMES)
def test_more_random_layers(gpu, direction, seed):
    check_random_layer(gpu, direction, seed)


# Keywords of `layer`. Each has several sets, of which the last is short.
LAYERS = {
    "packed": {"src": (20, 200, 14, 28), "channels": 200, "kernel": 3, "groups": 50, "padding": 1},
    "strided": {"src": (20, 160, 15, 30), "channels": 160, "kernel": 3, "groups": 5, "strides": 2, "padding": 1},
    "uneven": {"src": (3, 72, 40, 150), "channels": 72, "kernel": (3, 5), "groups": 6, "padding": 2},
}


@pytest.mark.parametrize("name", ["packed", "strided"])
@pytest.mark.parametrize("direction", NAMES)
def test_variants_agree(gpu, direction, name):
    case = layer(direction, **LAYERS[name])
    inputs = case.inputs(case.desc(gpu, impl=GROUPS), bound=1)
    want = case.check(gpu, impl=GROUPS, inputs=inputs)
    for variant in variants(case, gpu, GROUPS)[1::5]:
        np.testing.assert_equal(case.run(gpu, inputs, case.desc(gpu, impl=variant)), want, err_msg=variant)


def fused(epilogue):
    case = conv((3, 72, 5, 11), 72, 3, padding=1, **EPILOGUES[epilogue])
    weights = dnn.MemoryDesc((72, 8, 3, 3), case.keywords["src"].dtype, "any")
    return Case("ConvolutionForward", **{**case.keywords, "weights": weights, "groups": 9})


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_every_epilogue(gpu, epilogue):
    fused(epilogue).check(gpu, impl=GROUPS)


@pytest.mark.parametrize("epilogue", ["residual", "s8"])
def test_epilogues_on_the_host(epilogue):
    fused(epilogue).check(host_engine(), impl=GROUPS)


@pytest.mark.parametrize(
    "case",
    [
        layer("Forward", (2, 16, 6, 9), 16, 3, groups=4, padding=1, post_ops=[dnn.Sum()]),
        layer("BackwardData", (2, 24, 12, 9), 24, 3, groups=2, strides=2, padding=1, dtype="bf16"),
        layer("BackwardWeights", (2, 16, 6, 9), 16, 3, groups=4, padding=1),
    ],
    ids=NAMES,
)
def test_nan_and_infinity_reach_only_their_own_windows(device, case):
    inputs = {name: np.abs(values) + 1.0 for name, values in case.inputs(case.desc(device, impl=GROUPS)).items()}
    data = inputs.get("src", inputs.get("diff_dst"))
    data[0, 1, 2, -1], data[1, -1, 4, 0] = np.nan, np.inf
    (result,) = case.check(device, impl=GROUPS, inputs=inputs).values()
    assert np.isnan(result).any()
    assert np.isinf(result).any()


@pytest.mark.parametrize("direction", NAMES)
def test_a_misaligned_pointer_runs_the_fallback(gpu, direction):
    layer(direction, (2, 32, 9, 9), 32, 3, groups=4).check(gpu, impl=GROUPS, misalign=2)


def test_every_direction_reaches_past_2_to_the_31_elements(gpu):
    import cupy

    if cupy.cuda.Device(gpu.index).mem_info[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    # Only the last image is not zero, so an offset that wrapped would read zeros, or write to an earlier image.
    x = cupy.zeros((2100, 128, 128, 64), "float16")
    x[-1] = 1
    y, w = cupy.empty_like(x), cupy.ones((64, 1, 1, 8), "float16")
    given, result, weights = dnn.Memory.wrap(x, "nhwc"), dnn.Memory.wrap(y, "nhwc"), dnn.Memory.wrap(w, "ohwi")
    for direction, names in NAMES.items():
        y.fill(cupy.nan)
        memories = (
            (result if direction == "BackwardData" else given),
            weights,
            (result if direction == "Forward" else given),
        )
        tensors = dict(zip(names, memories, strict=True))
        descs = {name: memory.desc for name, memory in tensors.items()}
        desc = getattr(dnn, f"Convolution{direction}Desc")(gpu, groups=8, impl=GROUPS, **descs)
        dnn.Primitive(desc).execute(dnn.Stream(gpu), **tensors)
        if direction == "BackwardWeights":
            assert (w == 128 * 128).all()
        else:
            assert not y[:-1].view("uint64").any()
            assert (y[-1] == 8).all()


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"groups": 1}, "there is 1 group"),
        ({"src": (1, 64, 9, 9, 9)}, r"the depths \(9, 9, 3\) with padding 1; the kernel is for 2-D"),
        ({"src": (1, 288, 9, 9)}, "a group has 72 by 16 channels"),
        ({"kernel": 9}, "do not fit in the registers"),
    ],
)
def test_a_refusal_says_why(keywords, reason):
    case = layer(
        "Forward", **{"src": (1, 64, 9, 9), "channels": 64, "kernel": 3, "groups": 4, "padding": 1, **keywords}
    )
    with pytest.raises(dnn.UnimplementedError, match=reason):
        case.desc(planning_engine(H200), impl=GROUPS)


@pytest.mark.parametrize("device", [A100, H200], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("direction", NAMES)
def test_it_compiles_cleanly(device, direction, name):
    assert_compiles_cleanly(layer(direction, **LAYERS[name]).desc(planning_engine(device), impl=GROUPS))
