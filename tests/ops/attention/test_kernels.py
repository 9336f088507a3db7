"""The fast implementations of attention, at the edges of their tiles.

With no GPU, each case runs its default variant through g++. On a GPU it runs them all.
"""

import math

import numpy as np
import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import DeviceInfo
from tests import harness
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.host_hopper import hopper_on_host

WGMMA, MMA, COMPOSED = "cuda:wgmma", "cuda:mma", "cuda:composed"
TOLERANCES = {"f16": 3e-3, "bf16": 2e-2, "f32": 2e-5, "f64": 1e-12}


@pytest.fixture(params=["host", "gpu"])
def card(request):
    return hopper_on_host(sm_count=3) if request.param == "host" else request.getfixturevalue("gpu")


def expected(query, key, value, mask=0.0, scale=None, causal=False, is_boolean=False):
    key, value = (np.repeat(each, query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = np.where(mask, scores, -np.inf) if is_boolean else scores + mask
    scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf) if causal else scores
    weights = np.exp(scores - np.nan_to_num(scores.max(-1, keepdims=True), neginf=0, posinf=np.inf))
    return weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def tensors(query, keys, key_heads=None, value_width=None, dtype="f16", tag=None, **others):
    """Return the tensors of a problem. One among `others` replaces the usual one."""
    *batch, heads, _, width = query
    key = (*batch, key_heads or heads, keys)
    dims = {"query": query, "key": (*key, width), "value": (*key, value_width or width)}
    return {name: dnn.MemoryDesc(each, dtype, tag) for name, each in dims.items()} | others


def small_integers(descs):
    random = np.random.default_rng(0)
    inputs = {name: random.integers(-2, 3, desc.dims).astype(float) for name, desc in descs.items() if name != "dst"}
    if "mask" in descs:
        is_hidden = random.random(descs["mask"].dims) < 0.3
        inputs["mask"] = (
            1.0 - is_hidden if descs["mask"].dtype == "bool" else np.where(is_hidden, -np.inf, inputs["mask"])
        )
    return inputs


def check(engine, impl, descs, inputs=None, misalign=0, **options):
    if impl == WGMMA and engine.backend.device.sm != 90:
        pytest.skip("wgmma needs sm_90")
    inputs = inputs or small_integers(descs)
    with np.errstate(invalid="ignore"):
        want = expected(**inputs, **options, is_boolean="mask" in descs and descs["mask"].dtype == "bool")
    names = [name for name in dnn.AttentionDesc(engine, **descs, **options).variants() if name.startswith(impl)]
    assert names
    for name in names if engine.kind == "gpu" else names[:1]:
        desc = dnn.AttentionDesc(engine, **descs, **options, impl=name)
        got = harness.run(desc, engine, inputs, misalign=misalign)["dst"]
        np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCES[descs["query"].dtype], err_msg=name)
    return desc.resolved.choice.plan


@pytest.mark.parametrize("impl", [WGMMA, MMA])
@pytest.mark.parametrize("causal", [False, True])
def test_views_of_one_projection_are_read_in_place_over_several_tiles_and_steps(card, impl, causal):
    batch, heads, length, width = 1, 2, 257, 24
    view = dnn.MemoryDesc((batch, heads, length, width), "f16", strides=(0, width, 3 * heads * width, 1))
    descs = dict.fromkeys(("query", "key", "value"), view) | {"dst": dnn.MemoryDesc(view.dims, "f16", "acbd")}
    assert len(check(card, impl, descs, causal=causal).launches) == 1


@pytest.mark.parametrize("impl", [WGMMA, MMA])
def test_wide_heads_groups_and_two_batch_axes_that_broadcast(card, impl):
    others = {
        "key": dnn.MemoryDesc((2, 1, 2, 19, 72), "bf16"),
        "mask": dnn.MemoryDesc((1, 2, 4, 3, 19), "bf16"),
        "dst": dnn.MemoryDesc((2, 2, 4, 3, 88), "f32"),
    }
    check(card, impl, tensors((2, 2, 4, 3, 72), 19, 1, 88, "bf16", **others), scale=-0.125)


def test_few_queries_share_a_tile_and_split_their_keys(card):
    descs = tensors((1, 4, 1, 16), 1030, 1, mask=dnn.MemoryDesc((1, 1, 1, 1030), "bool"))
    inputs = small_integers(descs)
    inputs["mask"][..., :600] = 0  # all of the first split
    inputs["mask"][..., 700:1000] = 1  # and none of a whole step
    inputs["key"][..., :600, :] = np.nan
    plan = check(card, WGMMA, descs, inputs)
    assert [launch.path for launch in plan.launches] == ["attention/wgmma.cu", "attention/combine.cu"]


@pytest.mark.parametrize("impl", [WGMMA, MMA, COMPOSED])
def test_hidden_rows_and_special_values(card, impl):
    descs = tensors((1, 6, 16), 70, mask=dnn.MemoryDesc((1, 6, 70), "f32"))
    inputs = small_integers(descs)
    mask = inputs["mask"][0]
    mask[0], mask[1], mask[2, :-1], mask[3, 5], mask[4, 66] = -np.inf, np.finfo(np.float32).min, -np.inf, np.nan, np.inf
    mask[2, -1] = mask[5, -1] = -30000
    check(card, impl, descs, inputs)


