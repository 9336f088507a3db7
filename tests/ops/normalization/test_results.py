"""The results of both engines, on memory that shows every stray read and write."""

import numpy as np
import pytest

import primdesc as dnn
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine
from tests.harness import Tensor, assert_rounds_to
from tests.ops.normalization.answers import both_passes, labels

AFFINE = ("use_scale", "use_shift")
FLAGS = {
    "Batch": (*AFFINE, "use_global_stats", "fuse_norm_relu", "fuse_norm_add_relu"),
    "Layer": (*AFFINE, "use_global_stats", "rms_norm"),
    "Group": (*AFFINE, "use_global_stats"),
}


def describe(kind, engine, direction="Forward", **keywords):
    return getattr(dnn, f"{kind}Normalization{direction}Desc")(engine, **keywords)


def outputs_of(desc):
    return {name for name, argument in desc.resolved.arguments.items() if argument.is_output}


def run(desc, values, in_place=()):
    """Return every output. `in_place` is an input and the output that shares its memory."""
    written, tensors = outputs_of(desc), {}
    for name, tensor in desc.arguments.items():
        content = None if name in written else np.reshape(values[name], tensor.dims)
        tensors[name] = Tensor(tensor, desc.engine, content, is_output=name in (*written, *in_place))
    if in_place:
        tensors[in_place[1]] = tensors[in_place[0]]
    stream = dnn.Stream(desc.engine)
    dnn.Primitive(desc).execute(stream, **{name: tensor.memory for name, tensor in tensors.items()})
    stream.wait()
    for name, tensor in tensors.items():
        tensor.check_writes(name)
    return {name: tensors[name].values() for name in written}


def check_both_passes(engine, kind, src, dst, flags, in_place=False, impl=None, **parameters):
    forward = describe(kind, engine, src=src, dst=dst, flags=flags, epsilon=0.3, impl=impl, **parameters)
    backward = describe(kind, engine, "Backward", src=src, diff_src=src, diff_dst=dst, hint=forward, impl=impl)
    random, inputs = np.random.default_rng(0), {"diff_dst": dst} | forward.arguments
    values = {
        name: 1.0 * random.integers(-4, 5, inputs[name].dims) for name in inputs if name not in outputs_of(forward)
    }
    if "variance" in values:
        values["variance"] = np.abs(values["variance"])
    want = both_passes(*labels(kind, src.dims, **parameters), flags, 0.3, values)
    got = run(forward, values, ("src", "dst") * in_place)
    got |= run(backward, values | got, ("diff_dst", "diff_src") * in_place)
    assert got.keys() >= {"dst", "diff_src", *(f"diff_{flag[4:]}" for flag in flags if flag in AFFINE)}
    for name, result in got.items():
        dtype, slack = (forward.arguments | backward.arguments)[name].dtype, 1e-12 if src.dtype == "f64" else 2e-5
        atol = slack * max(np.abs(want[name]).max(), 1)
        assert_rounds_to(result, want[name].reshape(result.shape), dtype, atol=atol, name=name)


@pytest.mark.host
@pytest.mark.parametrize(
    ("kind", "dims", "dtype", "tag", "flags", "parameters"),
    [
        ("Group", (2, 15, 7), "f16", "aBc4b", AFFINE, {"groups": 3}),  # groups that straddle blocks
        ("Batch", (3, 3, 400), "f32", "aBc2b", ("use_shift", "fuse_norm_add_relu"), {}),  # a block for each row
        ("Layer", (600, 2, 3), "f64", "cab", ("rms_norm",), {"axis": 1}),  # more rows than the host has warps
        ("Group", (2, 6), "bf16", "ba", ("use_global_stats",), {"groups": 2}),
    ],
)
def test_each_direct_kernel_in_place_and_not(engine, kind, dims, dtype, tag, flags, parameters):
    tensor = dnn.MemoryDesc(dims, dtype, tag)
    direct = describe(kind, engine, src=tensor, **parameters).implementations()[-1]
    for in_place in False, True:
        check_both_passes(engine, kind, tensor, tensor, flags, in_place, direct, **parameters)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", FLAGS)
