"""benchdnn's batch files in `primdesc bench`, the NumPy reference behind `--check`, and `--plot`."""

import sys
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench import checking, describe, parse_layer
from primdesc.bench.lists import read_list
from primdesc.bench.report import Report
from primdesc.cases.shapes import Axis
from primdesc.cli import main
from primdesc.core.operands import random_operands
from tests.cli.test_commands import write_report
from tests.common import invalid

pytestmark = pytest.mark.usefixtures("small_floors")

CONV = "ic4oc6ih7kh3"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, name="batch"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def descs(text):
    batch = read_list(write(text), {"as-written": ""})
    assert not batch.skipped
    return [describe(dnn.Engine("cpu"), job.problem, job.settings) for job in batch.jobs]


def test_each_driver_has_benchdnns_defaults():
    conv, deconv, pool, softmax, reorder = descs(
        f"{CONV} --deconv {CONV} --pool ic4ih7kh3 --softmax 2x3x4 --reorder 2x3x4"
    )
    assert (conv.left_open, conv.bias_desc.dims, conv.src_desc.dims) == ({"src", "weights", "dst"}, (6,), (2, 4, 7, 7))
    assert (deconv.kind, deconv.dst_desc.dims) == ("deconvolution", (2, 6, 9, 9))
    assert (pool.query("alg_kind"), pool.src_desc.tag, pool.query("strides")) == ("pooling_max", "abcd", (1, 1))
    assert (softmax.query("axis"), softmax.dst_desc.tag, reorder.dst_desc.tag) == (1, "abc", "abc")
    assert {desc.query("prop_kind") for desc in (conv, deconv, pool, softmax)} == {"forward_training"}
    assert {desc.src_desc.dtype for desc in (conv, deconv, pool, softmax, reorder)} == {"f32"}


@pytest.mark.parametrize(
    ("spatial", "axis"),
    [
        ("iw4kw3sw2pw1", Axis(4, 7, 3, 2, 1, 1, 1)),
        ("iw4ow8kw3sw2pw1", Axis(4, 8, 3, 2, 1, 1, 0)),
        ("iw4ow8kw4sw2", Axis(4, 8, 4, 2, 1, 1, 1)),
    ],
)
def test_a_deconvolution_swaps_the_roles_of_its_sizes(spatial, axis):
    assert parse_layer("ic2oc2" + spatial, transposed=True).axes == (axis,)


def test_options_multiply_stay_in_force_and_reset():
    found = descs(
        f"""--mb=3 --dir=FWD_I,BWD_WB --dt=f16, \\
                bf16 # two types
            --mode=C --skip-impl=ref -v1 {CONV}
            --dir=FWD_I --cfg=u8s8s32 --bia-dt=s8 --stag=abx --dtag=aBx8b --wtag=xcab --match=wanted
            g2{CONV}n"wanted" {CONV}n"other"
            --reset {CONV}"""
    )
    assert [(desc.query("prop_kind"), desc.src_desc.dtype, desc.src_desc.dims[0]) for desc in found] == [
        ("forward_inference", "f16", 3),
        ("backward_weights", "f16", 3),
        ("forward_inference", "bf16", 3),
        ("backward_weights", "bf16", 3),
        ("forward_inference", "u8", 3),
        ("forward_training", "f32", 2),
    ]
    assert [(tensor.dtype, tensor.tag) for tensor in found[4].arguments.values()] == [
        ("u8", "abcd"),
        ("s8", "decab"),
        ("s32", "aBcd8b"),
        ("s8", "a"),
    ]


def test_attributes_become_ours():
    options = "--dt=u8:s8:s8 --attr-scales=src:common:0.25+wei:per_oc --attr-zero-points=src:per_dim_1+dst:common:-1"
    post_ops = "sum:0.5:2:u8+clip:0:1e+2+add:bf16:per_oc+mul:f32:per_tensor:abx+prelu:per_dim_01+tanh:0:0:3"
    plain, grouped = descs(f"{options} --attr-post-ops={post_ops} --wtag=any,abx g2{CONV}")
    assert plain.attr == dnn.Attr(
        scales={"src": 0, "weights": 1},
        zero_points={"src": 2, "dst": 0},
        post_ops=[
            dnn.Sum(0.5, 2, "u8"),
            dnn.Eltwise("clip", 0, 100),
            dnn.Binary("add", dnn.MemoryDesc((1, 6, 1, 1), "bf16", "any")),
            dnn.Binary("mul", dnn.MemoryDesc((2, 6, 5, 5), "f32")),
            dnn.Prelu(3),
            dnn.Eltwise("tanh"),
            dnn.Eltwise("linear", 3),
        ],
        scratchpad="user",
    )
    assert grouped.attr.scales["weights"] == 3


