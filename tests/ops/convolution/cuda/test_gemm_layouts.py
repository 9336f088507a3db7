"""Groups, borders and layouts on the GEMM families: read and written where they lie, or through temporaries."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from tests import draw
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, host_engine, planning_engine
from tests.cuda.host_hopper import hopper_on_host
from tests.cuda.plans import variants
from tests.ops.convolution.cuda.problems import EPILOGUES, backward_data, backward_weights, conv
from tests.ops.convolution.cuda.random_layers import random_layer, random_variant

GEMM = "cuda:wgmma"
DIRECTIONS = {"forward": lambda case: case, "backward_data": backward_data, "backward_weights": backward_weights}


@pytest.fixture(params=["host", "gpu"])
def any_hopper(request):
    return hopper_on_host() if request.param == "host" else request.getfixturevalue("hopper")


def layer(src, channels, kernel, tag="axb", groups=1, dtype="f16", **keywords):
    case = conv(src, channels, kernel, dtype, tag, dst=(dtype, tag), **keywords)
    dims = case.keywords["weights"].dims
    return case.but(weights=dnn.MemoryDesc((channels, src[1] // groups, *dims[2:]), dtype, "any"), groups=groups)


def check_random_layer(engine, impl, seed, **keywords):
    """Draws until `impl` accepts, which it does all but a few times in a hundred."""
    rng = draw.generator(impl, seed)
    cases = (random_layer(rng, **keywords) for _ in range(3))
    case = next(case for case in cases if case.desc(engine, impl=impl, allow_empty=True))
    case.check(engine, impl=random_variant(rng, case, engine, impl))


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 6])  # the layer of seed 1 takes the model ten seconds
def test_random_layers_on_a_model_of_hopper(seed):
    check_random_layer(hopper_on_host(), GEMM, seed)


@pytest.mark.parametrize(
    "make",
    [
        lambda images: layer((images, 136, 9, 15), 152, 1, **EPILOGUES["residual"]),
        lambda images: backward_data(conv((images, 40, 9, 15), 88, (1, 3), weights_tag="axb")),
        lambda images: layer((images, 72, 8, 16), 64, 1, tag="abx"),
    ],
    ids=["three_tiles_across", "transposed", "copied_input"],
)
def test_weights_that_stay_in_shared_memory_serve_later_tiles(any_hopper, make):
    case, impl = make(2 * any_hopper.backend.device.sm_count), f"{GEMM}:64x64p"
    assert "weights stay in shared memory" in case.desc(any_hopper, impl=impl).explain()
    case.check(any_hopper, impl=impl)


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize(("groups", "kernel"), [(1, (1, 3)), (2, 1)])
def test_weights_with_ragged_rows_may_go_through_an_aligned_copy(any_hopper, direction, groups, kernel):
    case = DIRECTIONS[direction](layer((2, 72 * groups, 5, 7), 88 * groups, kernel, groups=groups))
    impl = f"{GEMM}:64x64p+weights"
    desc = case.desc(any_hopper, impl=impl)
    assert "channels in multiples of 16" in desc.explain()
    read = desc.resolved.choice.plan.launches[-1].params["b"].tensor_map
    assert {stride % 128 for size, stride in zip(read.dims[1:], read.stride_bytes, strict=True) if size > 1} == {0}
    case.check(any_hopper, impl=impl)


@pytest.mark.parametrize(("images", "channels", "is_copied"), [(64, 200, True), (1, 200, False), (64, 208, False)])
def test_ragged_rows_are_copied_only_for_a_large_layer(images, channels, is_copied):
    desc = layer((images, channels, 28, 28), 256, 3, padding=1).desc(planning_engine(H200))
    assert desc.query("variant").endswith("+weights") == is_copied


@pytest.mark.parametrize("seed", range(60))
def test_random_layers_on_wgmma(hopper, seed):
    check_random_layer(hopper, GEMM, seed, dtype=("f16", "bf16")[seed % 5 == 0])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("impl", "dtype"), [("cuda:mma", "f16"), ("cuda:fma", "f32")])
def test_random_layers_gathered_on_the_host(impl, dtype, seed):
    check_random_layer(host_engine(), impl, seed, dtype=dtype, channels=(1, 3, 8, 20))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("impl", "dtype"), [("cuda:mma", "f16"), ("cuda:fma", "f32")])
def test_random_layers_gathered(gpu, impl, dtype, seed):
    check_random_layer(gpu, impl, seed, dtype=dtype, channels=(1, 3, 8, 20, 72))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("tag", "size"), [("abx", 28), ("abx", 14), ("abx", 15), ("aBx8b", 14)])
def test_blocks_that_take_several_tiles(hopper, tag, size, direction):
    case = DIRECTIONS[direction](layer((25000 // size**2, 136, size, size), 200, 1, tag))
    case = case if direction == "backward_weights" else case.but(post_ops=[dnn.Sum(), dnn.Eltwise("relu")])
    case.check(hopper, impl=GEMM)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("tag", "groups"), [("axb", 1), ("abx", 2)])
def test_clusters_that_split_k(hopper, tag, groups, direction):
    extras = {"forward": EPILOGUES["residual"], "backward_data": {}, "backward_weights": {"bias": "f32"}}[direction]
    src = (5, 144, 16, 18) if direction == "backward_weights" else (1, 144, 9, 10)
    case = DIRECTIONS[direction](layer(src, 176, 3, tag, groups, padding=1, **extras))
    sizes = {name.split("cluster")[1][0]: name for name in case.desc(hopper).variants() if "cluster" in name}
    assert sizes
    for name in sizes.values():
        case.check(hopper, impl=name)


@pytest.mark.parametrize("tag", ["axb", "aBx8b"])
def test_a_nan_stays_in_its_group(any_hopper, tag):
    case = layer((2, 3 * 56, 5, 6), 3 * 40, 3, tag, groups=3, padding=1)
    desc = case.desc(any_hopper, impl=GEMM)
    inputs = case.inputs(desc)
    inputs["src"] = np.array(inputs["src"])
    inputs["src"][1, 56, 2, 3] = np.nan
    variant = next(name for name in variants(case, any_hopper, GEMM) if "+" not in name and "cluster" not in name)
    assert np.isnan(case.check(any_hopper, impl=variant, inputs=inputs)["dst"]).sum() == 40 * 9


@pytest.mark.parametrize(("dtype", "keywords"), [("f32", {"fpmath": "tf32"}), ("f8_e4m3", {})])
def test_groups_of_other_types(hopper, dtype, keywords):
    case = layer((3, 96, 9, 11), 160, 3, groups=2, dtype=dtype, padding=1, **keywords)
    case.but(dst=dnn.MemoryDesc((3, 160, 9, 11), "f32", "nhwc")).check(hopper, impl=GEMM)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("tag", ["abx", "aBx8b", "aBx16b"])
def test_pointwise_layers_are_read_and_written_where_they_lie(tag, direction):
    desc = DIRECTIONS[direction](layer((128, 256, 28, 28), 128, 1, tag)).desc(planning_engine(H200), impl=GEMM)
    assert "copy of" not in desc.explain()
    assert "slow" not in desc.explain()


def test_explain_names_a_copy_and_how_to_avoid_it():
    desc = layer((64, 128, 28, 28), 128, 3, "abx", padding=1).desc(planning_engine(H200), impl=GEMM)
    assert "first makes a copy of src; to avoid that, give it channels last" in desc.explain()
    assert desc.query("memory_consumption") == desc.src_desc.nbytes


def test_a_strided_pointwise_layer_copies_only_the_pixels_that_it_reads():
    desc = layer((64, 128, 28, 28), 128, 1, "abx", strides=2).desc(planning_engine(H200), impl=GEMM)
    assert desc.query("memory_consumption") == desc.src_desc.nbytes // 4


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("device", "dtype"), [(A100, "f16"), (H200, "f16"), (H200, "f32")])
@pytest.mark.parametrize(
    "keywords",
    [{"tag": "aBx16b"}, {"padding_mode": "reflect"}, {"groups": 2}],
    ids=["partly_filled_blocks", "border", "groups"],
)
def test_wide_layers_stay_off_the_general_kernel(device, dtype, direction, keywords):
    case = DIRECTIONS[direction](layer((8, 200, 28, 28), 264, 3, dtype=dtype, padding=1, **keywords))
    desc = case.desc(planning_engine(device))
    assert desc.query("impl_info") != "cuda:direct"
    assert desc.query("memory_consumption") <= scratchpad_limit(desc.resolved.problem)


def test_a_misaligned_pointer_needs_no_temporary(any_hopper):
    layer((2, 16, 4, 6), 24, 3, "abx", padding=1).check(any_hopper, impl=GEMM, misalign=1)


@pytest.mark.parametrize(
    "case",
    [
        layer((128, 128, 28, 28), 512, 1, "abx", **EPILOGUES["residual"]),
        layer((128, 58, 28, 28), 58, 1, **EPILOGUES["residual"]),
        layer((64, 480, 14, 14), 480, 3, groups=4, padding=1),
        backward_data(layer((8, 320, 64, 64), 144, 3, padding=1, padding_mode="reflect")),
        backward_weights(layer((128, 256, 14, 14), 256, 3, "aBx8b", padding=1, padding_mode="circular")),
    ],
    ids=["channels_first", "unaligned", "groups", "folded_border", "blocked_weights_gradient"],
)
def test_kernels_compile_cleanly(case):
    assert_compiles_cleanly(case.desc(planning_engine(H200), impl=GEMM))
