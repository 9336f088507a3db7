"""The parameters, defaults and special values of softmax."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness
from tests.api.common import POOL, SOFTMAX, SRC, execute, f32, invalid
from tests.cases import Case

each_algorithm = pytest.mark.parametrize("algorithm", ["softmax_accurate", "softmax_log"])


def softmax(engine, rows, algorithm="softmax_accurate"):
    case = Case("SoftmaxForward", src=f32(*np.shape(rows)), algorithm=algorithm)
    return case.check(engine, inputs={"src": rows})["dst"]


def test_defaults(engine):
    view = dnn.MemoryDesc((2, 9, 7, 6), "f16", "nhwc").submemory(SRC.dims, (0, 3, 0, 0))
    desc = dnn.SoftmaxForwardDesc(engine, src=view)
    assert (desc.query("axis"), desc.query("alg_kind")) == (3, "softmax_accurate")
    assert desc.dst_desc == dnn.MemoryDesc(SRC.dims, "f16", "nhwc")
    assert desc == dnn.SoftmaxForwardDesc(engine, src=view, axis=3)


@pytest.mark.parametrize("axis", [4, -5])
def test_an_axis_out_of_range(engine, axis):
    with invalid("axis", axis):
        SOFTMAX.desc(engine, axis=axis)


def test_backward_inherits_from_the_hint(engine):
    case = Case("SoftmaxBackward", diff_src=SRC, diff_dst=SRC, dst=SRC, hint=SOFTMAX.but(algorithm="softmax_log"))
    assert (case.desc(engine).query("axis"), case.desc(engine).query("alg_kind")) == (1, "softmax_log")
    case.check(engine)
    with invalid("hint"):
        case.but(hint=POOL).desc(engine)


def test_backward_any_copies_strides_too(engine):
    dst = dnn.MemoryDesc((3, 4), "f32", strides=(10, 1))
    tensors = {"diff_src": dnn.MemoryDesc((3, 4), "bf16", "any"), "diff_dst": f32(3, 4, tag="any")}
    desc = dnn.SoftmaxBackwardDesc(engine, **tensors, dst=dst)
    assert (desc.diff_dst_desc, desc.diff_src_desc) == (dst, dnn.MemoryDesc((3, 4), "bf16", strides=(10, 1)))


def test_only_scales_with_mask_0(engine):
    with pytest.raises(dnn.UnimplementedError, match="mask"):
        SOFTMAX.but(dst=dnn.MemoryDesc(SRC.dims, "u8"), scales={"dst": 2}).desc(engine)


@pytest.mark.host
@each_algorithm
@pytest.mark.parametrize("length", [3, 1000])
def test_a_bad_row_is_nan_throughout_and_spoils_no_other(engine, algorithm, length):
    rows = np.zeros((6, length))
    rows[0], rows[2, -1], rows[3, 0], rows[5, :-1], rows[5, -1] = -np.inf, np.nan, np.inf, -np.inf, np.nan
    got = softmax(engine, rows, algorithm)
    assert np.isnan(got[[0, 2, 3, 5]]).all()
    assert np.isfinite(got[[1, 4]]).all()


@pytest.mark.host
def test_a_partly_masked_row(engine):
    row = [-np.inf] * 8191 + [0]
    assert softmax(engine, row).tolist() == [0] * 8191 + [1]
    assert softmax(engine, row, "softmax_log").tolist() == row


def test_range(engine):
    assert softmax(engine, [[1000, 1000], [-1000, -1000], [2.0**127, -(2.0**127)]]).tolist() == [[0.5, 0.5]] * 2 + [
        [1, 0]
    ]
    assert softmax(engine, [0, -200], "softmax_log").tolist() == [0, -200]


def test_a_misaligned_view(engine):
    src, dst = (harness.to_engine(np.zeros(10, np.float32), engine) for _ in range(2))
    execute(dnn.SoftmaxForwardDesc(engine, src=f32(8)), engine, src=src[1:9], dst=dst[1:9])
    assert harness.to_host(dst).tolist() == [0, *[1 / 8] * 8, 0]


def test_more_rows_than_a_grid_has(engine):
    assert (softmax(engine, np.zeros((70_000, 2))) == 0.5).all()


def test_backward_takes_no_axis_from_a_hint_of_another_rank(engine):
    hint, data = dnn.SoftmaxForwardDesc(engine, src=f32(6, 4)), f32(2, 3, 4)
    with invalid("rank of the hint"):
        dnn.SoftmaxBackwardDesc(engine, diff_src=data, diff_dst=data, dst=data, hint=hint)
