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
