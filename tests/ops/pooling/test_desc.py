"""The parameters, defaults and special values of pooling."""

import numpy as np
import pytest

import primdesc as dnn
from tests import harness, oracle
from tests.cases import Case
from tests.common import POOL, POOLED, SOFTMAX, SRC, execute, f32, invalid

INCLUDE, EXCLUDE = "pooling_avg_include_padding", "pooling_avg_exclude_padding"


def line(values, algorithm="pooling_max", dtype="f32", **keywords):
    return Case("PoolingForward", src=dnn.MemoryDesc((1, 1, len(values)), dtype), algorithm=algorithm, **keywords)


def pool(engine, values, *arguments, **keywords):
    return line(values, *arguments, **keywords).check(engine, inputs={"src": [[values]]})["dst"].ravel().tolist()


def gradient(engine, values, diff_dst, **keywords):
    hint = line(values, **keywords)
    case = Case("PoolingBackward", diff_src=f32(1, 1, len(values)), diff_dst=f32(1, 1, len(diff_dst)), hint=hint)
    return case.check(engine, inputs={"src": [[values]], "diff_dst": [[diff_dst]]})["diff_src"].ravel().tolist()


def test_defaults_and_geometry(engine):
    desc = POOL.but(src=f32(2, 4, 7, 6, tag="nChw8c"), kernel=(3, 2)).desc(engine)
    assert desc.dst_desc == f32(2, 4, 2, 3, tag="nChw8c")
    assert desc.geometry == dnn.PoolingGeometry("pooling_max", (3, 2), (3, 2), [(0, 0), (0, 0)], (1, 1))
    assert dnn.PoolingForwardDesc(engine, src=desc.src_desc, geometry=desc.geometry) == desc
    unresolved = dnn.PoolingGeometry("pooling_max", 3, 2, "same")
    assert (unresolved.kernel, unresolved.strides, unresolved.padding) == (3, 2, "same")
    assert dnn.PoolingForwardDesc(engine, src=SRC, geometry=unresolved).geometry.padding == ((1, 1), (0, 1))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kernel": 0}, ["kernel", "0"]),
        ({"kernel": None}, ["kernel"]),
        ({"kernel": 8}, ["8", "7"]),
        ({"algorithm": None}, ["algorithm"]),
        ({"algorithm": "pooling_min"}, ["algorithm", "pooling_min", "pooling_max"]),
        ({"dilation": 0}, ["dilation", "dense"]),
        ({"src": f32(2, 4, 7, 6, tag="any")}, ["src", "any"]),
        ({"dst": f32(2, 4, 4, 3)}, ["dst", "(2, 4, 4, 3)"]),
        ({"algorithm": EXCLUDE, "padding": 2}, ["padding", "2"]),
        ({"ceil_mode": "yes"}, ["ceil_mode"]),
    ],
    ids=lambda value: "-".join(value),
)
def test_refusals_name_the_value(engine, changes, words):
    with invalid(*words):
        POOL.but(**changes).desc(engine)


def test_a_right_padding_of_minus_the_stride(engine):
    assert pool(engine, [1, 2, 3, 4, 5, 6], kernel=2, padding=[(0, -2)]) == [2, 4]


def test_only_max_pooling_for_training_has_a_workspace(engine):
    assert POOL.but(prop_kind="forward_inference").desc(engine).workspace_desc.is_zero
    assert POOL.but(algorithm=EXCLUDE).desc(engine).workspace_desc.is_zero
    with invalid("workspace"):
        execute(POOL.desc(engine), engine, src=dnn.Memory(SRC, engine), dst=dnn.Memory(POOLED, engine))


def test_backward_takes_from_the_hint_what_it_is_not_given(engine):
    hint = POOL.but(src=f32(2, 4, 7, 6, tag="nhwc"), kernel=3, strides=2, padding=1, ceil_mode=True)
    forward = hint.desc(engine)
    tensors = {"diff_src": f32(2, 4, 7, 6, tag="any"), "diff_dst": f32(2, 4, 4, 4, tag="any")}
    case = Case("PoolingBackward", **tensors, hint=hint)
    desc = case.desc(engine)
    assert (desc.geometry, desc.workspace_desc) == (forward.geometry, forward.workspace_desc)
    assert (desc.diff_src_desc, desc.diff_dst_desc) == (forward.src_desc, forward.dst_desc)
    case.check(engine)


def test_backward_max_needs_a_hint_with_a_workspace(engine):
    case = Case("PoolingBackward", diff_src=SRC, diff_dst=POOLED, algorithm="pooling_max", kernel=2)
    for changes in ({}, {"hint": SOFTMAX}):
        with invalid("hint"):
            case.but(**changes).desc(engine)
    with pytest.raises(dnn.UnimplementedError, match="workspace"):
        case.but(hint=POOL.but(prop_kind="forward_inference")).desc(engine)


def test_backward_max_refuses_the_workspace_of_another_window(engine):
    with invalid("hint"):
        Case("PoolingBackward", diff_src=SRC, diff_dst=f32(2, 4, 2, 2), kernel=3, strides=3, hint=POOL).desc(engine)


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "s8", "u8"])
def test_a_window_with_no_tap_inside_gives_the_lowest_finite_value(engine, dtype):
    lowest = oracle.limits(dtype)[0]
    assert pool(engine, [3, 4], "pooling_max", dtype, kernel=2, padding=2) == [lowest, 4, lowest]


def test_a_window_with_no_tap_inside_passes_no_gradient(engine):
    assert gradient(engine, [3, 4], [1, 2, 4], kernel=2, padding=2) == [0, 2]


def test_the_first_of_equal_taps_wins(engine):
    assert gradient(engine, [1, 1, 1, 1], [1, 10, 100], kernel=2, strides=1) == [1, 10, 100, 0]


@pytest.mark.parametrize("taps", [255, 256, 257, 70_000])
def test_the_workspace_tells_all_taps_apart(engine, taps):
    values = np.zeros(taps)
    values[-1] = 1
    desc = line(values, kernel=taps).desc(engine)
    workspace = harness.run(desc, engine, {"src": values})["workspace"]
    backward = dnn.PoolingBackwardDesc(engine, diff_src=desc.src_desc, diff_dst=desc.dst_desc, hint=desc)
    got = harness.run(backward, engine, {"diff_dst": 1, "workspace": workspace})["diff_src"]
    np.testing.assert_array_equal(got.ravel(), values)


def test_ceil_mode_starts_no_window_in_the_padding(engine):
    assert pool(engine, [1, 2, 3], kernel=2, padding=1, ceil_mode=True) == [1, 3]


def test_integer_averages_round_half_to_even(engine):
    assert pool(engine, [0, 1, 1, 2, 2, 3, -1, -2, 127, 127], INCLUDE, "s8", kernel=2) == [0, 2, 2, -2, 127]
    sixths = [1, 0, 0, 0, 1, 1, 5, 2, 2, 2, 2, 2, 127, 127, 127, 127, 127, 124]
    assert pool(engine, sixths, INCLUDE, "s8", kernel=6) == [0, 2, 126]
