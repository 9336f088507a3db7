import collections
import itertools
import json
import shlex
import time

import pytest

import primdesc as dnn
from primdesc.cases.draw import Regime, View
from primdesc.cli import main
from primdesc.ops.registry import operations
from primdesc.verify.series import all_series, case_of
from primdesc.verify.workers import WorkerFailed, Workers
from tests.verify import planting
from tests.verify.on_host import verify

COPY = '{"primitive":"reorder","dims":[3,70]}'


def rows_with_tails(kind, size, direction):
    return {"dims": (1, 4 * size.randint(50, 90) + 3), "src": View()}


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a series of three reorders, the second at an odd pointer, and gives the status and the JSON."""
    monkeypatch.setattr(operations()["reorder"], "regimes", (Regime(rows_with_tails, ("forward",), 3, 0),))

    def run(target, *arguments):
        status = verify(target, "--only=reorder", "--jobs=1", "--json", tmp_path / "report.json", *arguments)
        return status, json.loads((tmp_path / "report.json").read_text())

    return run


def test_a_failure_is_shrunk_to_a_line_that_replays_it(run, sound, tmp_path, capsys):
    faulty = planting.DROPPED_TAIL.target(tmp_path)
    status, report = run(faulty, "--impl=cuda:copy")
    line = report["failures"][0]["replay"]
    assert (status, len(report["failures"])) == (1, 2)
    assert line in capsys.readouterr().out.splitlines()
    arguments = shlex.split(line.removeprefix("primdesc verify"))
    assert arguments[-1] == '{"primitive":"reorder","dims":[1]}'
    assert (verify(faulty, *arguments), verify(sound, *arguments)) == (1, 0)


def test_a_crash_is_reported_and_every_other_plan_is_run_and_counted(run, sound, tmp_path, capsys):
    status, report = run(planting.CRASH.target(tmp_path), "--shrink=0")
    rows = {row["name"]: row for row in report["implementations"]}
    assert (status, rows["cuda:copy"]["failed"], rows["cuda:copy"]["not_run"]) == (1, 1, 2)
    assert ["ended the process" in failure["fault"] for failure in report["failures"]] == [True]

    cases = map(case_of, itertools.islice(all_series(0, ["reorder"])[0].recipes(), 3))
    plans = collections.Counter(variant for case in cases for variant in case.desc(sound.engine()).variants())
    assert {name: n for row in rows.values() for name, n in row["variants"].items()} == {**plans, "cuda:copy": 1}
    assert (rows["cuda:tiled"]["fallbacks"], rows["cuda:direct"]["executions"]) == (1, 3)
    assert f"{plans.total() - 2} executions of {report['kernels']} kernels on 3 problems" in capsys.readouterr().out


def test_more_executions_need_no_more_kernels(run, sound, capsys):
    (_, short), (status, long) = run(sound, "--impl=cuda:direct"), run(sound, "--impl=cuda:direct", "--executions=9")
    assert short["implementations"][0]["executions"] < 9 <= long["implementations"][0]["executions"]
    assert (status, long["kernels"]) == (0, short["kernels"])
    assert verify(sound, "--only=reorder", "--without", "reorder") == 2
    assert "leaves no operation" in capsys.readouterr().err


def images(kind, size, direction):
    return {"dims": (2, 3, 40), "src": View(), "dst": View(tag="acb")}


def test_a_run_that_leaves_out_an_implementation_fails(run, sound, monkeypatch, capsys):
    monkeypatch.setattr(operations()["reorder"], "regimes", (Regime(images, ("forward",), 1, 0, ("cuda:copy",)),))
    status, report = run(sound)
    assert (status, report["failures"], report["left_out"]) == (1, [], ["reorder cuda:copy"])
    out = capsys.readouterr().out
    assert "FAILED reorder cuda:copy: its kernels never ran" in out and "no mismatch" not in out
    status, report = run(sound, "--impl=cuda:tiled")
    assert (status, report["left_out"]) == (0, [])


def test_a_worker_that_hangs_is_ended():
    with Workers(1, patience_seconds=0.2) as workers, pytest.raises(WorkerFailed, match="hung"):
        workers.gather(time.sleep, 600).result()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--replay", "{"], "Invalid JSON"),
        (["--replay", '{"primitive":"softmax","dims":[2],"options":{"impl":"x"}}'], "'impl'"),
        (["--replay", '{"primitive":"lstm","dims":[2]}'], "primitive is 'lstm'"),
        (["--replay", '{"primitive":"reorder","dims":[2],"direction":"backward_data"}'], "reorder has only forward"),
        (["--replay", '{"primitive":"convolution","dims":[2]}'], "dims are (2,)"),
        (["--replay", '{"primitive":"softmax","dims":[2],"in_place":"dst"}'], "in_place is 'dst'"),
        (["--replay", '{"primitive":"reorder","dims":[1000000,1000000]}'], "expected at most"),
        (["--replay", '{"primitive":"reorder","dims":[2],"post_ops":[{"name":"sum","beta":1e999}]}'], "sum is inf"),
        (["--replay", COPY, "--impl", "cuda:halo"], "'cuda:halo', which runs none of this; expected cuda:copy"),
        (["--replay", COPY, "--only", "softmax"], "both --replay and --only"),
        (["--jobs", "0"], "--jobs is 0"),
        (["--json", "no/such/folder.json"], "no/such/folder.json"),
    ],
)
def test_bad_input_is_refused(arguments, message, sound, capsys):
    assert verify(sound, *arguments) == 2
    assert message in capsys.readouterr().err


def test_a_refused_run_leaves_no_empty_report(sound, tmp_path):
    assert verify(sound, "--replay", COPY, "--impl=cuda:halo", "--json", tmp_path / "report.json") == 2
    assert not (tmp_path / "report.json").exists()


def test_with_no_gpu_it_fails_and_says_why(capsys):
    if dnn.Engine.count("gpu"):
        pytest.skip("there is a GPU")
    assert main(["verify"]) == 1
    assert "nothing was checked" in capsys.readouterr().err


def test_a_replay_on_the_gpu(gpu, capsys):
    assert main(["verify", "--jobs=1", "--replay", COPY]) == 0
    assert "no mismatch" in capsys.readouterr().out
