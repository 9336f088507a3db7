"""`primdesc run`."""

import numpy as np
import onnx
import pytest

from primdesc.cli import main
from tests.onnx.models import model

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.array(2, np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "(float[n, 3] a, float b) => (float[n, 3] y, bool[n, 3] z) { y = Sub(a, b) z = Less(a, b) }"
    onnx.save(model(text), "m.onnx")
    np.save("first.npy", np.asfortranarray(A).astype(">f4"))
    np.save("second.npy", B)
    np.savez("both.npz", b=B, a=A)


@pytest.mark.parametrize("inputs", ["first.npy second.npy", "b=second.npy first.npy", "both.npz"])
def test_inputs_go_by_order_or_by_name(inputs, capsys):
    assert main(["run", "m.onnx", *inputs.split(), "-o", "out.npz", "--engine=cpu"]) == 0
    with np.load("out.npz") as results:
        np.testing.assert_array_equal(results["y"], A - B, strict=True)
        np.testing.assert_array_equal(results["z"], A < B, strict=True)
    assert capsys.readouterr().out.split() == ["'y'", "2x3", "float32", "'z'", "2x3", "bool"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.onnx first.npy", "expected a dict with ['a', 'b']"),
        ("m.onnx both.npz first.npy", "there are 3 arrays"),
        ("m.onnx both.npz a=first.npy", "'a' is given twice"),
        ("m.onnx second.npy first.npy", "'a' has shape ()"),
        ("m.onnx missing.npy", "missing.npy: No such file"),
        ("first.npy both.npz", "no ONNX model"),
        ("m.onnx both.npz -o out.npy", "a .npy holds one"),
    ],
)
def test_bad_input_is_named(arguments, message, capsys):
    assert main(["run", *arguments.split(), "--engine=cpu"]) == 2
    assert message in capsys.readouterr().err
