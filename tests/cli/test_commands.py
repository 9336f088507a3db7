"""The `primdesc` command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import primdesc as dnn
from primdesc.bench import Settings
from primdesc.bench.floor import Rates
from primdesc.bench.report import Report, Result
from primdesc.cli import main

PROBLEM = 'mb2ic16ih9oc24kh3ph1n"small"*3'


def write_report(path, *results, card="H100", **changes):
    """A report of (name, our time, the peer's, error) tuples."""
    rows = [
        Result(
            source="list",
            kind="convolution",
            name=name,
            problem="p",
            count=2,
            settings=Settings(),
            implementation="cuda:wgmma",
            time_us=ours,
            floor_us=5,
            peer_us=theirs,
            error=error,
            peer="cuDNN",
            repeatable=True,
            nbytes=1000,
            scratchpad_bytes=0,
        )
        for name, ours, theirs, error in results
    ]
    rows = [row.model_copy(update=changes) for row in rows]
    Report(system={"name": card}, rates=[Rates(3e12, 7e14)], results=rows).save(path)
    return str(path)


def test_info_runs_as_a_module_and_names_every_engine():
    command = [sys.executable, "-m", "primdesc", "info"]
    out = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout
    assert f"primdesc {dnn.__version__}" in out
    assert dnn.Engine("cpu").info["name"] in out
    assert str(dnn.kernel_cache_info().directory) in out
    assert (dnn.Engine("gpu").info["name"] if dnn.Engine.count("gpu") else "not usable") in out


def test_bench_filters_resizes_and_writes_json(engine, tmp_path, capsys):
    (tmp_path / "list").write_text(f"{PROBLEM}\nic4oc4iw9kw1nother\n")
    options = ["--engine", engine.kind, "--match", "small|res2_reduce_first", "--mb", "1", "--dt", "f16", "--no-peer"]
    assert main(["bench", "resnet50", f"--batch={tmp_path / 'list'}", f"--json={tmp_path / 'out'}", *options]) == 0
    report = json.loads((tmp_path / "out").read_text())
    assert (report["system"]["name"], report["system"]["primdesc"]) == (engine.info["name"], dnn.__version__)
    assert [(row["name"], row["count"], row["peer_us"]) for row in report["results"]] == [
        ("res2_reduce_first", 1, None),
        ("small", 3, None),
    ]
    assert report["results"][1]["problem"].startswith("mb1_ic16oc24")
    assert report["results"][1]["implementation"] in capsys.readouterr().out


def test_bench_checks_against_the_peer(engine, tmp_path):
    torch = pytest.importorskip("torch")
    if engine.kind == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    assert main(["bench", PROBLEM, "--fused", "--engine", engine.kind, "--json", str(tmp_path / "out")]) == 0
    report = Report.load(tmp_path / "out")
    assert report.system["PyTorch"] == torch.__version__
    assert report.results[0].peer_us > 0
    assert report.results[0].error < 2e-3


@pytest.mark.usefixtures("small_floors")
def test_the_peer_expects_a_wide_integer_to_saturate():
    pytest.importorskip("torch")
    assert main(["bench", "--pool", "ic8iw8kw1", "--dir=BWD_D", "--dt=u16:f32:f16", "--engine=cpu"]) == 0


@pytest.mark.usefixtures("small_floors")
def test_a_backward_softmax_may_leave_the_layout_of_diff_src_open(capsys):
    problem = ["--softmax", "2x5", "--dir=BWD_D", "--stag=any", "--dtag=ba"]
    assert main(["bench", *problem, "--engine=cpu", "--no-peer", "--check"]) == 0
    assert "1 checked and right" in capsys.readouterr().out


def test_bench_runs_without_pytorch_and_says_so(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "primdesc.bench.peer", raising=False)
    assert main(["bench", PROBLEM, "--engine", "cpu"]) == 0
    assert "results are not checked" in caplog.text


def test_values_between_commas_multiply_with_a_summary_each(tmp_path, capsys):
    (tmp_path / "list").write_text(f"{PROBLEM} g2ic4oc4iw9kw1ngrouped ic3oc4iw9kw1nstem\n--reorder --dtag=ba 4x5")
    values = [
        "--dt=f16,u8:s8:u8",
        "--dir=FWD_I,BWD_W",
        "--mb=1,3",
        "--impl=default,cuda:wgmma",
        "--dense",
        "--skip=stem",
    ]
    options = ["--engine=cpu", "--no-peer", "--quiet", f"--json={tmp_path / 'out'}"]
    assert main(["bench", str(tmp_path / "list"), *values, *options]) == 0
    results = Report.load(tmp_path / "out").results
    assert [(r.name, r.settings.dtype, r.settings.direction, r.peer) for r in results if r.source.endswith(" 3")] == [
        ("small", "f16", "FWD_I", None),
        ("small", "f16", "BWD_W", None),
        ("small", "u8:s8:u8", "FWD_I", "our f16"),
        ("3x5 abx to ba", "f16", "FWD_I", None),  # once, as a reorder has no direction
        ("3x5 abx to ba", "u8:s8:u8", "FWD_I", None),
    ]
    out = capsys.readouterr().out
    assert (len(results), out.count("Summary of"), out.count("Skipped, as refused")) == (10, 24, 14)
    assert "ours us" not in out


def test_results_that_vary_fail_the_run_and_a_large_scratchpad_is_named(tmp_path, capsys):
    report = write_report(tmp_path / "a", ("one", 1, 1, 0), repeatable=False, scratchpad_bytes=70_000_000)
    assert main(["bench", "--merge", report]) == 1
    out = capsys.readouterr().out
    assert "VARY between runs: one" in out
    assert "70.0 MB; above both 64 MiB and the problem's own bytes: one" in out


def test_a_problem_that_fails_does_not_stop_the_others(tmp_path, capsys):
    too_large = "mb99999999999ic64ih99oc1kh1nhuge"
    assert main(["bench", too_large, PROBLEM, "--engine=cpu", "--no-peer", f"--json={tmp_path / 'out'}"]) == 1
    assert f"FAILED {too_large}" in capsys.readouterr().out
    report = Report.load(tmp_path / "out")
    assert ([result.name for result in report.results], len(report.failures)) == (["small"], 1)

    (result,) = report.results
    rerun = result.model_copy(update={"source": too_large, "name": "huge"})
    Report(system=report.system, rates=report.rates, results=[rerun]).save(tmp_path / "again")
    assert main(["bench", "--merge", str(tmp_path / "out"), str(tmp_path / "again")]) == 0
    assert main(["bench", "--merge", str(tmp_path / "again"), str(tmp_path / "out")]) == 1


def test_merge_keeps_the_later_result_and_summarises(tmp_path, capsys):
    first = write_report(tmp_path / "a", ("one", 99, 1, 0), ("two", 10, 40, 1e-3))
    second = write_report(tmp_path / "b", ("one", 40, 10, 1e-3), ("three", 20, 160, 1e-3))
    assert main(["bench", "--merge", first, second, "--json", str(tmp_path / "c")]) == 0
    assert [result.time_us for result in Report.load(tmp_path / "c").results] == [40, 10, 20]
    out = capsys.readouterr().out
    assert "floor's speed: geometric mean 0.250 of 3" in out
    assert "over cuDNN: geometric mean 2.000x of 3; worst 0.25x, one" in out
    assert "ours 140 us, cuDNN 420 us" in out


def test_merge_keeps_each_line_of_a_list_that_repeats_a_problem(tmp_path):
    first = write_report(tmp_path / "a", ("one", 1, 1, 0), ("one", 2, 1, 0))
    second = write_report(tmp_path / "b", ("one", 3, 1, 0), ("one", 4, 1, 0))
    assert main(["bench", "--merge", first, second, "--json", first]) == 0
    assert [result.time_us for result in Report.load(Path(first)).results] == [3, 4]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("buffering", [[], ["-u"]])
def test_output_to_a_full_disk_gets_one_line_and_status_1(buffering, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, *buffering, "-m", "primdesc", "explain", "ab", "2x3"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=full, stderr=subprocess.PIPE, check=False)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, b"No space left" in line) == (1, True)


