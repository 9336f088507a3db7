"""The benchmark's drivers, and the replay of their logs."""

from pathlib import Path

import pytest

import primdesc as dnn
from primdesc.bench.report import Report
from primdesc.cli import main
from tests.common import execute, f32

pytestmark = pytest.mark.usefixtures("small_floors")


def bench(folder, *arguments):
    assert main(["bench", *arguments, "--engine=cpu", "--check-only", f"--json={folder}/out"]) == 0
    return Report.load(Path(folder, "out")).results


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ("--eltwise 3x5x4 --alg=gelu_erf,sqrt_dst --dir=FWD_D,BWD_D --inplace=true", 4),
        ("--binary 3x5x4:1x5 --alg=ge,select --stag=axb:abx", 2),
        ("--sum 3x5x4 --scales=1:0.5:2", 1),
    ],
)
def test_results_are_checked(tmp_path, arguments, count):
    pytest.importorskip("torch")
    assert len(bench(tmp_path, *arguments.split())) == count


def test_a_log_is_replayed(tmp_path, cpu, capsys):
    x, level = f32(2, 3, tag="ba"), dnn.set_verbose(1)
    for desc in (
        dnn.EltwiseBackwardDesc(cpu, diff_src=x, diff_dst=x, dst=x, algorithm="elu_use_dst_for_bwd", alpha=2),
        dnn.BinaryDesc(cpu, src_0=f32(1, 3), src_1=x, algorithm="sub"),
        dnn.SumDesc(cpu, srcs=[x, f32(2, 3), x], scales=[1, -2, 0.5]),
    ):
        execute(desc, cpu, **{name: dnn.Memory(tensor, cpu) for name, tensor in desc.arguments.items()})
    dnn.set_verbose(level)
    (tmp_path / "log").write_text(capsys.readouterr().out)
    assert [result.problem for result in bench(tmp_path, f"--log={tmp_path}/log")] == [
        "--eltwise --alg=elu_dst --alpha=2.0 --beta=0.0 --tag=ba --dtag=ba 2x3",
        "--binary --alg=sub --stag=ab:ba --dtag=ba 1x3:2x3",
        "--sum --scales=1.0:-2.0:0.5 --stag=ba:ab:ba --dtag=ba 2x3",
    ]


def test_onednns_lines_are_replayed(tmp_path):
    start, x = "onednn_verbose,v1,primitive,exec,cpu", "src:f32::blocked:ab::f0"
    dst = "dst:f32::blocked:ba::f0"
    (tmp_path / "log").write_text(
        f"{start},binary,jit:uni,undef,{x} {x} {dst},attr-scales:src0:0:f32+src1:0:f32,alg:binary_mul,2x3:1x3,0.1\n"
        f"{start},sum,simple:any,undef,{x} {x} {x} {dst},,,2x3,0.1\n"
        f"{start},sum,simple:any,undef,{x} {dst},,,2x3,0.1\n"
    )
    assert [result.problem for result in bench(tmp_path, f"--log={tmp_path}/log")] == [
        "--binary --alg=mul --stag=ab:ab --dtag=ba 2x3:1x3",
        "--sum --scales=1:1:1 --stag=ab:ab:ab --dtag=ba 2x3",
        "--sum --scales=1 --stag=ab --dtag=ba 2x3",
    ]


def test_bwd_dw_is_the_backward_pass_where_there_is_only_one(tmp_path):
    (tmp_path / "list").write_text("--prelu --dir=BWD_DW 2x3:1x3\n--conv --dir=BWD_DW ic2ih3oc2kh1\n")
    assert [result.settings.direction for result in bench(tmp_path, f"--batch={tmp_path}/list")] == ["BWD_D"]
