"""`primdesc explain` and `primdesc bench` on a whole network."""

import json
from pathlib import Path

import numpy as np
import pytest

from primdesc.bench.networks import picture
from primdesc.bench.networks.result import EAGER, OURS, PEER, Contender, NetworkResult
from primdesc.bench.report import Report
from primdesc.cli import main
from primdesc.network.explain import Row

pytestmark = pytest.mark.usefixtures("small_floors")

SMALL = ["vae_decoder", "--shape", "2x8x6x6"]


@pytest.fixture
def small_model(monkeypatch, tmp_path):
    """A built-in name stands for a model of three layers."""
    nn = pytest.importorskip("torch").nn
    layers = nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2)
    monkeypatch.setattr("primdesc.bench.networks.models._OWN", {"vae_decoder": lambda: nn.Sequential(*layers)})
    monkeypatch.chdir(tmp_path)


def test_explain_estimates_a_model_at_any_batch_and_draws_it(small_model, tmp_path, capsys):
    assert main(["explain", *SMALL, "--mb", "3", "--plot", "slide.svg"]) == 0
    title, _, _, first, second, *_ = capsys.readouterr().out.splitlines()
    assert title.startswith("vae_decoder on 3x8x6x6 in f16")
    assert "convolution + relu" in first and "f16[3x16x4x4]" in first and " us " in first and "pooling" in second
    assert "3 operations fused into 2 partitions: an estimated" in (tmp_path / "slide.svg").read_text()


def test_bench_checks_and_times_a_model_and_its_report_shows_the_same(small_model, engine, torch_device, capsys):
    peer = [] if engine.kind == "gpu" else ["--check-only"]  # on the CPU, Inductor takes long
    assert main(["bench", *SMALL, "--engine", engine.kind, "--json", "run.json", *peer]) == 0
    measured = capsys.readouterr().out
    (result,) = Report.load(Path("run.json")).networks
    assert [row.kind for row in result.partitions] == ["convolution", "pooling"]
    assert result.contenders[OURS].time_us > 0 and result.contenders[OURS].error < 2e-3
    assert peer or (result.contenders[PEER].time_us > 0 and result.contenders[OURS].peak_bytes > 0)
    assert main(["bench", "--merge", "run.json"]) == 0
    assert capsys.readouterr().out == measured


def test_a_contender_that_fails_is_reported_and_the_rest_is_timed(small_model, monkeypatch, capsys):
    monkeypatch.setattr("primdesc.bench.networks.contest.compile_graph", lambda *_, **__: 1 / 0)
    assert main(["bench", *SMALL, "--engine=cpu", "--check-only"]) == 1
    out = capsys.readouterr().out
    assert "FAILED ZeroDivisionError" in out and "as a whole" in out


def test_an_onnx_file_is_explained_and_timed(tmp_path, capsys):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("primdesc.onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> tiny (float[N, 4, H, 5] x) => (float[N, 2, H, 5] y) '
        "{ c = Conv(x, w) y = Relu(c) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2, 4, 1, 1), np.float32), "w"))
    onnx.save(model, path := str(tmp_path / "tiny.onnx"))
    assert main(["explain", path]) == 2
    assert "--shape x=DIMS" in capsys.readouterr().err
    assert main(["explain", path, "--shape", "x=1x4x3x5", "--mb", "7"]) == 0
    assert "[7x2x3x5]" in capsys.readouterr().out
    assert main(["bench", path, "--shape", "1x4x3x5", "--engine=cpu"]) == 0
    assert "convolution + relu" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("explain nChw8c", "DIMS is missing"),
        ("explain nchw 1x2x3x4 --mb 2", "this is a layout"),
        ("explain unet3d --mb many", "--mb is 'many'"),
        ("explain unet3d --dtype s8", "the type is 's8'"),
        ("explain unet3d --engine cpu --plot a.png", "no estimates"),
        ("explain vae_decoder --shape 2x8", "a batch of images"),
        ("bench vae_decoder --shape 2x3x6x6 --engine cpu", "cannot take an input of 2x3x6x6"),
        ("bench unet3d --dir BWD_D", "--dir does not apply"),
        ("bench unet3d softmax", "'softmax' is given beside a network"),
        ("bench softmax --shape 2x3", "for a network"),
    ],
)
def test_bad_input_is_named(small_model, capsys, arguments, message):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("error", "status"), [(2e-3, 0), (2e-2, 1), (float("nan"), 1)])
def test_an_error_far_above_eagers_fails_the_run(tmp_path, capsys, error, status):
    result = NetworkResult(contenders={OURS: Contender(error=error), EAGER: Contender(error=1e-3)})
    Report(system={}, rates=[], results=[], networks=[result]).save(tmp_path / "run.json")
    assert main(["bench", "--merge", str(tmp_path / "run.json")]) == status
    assert ("WRONG" in capsys.readouterr().out) == status


def test_a_report_from_before_networks_opens(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({"format": 2, "system": {}, "rates": [], "results": []}))
    assert Report.load(tmp_path / "old.json").networks == []


def test_the_picture_has_measured_times_and_gathers_the_rarest_kinds():
    rows = [Row(f"kind {n}", "op", "", "f16[1]", "", estimate_us=1, time_us=n, floor_us=1) for n in range(1, 13)]
    contenders = {OURS: Contender(time_us=70), PEER: Contender(time_us=105)}
    figure = picture.draw([NetworkResult(time_us=70, partitions=rows, contenders=contenders)], "a card")
    timeline, _, _, kinds, whole = figure.axes
    assert [bar.get_width() for bar in timeline.patches] == list(range(1, 13))
    assert "other (5)" in [text.get_text() for text in kinds.texts]
    assert any(text.get_text().endswith("1.50x") for text in whole.texts)
