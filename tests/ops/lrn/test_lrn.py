"""Local response normalization on every engine, against NumPy and PyTorch."""

import random

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.bench.report import Report
from primdesc.cli import main
from tests import harness
from tests.common import f32, invalid
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine

NUMBERS = {"alpha": 0.5, "beta": 0.6, "k": 2}
# local_size, extra_tap, and how far the window then reaches to each side.
WINDOWS = [(3, "after", 1, 1), (4, "none", 1, 1), (4, "before", 2, 1), (2, "after", 0, 1), (21, "none", 10, 10)]


def expected(x, gradient, axes, size, before, after):
    """Return dst and diff_src, from the whole Jacobian."""
    index = np.indices(x.shape).reshape(x.ndim, -1)
    holds = np.ones((x.size, x.size), bool)
    for axis, distance in enumerate(index[:, None, :] - index[:, :, None]):
        holds &= (-before <= distance) & (distance <= after) if axis in axes else distance == 0
    flat, weights, beta = x.ravel(), holds * NUMBERS["alpha"] / size ** len(axes), NUMBERS["beta"]
    base = NUMBERS["k"] + weights @ flat**2
    jacobian = np.diag(base**-beta) - 2 * beta * np.outer(flat * base ** (-beta - 1), flat) * weights
    return (flat * base**-beta).reshape(x.shape), (gradient.ravel() @ jacobian).reshape(x.shape)


@pytest.mark.host
@pytest.mark.parametrize(
    ("algorithm", "axes", "dtype", "tags"),
    [("across_channels", [1], "f16", ("nChw4c", "nhwc")), ("within_channel", [2, 3], "f64", ("nhwc", "nChw4c"))],
)
def test_both_passes_over_each_window(engine, algorithm, axes, dtype, tags, monkeypatch):
    monkeypatch.setattr("primdesc.cpu.chunks.BUDGET", 32 * 48)  # so that windows cross the CPU's chunks
    x, gradient = np.random.default_rng(0).integers(-4, 5, (2, 2, 7, 5, 4)).astype(float)
    src, dst = dnn.MemoryDesc(x.shape, dtype, tags[0]), f32(*x.shape, tag=tags[1])
    for size, extra_tap, before, after in WINDOWS:
        window = {"algorithm": algorithm, "local_size": size, "extra_tap": extra_tap}
        forward = dnn.LrnForwardDesc(engine, src=src, dst=dst, **window, **NUMBERS)
        backward = dnn.LrnBackwardDesc(engine, src=src, diff_dst=dst, diff_src=f32(*x.shape, tag="any"), hint=forward)
        assert backward.diff_src_desc.matches(tags[0])
        got = harness.run(forward, engine, {"src": x}) | harness.run(backward, engine, {"src": x, "diff_dst": gradient})
        want = expected(x, gradient, axes, size, before, after)
        np.testing.assert_allclose([got["dst"], got["diff_src"]], want, rtol=1e-5, atol=2e-6)


def test_nan_stays_in_its_windows_and_an_empty_tensor_runs(engine):
    x = np.array([[1, np.nan, 1, 1, 1]])
    dst = harness.run(dnn.LrnForwardDesc(engine, src=f32(1, 5), local_size=3), engine, {"src": x})["dst"]
    assert np.isnan(dst).tolist() == [[True, True, True, False, False]]
    empty = dnn.LrnBackwardDesc(engine, src=f32(0, 5), diff_src=f32(0, 5), diff_dst=f32(0, 5))
    assert harness.run(empty, engine, {"src": x[:0], "diff_dst": x[:0]})["diff_src"].shape == (0, 5)


def test_random_problems_and_their_gradients_match_pytorch(torch_device):
    import torch

    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(12):
        shape = [draw.randint(1, 6) for _ in range(draw.randint(3, 6))]
        x = torch.randn(shape, dtype=torch.float64, device=torch_device, requires_grad=True)
        arguments = draw.randint(1, 6), draw.random(), draw.uniform(0.5, 2), draw.uniform(1, 2)
        got, want = F.local_response_norm(x, *arguments), torch.nn.functional.local_response_norm(x, *arguments)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in (got, want)))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"src": f32(4)}, "(4,)"),
        ({"dst": f32(2, 4)}, "(2, 4)"),
        ({"local_size": 0}, "local_size is 0"),
        ({"k": np.inf}, "k is inf"),
        ({"extra_tap": "left"}, "'left'"),
        ({"algorithm": "max"}, "'max'"),
    ],
)
def test_a_malformed_problem_is_named(cpu, keywords, words):
    with invalid(words):
        dnn.LrnForwardDesc(cpu, **{"src": f32(2, 3), **keywords})


def test_the_kernel_compiles():
    x = dnn.MemoryDesc((8, 96, 55, 55), "f16", "nChw16c")
    keywords = {"src": x, "diff_src": x, "diff_dst": x, "algorithm": "within_channel"}
    assert_compiles_cleanly(dnn.LrnBackwardDesc(planning_engine(H200), **keywords))


def test_a_log_is_replayed(cpu, capsys, tmp_path, small_floors):
    x, level = f32(2, 5, 3, 4, tag="nhwc"), dnn.set_verbose(1)
    desc = dnn.LrnBackwardDesc(cpu, src=x, diff_src=x, diff_dst=x, local_size=4, alpha=1e-5, extra_tap="after")
    harness.run(desc, cpu, {"src": 1.0, "diff_dst": 1.0})
    dnn.set_verbose(level)
    log, out = tmp_path / "log", tmp_path / "out"
    log.write_text(capsys.readouterr().out)
    assert main(["bench", f"--log={log}", "--engine=cpu", "--no-peer", "--check", f"--json={out}"]) == 0
    (result,) = Report.load(out).results
    assert result.problem == "--lrn --alg=ACROSS --tag=acdb --extra-tap=after mb2ic5ih3iw4ls4alpha1e-05beta0.75k1.0"
