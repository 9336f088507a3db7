"""The reduction descriptor on every engine, against NumPy."""

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench.report import Report
from primdesc.cli import main
from tests import harness
from tests.common import f32, invalid
from tests.cuda.compiling import assert_compiles_cleanly
from tests.cuda.host import H200, planning_engine

Desc = dnn.MemoryDesc


def expected(x, algorithm, axes, p=2, eps=0):
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    rows = x.transpose(*kept, *axes).reshape(*shape, int(np.prod([x.shape[axis] for axis in axes])))
    if not algorithm.startswith("norm"):
        return getattr(rows, {"mul": "prod"}.get(algorithm, algorithm))(-1).astype(float)
    total = (abs(rows) ** p).sum(-1)
    total = total.clip(min=eps) if algorithm.endswith("max") else total + eps
    return total if "power" in algorithm else total ** (1 / p)


def last_of(engine):
    """The implementation that takes every problem."""
    return dnn.ReductionDesc(engine, src=f32(2), axes=0).implementations()[-1]


def reduced(engine, x, algorithm, axes, src=None, **keywords):
    desc = dnn.ReductionDesc(engine, src=src or f32(*x.shape), algorithm=algorithm, axes=axes, **keywords)
    return harness.run(desc, engine, {"src": x})["dst"]


@pytest.mark.host
@pytest.mark.parametrize(
    ("algorithm", "dtype", "tag", "axes", "keywords"),
    [
        ("mean", "f16", "aBc8b", (0, 1), {}),
        ("mul", "f64", "cab", (1,), {}),
        ("min", "s8", "aBc4b", (0, 2), {}),
        ("argmin", "bf16", "cba", (0, 2), {}),
        ("norm_lp_max", "f32", "abc", (2,), {"p": 2.5, "eps": 150}),
        ("norm_lp_power_p_sum", "f32", "acb", (0, 1, 2), {"p": 1, "eps": 3}),
    ],
)
def test_types_and_layouts(engine, algorithm, dtype, tag, axes, keywords):
    x = np.random.default_rng(0).integers(-4, 5, (3, 11, 13)).astype(float)
    want = expected(x, algorithm, axes, **keywords)
    dst = Desc(want.shape, "s32" if algorithm == "argmin" else "f32", "aBc4b")
    got = reduced(engine, x, algorithm, axes, Desc(x.shape, dtype, tag), dst=dst, **keywords)
    harness.assert_rounds_to(got, want, dst.dtype, rtol=1e-12)


@pytest.mark.parametrize("algorithm", [each.short for each in dnn.Algorithm.family("reduction")])
def test_each_algorithm_over_rows_in_many_chunks(engine, algorithm, monkeypatch):
    monkeypatch.setattr("primdesc.cpu.chunks.BUDGET", 32 * 6)
    x = np.random.default_rng(1).choice([-2.0, -1, 0.5, 1, 2], (4, 3, 7))
    for axes, tag, p in ((0, 2), "cba", 2), ((1,), "abc", 3), ((0, 1, 2), "aBc2b", 1):
        got = reduced(engine, x, algorithm, axes, f32(*x.shape, tag=tag), p=p, eps=12)
        np.testing.assert_allclose(got, expected(x, algorithm, axes, p, 12), rtol=1e-6)


@pytest.mark.host
@pytest.mark.parametrize("algorithm", ["sum", "argmax"])
def test_every_division_of_the_threads(engine, algorithm):
    random, impl = np.random.default_rng(2), last_of(engine)
    for dims in (300, 1, 1), (70, 33, 1), (2, 300, 37), (3, 100, 5), (1, 40000, 1), (1, 4500, 3), (0, 5, 2):
        x = random.integers(-500, 500, dims).astype(float)
        got = reduced(engine, x, algorithm, 1, impl=impl)
        np.testing.assert_array_equal(got, expected(x, algorithm, (1,)), str(dims))


@pytest.mark.host
def test_special_values_and_empty_rows(engine):
    x = np.zeros((4, 70, 1))
    x[0], x[1, [9, 40]], x[1, 3], x[2, [69, 17]] = -np.inf, np.nan, np.inf, 5
    np.testing.assert_array_equal(reduced(engine, x, "max", 1).ravel(), [-np.inf, np.nan, 5, 0])
    assert reduced(engine, x, "argmax", 1).ravel().tolist() == [0, 9, 17, 0]
    assert reduced(engine, x[:, :0], "sum", 1).ravel().tolist() == [0] * 4
    assert reduced(engine, x[:, :0], "max", 1).ravel().tolist() == [-np.inf] * 4
    assert reduced(engine, np.array([[[2.0**127]] * 2 + [[-(2.0**127)]]]), "sum", 1).item() == 2.0**127