def test_a_full_disk_leaves_the_report_that_was_merged_into(tmp_path, monkeypatch, capsys):
    def fail(_):
        raise OSError(28, "No space left")

    first, second = write_report(tmp_path / "a", ("one", 1, 1, 0)), write_report(tmp_path / "b", ("two", 1, 1, 0))
    before = Path(first).read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    assert main(["bench", "--merge", first, second, "--json", first]) == 1
    assert "No space left" in capsys.readouterr().err
    assert Path(first).read_bytes() == before


@pytest.mark.parametrize("error", [0.02, float("nan"), float("inf")])
def test_a_wrong_result_fails_the_run(tmp_path, capsys, error):
    assert main(["bench", "--merge", write_report(tmp_path / "a", ("good", 1, 1, 0), ("bad", 1, 1, error))]) == 1
    assert "WRONG results: bad\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no problems are given"),
        (["resnet5"], "'resnet5' is not a file"),
        (["--batch", "missing.txt"], "missing.txt: No such file"),
        (["ic4oc4ih5"], "kh is missing"),
        ([PROBLEM, "--match", "("], "expected a regular expression"),
        ([PROBLEM, "--match", "large"], "matches none"),
        ([PROBLEM, "--mb", "-1"], "--mb is -1"),
        ([PROBLEM, "--skip", "small"], "matches none"),
        ([PROBLEM, "--mb", "1,,2"], "--mb is 1,,2"),
        ([PROBLEM, "--dir", "FWD_I,BWD"], "direction is 'BWD'"),
        (["reorder", "--dir=banana"], "direction is 'BANANA'"),
        ([PROBLEM, "--dt", "int8"], "dtype is 'int8'"),
        ([PROBLEM, "--dt", "u8:s8:u8:u8"], "expected one type, src:dst or"),
        ([PROBLEM, "--dt", "s8", "--dir", "BWD_W"], "timed only forward"),
        ([PROBLEM, "--attr-fpmath", "fast"], "--attr-fpmath is 'fast'"),
        ([PROBLEM, "--tag", "nchw"], "--tag applies to none of the problems; they take --stag, --wtag, --dtag"),
        (["--pool", "ic4ih5kh3", "--stag", "nhwc"], "--stag applies to none of the problems; they take --tag"),
        (["--inplace", "softmax", PROBLEM], "--inplace is 'softmax'"),
        ([PROBLEM, "--tune", "--impl", "cpu:numpy"], "takes no --impl"),
        (["8x8"], "need --softmax or --reorder"),
        (["--softmax", "8x8", "--dir", "BWD_W"], "which softmax does not have"),
        ([PROBLEM, "--stag", "nwc"], "nwc"),
        ([PROBLEM, "--impl", "nothing"], "impl is 'nothing'"),
        ([PROBLEM, "--no-peer", "--json", "missing/out.json"], "out.json: No such file"),
        (["--merge", "h100", "h200"], "h200: name is 'H200'; expected 'H100'"),
        (["--merge", "truncated"], "truncated: not a report"),
        (["resnet50", "--merge", "h100"], "takes no problems"),
        (["--merge", "h100", "--match", "res5"], "takes no selection"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_report(Path("h100"))
    write_report(Path("h200"), card="H200")
    Path("truncated").write_text('{"format": 1, "sys')
    assert main(["bench", *arguments, "--engine", "cpu"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
