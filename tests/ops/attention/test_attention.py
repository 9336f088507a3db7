"""Attention on every engine, against NumPy and PyTorch."""

import random
import tracemalloc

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


def expected(query, key, value, mask=0.0, scale=None, causal=False):
    key, value = (np.repeat(each, query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale) + mask
    weights = np.exp(scores) * (np.tri(*scores.shape[-2:]) if causal else 1)
    return weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def plain_desc(engine, **keywords):
    """test_kernels.py has the fast implementations."""
    return dnn.AttentionDesc(
        engine, **keywords, impl=None if engine.backend is dnn.Engine("cpu").backend else "cuda:direct"
    )


def run_in_f32(engine, **inputs):
    desc = plain_desc(engine, **{name: f32(*values.shape) for name, values in inputs.items()})
    return harness.run(desc, engine, inputs)["dst"]


@pytest.mark.host
@pytest.mark.parametrize(
    ("queries", "keys", "width", "value_width", "options"),
    [(3, 65, 19, 5, {}), (2, 3, 2, 131, {"scale": -0.5, "causal": True}), (35, 33, 3, 2, {"causal": True})],
)
def test_groups_broadcasts_types_and_layouts(engine, queries, keys, width, value_width, options, monkeypatch):
    monkeypatch.setattr("primdesc.cpu.chunks.BUDGET", 16 * 16**2)  # so that each axis crosses the CPU's tiles
    tensors = {
        "query": dnn.MemoryDesc((2, 4, queries, width), "f16", "acbd"),
        "key": dnn.MemoryDesc((1, 2, keys, width), "s8", "abdc"),
        "value": dnn.MemoryDesc((2, 1, keys, value_width), "bf16", "abCd4c"),
        "mask": f32(2, 1, queries, keys),
    }
    random = np.random.default_rng(0)
    inputs = {name: random.integers(-2, 3, desc.dims).astype(float) for name, desc in tensors.items()}
    inputs["mask"][0, 0, 1] = inputs["mask"][1, 0, -1, :-1] = -np.inf
    desc = plain_desc(engine, **tensors, dst=f32(2, 4, queries, value_width, tag="aBcD3b8d"), **options)
    np.testing.assert_allclose(harness.run(desc, engine, inputs)["dst"], expected(**inputs, **options), atol=3e-6)


@pytest.mark.host
def test_masked_rows_special_values_and_empty_axes(engine):
    lowest, large = float(np.finfo(np.float32).min), 2.0**127
    mask = np.array([[-np.inf] * 2, [lowest] * 2, [0, 1000], [np.nan, -np.inf], [np.inf, 0]])
    query, key, value = np.ones((5, 2)), np.array([[1.0, 2], [3, 4]]), np.array([[1, large], [3, large]])
    got = run_in_f32(engine, query=query, key=key, value=value, mask=mask)
    np.testing.assert_array_equal(got, [[0, 0], [2, large], [3, large], [np.nan] * 2, [np.nan] * 2])

    zeros = np.zeros((5, 2))
    assert run_in_f32(engine, query=query, key=key[:0], value=value[:0], mask=zeros[:, :0]).tolist() == [[0, 0]] * 5
    assert run_in_f32(engine, query=query[:, :0], key=key[:, :0], value=value, mask=zeros).tolist() == [[2, large]] * 5
    assert run_in_f32(engine, query=query[:0], key=key, value=value, mask=zeros[:0]).shape == (0, 2)


@pytest.mark.host
def test_a_boolean_mask_hides_keys_whatever_they_hold(engine):
    inputs = {"query": np.ones((2, 1)), "key": np.array([[np.nan], [1], [np.inf]]), "value": np.arange(3.0)[:, None]}
    tensors = {name: f32(*values.shape) for name, values in inputs.items()}
    desc = plain_desc(engine, **tensors, mask=dnn.MemoryDesc((2, 3), "bool"))
    got = harness.run(desc, engine, inputs | {"mask": np.array([[0, 1, 0], [0, 0, 0]])})["dst"]
    assert got.tolist() == [[1], [0]]


@pytest.mark.parametrize(("queries", "keys", "width"), [(800, 800, 1), (1, 8000, 64), (1, 64, 8000)])
def test_the_cpus_temporaries_are_bounded(queries, keys, width, monkeypatch):
    monkeypatch.setattr("primdesc.cpu.chunks.BUDGET", 16 * 128**2)
    query, key, value = (np.ones(shape, np.float16) for shape in [(queries, width), (keys, width), (keys, 1)])
    F.scaled_dot_product_attention(query[:1, :1], key[:1, :1], value[:1])  # imports are not to be counted
    tracemalloc.start()
    result = F.scaled_dot_product_attention(query, key, value)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    assert (result == 1).all()


def test_random_problems_and_their_gradients_match_pytorch(torch_device):
    import torch

    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(30):
        heads, group, queries, keys, width, value_width = (draw.randint(1, 4) for _ in range(6))
        rank, kind = draw.randint(2, 4), draw.choice(("none", "causal", "bool", "float"))
        shapes = [(draw.choice((1, 2)), heads * group, queries, width), (2, heads, keys, width)]
        shapes = [shape[-rank:] for shape in (*shapes, (draw.choice((1, 2)), heads, keys, value_width))]
        shapes += [(draw.choice((1, queries)), keys)] * (kind == "float")
        leaves = [torch.randn(shape, dtype=torch.float64, device=torch_device, requires_grad=True) for shape in shapes]
        options = {"is_causal": kind == "causal", "scale": draw.choice((None, 0.3)), "enable_gqa": rank > 2}
        if kind == "bool":
            options["attn_mask"] = torch.rand(queries, keys, device=torch_device) < 0.5
        got, want = (each.scaled_dot_product_attention(*leaves, **options) for each in (F, torch.nn.functional))
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), leaves) for each in (got, want)))