@pytest.mark.host
@pytest.mark.parametrize(("algorithm", "want"), [("sum", 2**62 + 4), ("max", 2**62 + 3)])
def test_s64_keeps_every_bit(engine, algorithm, want):
    desc = dnn.ReductionDesc(engine, src=Desc((3,), "s64"), algorithm=algorithm, axes=0)
    src, dst = dnn.Memory(desc.src_desc, engine), dnn.Memory(desc.dst_desc, engine)
    src.buffer[:] = harness.to_engine(np.array([2**62 + 1, 2**62 + 3, -(2**62)]), engine)
    dnn.Primitive(desc).execute(stream := dnn.Stream(engine), src=src, dst=dst)
    stream.wait()
    assert dst.buffer.tolist() == [want]


@pytest.mark.host
def test_post_ops_run_once_on_split_rows_and_integers_saturate(engine):
    x, old, bias = np.ones((2, 20000)), np.array([[3.0], [4.0]]), np.array([[-19990.0], [0.0]])
    attr = dnn.Attr(post_ops=[dnn.Sum(2), dnn.Binary("add", f32(2, 1))])
    desc = dnn.ReductionDesc(engine, src=Desc(x.shape, "u8"), dst=Desc((2, 1), "s8"), attr=attr)
    assert harness.run(desc, engine, {"src": x, "dst": old, "post_op_1": bias})["dst"].tolist() == [[16], [127]]


def test_dst_and_axes_follow_from_each_other(cpu):
    src = Desc((2, 20, 3, 1), "f16", "nChw16c")
    assert dnn.ReductionDesc(cpu, src=src, axes=-2).dst_desc == Desc((2, 20, 1, 1), "f16", "nChw16c")
    assert dnn.ReductionDesc(cpu, src=src, axes=1, algorithm="argmax").dst_desc == Desc((2, 1, 3, 1), "s64")
    assert dnn.ReductionDesc(cpu, src=src, dst=f32(1, 20, 1, 1, tag="any")).query("axes") == (0, 2)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "dst and axes"),
        ({"dst": f32(2, 300)}, "(2, 300), as src"),
        ({"dst": f32(2, 3)}, "(2, 3)"),
        ({"dst": f32(2, 1), "axes": 0}, "(1, 300)"),
        ({"axes": (1, -1)}, "(1, -1)"),
        ({"axes": 2}, "axes is 2"),
        ({"axes": 1, "algorithm": "norm_lp_sum", "p": 0.5}, "p is 0.5"),
        ({"axes": 1, "algorithm": "norm_lp_sum", "src": Desc((2, 3), "s8")}, "s8"),
        ({"algorithm": "argmax", "dst": Desc((2, 1), "u8")}, "299"),
        ({"algorithm": "argmax", "axes": 1, "src": f32(2, 0)}, "(2, 0)"),
    ],
)
def test_a_malformed_problem_is_named(cpu, keywords, words):
    with invalid(words):
        dnn.ReductionDesc(cpu, **{"src": f32(2, 300), **keywords})


def test_few_long_rows_fill_the_gpu_and_the_kernel_compiles():
    for dims, axis, algorithm in ((2, 2**32), 1, "argmax"), ((2**24, 64), 0, "norm_lp_sum"):
        desc = dnn.ReductionDesc(planning_engine(H200), src=Desc(dims, "f16"), axes=axis, algorithm=algorithm, p=3)
        first, _ = desc.resolved.choice.plan.launches
        assert first.blocks >= 4 * H200.sm_count
        assert_compiles_cleanly(desc)


def test_a_log_is_replayed_and_checked(cpu, capsys, tmp_path, small_floors):
    level = dnn.set_verbose(1)
    for algorithm in "norm_lp_max", "argmin":
        reduced(cpu, np.ones((2, 5, 3)), algorithm, 1, p=3, eps=0.5)
    dnn.set_verbose(level)
    (tmp_path / "log").write_text(capsys.readouterr().out)
    assert (
        main(["bench", f"--log={tmp_path}/log", "--engine=cpu", "--no-peer", "--check", f"--json={tmp_path}/out"]) == 0
    )
    norm, _ = Report.load(tmp_path / "out").results
    assert norm.problem == "--reduction --alg=norm_lp_max --p=3.0 --eps=0.5 --stag=abc --dtag=abc 2x5x3:2x1x3"
