"""Concat against `np.concatenate` and PyTorch."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.bench.report import Report
from primdesc.cli import main
from tests.harness import run

MD = dnn.MemoryDesc


def check_every_implementation(engine, desc, scales=()):
    random, axis = np.random.default_rng(0), desc.query("axis")
    srcs = {n: random.integers(-50, 50, d.dims) for n, d in desc.arguments.items() if n[-1].isdigit()}
    want = np.concatenate([values * dict(scales).get(name, 1) for name, values in srcs.items()], axis)
    inputs = srcs | {f"{name}_scale": [scale] for name, scale in scales}
    for each in desc.alternatives():
        for misalign in 0, 1:
            np.testing.assert_array_equal(run(each, engine, inputs, misalign=misalign)["dst"], want)


@pytest.mark.host
@pytest.mark.parametrize("lengths", [(64, 0, 128), (65, 70), (40,)])
def test_rows_start_on_vectors_or_between_them(engine, lengths):
    desc = dnn.ConcatDesc(engine, srcs=[MD((3, n), "f32") for n in lengths], axis=-1)
    if lengths == (64, 0, 128) and desc.query("impl_info") != "cpu:numpy":
        assert [launch.config["width"] for launch in desc.resolved.choice.plan.launches] == [4]
    check_every_implementation(engine, desc)


@pytest.mark.host
def test_slices_that_cut_blocks_are_scaled_and_leave_zero_padding(engine):
    srcs = [MD((3, n, 5), "s8") for n in (11, 2, 3, 3)]
    attr = dnn.Attr(scales={"src_1": 0})
    desc = dnn.ConcatDesc(engine, srcs=srcs, dst=MD((3, 19, 5), "f16", "ABc2a8b"), attr=attr)
    check_every_implementation(engine, desc, [("src_1", 0.5)])


def test_an_inferred_dst_follows_the_longest_source_and_survives_a_pickle(cpu):
    desc = dnn.ConcatDesc(cpu, srcs=[MD((2, 1, 4, 4), "f16"), MD((2, 7, 4, 4), "f16", "nhwc")])
    assert desc.dst_desc == MD((2, 8, 4, 4), "f16", "nhwc")
    assert pickle.loads(pickle.dumps(desc)) == desc


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"srcs": []}, r"srcs is \[\]"),
        ({"srcs": MD((2, 3), "f32")}, "expected a sequence"),
        ({"srcs": [MD((2, 3), "f32"), MD((3, 3), "f32")]}, r"src_1 has dims \(3, 3\)"),
        ({"srcs": [MD((2, 3), "f32"), MD((2,), "f32")]}, r"src_1 has dims \(2,\)"),
        ({"srcs": [MD((2, 3), "f32"), MD((2, 3), "f16")]}, "src_1 is f16"),
        ({"srcs": [MD((2, 3), "f32")], "axis": 2}, "axis is 2"),
        ({"srcs": [MD((2, 3), "f32")], "dst": MD((2, 4), "f32")}, r"dst has dims \(2, 4\)"),
    ],
)
def test_a_malformed_problem_names_its_value(cpu, keywords, message):
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        dnn.ConcatDesc(cpu, **keywords)


def test_cat_keeps_s64_bits_promotes_and_refuses_an_overlap():
    large = np.array([2**62 + 1, -(2**62) - 3])
    assert F.cat([large, np.array([5], np.int32)]).tolist() == [*large.tolist(), 5]
    assert F.cat([np.zeros(0), np.ones((2, 2))], 1).shape == (2, 2)
    assert F.cat([np.ones((0, 2)), np.ones((0, 3))], 1).shape == (0, 5)
    out = np.zeros(4)
    with pytest.raises(dnn.InvalidArgumentError, match="dst overlaps src_1"):
        F.cat([np.ones(2), out[:2]], out=out)


def test_cat_and_its_gradients_equal_pytorchs(engine, torch_device):
    import torch

    random = np.random.default_rng(1)
    for _ in range(20):
        dims = random.integers(1, 5, random.integers(1, 5))
        dim = int(random.integers(-len(dims), len(dims)))
        shapes = [np.where(np.arange(len(dims)) == dim % len(dims), n, dims) for n in random.integers(1, 6, 3)]
        xs = [torch.tensor(random.normal(size=shape), device=torch_device, requires_grad=True) for shape in shapes]
        ours, theirs = F.cat(xs, dim), torch.cat(xs, dim)
        assert torch.equal(ours, theirs)
        assert all(map(torch.equal, *(torch.autograd.grad(y, xs, theirs.detach()) for y in (ours, theirs))))


def test_our_log_and_onednns_are_replayed(cpu, capsys, monkeypatch, tmp_path, small_floors):
    monkeypatch.chdir(tmp_path)
    srcs, attr = [MD((2, 3, 4), "f32"), MD((2, 5, 4), "f32", "acb")], dnn.Attr(scales={"src_1": 0})
    level = dnn.set_verbose(1)
    run(dnn.ConcatDesc(cpu, srcs=srcs, attr=attr), cpu, {"src_0": 1, "src_1": 2, "src_1_scale": 2})
    dnn.set_verbose(level)
    tensors = "src:f32::blocked:ba::f0 src:f32::blocked:ab::f0 dst:f32:a:blocked:ab::f0"
    theirs = f"onednn_verbose,v1,primitive,exec,cpu,concat,ref,undef,{tensors},attr-scales:msrc0:0:f32,axis:0,2x3:4x3,1"
    Path("log").write_text(capsys.readouterr().out + theirs)
    assert main(["bench", "--log=log", "--engine=cpu", "--no-peer", "--check", "--json=out"]) == 0
    assert {result.problem for result in Report.load(Path("out")).results} == {
        "--concat --axis=1 --stag=abc:acb --dtag=acb 2x3x4:2x5x4",
        "--concat --axis=0 --stag=ba:ab --dtag=any 2x3:4x3",
    }


@pytest.mark.parametrize("dtype", ["bool", "uint32", "uint64"])
def test_types_that_descriptors_lack_are_kept(dtype):
    x = np.array([0, -1, 2**62 + 1, 5]).astype(dtype).reshape(1, 4, 1)
    np.testing.assert_array_equal(F.cat([x, x]), np.concatenate([x, x]), strict=True)
    np.testing.assert_array_equal(F.channel_shuffle(x, 2), x[:, [0, 2, 1, 3]], strict=True)
