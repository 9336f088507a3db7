"""Pad and gather against NumPy and PyTorch."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.cli import main
from tests.harness import run

MD = dnn.MemoryDesc
MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


@pytest.mark.host
@pytest.mark.parametrize("mode", MODES)
def test_crops_and_borders_wider_than_their_axis(engine, mode):
    x, value = np.arange(1.0, 16).reshape(1, 3, 5), -7 * (mode == "constant")
    expected = np.pad(x, [(2, 1), (7, 8), (0, 6)], MODES[mode], **({"constant_values": value} if value else {}))
    src = MD(x.shape, "f16", "aBc4b")
    desc = dnn.PadDesc(engine, src=src, padding=[(2, 1), (7, 8), (-2, 6)], mode=mode, value=value)
    np.testing.assert_array_equal(run(desc, engine, {"src": x})["dst"], expected[..., 2:])


@pytest.mark.host
@pytest.mark.parametrize("length", [5, 0])
def test_an_index_out_of_range_gives_zeros(engine, length):
    x = np.arange(1.0, 1 + 6 * length).reshape(2, length, 3)
    indices = np.array([[0, 4, -1, -5], [5, -6, 2**32 + 1, -(2**63)]])
    expected = np.zeros((2, 2, 4, 3))
    if length:
        expected[:, 0] = x[:, [0, 4, 4, 0]]
    src, dst = MD(x.shape, "f16", "cab"), MD(expected.shape, "f32", "abCd3c")
    desc = dnn.GatherDesc(engine, src=src, indices=MD(indices.shape, "s64", "ba"), dst=dst, axis=1)
    np.testing.assert_array_equal(run(desc, engine, {"src": x, "indices": indices})["dst"], expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
def test_a_pad_is_a_map_for_each_box(device, mode, tag):
    x, value = np.arange(2 * 16 * 3 * 20.0).reshape(2, 16, 3, 20), -7 * (mode == "constant")
    padding = [(0, 0), (0, 0), (2, 1), (3, 2)]
    expected = np.pad(x, padding, MODES[mode], **({"constant_values": value} if value else {}))
    desc = dnn.PadDesc(device, src=MD(x.shape, "f16", tag), padding=padding, mode=mode, value=value, impl="cuda:map")
    for misalign in 0, 1:
        np.testing.assert_array_equal(run(desc, device, {"src": x}, misalign=misalign)["dst"], expected)


@pytest.mark.parametrize("misalign", [0, 1])
def test_a_map_looks_up_rows_in_vectors(device, misalign):
    table, indices = np.arange(1.0, 1 + 7 * 72).reshape(7, 72), np.random.default_rng(0).integers(-9, 9, (3, 83))
    expected = np.where(((indices >= -7) & (indices < 7))[..., None], table[indices % 7], 0)
    desc = dnn.GatherDesc(device, src=MD(table.shape, "f16"), indices=MD(indices.shape, "s64"), impl="cuda:map")
    assert desc.resolved.choice.plan.launches[0].config["width"] == 8
    got = run(desc, device, {"src": table, "indices": indices}, misalign=misalign)["dst"]
    np.testing.assert_array_equal(got, expected)


def test_values_keep_their_bits():
    large = 2**62 + 1
    assert F.pad(np.array([large]), (1, 0), value=large + 2).tolist() == [large + 2, large]
    assert F.embedding(np.array(1), np.array([[0], [large]])).tolist() == [large]
    np.testing.assert_array_equal(F.pad(np.ones(0), (1, 1), value=np.nan), [np.nan, np.nan])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"padding": None}, "padding is None"),
        ({"padding": [(1, 1, 1)]}, "expected a pair"),
        ({"padding": [(-4, 2)]}, r"padding has \(-4, 2\)"),
        ({"mode": "edge"}, "mode is 'edge'"),
        ({"value": 256}, "value is 256"),
        ({"value": 0.5}, "value is 0.5"),
        ({"value": 1, "mode": "reflect"}, "value is 1"),
        ({"src": MD((0,), "u8"), "mode": "circular"}, r"src has dims \(0,\)"),
    ],
)
def test_a_bad_pad_is_named(cpu, keywords, message):
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        dnn.PadDesc(cpu, **{"src": MD((3,), "u8"), "padding": [(1, 1)], **keywords})


def test_embedding_refuses_float_indices_and_max_norm():
    with pytest.raises(dnn.InvalidArgumentError, match="indices holds f64"):
        F.embedding(np.ones(2), np.ones((2, 2)))
    with pytest.raises(dnn.UnimplementedError, match="max_norm is 1"):
        F.embedding(np.ones(2, int), np.ones((2, 2)), max_norm=1)


def test_the_functions_and_their_gradients_equal_pytorchs(engine, torch_device):
    import torch

    def compare(name, x, *arguments):
        ours, theirs = (getattr(module, name)(*arguments) for module in (F, torch.nn.functional))
        assert torch.equal(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, theirs.detach()) for y in (ours, theirs)))

    random = np.random.default_rng(3)
    for trial in range(24):
        axes, mode = trial % 3 + 1, ("constant", "reflect", "replicate", "circular")[trial % 4]
        x = torch.tensor(random.normal(size=random.integers(4, 7, axes + 2)), device=torch_device, requires_grad=True)
        compare("pad", x, x, random.integers(-1, 4, 2 * axes).tolist(), mode, 1.5 if mode == "constant" else None)
        table = torch.tensor(random.normal(size=(6, 3)), device=torch_device, requires_grad=True)
        indices = torch.tensor(random.integers(6, size=random.integers(1, 5, trial % 3)), device=torch_device)
        compare("embedding", table, indices, table, (None, 2, -1, None)[trial % 4])


@pytest.mark.parametrize("problem", ["--pad --alg=reflect --pads=1x-1x2x3 2x5x3", "--gather --axis=1 2x70x3:4x5"])
def test_bench_checks_results_and_replays_their_log(small_floors, tmp_path, capsys, problem):
    options, level = ["--engine=cpu", "--no-peer", "--check"], dnn.set_verbose(1)
    try:
        assert main(["bench", *problem.split(), *options]) == 0
    finally:
        dnn.set_verbose(level)
    lines = [line for line in capsys.readouterr().out.splitlines() if f",{problem.split()[0][2:]}," in line]
    (tmp_path / "log").write_text("\n".join(lines))
    assert main(["bench", f"--log={tmp_path / 'log'}", *options]) == 0
    assert "skipped" not in capsys.readouterr().out
