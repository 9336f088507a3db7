"""Inner product in each direction against NumPy, and `linear` against PyTorch."""

from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc import functional
from primdesc.bench.report import Report
from primdesc.cli import main
from tests.common import f32, invalid
from tests.harness import assert_rounds_to, run


def integers(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.integers(-2, 3, shape).astype(float) for shape in shapes]


def check_all_directions(engine, dims, tags, dtype="f32"):
    shapes = dims, (6, *dims[1:]), (dims[0], 6)
    src, weights, dst = (dnn.MemoryDesc(shape, dtype, tag) for shape, tag in zip(shapes, tags, strict=True))
    x, w, dy, b = integers(0, *shapes, (6,))
    matrix = w.reshape(6, -1)
    rows = x.reshape(len(x), matrix.shape[1])

    forward = dnn.InnerProductForwardDesc(engine, src=src, weights=weights, bias=f32(6), dst=dst)
    assert_rounds_to(run(forward, engine, {"src": x, "weights": w, "bias": b})["dst"], rows @ matrix.T + b, dtype)
    data = dnn.InnerProductBackwardDataDesc(engine, diff_src=src, weights=weights, diff_dst=dst, hint=forward)
    assert_rounds_to(run(data, engine, {"diff_dst": dy, "weights": w})["diff_src"], (dy @ matrix).reshape(dims), dtype)
    update = dnn.InnerProductBackwardWeightsDesc(engine, src=src, diff_weights=weights, diff_bias=f32(6), diff_dst=dst)
    got = run(update, engine, {"src": x, "diff_dst": dy})
    assert_rounds_to(got["diff_weights"], (dy.T @ rows).reshape(w.shape), dtype)
    assert_rounds_to(got["diff_bias"], dy.sum(0), "f32")


@pytest.mark.host
def test_each_direction_of_a_classifier(engine):
    check_all_directions(engine, (9, 4, 3, 2), ("nhwc", "any", "any"), "f16")


@pytest.mark.parametrize(
    ("dims", "tags"),
    [
        ((5, 7), ("ba", "ba", "ba")),
        ((1, 1), ("ab", "ab", "ab")),
        ((0, 7), ("ab", "ab", "ab")),
        ((5, 3, 4), ("acb", "abc", "ab")),
        ((5, 7, 2, 3), ("aBcd8b", "ABcd4b4a", "aB4b")),
        ((5, 8, 1, 1), ("aBcd4b", "any", "Ab2a")),
        ((2, 3, 2, 1, 4), ("any", "cdeba", "any")),
    ],
)
def test_each_direction_in_any_layouts(engine, dims, tags):
    check_all_directions(engine, dims, tags)


def test_int8_with_scales_and_post_ops(engine):
    attr = dnn.Attr(scales={"src": 0, "weights": 1, "dst": 0}, post_ops=[dnn.Binary("add", f32(5, 1)), dnn.Sum(2)])
    src, weights, dst = (dnn.MemoryDesc(dims, "s8") for dims in ((5, 4, 2), (3, 4, 2), (5, 3)))
    desc = dnn.InnerProductForwardDesc(engine, src=src, weights=weights, dst=dst, attr=attr)
    x, w, old, addend = integers(1, src.dims, weights.dims, dst.dims, (5, 1))
    scales = {"src_scale": [0.5], "weights_scale": [1, 2, 64], "dst_scale": [0.25]}
    got = run(desc, engine, {"src": x, "weights": w, "dst": old, "post_op_0": addend, **scales})["dst"]
    assert_rounds_to(got, (np.einsum("niw,oiw->no", x, w) * [0.5, 1, 32] + addend + 2 * old) * 4, "s8")