@pytest.mark.parametrize("impl", [WGMMA, MMA, COMPOSED])
def test_a_query_whose_products_are_all_minus_infinity_gives_zeros(card, impl):
    descs = tensors((1, 6, 24), 65)
    inputs = small_integers(descs)
    inputs["key"][..., 0], inputs["query"][0, 2, 0] = 1, -np.inf
    inputs["key"][0, :-1, 1], inputs["query"][0, :, 1] = -np.inf, 1  # the others see only the last key
    check(card, impl, descs, inputs)


def test_huge_scores_give_the_value_of_the_largest(card):
    descs = tensors((1, 2, 20, 24), 257)
    inputs = small_integers(descs)
    check(card, WGMMA, descs, inputs | {name: 16384 * inputs[name] for name in ("query", "key")}, scale=0.3)


def test_unaligned_addresses_fall_back_to_a_fused_kernel(card):
    plan = check(card, WGMMA, tensors((1, 2, 67, 24), 65), misalign=2)
    assert [launch.path for launch in plan.fallback.launches] == ["attention/mma.cu"]


def test_the_composition_goes_in_chunks(card, monkeypatch):
    monkeypatch.setattr("primdesc.ops.attention.cuda.composed.SCORES_BYTES", 5 * 16 * 4)
    plan = check(
        card, COMPOSED, tensors((4, 9, 4), 8, 2, dtype="f32", mask=dnn.MemoryDesc((4, 9, 8), "bool")), causal=True
    )
    assert "8 chunks" in plan.summary


@pytest.mark.parametrize("impl", [WGMMA, MMA, COMPOSED])
@pytest.mark.parametrize(
    ("descs", "options"),
    [
        (tensors((40, 6, 197, 64), 197), {}),
        (tensors((3, 20, 577, 64), 577, dtype="bf16", tag="acbd"), {"causal": True}),
        (tensors((2, 8, 1025, 128), 641, 2), {}),
        (tensors((2, 8, 385, 128), 1025, 2), {"causal": True}),
        (tensors((4, 8, 1024, 40), 77), {}),
        (tensors((2, 5, 191, 80), 193, mask=dnn.MemoryDesc((2, 1, 191, 193), "bool")), {"causal": True}),
        (tensors((2, 5, 129, 160), 256, value_width=96, mask=dnn.MemoryDesc((1, 5, 129, 256), "f16")), {}),
        (tensors((9, 8, 333, 64), 333, mask=dnn.MemoryDesc((9, 1, 1, 333), "bool")), {"scale": -0.125}),
        (tensors((2, 3, 300, 256), 300, mask=dnn.MemoryDesc((2, 3, 300, 1), "f32")), {}),
        (tensors((1, 16, 2, 128), 5000, 2, dtype="bf16"), {}),
        (tensors((2, 3, 65, 19), 63, value_width=5, key=dnn.MemoryDesc((2, 3, 63, 19), "s8", "abCd4c")), {"scale": 0}),
    ],
)
def test_real_sizes(gpu, impl, descs, options):
    check(gpu, impl, descs, **options)


@pytest.mark.parametrize(("dtype", "width"), [("f16", 512), ("bf16", 264), ("f32", 64), ("f64", 24)])
def test_what_the_fused_kernels_refuse_is_composed(gpu, dtype, width):
    check(gpu, COMPOSED, tensors((2, 2, 130, width), 515, dtype=dtype))


def test_the_scratchpad_of_a_large_batch_is_bounded():
    desc = dnn.AttentionDesc(planning_engine(H200), **tensors((16, 1, 4096, 512), 4096))
    assert desc.resolved.choice.name == COMPOSED
    assert math.prod(desc.scratchpad_desc.dims) <= 400 * 2**20


@pytest.mark.parametrize("width", [8, 40, 128, 136, 256])
@pytest.mark.parametrize("device", [H200, A100, DeviceInfo(86, 82, 101376)], ids=["sm_90", "sm_80", "sm_86"])
def test_every_width_is_fused_and_fits_shared_memory(device, width):
    desc = dnn.AttentionDesc(planning_engine(device), **tensors((8, 8, 1000, width), 1000))
    (launch,) = desc.resolved.choice.plan.launches
    assert launch.path == ("attention/wgmma.cu" if device.sm == 90 else "attention/mma.cu")
    assert launch.shared_bytes <= device.shared_bytes


@pytest.mark.parametrize(("heads", "length"), [(32, 4096), (64, 4096), (96, 2048), (192, 1024), (40, 16384)])
def test_no_block_gets_only_the_long_tiles_of_a_causal_problem(heads, length):
    desc = dnn.AttentionDesc(planning_engine(H200), **tensors((1, heads, length, 128), length), causal=True)
    (launch,) = desc.resolved.choice.plan.launches
    section, row_tiles = (
        int(np.frombuffer(launch.params[name].data, np.int32)[0]) for name in ("section", "row_tiles")
    )
    number = np.arange(heads * row_tiles)
    wave, place = divmod(number, launch.blocks)
    work = np.bincount(np.where(wave % 2, launch.blocks - 1 - place, place), row_tiles - number // section % row_tiles)
    assert work.max() <= 1.05 * work.sum() / H200.sm_count


@pytest.mark.parametrize("device", [H200, A100], ids=["sm_90", "sm_80"])
def test_the_fused_kernels_compile(device):
    assert_compiles_cleanly(dnn.AttentionDesc(planning_engine(device), **tensors((4, 16, 4096, 128), 4096)))
