"""What the pooling planners choose and refuse, and that their kernels compile cleanly. No GPU is needed."""

import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import DeviceInfo
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.ops.pooling.cuda.test_kernels import CASES, EXCLUDE, RESNET, SAME, TILES, VECTORS, WHOLE, backward_of, pool

LAYERS = {
    "resnet_last": (VECTORS, pool((128, 64, 112, 112), "f16", "axb", **RESNET)),
    "resnet_first": (TILES, pool((128, 64, 112, 112), "bf16", "abx", **RESNET)),
    "inception": (VECTORS, pool((128, 288, 35, 35), "bf16", "axb", EXCLUDE, **SAME)),
    "unet": (TILES, pool((2, 32, 128, 128, 128), "f32", "abx", kernel=2)),
    "global": (WHOLE, pool((128, 2048, 7, 7), "f16", "axb", EXCLUDE)),
    "huge_planes": (TILES, pool((3, 1, 30001, 30001), "f16", "abx", **RESNET)),  # past 2**31 elements
    "f64_first": (TILES, pool((32, 64, 56, 56), "f64", "abx", **RESNET)),
    "f64_last": (VECTORS, pool((32, 64, 56, 56), "f64", "axb", EXCLUDE, **SAME)),
    "s32_global": (WHOLE, pool((128, 2048, 7, 7), "s32", "axb")),
}


def both_ways(case, device=H200):
    engine = planning_engine(device)
    return case.desc(engine), backward_of(case, engine).desc(engine)


@pytest.mark.parametrize("name", LAYERS)
def test_layers_get_their_kernel(name):
    impl, case = LAYERS[name]
    for desc in both_ways(case):
        assert desc.query("impl_info") == impl
        assert_compiles_cleanly(desc)


@pytest.mark.parametrize("device", [A100, *(DeviceInfo(sm, 80, 101376) for sm in (89, 100, 120))], ids=str)
def test_other_devices(device):
    for _, case in (LAYERS["resnet_first"], CASES["blocked_3d"], CASES["long_rows"]):
        assert_compiles_cleanly(case.desc(planning_engine(device)))


@pytest.mark.parametrize("tag", ["abx", "axb"])
def test_another_batch_compiles_nothing(tag):
    def kernels(batch):
        descs = both_ways(pool((batch, 64, 112, 112), "f16", tag, **RESNET))
        return [launch.kernel for desc in descs for launch in desc.resolved.choice.plan.launches]

    assert kernels(64) == kernels(97)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (pool((2, 7, 9, 9), "f16", "aBx8b", **RESNET), "expected whole blocks"),
        (pool((2, 8, 9, 9), "f16", "axb", kernel=2, padding=2), "a window may hold no element"),
        (pool((2, 8, 99, 99), "f16", "axb", kernel=65), "4225 taps"),
    ],
)
def test_refusals_leave_the_direct_kernel(case, reason):
    engine = planning_engine(H200)
    assert case.desc(engine).query("impl_info") == "cuda:direct"
    with pytest.raises(dnn.UnimplementedError, match=reason):
        case.desc(engine, impl=VECTORS)
