"""Ordinary problems keep off the direct kernel on every card, and the plans that keep them off it are right."""

import numpy as np
import pytest

import primdesc as dnn
from benchmarks import cliffs
from primdesc.ops.convolution.cuda.limits import factors, scratchpad_limit
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, host_engine, planning_engine
from tests.cuda.plans import variants
from tests.ops.convolution.cuda.problems import NAMES, layer, residual_relu
from tests.ops.pooling.cuda.test_kernels import EXCLUDE, MAX, RESNET, check_both_ways, pool
from tests.ops.softmax.cuda import cases as softmax_cases

ZERO_POINT = {"zero_points": {"src": 2}}


def mixed(types, direction, src, channels, kernel, tag="axb", **keywords):
    """`types` are those of src, weights and dst."""
    case = layer(direction, src, channels, kernel, **keywords)
    tensors = zip(NAMES[direction], types.split(), (tag, "abx", tag), strict=True)
    return case.but(**{name: dnn.MemoryDesc(case.keywords[name].dims, *rest) for name, *rest in tensors})


@pytest.mark.parametrize(
    ("draw", "count"), [(cliffs.convolution, 90), (cliffs.pooling, 60), (cliffs.softmax, 60), (cliffs.reorder, 30)]
)
def test_ordinary_problems_do_not_fall(draw, count):
    assert [words for words, desc in cliffs.planned(draw, count, seed=7) if cliffs.falls_to_direct(desc)] == []


@pytest.mark.parametrize("dtype", ["f64", "s32", "s64"])
@pytest.mark.parametrize("tag", ["abx", "axb", "aBx8b"])
@pytest.mark.parametrize("window", [RESNET, {}], ids=["3x3", "global"])
def test_pooling_of_wide_types_does_not_fall(dtype, tag, window):
    case = pool((32, 64, 56, 56), dtype, tag, **window)
    for card in cliffs.CARDS.values():
        assert case.desc(planning_engine(card)).query("impl_info") != "cuda:direct"


@pytest.mark.parametrize("card", cliffs.CARDS)
@pytest.mark.parametrize("src", [(16, 256, 64, 64), (4, 64, 256, 256), (2, 64, 64, 64, 64)])
def test_the_scratchpad_grows_to_keep_a_border_on_tensor_cores(card, src):
    case = layer("BackwardData", src, src[1], 3, dtype="bf16", padding=1, padding_mode="reflect")
    desc = case.desc(planning_engine(cliffs.CARDS[card]))
    assert desc.query("impl_info") in ("cuda:wgmma", "cuda:mma", "cuda:halo")
    assert 1 < desc.query("memory_consumption") / scratchpad_limit(desc.resolved.problem) < 1.2


@pytest.mark.parametrize("types", ["f32 f64 f32", "u8 f64 f64", "u16 f64 f64", "f64 f64 f64", "u8 s8 s32"])
def test_an_image_filter_runs_as_a_stencil_with_no_copy(types):
    desc = mixed(types, "Forward", (1, 1, 2048, 2048), 1, 7, "abx", padding=3).desc(planning_engine(H200))
    assert (desc.query("impl_info"), desc.query("memory_consumption")) == ("cuda:stencil", 0)


# The implementation, what its variant must name, and the problem.
CASES = {
    "f64_taps": ("stencil", "", mixed("f32 f64 f64", "Forward", (1, 1, 19, 24), 1, 7, "abx", padding=3)),
    "f64_weights_gradient": ("stencil", "", mixed("f64 f64 f64", "BackwardWeights", (9, 4, 20, 20), 4, 3, groups=4)),
    "int8_on_tensor_cores": ("mma", "", mixed("u8 s8 s32", "Forward", (2, 208, 5, 6), 24, 3, padding=1, **ZERO_POINT)),
    "int8_groups": ("fma", "s32", mixed("s8 s8 s32", "Forward", (1, 72, 5, 6), 10, 3, groups=2, **ZERO_POINT)),
    "f16_by_f32": ("fma", "f32", mixed("f16 f32 f16", "Forward", (2, 40, 5, 6), 24, 3, "abx", padding=1)),
}
REFLECT = {"padding": 1, "padding_mode": "reflect"}
BIAS = {"diff_bias": dnn.MemoryDesc((24,), "f32")}
BLOCKED = mixed("f16 f16 f16", "BackwardData", (2, 44, 9, 8), 40, 3, "aBx8b", **REFLECT)
# Each takes seconds to compile for the host.
GPU_CASES = {
    "u8_by_f64": ("stencil", "", mixed("u8 f64 f64", "Forward", (2, 3, 70, 90), 3, 5, groups=3, **REFLECT)),
    "f64_rim": ("stencil", "", mixed("f64 f64 f64", "BackwardData", (2, 6, 30, 33), 6, 3, "abx", groups=6, **REFLECT)),
    "f64_bias": ("stencil", "", mixed("f32 f64 f32", "BackwardWeights", (9, 24, 20, 20), 24, 3, groups=24, **BIAS)),
    "int8_stencil": ("stencil", "", mixed("u8 s8 s32", "Forward", (1, 2, 50, 60), 2, 31, "abx", padding=15)),
    "int8_depthwise": ("stencil", "s32", mixed("u8 s8 u8", "Forward", (2, 24, 9, 9), 24, 3, groups=24, **ZERO_POINT)),
    "int8_narrow_loads": ("mma", "", mixed("s8 s8 f32", "Forward", (3, 36, 17, 9), 136, 3, strides=2, padding=1)),
    "int8_deconvolution": (
        "mma",
        "",
        mixed("u8 s8 s32", "Forward", (2, 24, 10, 12), 64, 4, family="Deconvolution", strides=2, **REFLECT),
    ),
    "fp8": ("mma", "f16", mixed("f8_e5m2 f8_e4m3 f16", "Forward", (2, 48, 9, 9), 40, 3, padding=1)),
    "fp8_weights_gradient": (
        "mma",
        "f16",
        mixed("f8_e4m3 f32 f8_e5m2", "BackwardWeights", (2, 48, 9, 9), 24, 3, **BIAS),
    ),
    "u8_by_bf16": ("mma", "bf16", mixed("u8 bf16 bf16", "Forward", (2, 48, 9, 9), 40, 3, "abx", **REFLECT)),
    "f32_by_f64": ("fma", "f64", mixed("f32 f64 f32", "BackwardData", (2, 40, 9, 9), 48, 3, strides=2, **REFLECT)),
    "partly_filled_fold": ("mma", "diff_src", BLOCKED.but(post_ops=residual_relu(None))),
}


