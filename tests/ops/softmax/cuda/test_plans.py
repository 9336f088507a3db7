"""What the softmax planners decide for each GPU, and that it compiles. Nothing here needs one."""

import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.reduce.rows import Reduction, Rows
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import A100, H200, planning_engine
from tests.cuda.plans import plan_of
from tests.ops.softmax.cuda.cases import LANES, SLABS, TEAMS, kernels, softmax

IMAGES = (16, 19, 64, 64)
POST_OPS = [dnn.Eltwise("gelu_erf"), dnn.Binary("mul", dnn.MemoryDesc((1, 19, 1, 1), "f32"))]


@pytest.mark.parametrize(
    ("case", "dims", "strides"),
    [
        (softmax(IMAGES, 1, tag="nchw"), (19, 4096, 16), (4096, 1, 19 * 4096)),
        (softmax(IMAGES, 1, tag="nhwc"), (19, 65536), (1, 19)),
        (softmax((2, 32, 5, 7), 2, tag="nChw8c"), (5, 56, 8), (56, 1, 280)),
        (softmax(IMAGES, 3, post_ops=POST_OPS), (64, 64, 19, 16), (1, 64, 4096, 19 * 4096)),
        (softmax((9,)), (9, 1), (1, 0)),
    ],
)
def test_axes_merge_as_far_as_every_tensor_allows(case, dims, strides):
    problem = case.desc(planning_engine(H200)).resolved.problem
    reduction = Reduction("", "", problem.math, 8, input_holds_neutral=True)
    (source,) = Rows(problem.axis, reduction, [problem.input], problem.output, problem.expression).inputs
    assert (source.dims, source.strides) == (dims, strides)


@pytest.mark.parametrize(
    ("case", "impl", "width"),
    [
        (softmax((4096, 64), dtype="f16"), LANES, 8),
        (softmax(IMAGES, 1, "f16", "nChw16c"), LANES, 8),
        (softmax(IMAGES, 1, "f16", "nhwc"), SLABS, None),
        (softmax((512, 21, 7, 7), 1, "f16"), SLABS, None),
        (softmax(IMAGES, 1, "f16", "nchw"), TEAMS, 8),
        (softmax((64, 50257), dtype="bf16"), TEAMS, 8),
        (softmax((64, 30522), dtype="f16", output="f32"), TEAMS, 4),
        (softmax((64, 30522), dtype="s8"), TEAMS, 2),
        (softmax(IMAGES, 1, tag="nchw", output=dnn.MemoryDesc(IMAGES, "f32", "nhwc")), TEAMS, 1),
    ],
)
def test_the_kernel_and_its_vectors(case, impl, width):
    assert case.desc(planning_engine(H200)).query("impl_info") == impl
    assert plan_of(case).launches[0].config.get("width") == width


@pytest.mark.parametrize(
    ("length", "device", "clusters"),
    [(50000, H200, [1]), (131072, H200, [4]), (131072, A100, [1, None, 1]), (2**33, H200, [1, None, 1])],
)
def test_rows_are_read_once_where_they_fit(length, device, clusters):
    plan = plan_of(softmax((8, length), dtype="f16"), device)
    assert [launch.config.get("cluster") for launch in plan.launches] == clusters
    assert bool(plan.temporaries) == (len(clusters) > 1)


@pytest.mark.parametrize(("first", "last", "count"), [(2, 1100, 10), (1100, 50000, 1), (10**6, 10**9, 1)])
def test_widths_and_batches_share_kernels(first, last, count):
    widths = range(first, last, (last - first) // 200 | 1)
    cases = (softmax((2 + width**2 % 5000, width), dtype="f16") for width in widths)
    assert len({kernels(case.desc(planning_engine(H200))) for case in cases}) <= count


def test_the_fallback_needs_no_alignment():
    for width in (19, 64, 5000, 10**7):
        plan = plan_of(softmax((8, width)))
        assert plan.alignments
        assert not plan.fallback.alignments


@pytest.mark.parametrize(
    ("case", "reason"),
    [(softmax((2, 19, 8, 8), 3, tag="nChw8c"), "padded on the axes [1]"), (softmax((0, 5)), "nothing to read")],
)
def test_the_direct_kernel_takes_what_is_refused(case, reason):
    desc = case.desc(planning_engine(H200))
    assert desc.query("impl_info") == "cuda:direct"
    assert reason in desc.explain()


KERNELS = {
    "lanes": softmax((4096, 1000), dtype="bf16", backward=True, log=True),
    "lanes_padded": softmax(IMAGES, 1, "f16", "nChw16c", post_ops=POST_OPS),
    "slabs": softmax((4096, 31), dtype="f64", backward=True),
    "slabs_columns": softmax((512, 19, 7, 7), 1, "f16", output="u8", post_ops=POST_OPS),
    "rows": softmax((64, 100001), dtype="bf16"),
    "padded_rows": softmax((8, 150, 16, 16), 1, "f16", "nChw16c"),
    "columns": softmax((4096, 1024), 0, "f16", log=True),
    "odd_columns": softmax((16, 19, 65, 65), 1, "f16", backward=True),
    "twice": softmax((2, 10**7), dtype="f64"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_compiles_cleanly_for_hopper(name):
    assert_compiles_cleanly(KERNELS[name].desc(planning_engine(H200)))


@pytest.mark.parametrize("sm", [80, 89, 100, 120])
@pytest.mark.parametrize("name", ["lanes", "slabs_columns", "rows"])
def test_compiles_cleanly_for_others(name, sm):
    assert_compiles_cleanly(KERNELS[name].desc(planning_engine(DeviceInfo(sm, 100, 101376))))
