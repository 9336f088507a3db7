"""Replaying verbose logs: ours, oneDNN's as PyTorch's copy of it writes them, and older or damaged ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import primdesc as dnn
from primdesc.bench import describe
from primdesc.bench.logs import read_log
from primdesc.bench.report import Report
from primdesc.cli import main
from tests.common import CONV, POOL, PROBLEMS, REORDER, SOFTMAX, SRC, execute, f32, invalid

pytestmark = pytest.mark.usefixtures("small_floors")

SOFTMAX_LINE = (
    "exec,cpu,softmax,jit:avx2,forward_inference,src:f16::blocked:ba::f0 dst:f16::blocked:ba::f0,,"
    "alg:softmax_log axis:0,4x9"
)


@pytest.fixture
def log(tmp_path):
    def write(*lines):
        (tmp_path / "log").write_text("\n".join(lines))
        return tmp_path / "log"

    return write


@pytest.mark.parametrize(
    "case",
    [
        *PROBLEMS,
        CONV.but(weights=f32(6, 2, 3, 3, tag="hwio"), groups=2, mode="convolution", padding=2, padding_mode="circular"),
        CONV.but(
            src=dnn.MemoryDesc(SRC.dims, "u8", "any"),
            weights=dnn.MemoryDesc((2, 3, 2, 3, 1), "s8", "gOIhw4i4o"),
            dst=dnn.MemoryDesc((2, 6, 5, 6), "s8", "nChw4c"),
            scales={"weights": 3, "dst": 0},
            zero_points={"src": 2},
            post_ops=[dnn.Sum(2, 1), dnn.Eltwise("clip", -1e20, 1e20), dnn.Binary("mul", f32(2, 6, 1, 6, tag="nhwc"))],
            prop_kind="forward_inference",
        ),
        POOL.but(dst=f32(2, 4, 4, 3, tag="nhwc"), ceil_mode=True, post_ops=[dnn.Eltwise("swish")]),
        SOFTMAX.but(src=dnn.MemoryDesc((4, 5), "f32", strides=(16, 2))),
        REORDER.but(dst=dnn.MemoryDesc(SRC.dims, "bf16", "4ihwIO8o"), scales={"src": 2}),
    ],
    ids=lambda case: case.name,
)
def test_our_line_replays_as_the_same_primitive(cpu, log, capsys, case):
    desc, level = case.desc(cpu), dnn.set_verbose(2)
    for _ in range(3):
        execute(desc, cpu, **{name: dnn.Memory(tensor, cpu) for name, tensor in desc.arguments.items()})
    dnn.set_verbose(level)
    (job,) = read_log(log(capsys.readouterr().out)).jobs
    again = describe(cpu, job.problem, job.settings)
    assert (again.arguments, job.problem.count) == (desc.arguments, 3)
    assert again.attr == desc.attr.model_copy(update={"scratchpad": again.attr.scratchpad})
    assert again.log_fields[-2:] == desc.log_fields[-2:]
    assert again.log_fields.prop_kind == desc.log_fields.prop_kind


@pytest.mark.parametrize(
    "line",
    [
        f"onednn_verbose,v1,primitive,{SOFTMAX_LINE},0.25",
        f"[rank0]: onednn_verbose,v1,1712345678901.5,primitive,{SOFTMAX_LINE},0.25\r",
        f"onednn_verbose,primitive,{SOFTMAX_LINE},2.5e-01".replace("src:", "src_").replace("dst:", "dst_"),
        "dnnl_verbose,exec,gpu:0,logsoftmax,ocl:ref,forward_inference,data_f16::blocked:ba:f0 diff_undef::undef::f0,"
        "scratchpad_mode:user;,axis:0,4x9,0.25",
    ],
)
def test_each_generation_of_the_format_is_read(log, line):
    (job,) = read_log(log(line)).jobs
    assert job.problem.problem == "--softmax --alg=LOGSOFTMAX --axis=0 --stag=ba --dtag=ba 4x9"
    assert (job.settings.dtype, job.settings.direction, job.logged_us) == ("f16", "FWD_I", 250)


def test_every_line_is_replayed_or_counted_with_its_reason(log, capsys, tmp_path):
    good, prefix = f"{SOFTMAX_LINE},0.5", "onednn_verbose,v1,primitive,"
    path = log(
        "onednn_verbose,v1,info,oneDNN v3.12.0",
        "epoch 1, loss 0.3",
        *[prefix + good] * 3,
        prefix + good.replace("exec", "create:cache_miss"),
        *[prefix + good.replace("softmax,", "rnn,")] * 2,
        prefix + good.replace("dst:f16", "dst:s4"),
        prefix + good.replace("dst:f16::blocked:ba::f0", "dst:f16::blocked:ba::f8:zpm1"),
        prefix + good.replace(",,alg", ",attr-dropout:any,alg"),
        prefix + good.replace("4x9", "0x9"),
        "onednn_verbose,v1,graph,exec,cpu,100,sdp",
        prefix + good[:-5],
    )
    assert main(["bench", str(path), "--engine=cpu", "--no-peer", "--check", f"--json={tmp_path / 'out'}"]) == 0
    report, out = Report.load(tmp_path / "out"), capsys.readouterr().out
    assert [(result.count, result.logged_us) for result in report.results] == [(3, 500)]
    assert sum(skip.count for skip in report.skipped) == 11
    assert f"Skipped 11:\n      2  primdesc has no rnn primitive (first: {path}:7)" in out
    for reason in "a header", "not a verbose", "a creation", "type s4", "compensation", "dropout", "graph", "cut short":
        assert reason in out


def test_host_scalars_and_an_operand_with_strides_are_replayed(cpu, log):
    tensors = "src:u8::blocked:acb::f0 wei:s8:a:blocked:abc::f0 dst:s8::blocked:acb::f0"
    attributes = (
        "attr-scales:src0:0:f32:host_scalar+wei:1:f32 attr-zero-points:src0:0:s32:host_scalar "
        "attr-post-ops:binary_add:f32:7:abc:100x10x1+eltwise_relu"
    )
    line = f"exec,cpu,convolution,ref,forward_inference,{tensors},{attributes},alg:convolution_direct,ic4oc6iw7kw3,1"
    path = log(f"onednn_verbose,v1,primitive,{line}")
    (job,) = read_log(path).jobs
    post_ops = [dnn.Binary("add", dnn.MemoryDesc((2, 6, 5), "f32", strides=(100, 10, 1))), dnn.Eltwise("relu")]
    expected = dnn.Attr({"src": 0, "weights": 1}, {"src": 0}, post_ops, scratchpad="user")
    assert describe(cpu, job.problem, job.settings).attr == expected
    assert main(["bench", "--log", str(path), "--engine=cpu", "--no-peer", "--check"]) == 0


def test_a_file_with_nothing_to_replay_says_so(log, capsys):
    with invalid("holds no line", "PRIMDESC_VERBOSE=1"):
        read_log(log("epoch 1"))
    with invalid("missing", "No such file"):
        read_log(Path("missing"))
    assert main(["bench", "--log", str(log(f"onednn_verbose,{SOFTMAX_LINE},1".replace("softmax,", "rnn,")))]) == 2
    assert "primdesc has no rnn primitive" in capsys.readouterr().err


def test_a_real_log_of_onednn_replays_and_is_right(log, tmp_path):
    if not pytest.importorskip("torch").backends.mkldnn.is_available():
        pytest.skip("this PyTorch has no oneDNN")
    program = """
import torch
from torch import nn
x = torch.ones(2, 4, 12, 12, requires_grad=True)
nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1, groups=2), nn.ConvTranspose2d(8, 4, 3, 2, 1, 1))(x).sum().backward()
torch.max_pool2d(x.detach().to_mkldnn(), 3, 2, 1).softmax(1)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], env={**os.environ, "ONEDNN_VERBOSE": "1"}, text=True
    )
    options = ["--engine=cpu", "--no-peer", "--check", f"--json={tmp_path / 'out'}"]
    assert main(["bench", "--log", str(log(output)), *options]) == 0
    results = Report.load(tmp_path / "out").results
    assert sum(result.count for result in results) == output.count(",primitive,exec,")
    assert {result.kind for result in results} == {"convolution", "deconvolution", "pooling", "reorder", "softmax"}
