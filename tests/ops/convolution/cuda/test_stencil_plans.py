"""What the planner of the stencil kernels decides, and that it compiles. No GPU is needed."""

import itertools

import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.plans import plan_of, variants
from tests.ops.convolution.cuda.problems import residual_relu
from tests.ops.convolution.cuda.stencils import DATA, DIRECTIONS, FORWARD, STENCIL, WEIGHTS, grouped

SMALL = DeviceInfo(86, 82, 101376)
IMAGE = ("u16", "f32", "f32")
BANK = grouped(
    FORWARD, (1, 1, 256, 256, 256), (5, 9, 9), (1, 12), IMAGE, "abx", padding=(2, 4, 4), padding_mode="symmetric"
)


@pytest.mark.parametrize(
    ("device", "case"),
    [
        (A100, grouped(FORWARD, (64, 96, 56, 56), 3, padding=1, bias="f32", post_ops=residual_relu)),
        (SMALL, grouped(WEIGHTS, (64, 96, 56, 56), 7, types="f32", padding=3, bias="f32")),
        (DeviceInfo(89, 128, 101376), grouped(DATA, (64, 96, 56, 56), 5, types="bf16", strides=2, padding=2)),
        (H200, BANK),
        (
            DeviceInfo(100, 148, 232448),
            grouped(DATA, (8, 32, 64, 64), 3, tags="abx", padding=1, padding_mode="reflect"),
        ),
        (DeviceInfo(120, 170, 101376), grouped(FORWARD, (32, 128, 28, 28), 3, (4, 4), "f32", padding=1)),
    ],
    ids=lambda value: f"sm_{value.sm}" if isinstance(value, DeviceInfo) else "",
)
def test_it_compiles_for_each_architecture(device, case):
    assert_compiles_cleanly(case.desc(planning_engine(device), impl=STENCIL))


@pytest.mark.parametrize("outputs", [3, 4])
def test_no_variant_with_many_f64_sums_spills(outputs):
    case = grouped(WEIGHTS, (1, 2, 1024, 1024), (15, 1), (1, outputs), "f64", "abx", padding="same", strides=2)
    engine = planning_engine(H200)
    names = [name for name in variants(case, engine, STENCIL) if "+" not in name]
    assert names
    for name in names:
        assert_compiles_cleanly(case.desc(engine, impl=name))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("tags", ["axb", "abx"])
@pytest.mark.parametrize("device", [SMALL, H200], ids=["sm_86", "sm_90"])
def test_large_filters_fit_shared_memory_and_the_scratchpad(device, tags, direction):
    for src, kernel in (((32, 128, 56, 56), 31), ((2, 32, 64, 64, 64), 7), ((4, 64, 9000), 513)):
        desc = grouped(direction, src, kernel, types="f32", tags=tags).desc(planning_engine(device), impl=STENCIL)
        plan = desc.resolved.choice.plan
        assert max(launch.shared_bytes for launch in plan.launches) <= device.shared_bytes
        assert plan.scratchpad_bytes <= scratchpad_limit(desc.resolved.problem)


def test_a_filter_bank_reads_the_volume_where_it_lies():
    desc = BANK.desc(planning_engine(H200))
    assert desc.query("impl_info") == STENCIL
    assert len(desc.resolved.choice.plan.launches) == 1
    assert desc.scratchpad_desc.is_zero
    assert "tiles of 12 channels" in desc.explain()  # or the volume would be staged several times


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_small_layer_is_one_launch(direction):
    assert len(plan_of(grouped(direction, (1, 576, 14, 14), 3, padding=1), impl=STENCIL).launches) == 1


def test_batch_and_image_sizes_share_a_few_kernels():
    sizes = itertools.product((1, 2, 5, 16, 64, 128), range(7, 120, 9))
    cases = (grouped(FORWARD, (batch, 192, side, side), 3, padding=1) for batch, side in sizes)
    assert len({plan_of(case, impl=STENCIL).launches[0].kernel for case in cases}) <= 10


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (grouped(FORWARD, (1, 128, 9, 9), 3, (64, 64), "f32"), "sums over 64 channels"),
        (grouped(FORWARD, (1, 8, 9, 9), 3, (8, 8)), "belongs on tensor cores"),
        (grouped(DATA, (1, 8, 40, 40), 3, strides=17), "the limit is 16"),
        (grouped(FORWARD, (1, 1, 80, 80, 80), 63, types="f32"), "no patch fits"),
    ],
)
def test_a_refusal_gives_its_reason(case, reason):
    with pytest.raises(dnn.UnimplementedError, match=f"{STENCIL} refuses: [^;]*{reason}"):
        plan_of(case, impl=STENCIL)
