"""The reorder's planners, and that their kernels compile. Nothing here needs a GPU."""

from dataclasses import replace

import pytest

import primdesc as dnn
from primdesc.cuda.map import plan_copy
from primdesc.cuda.map.loops import nest_of
from primdesc.cuda.plan.device import DeviceInfo
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine
from tests.cuda.map.test_kernels import TAPS, reorder

IMAGES = (32, 256, 56, 56)


def problem_of(case):
    return case.desc(planning_engine(H200)).resolved.problem


def launch_of(case):
    (launch,) = plan_copy(problem_of(case), H200).launches
    return launch


@pytest.mark.parametrize(
    ("src", "dst", "sizes"),
    [
        ("nchw", "nchw", [32 * 256 * 3136]),
        ("nchw", "nhwc", [256, 3136, 32]),
        ("nchw", "nChw8c", [8, 3136, 32 * 32]),
        ("nChw8c", "nChw16c", [8, 2, 3136, 32 * 16]),
    ],
)
def test_axes_are_split_at_blocks_and_merged(src, dst, sizes):
    assert [loop.size for loop in nest_of(problem_of(reorder(IMAGES, src, dst)), ()).loops] == sizes


@pytest.mark.parametrize(
    ("dims", "src", "dst", "widths"),
    [
        (IMAGES, "nchw", "nhwc", (8, 8)),
        ((32, 3, 224, 224), "nchw", "nhwc", (8, 8)),
        ((32, 2048, 7, 7), "nchw", "nhwc", (8, 8)),
        ((512, 512, 3, 3), "oihw", "hwio", (8, 8)),
        ((512, 512, 3, 3), "ohwi", "4ihwIO8o", (8, 8)),
        ((32, 256, 55, 55), "nchw", "nhwc", (1, 8)),
    ],
)
def test_vectors_are_as_wide_as_the_layouts_allow(dims, src, dst, widths):
    config = launch_of(reorder(dims, src, dst)).config
    assert (config["in_width"], config["out_width"]) == widths


@pytest.mark.parametrize(
    ("dims", "src", "dst", "kernel"),
    [
        ((1000003,), "a", "a", "copy"),
        ((8, 16, 100, 64), "abcd", "acbd", "copy"),
        ((8, 16, 100, 8), "abcd", "acbd", "tiled"),
        ((8, 16, 100, 65), "abcd", "acbd", "tiled"),
        ((8, 19, 9, 9), "nChw8c", "nChw8c", "tiled"),
    ],
)
def test_long_aligned_runs_with_no_padding_are_copied(dims, src, dst, kernel):
    assert launch_of(reorder(dims, src, dst)).path == f"map/{kernel}.cu"


def test_sizes_ranks_layouts_and_types_of_one_size_share_a_kernel():
    cases = (
        reorder(IMAGES, "nchw", "nhwc"),
        reorder((5, 19, 8, 8), "nchw", "nChw16c", ("bf16", "bf16")),
        reorder((4, 64, 32, 3, 3), "goihw", "gOIhw8i8o", ("s16", "s16")),
    )
    assert len({launch_of(case).kernel for case in cases}) == 1


def test_the_fallback_needs_no_alignment():
    plan = plan_copy(problem_of(reorder(IMAGES, "nchw", "nhwc")), H200)
    assert plan.alignments == {("src", 16), ("dst", 16)}
    assert plan.fallback.alignments == set()


def test_another_planner_may_pad_an_axis_that_has_no_block():
    problem = problem_of(reorder((8, 3, 64, 64), "nchw", (64 * 64 * 8, 1, 64 * 8, 8)))
    padded = replace(problem.output, name="staged", padded_dims=(8, 8, 64, 64))
    assert plan_copy(replace(problem, output=padded), H200).alignments == {("src", 16), ("staged", 16)}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (reorder((2, 24, 5, 5), "aBcd3b", "aBcd4b"), "blocks of 3 and 4"),
        (reorder((2, 2, 20, 20), "nchw", "nhwc", spatial_remap=range(400)), "400 entries"),
        (reorder((2, 2, 3, 3), "abcd", "abdc", spatial_remap=TAPS), "side by side"),
        (reorder((2, 2, 3, 3), "nchw", "nhwc", spatial_remap=TAPS, scales={"src": 12}), "vary along"),
        (reorder((3,) * 7, "abcdefg", "ABCDEFG2a2b2c2d2e2f2g"), "7 axes are padded"),
        (reorder((2, 2**32), "ab", "ba"), "2^32"),
    ],
)
def test_the_direct_kernel_takes_what_is_refused(case, reason):
    assert reason in case.desc(planning_engine(H200)).explain()
    assert launch_of(case).path == "map/direct.cu"


HEAVY = {"scales": {"src": 2, "dst": 2}, "zero_points": {"src": 2, "dst": 2}, "post_ops": [dnn.Sum(0.5)]}
KERNELS = [
    reorder(IMAGES, "nchw", "nhwc"),
    reorder(IMAGES, "nchw", "nhwc", ("f16", "f8_e4m3")),
    reorder((32, 255, 55, 55), "nchw", "nhwc", ("u8", "u8")),
    reorder((512, 512, 3, 3), "ohwi", "OIhw4i4o", ("f32", "bf16"), spatial_remap=TAPS),
    reorder(IMAGES, "nchw", "nhwc", ("s32", "s8"), **HEAVY),
    reorder(IMAGES, "nchw", "nchw", ("u8", "f8_e4m3"), scales={"dst": 0}, post_ops=[dnn.Sum()]),
]


@pytest.mark.parametrize("sms", [(80, 86), (89,), (90,), (100, 120)], ids=str)
@pytest.mark.parametrize("number", range(len(KERNELS)))
def test_compiles_cleanly(number, sms):
    """Architectures that compile the same source take turns."""
    assert_compiles_cleanly(KERNELS[number].desc(planning_engine(DeviceInfo(sms[number % len(sms)], 100, 101376))))