def test_a_causal_call_with_a_mask_has_the_gradient_of_the_two_merged(torch_device):
    import torch

    torch.manual_seed(0)
    x, mask = torch.randn(2, 5, 3, device=torch_device, requires_grad=True), torch.arange(5, device=torch_device) != 1
    got = F.scaled_dot_product_attention(x, x, x, mask, is_causal=True)
    want = torch.nn.functional.scaled_dot_product_attention(x, x, x, mask.expand(5, 5).tril())
    torch.testing.assert_close(*((each, *torch.autograd.grad(each.sin().sum(), x)) for each in (got, want)))


def test_the_function_takes_numpy_arrays_and_refuses_what_it_cannot_do():
    x, mask = np.random.default_rng(0).normal(size=(4, 3, 2)), np.array([True, False, True])
    out = np.empty_like(x)
    assert F.scaled_dot_product_attention(x, x[0], x[0], mask, out=out) is out
    np.testing.assert_allclose(out, expected(x, x[:1, mask], x[:1, mask]))
    with invalid("enable_gqa"):
        F.scaled_dot_product_attention(x, x[:2], x[:2])
    with invalid("mask holds u8"):
        F.scaled_dot_product_attention(x, x, x, mask.astype(np.uint8))
    with pytest.raises(dnn.UnimplementedError, match=r"dropout_p is 0\.1"):
        F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"query": f32(8)}, "(8,)"),
        ({"key": f32(3, 4, 5, 8)}, "(3, 4, 5, 8)"),
        ({"key": f32(2, 3, 5, 8)}, "3 heads"),
        ({"value": f32(2, 0, 5, 8)}, "0 heads"),
        ({"key": f32(2, 4, 5, 7)}, "width 7"),
        ({"value": f32(2, 4, 6, 8)}, "length 6"),
        ({"mask": f32(5, 5)}, "(5, 5)"),
        ({"dst": f32(2, 4, 5, 9)}, "(2, 4, 5, 9)"),
        ({"key": dnn.MemoryDesc((2, 4, 5, 8), "bool")}, "key holds bool"),
        ({"scale": np.inf}, "scale is inf"),
    ],
)
def test_a_malformed_problem_is_named(cpu, keywords, words):
    with invalid(words):
        dnn.AttentionDesc(cpu, **dict.fromkeys(("query", "key", "value"), f32(2, 4, 5, 8)) | keywords)


def test_the_direct_kernel_compiles():
    x = dnn.MemoryDesc((8, 12, 197, 64), "f16", "acbd")
    assert_compiles_cleanly(plain_desc(planning_engine(H200), query=x, key=x, value=x, mask=f32(8, 1, 1, 197)))


def test_bench_checks_a_boolean_mask(tmp_path, small_floors):
    (listed := tmp_path / "list").write_text("--attention --mdt=bool 2x8x4:2x8x4:2x8x4:2x8x8\n")
    assert main(["bench", f"--batch={listed}", "--engine=cpu", "--no-peer", "--check"]) == 0


def test_a_log_is_replayed(cpu, capsys, tmp_path, small_floors):
    tensors = {"query": f32(4, 3, 8, tag="bac"), "key": f32(2, 5, 8), "value": f32(2, 5, 6)}
    tensors["mask"], level = dnn.MemoryDesc((1, 3, 5), "f16"), dnn.set_verbose(1)
    harness.run(dnn.AttentionDesc(cpu, **tensors, scale=0.5, causal=True), cpu, dict.fromkeys(tensors, 1.0))
    dnn.set_verbose(level)
    log, out = tmp_path / "log", tmp_path / "out"
    log.write_text(capsys.readouterr().out)
    assert main(["bench", f"--log={log}", "--engine=cpu", "--no-peer", "--check", f"--json={out}"]) == 0
    (result,) = Report.load(out).results
    assert result.problem == (
        "--attention --causal=true --scale=0.5 --qtag=bac --ktag=abc --vtag=abc --mtag=abc --dtag=bac --mdt=f16 "
        "4x3x8:2x5x8:2x5x6:1x3x5"
    )
