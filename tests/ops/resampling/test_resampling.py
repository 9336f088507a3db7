"""Resampling against a matrix for each axis, made in exact fractions, and against PyTorch."""

import math
from fractions import Fraction
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional as F
from primdesc.bench.report import Report
from primdesc.cli import main
from tests.harness import assert_rounds_to, run

MD, HALF = dnn.MemoryDesc, Fraction(1, 2)
POSITIONS = {
    "onednn": lambda at, i, o: (at + HALF) * i / o - HALF,
    "pytorch_half_pixel": lambda at, i, o: (at + HALF) * i / o - HALF if o > 1 else 0,
    "align_corners": lambda at, i, o: Fraction(at * (i - 1), max(o - 1, 1)),
    "asymmetric": lambda at, i, o: Fraction(at * i, o),
}
NEAREST = {
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def matrix(i, o, algorithm, coordinates, rounding):
    positions = [min(max(POSITIONS[coordinates](at, i, o), 0), i - 1) for at in range(o)]
    centres = [float(NEAREST[rounding](x) if algorithm == "nearest" else x) for x in positions]
    return np.maximum(1 - np.abs(np.subtract.outer(centres, np.arange(i))), 0)


@pytest.mark.host
@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
def test_each_rule_in_both_directions_and_in_small_chunks(engine, algorithm, monkeypatch):
    monkeypatch.setattr("primdesc.cpu.chunks.BUDGET", 32 * 100)
    random = np.random.default_rng(0)
    for coordinates, rounding in zip([*POSITIONS] * 2, sorted([*NEAREST] * 2), strict=True):
        rule = {"algorithm": algorithm, "coordinates": coordinates, "rounding": rounding}
        old, new = random.integers(1, 9, (2, 3)).tolist()
        src, dst = MD((1, 3, *old), "f32", "aBcde4b"), MD((1, 3, *new), "f32", "aBcde4b")
        x, g = random.integers(-9, 9, src.dims), random.integers(-9, 9, dst.dims)
        matrices = [matrix(i, o, **rule) for i, o in zip(old, new, strict=True)]
        forward = dnn.ResamplingForwardDesc(engine, src=src, dst=dst, **rule)
        backward = dnn.ResamplingBackwardDesc(engine, diff_src=src, diff_dst=dst, hint=forward)
        want = np.einsum("ncdhw,Dd,Hh,Ww->ncDHW", x, *matrices, optimize=True)
        assert_rounds_to(run(forward, engine, {"src": x})["dst"], want, "f32", atol=1e-5)
        want = np.einsum("ncDHW,Dd,Hh,Ww->ncdhw", g, *matrices, optimize=True)
        assert_rounds_to(run(backward, engine, {"diff_dst": g})["diff_src"], want, "f32", atol=1e-4)


@pytest.mark.host
@pytest.mark.parametrize(
    ("src", "rule", "want"),
    [
        ([0, 6, 12], {"factors": 1.5}, [0, 3.75, 8.25, 12]),
        ([0, 6, 12], {"factors": 1.5, "coordinates": "half_pixel"}, [0, 3, 7, 11]),
        ([0, 6, 12], {"factors": 1.5, "coordinates": "align_corners"}, [0, 4, 8, 12]),
        ([0, 7, 14], {"factors": 1.5, "coordinates": "align_scaled_corners"}, [0, 4, 8, 12]),
        ([0, 6, 12], {"factors": 1.5, "coordinates": "half_pixel_symmetric"}, [0, 4, 8, 12]),
        ([0, 6, 12], {"factors": 1.5, "filter": "area"}, [0, 3, 9, 12]),
        ([1, np.inf, 2, np.nan], {"factors": 1}, [1, np.inf, 2, np.nan]),
    ],
)
def test_known_answers_with_post_ops(engine, src, rule, want):
    attr = dnn.Attr(post_ops=[dnn.Sum(2), dnn.Binary("add", MD((1, 1, 4), "f32"))])
    desc = dnn.ResamplingForwardDesc(engine, src=MD((1, 1, len(src)), "f16"), algorithm="linear", attr=attr, **rule)
    got = run(desc, engine, {"src": src, "dst": 3, "post_op_1": np.arange(4)})["dst"]
    np.testing.assert_array_equal(got[0, 0], np.add(want, 6) + np.arange(4))


@pytest.mark.host
def test_the_gradient_of_an_empty_dst_is_zero(engine):
    diff_src, diff_dst = MD((1, 3, 2, 2, 2), "f32", "aBcde4b"), MD((1, 3, 2, 0, 2), "f32", "aBcde4b")
    desc = dnn.ResamplingBackwardDesc(engine, diff_src=diff_src, diff_dst=diff_dst)
    assert not run(desc, engine, {"diff_dst": 0})["diff_src"].any()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "both omitted"),
        ({"factors": (2, 2, 2)}, r"factors is \(2, 2, 2\)"),
        ({"factors": 0}, "factors is 0"),
        ({"factors": 2, "coordinates": "corner"}, "coordinates is 'corner'"),
        ({"factors": 2, "filter": "cubic"}, "expected neither with resampling_nearest"),
        ({"factors": 2, "cubic_coefficient": math.inf}, "cubic_coefficient is inf"),
        ({"dst": MD((2, 4, 8, 8), "f32")}, r"dst has dims \(2, 4, 8, 8\)"),
        ({"dst": MD((2, 3, 8, 8), "f32"), "factors": 3, "coordinates": "asymmetric"}, "from factors"),
        ({"src": MD((2, 3, 0), "f32"), "dst": MD((2, 3, 1), "f32")}, "expected it to be empty"),
        ({"src": MD((2, 3), "f32"), "factors": 2}, r"src has dims \(2, 3\)"),
    ],
)
def test_a_malformed_problem_names_its_value(cpu, keywords, message):
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        dnn.ResamplingForwardDesc(cpu, **{"src": MD((2, 3, 4, 4), "f32"), **keywords})