def test_nested_files_are_found_from_their_includer_and_their_options_last():
    write("--mb=5 ic4ih7kh3", "inputs/common/shapes")
    top = write("--alg=avg_p --batch=../common/shapes\nic4ih9kh3 --reset ic4ih9kh3", "inputs/pool/ci")
    assert [(job.problem["alg"], job.problem.shape.batch, job.where) for job in read_list(top).jobs] == [
        ("avg_p", 5, "inputs/pool/../common/shapes:1"),
        ("avg_p", 5, "inputs/pool/ci:2"),
        ("max", 2, "inputs/pool/ci:2"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n--batch=missing", ["batch:2: missing: No such file"]),
        ("--batch=batch", ["batch:1: batch includes itself"]),
        (f"--dir=FWD {CONV}", ["batch:1", "direction is 'FWD'"]),
        (f"--dt=float {CONV}", ["dtype is 'float'"]),
        (f"--mb=two {CONV}", ["--mb is 'two'"]),
        (f"--attr-post-ops=rleu {CONV}", ["post-op is 'rleu'"]),
        (f"--attr-post-ops=relu:half {CONV}", ["'half'", "expected a number"]),
        (f"--attr-post-ops=add {CONV}", ["'add' has no type"]),
        (f"--attr-scales=src {CONV}", ["--attr-scales has 'src'"]),
        (f"--attr-scales=src:per_channel {CONV}", ["policy is 'per_channel'"]),
        (f"--strides=1x2 {CONV}", ["--strides is '1x2'"]),
        (f"--match=( {CONV}", ["regular expression"]),
    ],
)
def test_a_slip_names_its_file_line_and_value(text, words):
    with invalid(*words):
        read_list(write(text))


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("dw", ["block_dw"]),
        (".*dw.*", ["block_dw"]),
        ("pw|sh", ["block_pw", "shortcut"]),
        ("dw1", ["dilated"]),
        ("^g", ["block_dw"]),
        ("dw|kh1sh2", ["block_dw", "shortcut"]),
        ("ic8", [""]),
    ],
)
def test_a_key_that_every_problem_has_matches_only_names(pattern, kept):
    layers = f"g2{CONV}nblock_dw ic4oc6ih7kh1nblock_pw ic4oc6ih7kh1sh2nshortcut {CONV}dh1ndilated ic8oc8ih7kh3"
    assert [job.problem.name for job in read_list(write(f"--match={pattern} {layers}")).jobs] == kept


def test_what_primdesc_lacks_is_skipped_and_counted(capsys):
    write(
        f"""--alg=wino,direct --dt=f32,s4 {CONV}
        --reset --attr-post-ops=dw:k3s1p1:f32 {CONV} --reset mb0{CONV} --attr-scales=src:common:2 {CONV}
        --brgemm --bs=2 4x5:5x6 7x8:8x9
        --reorder --reset --oflag=,s8s8_comp:1 2x3"""
    )
    assert main(["bench", "--batch", "batch", "--engine=cpu", "--no-peer", "--json=out"]) == 0
    report, out = Report.load(Path("out")), capsys.readouterr().out
    assert [result.kind for result in report.results] == ["convolution", "reorder"]
    assert len(report.skipped) == 9
    assert "Skipped 9:" in out
    assert "      2  primdesc has no brgemm primitive (first: batch:3)" in out
    for reason in "no Winograd", "no type s4", "no post-op dw", "mb is 0", "takes no scales", "nothing like --oflag":
        assert reason in out


def test_a_line_that_cannot_be_read_costs_only_the_problems_that_depend_on_it(capsys):
    write(f"ic4oc6ih7\n{CONV}nfirst\n--attr-new=1 {CONV}\n--reset --dt=f32,float {CONV}\n--reset {CONV}nlast")
    assert main(["bench", "--batch=batch", "--engine=cpu", "--no-peer", "--json=out"]) == 2
    report = Report.load(Path("out"))
    assert [result.name for result in report.results] == ["first", "last"]
    assert [skip.where for skip in report.skipped] == ["batch:1", "batch:3", "batch:3", "batch:4"]
    assert "batch:1: problem 'ic4oc6ih7': kh is missing" in capsys.readouterr().err


def test_the_corners_of_benchdnns_geometry_run_and_are_right():
    write(
        """--conv --dir=FWD_B,BWD_D,BWD_W ic4oc6iw2kw3sw2 --deconv g1mb1ic1iw25oc2kw5pd0
        --pool --dir=FWD_D,BWD_D --alg=max,avg_p mb1ic8_ih3oh3_kh3ph1_dh2dw2 ic4iw9ow3kw3sw2pw0 ic4iw2kw3sw2"""
    )
    assert main(["bench", "--batch=batch", "--engine=cpu", "--no-peer", "--check", "--json=out"]) == 0
    report = Report.load(Path("out"))
    assert (len(report.results), report.skipped) == (18, [])