def test_random_problems_that_take_several_chunks(engine, kind, seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr("primdesc.cpu.chunks.BUDGET", 32 * int(random.choice([5, 24, 4096])))
    dims = tuple(random.integers(1, [4, 13, 6]).tolist())
    tags, types = ["abc", "acb", "cba", "aBc4b", "ABc2a3b", "abC2c"], ["f32", "f16", "bf16"]
    src, dst = (dnn.MemoryDesc(dims, str(random.choice(types)), str(random.choice(tags))) for _ in range(2))
    flags = [flag for flag in FLAGS[kind] if random.random() < (0.7 if flag in AFFINE else 0.3)]
    groups = int(random.choice([each for each in range(1, 13) if dims[1] % each == 0]))
    parameters = {"Batch": {}, "Layer": {"axis": int(random.integers(3))}, "Group": {"groups": groups}}[kind]
    check_both_passes(engine, kind, src, dst, flags, **parameters)


ONE_ROW = [("Batch", {}), ("Layer", {}), ("Group", {"groups": 1})]


@pytest.mark.host
@pytest.mark.parametrize(("kind", "parameters"), ONE_ROW)
def test_a_large_mean_does_not_cancel_the_variance(engine, kind, parameters):
    desc = describe(kind, engine, src=dnn.MemoryDesc((1, 1, 4), "f32"), prop_kind="forward_inference", **parameters)
    got = run(desc, {"src": 30000 + np.arange(4)})
    assert got.keys() == {"dst"}
    np.testing.assert_allclose(got["dst"].ravel(), [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


@pytest.mark.host
def test_nan_and_infinity_spoil_only_their_own_rows(engine):
    desc = describe("Layer", engine, src=dnn.MemoryDesc((1, 3, 2), "f32"), epsilon=0, prop_kind="forward_inference")
    dst = run(desc, {"src": [np.nan, 1, 2, 6, np.inf, 1]})["dst"]
    np.testing.assert_array_equal(dst.ravel(), [np.nan, np.nan, -1, 1, np.nan, np.nan])


@pytest.mark.host
def test_sums_over_no_elements_are_zero(engine):
    src = dnn.MemoryDesc((0, 3, 2), "f32")
    forward = describe("Batch", engine, src=src, flags="use_shift")
    values = {"src": [], "diff_dst": [], "shift": [1, 2, 3]}
    got = run(forward, values)
    got |= run(describe("Batch", engine, "Backward", src=src, diff_dst=src, hint=forward), values | got)
    assert [got[name].tolist() for name in ("mean", "variance", "diff_shift")] == [[0, 0, 0]] * 3


def test_the_src_scale_then_the_post_ops_then_the_dst_scale(engine):
    post_ops = [dnn.Binary("add", dnn.MemoryDesc((1, 2), "f32")), dnn.Eltwise("relu")]
    attr = dnn.Attr(scales={"src": 0, "dst": 0}, post_ops=post_ops)
    desc = describe("Layer", engine, src=dnn.MemoryDesc((2, 2), "s8"), epsilon=0, attr=attr)
    values = {"src": [2, 6, 9, 1], "src_scale": 8, "dst_scale": 0.5, "post_op_0": [1, 60]}
    assert run(desc, values)["dst"].tolist() == [[0, 127], [18, 104]]


def test_every_kernel_compiles_for_a_gpu():
    engine, src = planning_engine(H200), dnn.MemoryDesc((8, 60, 14, 14), "f16", "aBcd16b")
    forward = describe("Batch", engine, src=src, flags=(*AFFINE, "fuse_norm_add_relu"))
    assert_compiles_cleanly(forward)
    assert_compiles_cleanly(describe("Group", engine, "Backward", src=src, diff_dst=src, groups=4, flags="use_scale"))
