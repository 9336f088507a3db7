"""Running in place, and refusing every other overlap. The tensors are large, since small ones hide races."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.cases import Case
from tests.common import execute, f32, invalid, ramp

DIMS = (3, 20, 33, 35)


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("algorithm", ["softmax_accurate", "softmax_log"])
def test_softmax_both_ways(engine, tag, algorithm):
    desc = f32(*DIMS, tag=tag)
    Case("SoftmaxForward", src=desc, axis=1, algorithm=algorithm).check(engine, in_place="src")
    backward = Case("SoftmaxBackward", diff_src=desc, diff_dst=desc, dst=desc, axis=1, algorithm=algorithm)
    backward.check(engine, in_place="diff_dst")


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_residual_that_is_also_dst(engine, dtype):
    desc = dnn.MemoryDesc((2, 64, 20, 20), dtype, "nhwc")
    post_ops = [dnn.Binary("add", desc), dnn.Eltwise("relu")]
    weights = dnn.MemoryDesc((64, 64, 3, 3), dtype, "any")
    case = Case("ConvolutionForward", src=desc, weights=weights, padding=1, post_ops=post_ops)
    case.check(engine, in_place="post_op_0")


@pytest.mark.parametrize("scratchpad", ["library", "user"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("f32 nchw", "f32 nchw"),
        ("f32 nchw", "f32 nhwc"),
        ("f32 nchw", "s32 nchw"),
        ("f32 nchw", "f16 nchw"),
        ("s8 nchw", "f32 nchw"),
        ("f32 nhwc", "f32 nChw8c"),
        ("f16 nChw16c", "f32 chwn"),
    ],
)
def test_a_reorder_between_two_memories_at_one_address(engine, source, target, scratchpad):
    src, dst = (dnn.MemoryDesc(DIMS, *text.split()) for text in (source, target))
    values = np.random.default_rng(0).integers(-100, 100, DIMS)
    raw = np.full(max(src.nbytes, dst.nbytes), harness.NAN_BYTE, np.uint8)
    src_type, dst_type = (oracle.NUMPY[str(desc.dtype)] for desc in (src, dst))
    raw.view(src_type)[harness.layout_of(src).offsets()] = values
    raw = harness.to_engine(raw, engine)
    desc = dnn.ReorderDesc(engine, src=src, dst=dst, attr=dnn.Attr(scratchpad=scratchpad))
    arguments = {"src": dnn.Memory(src, engine, raw.view(src_type)), "dst": dnn.Memory(dst, engine, raw.view(dst_type))}

    execute(desc, engine, **arguments, scratchpad=dnn.Memory(desc.scratchpad_desc, engine))

    after, layout = harness.to_host(raw).view(dst_type), harness.layout_of(dst)
    np.testing.assert_array_equal(after[layout.offsets()], values)
    assert not after[layout.padding_offsets()].any()


def test_a_transpose_in_place_with_a_sum(engine):
    x = harness.to_engine(ramp(300, 300), engine)
    desc = dnn.ReorderDesc(
        engine, src=f32(300, 300), dst=f32(300, 300, tag="ba"), attr=dnn.Attr(post_ops=[dnn.Sum(2.0)])
    )
    execute(desc, engine, src=x, dst=x.T)
    np.testing.assert_array_equal(harness.to_host(x).T, ramp(300, 300) + 2 * ramp(300, 300).T)


def test_a_spatial_remap_in_place(engine):
    remap = np.roll(np.arange(33 * 35), 100).tolist()
    Case("Reorder", src=f32(*DIMS), dst=f32(*DIMS), spatial_remap=remap).check(engine, in_place="src", bound=1000)


@pytest.mark.parametrize("name", ["SoftmaxForward", "Reorder"])
def test_a_shifted_view_is_refused(engine, name):
    x = harness.to_engine(ramp(9), engine)
    desc = Case(name, src=f32(8), dst=f32(8)).desc(engine)
    for src, dst in ((x[:-1], x[1:]), (x[1:], x[:-1])):
        with invalid("overlap", "src", "dst"):
            execute(desc, engine, src=src, dst=dst)
    np.testing.assert_array_equal(harness.to_host(x), ramp(9))


def test_softmax_refuses_another_layout_or_type_at_one_address(engine):
    x = harness.to_engine(ramp(4, 4), engine)
    for dst in (x.T, x.view(np.int32)):
        with invalid("overlap"):
            execute(
                dnn.SoftmaxForwardDesc(engine, src=f32(4, 4), dst=dnn.Memory.wrap(dst).desc), engine, src=x, dst=dst
            )


@pytest.mark.parametrize("shared", ["src", "weights", "bias", "post_op_0"])
def test_a_convolution_refuses_an_input_inside_dst(engine, shared):
    attr = dnn.Attr(post_ops=[dnn.Binary("add", f32(1, 2, 1))])
    desc = dnn.ConvolutionForwardDesc(engine, src=f32(1, 2, 4), weights=f32(2, 2, 1), bias=f32(2), attr=attr)
    arguments = {
        name: dnn.Memory(desc.arg_desc(name), engine) for name in ("src", "weights", "bias", "post_op_0", "dst")
    }
    arguments[shared] = dnn.Memory(desc.arg_desc(shared), engine, arguments["dst"].buffer)
    with invalid("overlap", shared):
        execute(desc, engine, **arguments)
    with invalid("overlap", shared):
        dnn.Primitive(desc).bind(**arguments)


def test_pooling_refuses_to_run_in_place(engine):
    x = dnn.Memory(f32(1, 1, 4), engine)
    desc = dnn.PoolingForwardDesc(engine, src=x.desc, algorithm="pooling_avg_include_padding", kernel=1)
    with invalid("overlap"):
        execute(desc, engine, src=x, dst=x)


def test_two_outputs_may_not_overlap(engine):
    x, weights = dnn.Memory(f32(1, 2, 4), engine), dnn.Memory(f32(2, 2, 1), engine)
    bias = dnn.Memory(f32(2), engine, weights.buffer[2:])
    desc = dnn.ConvolutionBackwardWeightsDesc(
        engine, src=x.desc, diff_weights=weights.desc, diff_bias=bias.desc, diff_dst=x.desc
    )
    with invalid("overlap", "diff_bias"):
        execute(desc, engine, src=x, diff_dst=x, diff_weights=weights, diff_bias=bias)


def test_inputs_may_overlap_each_other(engine):
    x, dst = harness.memory([[[1, 2, 3]]], engine), dnn.Memory(f32(1, 1, 1), engine)
    execute(dnn.ConvolutionForwardDesc(engine, src=x.desc, weights=x.desc), engine, src=x, weights=x, dst=dst)
    assert dst.read().item() == 14


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
def test_channel_slices_of_one_buffer_overlap_only_where_they_share_a_channel(engine, tag):
    values = np.random.default_rng(0).integers(-2, 3, (2, 32, 5, 6)).astype(float)
    parent = harness.memory(values, engine, tag=tag)

    def convolve(src_start, dst_start):
        src, dst = (parent.desc.submemory((2, 16, 5, 6), (0, start, 0, 0)) for start in (src_start, dst_start))
        case = Case("ConvolutionForward", src=src, weights=f32(16, 16, 3, 3), dst=dst, padding=1)
        views = {name: dnn.Memory(case.keywords[name], engine, parent.buffer) for name in ("src", "dst")}
        execute(case.desc(engine), engine, **views, weights=harness.memory(np.ones((16, 16, 3, 3)), engine))
        return case.expected({"src": values[:, :16], "weights": np.ones((16, 16, 3, 3))})["dst"]

    with invalid("overlap"):
        convolve(0, 8)
    values[:, 16:] = convolve(0, 16)
    np.testing.assert_array_equal(parent.read(), values)


def test_interleaved_array_views_do_not_overlap(engine):
    x = harness.to_engine(ramp(4, 6), engine)
    src, dst = dnn.Memory.wrap(x[:, ::2]), dnn.Memory.wrap(x[:, 1::2])
    execute(dnn.ReorderDesc(engine, src=src.desc, dst=dst.desc), engine, src=src, dst=dst)
    np.testing.assert_array_equal(harness.to_host(x), ramp(4, 6) // 2 * 2)