def test_each_batch_file_has_the_driver_that_precedes_it():
    write("ic4oc4iw5kw3", "a")
    assert main(["bench", "--conv", "--batch=a", "--deconv", "--batch=a", "--no-peer", "--json=out"]) == 0
    assert [result.kind for result in Report.load(Path("out")).results] == ["convolution", "deconvolution"]


MIXED = """
--dir=FWD_B,BWD_D,BWD_WB --stag=aBx8b --wtag=xcab g2ic6oc4_ih7oh4kh3sh2ph1_iw9kw2dw1
--deconv --stag=axb --wtag=any g2ic4oc6iw4ow9kw3sw2pw0 --reset
--conv --dir=FWD_D,BWD_D,BWD_W --conv-mode=convolution --padding-mode=reflect ic3oc2ih5kh4ph2 --reset
--dt=u8:s8:s8 --attr-scales=src:common:2+wei:per_oc+dst:common:2 --attr-zero-points=src:per_dim_1+dst:common:1
--attr-post-ops=sum:0.5+add:s8:per_oc+relu:0.1 ic8oc8ih5kh3ph1 --reset
--dt=bf16 --attr-post-ops=gelu_erf+prelu:per_oc+round,log,ge:f32:per_tensor ic8oc8ih5kh3 --reset
--pool --alg=max,avg_np,avg_p --dir=FWD_D,BWD_D --dt=f16 ic3_ih7oh4kh3sh2ph0dh0_iw8kw2dw1pw1
--alg=max --dir=FWD_I ic3iw4ow7kw2pw2 --reset
--softmax --alg=SOFTMAX,LOGSOFTMAX --dir=FWD_D,BWD_D --inplace=true --stag=axb 3x17x4 --reset
--reorder --sdt=f32 --ddt=s8,f8_e4m3 --dtag=aBx4b --attr-scales=dst:per_dim_1 --attr-post-ops=sum 2x5x3 --reset
--strides=:40x8x2 2x5x3
"""


def test_every_kind_is_checked_with_no_pytorch(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "primdesc.bench.peer", raising=False)
    assert main(["bench", "--batch", str(write(MIXED)), "--engine", engine.kind, "--check", "--json", "out"]) == 0
    report = Report.load(Path("out"))
    assert (len(report.results), report.skipped) == (27, [])
    assert all(result.error < result.tolerance / 2 and result.repeatable for result in report.results)


def test_the_reference_sees_one_wrong_element_of_every_forward_kind(cpu):
    stream = dnn.Stream(cpu)
    for desc in descs(MIXED):
        if "diff_dst" in desc.arguments or desc.attr.post_ops[:1] == (dnn.Eltwise("log"),):
            continue
        operands = random_operands(stream, desc)
        outputs = checking.run_once(stream, desc, operands, in_place=None)
        wrong = outputs["dst"].read().astype(np.float32)
        index = np.unravel_index(np.abs(wrong).argmin(), wrong.shape)
        wrong[index] += 1 + np.abs(wrong[wrong > -6e4]).mean()
        outputs["dst"].write(wrong)
        assert checking.error(desc, operands, outputs, 1e-2) > 0.1, desc


def test_the_plot_has_each_layer_its_peer_and_its_floor():
    pytest.importorskip("matplotlib")
    from primdesc.bench import plot

    report = write_report(Path("run"), ("one", 10, 40, 0), ("$two", 20, 20, 1))
    assert main(["bench", "--merge", report, "--plot", "out.png"]) == 1
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    (panel,) = plot.draw(Report.load(Path(report))).axes
    points = {
        name: dots.get_offsets()[:, 0].tolist() for dots, name in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    assert points == {"floor": [5, 5], "cuDNN": [40, 20], "primdesc": [10, 20]}
    assert [label.get_text() for label in panel.get_yticklabels()] == ["one", "$two WRONG"]
    assert panel.get_title().endswith("2.00x cuDNN")


def test_a_plot_that_cannot_be_made_stops_the_run_before_it_starts(capsys, monkeypatch):
    assert main(["bench", CONV, "--plot", "out.bmp"]) == 2
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["bench", CONV, "--plot", "out.svg"]) == 2
    out, err = capsys.readouterr()
    assert (out, "'out.bmp'" in err, "extra `plot`" in err) == ("", True, True)


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["bench", CONV, "--dir=FWD_I,BWD_D", "--engine=cpu", "--no-peer", "--quiet"]) == 0
    assert "1/2" in capsys.readouterr().err
