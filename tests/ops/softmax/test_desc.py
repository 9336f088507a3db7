"""The parameters and defaults of softmax."""

import pytest

import primdesc as dnn
from tests.cases import Case
from tests.common import POOL, SOFTMAX, SRC, f32, invalid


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


def test_backward_takes_no_axis_from_a_hint_of_another_rank(engine):
    hint, data = dnn.SoftmaxForwardDesc(engine, src=f32(6, 4)), f32(2, 3, 4)
    with invalid("rank of the hint"):
        dnn.SoftmaxBackwardDesc(engine, diff_src=data, diff_dst=data, dst=data, hint=hint)