def test_interpolate_keeps_s64_bits_and_refuses_what_it_lacks():
    x = np.array([[[2**62 + 1, -3]]])
    np.testing.assert_array_equal(F.interpolate(x, scale_factor=2), x.repeat(2, -1))
    with pytest.raises(dnn.UnimplementedError, match="antialias and align_corners"):
        F.interpolate(x[None], 3, mode="bilinear", align_corners=True, antialias=True)
    with pytest.raises(dnn.InvalidArgumentError, match="mode is 'bilinear'"):
        F.interpolate(x, 3, mode="bilinear")


def test_interpolate_and_its_gradient_equal_pytorchs(engine, torch_device):
    import torch

    random = np.random.default_rng(3)
    for _ in range(100):
        rank = int(random.integers(1, 4))
        old, new = random.integers(7, 60 // rank, (2, rank)).tolist()
        # No width becomes 1, where PyTorch's antialiasing on the CPU repeats the first row.
        options = {"size": new} if random.random() < 0.5 else {"scale_factor": float(random.choice([0.3, 1.5, 1.7, 3]))}
        filtered = (["linear"], ["bilinear", "bicubic"] * 2, ["trilinear"])[rank - 1]
        options["mode"] = str(random.choice(["nearest", "area", *filtered]))
        if options["mode"] in filtered:
            options["antialias" if rank == 2 and random.random() < 0.5 else "align_corners"] = random.random() < 0.7
        x = torch.tensor(random.normal(size=(1, 2, *old)), dtype=torch.float32, device=torch_device, requires_grad=True)
        ours, theirs = F.interpolate(x, **options), torch.nn.functional.interpolate(x, **options)
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4, msg=f"{old} {options}")
        if options["mode"] == "nearest" and "scale_factor" in options:
            continue  # PyTorch's gradient is then not always that of its forward pass
        gradients = (torch.autograd.grad(y, x, theirs.detach())[0] for y in (ours, theirs))
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4, msg=f"the gradient of {old} {options}")


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_ties_fall_as_in_each_of_pytorchs_kernels(engine, torch_device, mode):
    import torch

    ties = [(26, 22, None), (14, 46, None), (2, 41, None), (2, 47, None), (6, 37, None), (9, 9, 1.1), (9, 18, 2.1)]
    kernels = [((), 1, 1), ((2,), 2, 2), ((2,), 2, 70), ((2,), 4, 70), ((2, 2), 2, 2), ((2, 2), 4, 2)]
    for (old, new, factor), (others, channels, growth), dtype in product(ties, kernels, (torch.float32, torch.float64)):
        x = torch.arange(old, dtype=dtype, device=torch_device).expand(1, channels, *others, old).contiguous()
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if channels == 4 else x
        sizes, factors = [*(each * growth for each in others), new], [*[growth] * len(others), factor]
        options = {"mode": mode, **({"scale_factor": factors} if factor else {"size": sizes})}
        assert torch.equal(F.interpolate(x, **options), torch.nn.functional.interpolate(x, **options)), (
            x.shape,
            options,
        )


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((2, 3, 10), 4),
        ((3, 10), 15),
        ((2, 3, 12, 8), 4),
        ((2, 3, 13, 9), (5, None)),
        ((3, 13, 9), (1, 1)),
        ((3, 13, 9), (6, 4)),
        ((1, 2, 5, 6, 7), (None, 4, 9)),
        ((2, 3, 65, 65), 2),
    ],
)
def test_adaptive_avg_pool_and_its_gradient_equal_pytorchs(engine, torch_device, shape, size):
    import torch

    x = torch.tensor(np.random.default_rng(0).normal(size=shape), device=torch_device, requires_grad=True)
    rank = len(size) if isinstance(size, tuple) else max(len(shape) - 2, 1)
    ours, theirs = F.adaptive_avg_pool(x, size), getattr(torch.nn.functional, f"adaptive_avg_pool{rank}d")(x, size)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, theirs.detach())[0] for y in (ours, theirs)))
    out = np.empty(theirs.shape)
    assert F.adaptive_avg_pool(x.detach().cpu().numpy(), size, out=out) is out
    np.testing.assert_allclose(out, theirs.detach().cpu(), atol=1e-12)


