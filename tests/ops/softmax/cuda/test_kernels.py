"""The fast softmax kernels against the oracle, on the GPU and compiled for the host."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.cuda.host import host_engine
from tests.ops.softmax.cuda.cases import LANES, SLABS, TEAMS, check, kernels, regime_ends, softmax

each_direction = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


@pytest.fixture(params=["host", "gpu"])
def cuda(request):
    return host_engine() if request.param == "host" else request.getfixturevalue("gpu")


def in_place(backward):
    return "diff_dst" if backward else "src"


@each_direction
@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 64, 65, 257, 1000, 2049, 5001])
def test_rows_at_every_alignment(cuda, length, backward):
    check(softmax((9, length), dtype="f16", backward=backward), cuda, TEAMS, in_place=in_place(backward))


@each_direction
@pytest.mark.parametrize("dims", [(3, 1, 16), (2, 19, 520), (3, 257, 24), (70, 5, 8), (2, 700, 72)], ids=str)
def test_columns(cuda, dims, backward):
    check(softmax(dims, 1, "bf16", backward=backward), cuda, TEAMS, in_place=in_place(backward))


@each_direction
@pytest.mark.parametrize("dims", [(1100, 19, 1), (301, 17, 1), (45, 75, 1), (150, 19, 7), (1, 20, 3)], ids=str)
def test_slabs(cuda, dims, backward):
    check(softmax(dims, 1, "f16", backward=backward), cuda, SLABS, in_place=in_place(backward))


@each_direction
@pytest.mark.parametrize("dims", [(301, 8), (67, 64), (67, 72), (9, 1000)], ids=str)
def test_lanes(cuda, dims, backward):
    check(softmax(dims, dtype="bf16", backward=backward), cuda, LANES, in_place=in_place(backward))


@pytest.mark.parametrize("channels", [3, 19, 100])
def test_lanes_on_a_padded_axis(cuda, channels):
    check(softmax((2, channels, 5, 7), 1, "f16", "nChw16c", log=True), cuda, LANES)


@pytest.mark.parametrize(
    "case",
    [
        softmax((3, 70001)),
        softmax((2, 9001, 12), 1, backward=True, log=True),
    ],
    ids=["rows", "columns"],
)
def test_rows_that_are_read_twice(cuda, case):
    split = next(variant for variant in case.desc(cuda).variants() if "split" in variant)
    check(case, cuda, split, in_place=in_place(case.direction == "Backward"))


@pytest.mark.parametrize("blocks", [2, 8])
@pytest.mark.parametrize(("dims", "dtype", "backward"), [((5, 2001, 1), "f16", False), ((2, 1001, 72), "f32", True)])
def test_clusters_with_short_or_empty_parts(gpu, dims, dtype, backward, blocks):
    if gpu.backend.device.sm < 90:
        pytest.skip("clusters need sm_90")
    case = softmax(dims, 1, dtype, backward=backward)
    cluster = next(variant for variant in case.desc(gpu).variants() if variant.endswith(f"cluster{blocks}"))
    check(case, gpu, cluster, in_place=in_place(backward))


LAYOUTS = {
    "padded_axis": softmax((2, 19, 3, 5), 1, "f16", "nChw16c", log=True),
    "padded_output": softmax((2, 35, 3, 5), 1, "f32", "nchw", output=dnn.MemoryDesc((2, 35, 3, 5), "f32", "nChw16c")),
    "another_axis_blocked": softmax((2, 32, 9, 5), 2, "f32", "nChw8c", backward=True),
    "axis_in_an_outer_block": softmax((16, 19, 3, 2), 1, "f32", "OIhw16i16o"),
    "two_types_across_rows": softmax((2, 40, 100), 1, "f16", backward=True).but(
        dst=dnn.MemoryDesc((2, 40, 100), "f32")
    ),
    "gaps": softmax((3, 5, 301), strides=(2000, 303, 1)),
    "odd_columns": softmax((2, 21, 1089), 1, "f16"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(cuda, name):
    check(LAYOUTS[name], cuda, TEAMS)


@pytest.mark.parametrize("dims", [(70, 19), (5, 1001)], ids=str)
def test_misaligned_pointers_take_the_fallback(cuda, dims):
    check(softmax(dims, dtype="f16"), cuda, misalign=1)


@pytest.mark.parametrize(
    ("dims", "impl", "types"),
    [
        ((5, 6, 301), TEAMS, "f16 f32"),
        ((5, 6, 300), TEAMS, "s8 u8"),
        ((5, 6, 40), LANES, "u8 s8"),
        ((50, 6, 19), SLABS, "f32 f8_e4m3"),
    ],
    ids=str,
)
def test_mixed_types_scales_and_post_ops(cuda, dims, impl, types):
    src, dst = types.split()
    operands = dnn.MemoryDesc((1, dims[1], 1), "f32"), dnn.MemoryDesc((dims[0], 1, dims[2]), "f16")
    post_ops = [dnn.Eltwise("linear", 64.0, 0.25), dnn.Binary("mul", operands[0]), dnn.Binary("add", operands[1])]
    scales = {} if dst == "f32" else {"src": 0, "dst": 0}
    check(softmax(dims, dtype=src, output=dst, post_ops=post_ops, scales=scales), cuda, impl)


def special_rows(length, largest):
    rows = np.zeros((16, length))
    rows[0], rows[1, -1], rows[2, 0] = -np.inf, np.nan, np.inf  # each gives NaN throughout
    rows[3, :-1], rows[4, 1:] = -np.inf, -np.inf
    rows[5], rows[6], rows[7, ::2], rows[8, 1] = largest, -largest, -largest, -200
    rows[9, :-1], rows[9, -1] = -np.inf, np.nan
    return rows


@pytest.mark.parametrize(
    ("length", "axis", "dtype"), [(19, 1, "f16"), (64, 1, "bf16"), (3001, 1, "f16"), (3001, 1, "f32"), (300, 0, "bf16")]
)
def test_masked_rows_and_extreme_values(cuda, length, axis, dtype):
    rows = special_rows(length, dnn.DataType(dtype).limits[1])
    src = rows if axis == 1 else rows.T
    check(softmax(src.shape, axis, dtype), cuda, inputs={"src": src})


def test_subnormal_results_are_kept(cuda):
    src = np.zeros((2, 400))
    src[:, 1:] = -95
    case = softmax(src.shape)
    got = case.run(cuda, {"src": src})["dst"]
    harness.assert_rounds_to(got, case.expected({"src": src})["dst"], "f32", rtol=1e-4)


# Five, so that each meets every remainder of the width.
KINDS = [("f16", False), ("bf16", False), ("bf16", True), ("f32", False), ("f64", False)]


@pytest.mark.parametrize("kind", range(len(KINDS)))
def test_every_width_up_to_5000(gpu, kind):
    """One buffer for each tensor serves all widths, which is several times faster than the harness."""
    (dtype, backward), rng, stream = KINDS[kind], np.random.default_rng(kind), dnn.Stream(gpu)
    x, y = (oracle.convert(rng.uniform(low, 3 * low, 15000), dtype) for low in (1, 2**-13))
    x_buffer, y_buffer, buffer = (harness.memory(values, gpu, dtype).buffer for values in (x, y, x))
    tolerance = 1e-13 if dtype == "f64" else 3e-6
    for width in range(kind + 1, 5001, len(KINDS)):
        desc = softmax((3, width), dtype=dtype, backward=backward).desc(gpu)
        buffers = (
            {"diff_dst": x_buffer, "dst": y_buffer, "diff_src": buffer}
            if backward
            else {"src": x_buffer, "dst": buffer}
        )
        dnn.Primitive(desc).execute(stream, **{name: dnn.Memory(desc.dst_desc, gpu, b) for name, b in buffers.items()})
        stream.wait()
        rows, y_rows, got = (values[: 3 * width].reshape(3, width) for values in (x, y, buffer))
        want = oracle.softmax.backward(y_rows, rows, 1) if backward else oracle.softmax.forward(rows, 1)
        got = oracle.decode(harness.to_host(got))
        harness.assert_rounds_to(got, want, dtype, rtol=tolerance, atol=tolerance * backward * 2**-10, name=str(width))


@pytest.mark.parametrize(("columns", "dtype", "backward"), [(1, "f16", False), (1, "f32", True), (8, "bf16", False)])
def test_either_side_of_each_change_of_kernel(gpu, columns, dtype, backward):
    def case(width):
        return softmax((2, width, columns), 1, dtype, backward=backward, log=dtype == "bf16")

    ends = regime_ends(lambda width: kernels(case(width).desc(gpu)), 8, 2**20 // columns)
    assert ends
    for last in ends:
        check(case(last), gpu)
        check(case(last + 1), gpu, in_place=in_place(backward))
