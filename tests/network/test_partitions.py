"""What the passes and the schedule make of a network, and that its results stay right."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from tests.network.running import channels_last, described, executed, normal, operations, whole


def check(engine, function, expected, constants=(), **arrays):
    """The partitions cover these operations, and give what the unfused network does on the CPU."""
    inputs = {name: dnn.constant(array) if name in constants else array for name, array in arrays.items()}
    desc = described(engine, function, **inputs)
    assert [each for each in operations(desc) if set(each.split()) != {"reorder"} or engine.kind == "cpu"] == expected
    answers = executed(described(dnn.Engine("cpu"), function, fuse=False, **inputs), **arrays)
    for result, answer in zip(executed(desc, **arrays), answers, strict=True):
        np.testing.assert_allclose(result, answer, rtol=1e-4, atol=1e-4)
    return desc


def images(*channels, size=6):
    return [channels_last(each) for each in whole(0, *((2, count, size, size) for count in channels))]


def block(x, w1, w2):
    return F.relu(x + F.conv(F.relu(F.conv(x, w1, padding=1)), w2, padding=1))


def test_a_residual_block_is_two_partitions(engine):
    (x,), (w1, w2) = images(8), whole(1, (8, 8, 3, 3), (8, 8, 3, 3))
    check(engine, block, ["convolution relu", "convolution add relu"], ("w1", "w2"), x=x, w1=w1, w2=w2)


def test_without_fusion_each_node_is_a_partition(cpu):
    (x,), (w,) = images(8), whole(1, (8, 8, 3, 3))
    desc = described(cpu, block, fuse=False, x=x, w1=dnn.constant(w), w2=dnn.constant(w))
    assert operations(desc) == ["convolution", "relu", "convolution", "add", "relu"]


def test_a_users_own_graph_is_the_epilogue_and_dead_and_common_nodes_go(engine):
    def function(x, w, gain):
        y, _ = F.conv(x, w), F.exp(x)
        return F.where(y > 1, y * F.sigmoid(F.conv(x, w)), gain * y - 0.5)

    (x,), (w, gain) = images(8), whole(1, (4, 8, 1, 1), (4, 1, 1))
    desc = described(engine, function, x=x, w=dnn.constant(w), gain=gain)
    assert [each.split()[0] for each in operations(desc)] == ["convolution"]
    y = F.conv(x, w)
    expected = np.where(y > 1, y / (1 + np.exp(-y)), gain * y - 0.5)
    np.testing.assert_allclose(executed(desc, x=x, gain=gain)[0], expected, rtol=1e-5)


def test_batch_norm_is_folded_and_leaves_the_convolutions_other_user_alone(engine):
    def function(x, w, v):
        shared = F.conv(x, w)
        return F.batch_norm(F.conv(F.relu(x), w), v, v * v + 1, v, v), F.batch_norm(shared, v, v * v + 1), shared

    (x,), (w, v) = images(8), whole(1, (4, 8, 1, 1), (4,))
    check(engine, function, ["relu", "convolution mul add", "convolution", "mul add"], ("w", "v"), x=x, w=w, v=v)


def test_work_on_weights_that_are_arguments_is_gathered(engine):
    def function(x, w, **vectors):
        for v in vectors.values():
            x = F.batch_norm(F.conv(x, w), v, F.abs(v), v, v, eps=1)
        return x

    (x,), (w, *vectors) = images(4), whole(1, (4, 4, 1, 1), *[(4,)] * 3)
    arrays = {"x": x, "w": w, **{f"v{index}": v for index, v in enumerate(vectors)}}
    desc = described(engine, function, **arrays)
    assert [each.desc.kind for each in desc.partitions] == ["grouped_map"] * 2 + ["convolution"] * 3
    np.testing.assert_allclose(executed(desc, **arrays)[0], function(**arrays), rtol=1e-4, atol=1e-4)


def test_each_branch_of_a_shortcut_keeps_its_own_epilogue(engine):
    def function(x, w, s):
        return F.relu(F.conv(F.conv(x, w), w) * s + F.conv(x, w, padding=0, bias=s.reshape(-1)) * 2)

    (x,), (w, s) = images(4), whole(1, (4, 4, 1, 1), (4, 1, 1))
    expected = ["convolution", "convolution mul", "convolution mul add relu"]
    check(engine, function, expected, ("w", "s"), x=x, w=w, s=s)


@pytest.mark.parametrize(
    ("pad", "padding", "is_absorbed"),
    [
        (((0, 1, 2, 0),), 1, True),
        (((1, 1, 1, 1), "reflect"), 0, True),
        (((1, 1, 1, 1), "reflect"), 1, False),
        (((1, 1, 1, 1), "constant", 3), 0, False),
        (((-1, 1, 0, 0),), 0, False),
    ],
)
def test_a_pad_becomes_the_convolutions_where_they_mean_the_same(engine, pad, padding, is_absorbed):
    (x,), (w,) = images(4), whole(1, (4, 4, 3, 3))
    expected = ["convolution"] if is_absorbed else ["pad", "convolution"]
    check(engine, lambda x, w: F.conv(F.pad(x, *pad), w, None, 2, padding), expected, ("w",), x=x, w=w)


def test_an_epilogue_is_found_through_reshapes_and_transposes(engine):
    def function(x, w, gamma):
        hidden = F.gelu(F.linear(F.layer_norm(x.transpose(0, 2, 3, 1), 8), w))
        return x + gamma * F.linear(hidden, w.T).transpose(0, 3, 1, 2)

    (x,), (w, gamma) = images(8), normal(1, (16, 8), (8, 1, 1))
    expected = ["layer_normalization", "matmul gelu_erf", "matmul mul add"]
    check(engine, function, expected, ("w", "gamma"), x=x, w=w, gamma=gamma)


def test_split_and_concat_move_no_data(engine):
    def function(x, w):
        y = F.conv(x, w)
        inner = F.cat([F.conv(y[:, :8], w[:8]), F.relu(F.conv(y[:, 8:], w[8:]))], 1)
        return F.conv(F.cat([inner, F.max_pool(x, 1)], 1), F.cat([w, w, w], 1))

    (x,), (w,) = images(8), whole(1, (16, 8, 1, 1))
    expected = ["convolution", "convolution relu", "convolution", "pooling", "convolution"]
    check(engine, function, expected, ("w",), x=x, w=w)


def test_a_concat_copies_the_pieces_that_are_elsewhere(cpu):
    def function(x):
        y = F.relu(x)
        return F.cat([x, y, y], 1) - 1, y * 2

    check(cpu, function, ["relu", "reorder", "reorder", "sub", "mul"], x=images(4)[0])


def test_channels_first_input_is_reordered_once_and_the_result_is_channels_first(cpu):
    x, w = whole(1, (2, 8, 6, 6), (8, 8, 3, 3))
    expected = ["reorder", "convolution relu", "convolution add relu"]
    desc = check(cpu, block, expected, ("w1", "w2"), x=x, w1=w, w2=w)
    assert desc.partitions[1].desc.dst_desc.matches("nhwc")
    assert desc.dst_desc.matches("nchw")


def test_open_and_blocked_layouts_of_inputs(engine):
    x, w = whole(1, (2, 5, 4, 4), (5, 5, 3, 3))
    for tag in "any", "nChw8c":
        desc = described(engine, block, x=dnn.MemoryDesc(x.shape, "f32", tag), w1=dnn.constant(w), w2=dnn.constant(w))
        assert desc.arg_desc("x").matches("nhwc" if tag == "any" else tag)
        np.testing.assert_array_equal(
            executed(desc, x=x)[0], np.maximum(x + F.conv(F.relu(F.conv(x, w, padding=1)), w, padding=1), 0)
        )


def test_the_scratchpad_of_a_chain_does_not_grow_with_its_length():
    def sizes(length):
        def function(x, w):
            for _ in range(length):
                x = block(x, w, w)
            return F.mean(x, (2, 3))

        x, w = dnn.MemoryDesc((8, 64, 16, 16), "f16", "nhwc"), dnn.MemoryDesc((64, 64, 3, 3), "f16", "ohwi")
        return described(planning_engine(H200), function, x=x, w=w).scratchpad_desc.nbytes / x.nbytes

    assert 2 <= sizes(3) == sizes(12) < 3


def test_explain_has_times_and_the_reason_where_a_fusion_stops():
    def function(x, w):
        y = F.conv(x, w)
        return F.relu(y), F.sigmoid(F.channel_shuffle(y, 2))

    x, w = dnn.MemoryDesc((8, 64, 16, 16), "f16", "nhwc"), dnn.MemoryDesc((64, 64, 1, 1), "f16")
    lines = described(planning_engine(H200), function, x=x, w=w).explain().splitlines()
    assert "convolution" in lines[1] and " us " in lines[1] and lines[1].endswith("2 nodes read its result")
    assert "shuffle" in lines[3] and "takes no post-ops" in lines[3]
    assert lines[-1].startswith("4 partitions run 4 nodes")


def test_a_map_that_only_a_reduction_reads_runs_inside_it(engine):
    x, gain = normal(0, (2, 8, 6, 6), (8, 1, 1))
    check(
        engine,
        lambda x, gain: F.sqrt(F.mean(F.abs(x) * gain * gain, 1)),
        ["abs mul mul reduction sqrt"],
        x=x,
        gain=gain,
    )
    check(engine, lambda x, gain: F.sum(x[:, :1] * gain, 1), ["mul", "reduction"], x=x, gain=gain)
