"""PReLU against its definition in NumPy, and against PyTorch."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.cases.reference import executed
from primdesc.cli import main
from tests.harness import run

MD = dnn.MemoryDesc


def check_both_passes(engine, src, weights, x, w, dy):
    with np.errstate(invalid="ignore"):
        axes = tuple(axis for axis, dim in enumerate(w.shape) if dim == 1)
        y, dx = np.where(x > 0, x, x * w), np.where(x > 0, dy, dy * w)
        dw = np.where(x > 0, 0, x * dy).sum(axes, keepdims=True)
    forward = dnn.PreluForwardDesc(engine, src=src, weights=weights)
    backward = dnn.PreluBackwardDesc(
        engine, src=src, weights=weights, diff_src=src, diff_weights=weights, diff_dst=src, hint=forward
    )
    np.testing.assert_array_equal(run(forward, engine, {"src": x, "weights": w})["dst"], y)
    inputs = {
        "src": x,
        "weights": w,
        "diff_dst": dy,
        "diff_src": np.full(x.shape, 99.0),
        "diff_weights": np.full(w.shape, 99.0),
    }
    gradients = executed(backward, inputs)
    np.testing.assert_array_equal(gradients["diff_src"], dx)
    np.testing.assert_array_equal(gradients["diff_weights"], dw)


@pytest.mark.parametrize("weights_dims", [(1, 1, 1), (1, 5, 1), (3, 1, 4), (3, 5, 4)])
@pytest.mark.parametrize("tag", ["acb", "aBc4b"])
def test_any_broadcast_and_layout(engine, weights_dims, tag):
    random = np.random.default_rng(0)
    x, w, dy = (random.integers(-4, 5, dims).astype(float) for dims in ((3, 5, 4), weights_dims, (3, 5, 4)))
    check_both_passes(engine, MD(x.shape, "f16", tag), MD(w.shape, "f32", "any"), x, w, dy)


@pytest.mark.parametrize(("tag", "dims"), [("abc", (3, 5, 197)), ("acb", (7, 16, 301))])
def test_the_sum_writes_diff_src_as_it_goes(device, tag, dims):
    random = np.random.default_rng(0)
    x, w, dy = (random.integers(-4, 5, each).astype(float) for each in (dims, (1, dims[1], 1), dims))
    src, weights = MD(dims, "f16", tag), MD(w.shape, "f32")
    desc = dnn.PreluBackwardDesc(device, src=src, weights=weights, diff_src=src, diff_weights=weights, diff_dst=src)
    assert desc.query("impl_info") == "cuda:totals"
    outputs = {"diff_src": np.full(x.shape, 99.0), "diff_weights": np.full(w.shape, 99.0)}
    got = executed(desc, {"src": x, "weights": w, "diff_dst": dy, **outputs})
    np.testing.assert_array_equal(got["diff_src"], np.where(x > 0, dy, dy * w))
    np.testing.assert_array_equal(got["diff_weights"], np.where(x > 0, 0, x * dy).sum((0, 2), keepdims=True))


@pytest.mark.host
def test_special_values_stay_in_their_own_branch(engine):
    special = [np.inf, -np.inf, np.nan, 0, 2, -3]
    x, w, dy = (each.ravel() for each in np.meshgrid(special, special, special))
    check_both_passes(engine, MD(x.shape, "f32"), MD(w.shape, "f32"), x, w, dy)


def test_an_integer_src_keeps_the_fractions_of_diff_dst(engine):
    src, weights, floats = MD((3, 1), "s8"), MD((1, 1), "f32"), MD((3, 1), "f32")
    desc = dnn.PreluBackwardDesc(
        engine, src=src, weights=weights, diff_src=floats, diff_weights=weights, diff_dst=floats
    )
    values = {"src": np.array([[-1], [2], [-3]]), "weights": np.ones((1, 1)), "diff_dst": np.full((3, 1), 0.125)}
    outputs = {"diff_src": np.zeros((3, 1)), "diff_weights": np.zeros((1, 1))}
    assert executed(desc, values | outputs)["diff_weights"].item() == -0.5


def test_an_empty_batch_gives_zeros_for_diff_weights(engine):
    x = np.zeros((0, 3))
    check_both_passes(engine, MD(x.shape, "f32"), MD((1, 3), "f32"), x, np.ones((1, 3)), x)


def test_fp8_saturates(engine):
    desc = dnn.PreluForwardDesc(engine, src=MD((1,), "f8_e4m3"), weights=MD((1,), "f32"))
    assert run(desc, engine, {"src": np.array([-64.0]), "weights": np.array([64.0])})["dst"] == -448


def test_bad_weights_are_named(cpu):
    with pytest.raises(dnn.InvalidArgumentError, match=r"weights has dims \(1, 2\)"):
        dnn.PreluForwardDesc(cpu, src=MD((2, 6), "f32"), weights=MD((1, 2), "f32"))
    with pytest.raises(dnn.InvalidArgumentError, match=r"weight has shape \(2,\)"):
        F.prelu(np.ones((2, 6)), np.ones(2))


def test_prelu_and_its_gradients_equal_pytorchs(engine, torch_device):
    import torch

    random = np.random.default_rng(1)
    for trial in range(20):
        shape = random.integers(1, 6, trial % 5).tolist()
        slopes = shape[1] if len(shape) > 1 and trial % 2 else 1
        x, w, dy = (torch.tensor(random.normal(size=size), device=torch_device) for size in (shape, slopes, shape))
        ours, theirs = (function(x.requires_grad_(), w.requires_grad_()) for function in (F.prelu, torch.prelu))
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(y, (x, w), dy) for y in (ours, theirs)))


def test_bench_checks_both_passes_and_replays_their_log(small_floors, tmp_path, capsys):
    options, level = ["--engine=cpu", "--no-peer", "--check"], dnn.set_verbose(1)
    try:
        assert main(["bench", "--prelu", "2x5x3:1x5x1", "--dir=FWD_D,BWD_D", *options]) == 0
    finally:
        dnn.set_verbose(level)
    lines = [line for line in capsys.readouterr().out.splitlines() if ",prelu," in line]
    (tmp_path / "log").write_text("\n".join(lines))
    assert main(["bench", f"--log={tmp_path / 'log'}", *options]) == 0
    assert "skipped" not in capsys.readouterr().out