def test_any_follows_the_other_factor_so_that_there_is_one_tap(cpu):
    desc = dnn.InnerProductForwardDesc(cpu, src=f32(2, 3, 4, 5, tag="nhwc"), weights=f32(6, 3, 4, 5, tag="any"))
    assert (desc.weights_desc.tag, desc.dst_desc) == ("acdb", f32(2, 6))
    assert (desc.resolved.problem.window.taps, desc.query("flops")) == (1, 2 * 2 * 6 * 60)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"src": f32(3), "weights": f32(3)}, "src has dims (3,)"),
        ({"weights": f32(4, 5)}, "weights has dims (4, 5); expected (4, 3)"),
        ({"weights": f32(0, 3)}, "no empty axis"),
        ({"bias": f32(3)}, "bias has dims (3,)"),
        ({"dst": f32(2, 5)}, "dst has dims (2, 5)"),
        ({"weights": dnn.MemoryDesc((4, 3), "s8")}, "dst is omitted"),
        ({"weights": dnn.MemoryDesc((4, 3), "s8"), "dst": f32(2, 4)}, "weights is s8 and src is f32"),
    ],
)
def test_a_malformed_problem_names_its_value(cpu, changes, words):
    with invalid(words):
        dnn.InnerProductForwardDesc(cpu, **{"src": f32(2, 3), "weights": f32(4, 3), **changes})


def test_linear_writes_out_in_place_or_refuses_it():
    x, w, b = integers(2, (2, 3, 5), (4, 5), (4,))
    np.testing.assert_array_equal(functional.linear(x[0, 0], w), w @ x[0, 0])
    out = np.zeros((2, 3, 8))[..., ::2]
    assert functional.linear(x, w, b, out=out) is out
    np.testing.assert_array_equal(out, x @ w.T + b)
    with invalid("reshape"):
        functional.linear(x, w, out=np.zeros((3, 2, 4)).swapaxes(0, 1))
    with invalid("out has shape (6, 4)"):
        functional.linear(x, w, out=np.zeros((6, 4)))


@pytest.mark.parametrize("leading", [(), (7,), (0,), (2, 3, 4)])
@pytest.mark.parametrize("needed", [(0, 1, 2), (0,), (1,), (2,)])
def test_linear_and_its_gradients_are_pytorchs(torch_device, leading, needed):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    tensors = [torch.randn(shape, dtype=torch.float64, device=torch_device) for shape in ((*leading, 5), (3, 5), (3,))]
    leaves = [tensors[index].requires_grad_() for index in needed]

    def results(function):
        result = function(*tensors)
        first = torch.autograd.grad(result.sin().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), leaves)
        return result, second, torch.autograd.grad(function(*tensors).cos().sum(), leaves)

    torch.testing.assert_close(results(functional.linear), results(torch.nn.functional.linear))


def test_bench_checks_each_direction_and_replays_its_own_log(small_floors, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = ["--engine=cpu", "--no-peer", "--check", "--json=out"]
    assert main(["bench", "--ip", "mb3ic4ih2oc5", "--dir=BWD_D,BWD_WB", *options]) == 0
    assert main(["bench", "--ip", "mb3ic4ih2oc5", "--dt=u8:s8:f32", "--attr-scales=wei:per_oc", *options]) == 0
    assert [result.problem.split()[-1] for result in Report.load(Path("out")).results] == ["mb3ic4ih2iw2oc5"]
    level = dnn.set_verbose(1)
    functional.linear(*integers(0, (2, 3), (4, 3), (4,)))
    dnn.set_verbose(level)
    Path("log").write_text(capsys.readouterr().out)
    assert main(["bench", "--log=log", *options]) == 0
    assert Report.load(Path("out")).results[0].problem == "--ip --stag=ab --wtag=ab --dtag=ab mb2ic3oc4"


@pytest.mark.parametrize("tracked", ["weight", "bias"])
def test_linear_refuses_an_array_that_would_drop_a_gradient(tracked):
    torch = pytest.importorskip("torch")
    operands = {"weight": torch.ones(2, 3), "bias": torch.ones(2)}
    operands[tracked].requires_grad_()
    with invalid("one operand requires a gradient"):
        functional.linear(np.ones((4, 3), np.float32), **operands)
