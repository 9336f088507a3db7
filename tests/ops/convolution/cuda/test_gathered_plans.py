"""What the planners of the gathered kernels decide, and that it compiles. No GPU is needed."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.gathered import unaligned_plan
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.plans import plan_of, variants
from tests.ops.convolution.cuda.gathered import ARITHMETIC, DIRECTIONS, FMA, MMA, layer

DEVICES = {
    80: A100,
    86: DeviceInfo(86, 82, 101376),
    89: DeviceInfo(89, 128, 101376),
    90: H200,
    100: DeviceInfo(100, 148, 232448),
    120: DeviceInfo(120, 170, 101376),
}


@pytest.mark.parametrize(
    ("sm", "direction", "arithmetic", "channels"),
    [
        (80, "Forward", "f16", 256),
        (80, "BackwardWeights", "f32", 256),
        (86, "BackwardData", "bf16", 256),
        (86, "Forward", "f32", 64),
        (89, "BackwardWeights", "f16", 256),
        (90, "BackwardWeights", "tf32", 256),
        (90, "Forward", "f16", 3),
        (90, "BackwardData", "f64", 64),
        (100, "BackwardData", "f16", 12),
        (120, "Forward", "tf32", 256),
    ],
)
def test_it_compiles_for_each_architecture(sm, direction, arithmetic, channels):
    case = layer(direction, (64, channels, 28, 28), 256, 3, arithmetic, strides=2, padding=1)
    assert_compiles_cleanly(case.desc(planning_engine(DEVICES[sm]), impl=ARITHMETIC[arithmetic]))


@pytest.mark.parametrize("sm", [80, 86])
@pytest.mark.parametrize("arithmetic", ["f16", "f32"])
def test_every_variant_fits_shared_memory_and_the_scratchpad(sm, arithmetic):
    engine = planning_engine(DEVICES[sm])
    case = layer("BackwardWeights", (8, 512, 14, 14), 1024, 3, arithmetic, diff_bias=dnn.MemoryDesc((1024,), "f32"))
    for variant in variants(case, engine, ARITHMETIC[arithmetic]):
        resolved = case.desc(engine, impl=variant).resolved
        assert resolved.choice.plan.launches[0].shared_bytes <= DEVICES[sm].shared_bytes
        assert resolved.choice.plan.scratchpad_bytes <= scratchpad_limit(resolved.problem)


@pytest.mark.parametrize(
    ("channels", "tag", "kernel", "nbytes"),
    [(64, "axb", 3, 16), (12, "axb", 3, 8), (6, "axb", 3, 4), (3, "axb", 3, 2), (64, "abx", 3, 2), (64, "abx", 1, 16)],
)
def test_loads_are_as_wide_as_the_layout_allows(channels, tag, kernel, nbytes):
    plan = plan_of(layer("Forward", (8, channels, 28, 28), 64, kernel, tags=(tag,) * 3, padding=kernel // 2), impl=MMA)
    assert f"gathers src {nbytes} bytes at a time" in plan.summary


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_unaligned_plan_asks_nothing_of_any_tensor(direction):
    problem = layer(direction, (1, 512, 7, 7), 512, 3).desc(planning_engine(H200)).resolved.problem
    plan = unaligned_plan(problem, H200)
    assert {name for name, nbytes in plan.alignments if nbytes > 2} <= set(plan.temporaries)


@pytest.mark.parametrize(("fpmath", "impl"), [("strict", FMA), ("bf16", FMA), ("tf32", MMA), ("any", MMA)])
def test_f32_takes_tensor_cores_only_where_fpmath_allows(fpmath, impl):
    case = layer("Forward", (64, 128, 28, 28), 128, 3, "f32", fpmath=fpmath)
    assert case.desc(planning_engine(A100)).query("impl_info") == impl


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (layer("BackwardData", (1, 8, 99), 8, 3, strides=17), "above 16"),
        (layer("Forward", (1, 8, 9), 8, 3).but(weights=dnn.MemoryDesc((8, 8, 3), "bf16")), "give both one type"),
        (layer("Forward", (1, 8, 9), 8, 3).but(dst=dnn.MemoryDesc((1, 8, 7), "f64")), "needs sums in f64"),
    ],
    ids=["stride", "two_types", "f64_sums"],
)
def test_refusals(case, reason):
    with pytest.raises(dnn.UnimplementedError, match=reason):
        plan_of(case, impl=MMA)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("arithmetic", "tag"), [("f16", "axb"), ("f32", "abx")])
def test_one_layer_at_many_sizes_needs_few_kernels(direction, arithmetic, tag):
    rng, kernels = np.random.default_rng(0), set()
    for batch, height, width in np.exp(rng.uniform((0, 1.5, 1.5), (5, 5, 5), (100, 3))).astype(int).tolist():
        case = layer(direction, (batch, 128, height, width), 256, 3, arithmetic, (tag,) * 3, padding=1)
        kernels.update(launch.kernel for launch in plan_of(case, A100, ARITHMETIC[arithmetic]).launches)
    assert len(kernels) <= 8