def telling_inputs(case, desc):
    """Values whose sums are exact in the documented type, and in no narrower one."""
    inputs, rng = case.inputs(desc), np.random.default_rng(0)
    conv = desc.resolved.problem
    if conv.output.dtype == "s32":  # sums pass 2^24
        for name in ("src", "weights"):
            top = int(desc.arg_desc(name).dtype.limits[1])
            inputs[name] = rng.integers(top - 9, top + 1, inputs[name].shape)
    elif conv.output.dtype == "f64" and (wide := [tensor for tensor in factors(conv) if tensor.dtype == "f64"]):
        name = wide[0].name
        inputs[name] = inputs[name] + 2.0**-30 * rng.integers(0, 4, inputs[name].shape)
    return inputs


def check_plans(engine, family, word, case, count):
    names = [name for name in variants(case, engine, f"cuda:{family}") if not word or word in name.split("+")]
    assert names
    for name in names[:count]:
        case.check(engine, impl=name, inputs=telling_inputs(case, case.desc(engine, impl=name)))


@pytest.mark.parametrize("name", CASES)
def test_sums_keep_their_type_on_the_host(name):
    check_plans(host_engine(), *CASES[name], count=1)


@pytest.mark.parametrize("name", CASES | GPU_CASES)
def test_sums_keep_their_type(gpu, name):
    check_plans(gpu, *(CASES | GPU_CASES)[name], count=3)


def test_a_zero_point_wraps_as_the_sums_do(device):
    case = CASES["int8_groups"][2]
    inputs = case.inputs(case.desc(device)) | {"src_zero_point": np.full(72, -(2**31))}
    want = case.run(dnn.Engine("cpu"), inputs)["dst"]
    np.testing.assert_array_equal(case.run(device, inputs, case.desc(device, impl="cuda:fma"))["dst"], want)


def test_tensor_cores_get_no_s32_copies():
    case = mixed("u8 s8 s32", "Forward", (8, 128, 28, 28), 128, 3, groups=2, **ZERO_POINT)
    assert case.desc(planning_engine(H200)).implementations() == ["cuda:fma", "cuda:direct"]


def test_converted_factors_take_any_pointer(gpu):
    CASES["f16_by_f32"][2].check(gpu, misalign=1)
    CASES["int8_on_tensor_cores"][2].check(gpu, impl="cuda:mma", misalign=1)


@pytest.mark.parametrize("name", ["f64_taps", "int8_on_tensor_cores"])
def test_kernels_compile_cleanly(name):
    family, _, case = CASES[name]
    assert_compiles_cleanly(case.desc(planning_engine(A100), impl=f"cuda:{family}"))


def test_a_large_window_is_reduced_in_parts(device):
    case = pool((1, 2, 30, 41), "f64", "abx", MAX, kernel=(17, 20), strides=(15, 19), padding=2)
    assert "parts of a window" in case.desc(device, impl="cuda:direct").explain()
    check_both_ways(case, device, "cuda:direct")


def test_a_large_average_is_summed_in_parts(gpu):
    case = pool((2, 3, 150, 141), "f32", "axb", EXCLUDE, kernel=70, padding=9)
    assert "parts of a window" in case.desc(gpu).explain()
    check_both_ways(case, gpu, None)


def test_pooling_copies_partly_filled_blocks(gpu):
    case = pool((2, 20, 25, 23), "f16", "aBx16b", **RESNET)
    assert case.desc(gpu).query("variant").endswith("+src+dst+workspace")
    check_both_ways(case, gpu, None)
    check_both_ways(case, gpu, None, misalign=1)


@pytest.mark.parametrize("backward", [False, True])
def test_softmax_copies_partly_filled_blocks(gpu, backward):
    case = softmax_cases.softmax((2, 20, 25, 23), 3, tag="aBx16b", backward=backward)
    assert "Each call copies" in case.desc(gpu).explain()
    softmax_cases.check(case, gpu)