@pytest.mark.parametrize("size", [-1, 1.5, (), (2,), (2, 2, 2, 2)])
def test_adaptive_avg_pool_names_a_malformed_size(size):
    with pytest.raises(dnn.InvalidArgumentError, match="output_size is"):
        F.adaptive_avg_pool(np.ones((1, 2, 4, 4)), size)


def test_a_log_is_replayed_with_its_rule(cpu, capsys, monkeypatch, tmp_path, small_floors):
    monkeypatch.chdir(tmp_path)
    rule = {"algorithm": "linear", "factors": (1.5, 2), "coordinates": "asymmetric", "antialias": True}
    tensors = {"diff_src": MD((2, 3, 5, 4), "f32"), "diff_dst": MD((2, 3, 7, 8), "f32")}
    level = dnn.set_verbose(1)
    run(dnn.ResamplingBackwardDesc(cpu, **tensors, **rule), cpu, {"diff_dst": 1})
    dnn.set_verbose(level)
    Path("log").write_text(capsys.readouterr().out)
    assert main(["bench", "--log=log", "--engine=cpu", "--no-peer", "--check", "--json=out"]) == 0
    (result,) = Report.load(Path("out")).results
    assert result.problem == (
        "--resampling --alg=linear --coordinates=asymmetric --rounding=round_prefer_ceil --filter=triangle "
        "--antialias=true --exclude_outside=false --cubic_coefficient=-0.75 --factors=1.5x2.0 "
        "--tag=abcd --dtag=abcd mb2ic3_ih5oh7_iw4ow8"
    )
