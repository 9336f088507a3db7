"""What the descriptors declare and refuse, and their cases for the tools."""

import itertools
import pickle
from pathlib import Path

import pytest

import primdesc as dnn
from primdesc.bench import Settings, describe, read_problems
from primdesc.bench.logs import read_log
from primdesc.bench.report import Report
from primdesc.cli import main
from primdesc.verify.arena import faults
from primdesc.verify.series import all_series, case_of
from tests.common import execute, invalid

SRC = dnn.MemoryDesc((2, 6, 5), "f16", "acb")
Batch, Layer, Group = (getattr(dnn, f"{kind}NormalizationForwardDesc") for kind in ("Batch", "Layer", "Group"))


@pytest.mark.parametrize(
    ("desc_class", "keywords", "statistics", "parameters"),
    [
        (Batch, {}, (6,), (6,)),
        (Layer, {}, (2, 6), (5,)),
        (Layer, {"axis": 0}, (1,), (2, 6, 5)),
        (Group, {"groups": 3}, (2, 3), (6,)),
    ],
)
def test_the_inferred_tensors(cpu, desc_class, keywords, statistics, parameters):
    desc = desc_class(cpu, src=SRC, flags="use_scale", **keywords)
    assert desc.mean_desc == desc.variance_desc == dnn.MemoryDesc(statistics, "f32")
    assert (desc.dst_desc, desc.scale_desc, desc.shift_desc.is_zero) == (SRC, dnn.MemoryDesc(parameters, "f32"), True)
    assert set(desc.replace(prop_kind="forward_inference").arguments) == {"src", "dst", "scale"}
    assert pickle.loads(pickle.dumps(desc)) == desc != desc.replace(epsilon=1)


def test_the_backward_pass_follows_its_hint(cpu):
    scale = dnn.MemoryDesc((6, 5), "bf16")
    hint = Layer(cpu, src=SRC, axis=-2, epsilon=0.5, flags={"rms_norm", "use_scale"}, scale=scale)
    desc = dnn.LayerNormalizationBackwardDesc(cpu, src=SRC, diff_dst=dnn.MemoryDesc(SRC.dims, "f16", "any"), hint=hint)
    assert [desc.query(name) for name in ("axis", "epsilon", "flags")] == [1, 0.5, ("use_scale", "rms_norm")]
    assert (desc.diff_dst_desc, desc.diff_src_desc, desc.diff_scale_desc) == (SRC, SRC, scale)
    assert set(desc.replace(prop_kind="backward_data").arguments) == {
        "src",
        "diff_dst",
        "diff_src",
        "scale",
        "variance",
    }
    with invalid("src has dims (2, 6, 4)", "hint"):
        desc.replace(**dict.fromkeys(["src", "diff_dst"], SRC.like((2, 6, 4))))


@pytest.mark.parametrize(
    ("desc_class", "keywords", "words"),
    [
        (Group, {}, "groups is None"),
        (Group, {"groups": 4}, "groups is 4"),
        (Batch, {"src": dnn.MemoryDesc((6,), "f32")}, "src has dims (6,)"),
        (Batch, {"flags": ["rms_norm"]}, "flag is 'rms_norm'"),
        (Layer, {"flags": 3}, "flags is 3"),
        (Layer, {"axis": 3}, "axis is 3"),
        (Layer, {"epsilon": -1}, "epsilon is -1"),
        (Layer, {"prop_kind": "backward"}, "prop_kind is 'backward'"),
        (Layer, {"dst": SRC.like((2, 6, 4))}, "dst has dims (2, 6, 4)"),
        (Layer, {"scale": dnn.MemoryDesc((5,), "f32")}, "expected none, as flags is ()"),
        (Layer, {"scale": dnn.MemoryDesc((6,), "f32"), "flags": "use_scale"}, "scale has dims (6,)"),
    ],
)
def test_a_malformed_problem_names_the_value(cpu, desc_class, keywords, words):
    with invalid(words):
        desc_class(cpu, **{"src": SRC, **keywords})


@pytest.mark.parametrize(
    ("keywords", "word"),
    [
        ({"attr": dnn.Attr(post_ops=[dnn.Sum()])}, "Sum"),
        ({"attr": dnn.Attr(scales={"src": 0})}, "scales"),
        ({"mean": dnn.MemoryDesc((2, 6), "f16")}, "f32 or f64"),
        ({"src": SRC.like(dtype="s64")}, "s64"),
    ],
)
def test_what_is_not_implemented(cpu, keywords, word):
    with pytest.raises(dnn.UnimplementedError, match=word):
        Layer(cpu, **{"src": SRC, **keywords})


@pytest.mark.parametrize(
    "problem",
    ["--bnorm mb2ic3ih4 --flags=GCH,CA", "--gnorm g2mb2ic6iw5 --flags=CH --tag=axb", "--lnorm 3x4x5 --flags=CM,H"],
)
def test_bench_checks_both_directions(problem, small_floors, tmp_path):
    options = "--dir=FWD_D,BWD_D", "--engine=cpu", "--no-peer", "--check", f"--json={tmp_path / 'out'}"
    assert main(["bench", *problem.split(), *options]) == 0
    results = Report.load(tmp_path / "out").results
    assert len(results) >= 2
    assert all(result.error < result.tolerance for result in results)


@pytest.mark.parametrize("name", ["batch_norm", "layer_norm", "group_norm"])
def test_the_lists_can_be_described(cpu, name):
    assert {describe(cpu, problem, Settings()).kind for problem in read_problems(name)} == {f"{name}alization"}


def test_a_log_replays_as_the_same_descriptors(cpu, capsys, tmp_path):
    descs = [
        Batch(cpu, src=SRC, flags=("use_shift", "fuse_norm_relu")),
        Layer(cpu, src=SRC, axis=1, flags=("use_scale", "rms_norm"), scale=dnn.MemoryDesc((6, 5), "f16")),
        Group(cpu, src=dnn.MemoryDesc((1, 4, 2, 1, 2, 3), "f32"), groups=2, prop_kind="forward_inference"),
        dnn.GroupNormalizationBackwardDesc(cpu, src=SRC, diff_dst=SRC, groups=3, flags="use_scale"),
    ]
    level = dnn.set_verbose(1)
    for desc in descs:
        execute(desc, cpu, **{name: dnn.Memory(tensor, cpu) for name, tensor in desc.arguments.items()})
    dnn.set_verbose(level)
    (log := Path(tmp_path, "log")).write_text(capsys.readouterr().out)
    replayed = [describe(cpu, job.problem, job.settings) for job in read_log(log).jobs]
    assert [desc.resolved.problem for desc in replayed] == [desc.resolved.problem for desc in descs]


def test_verify_draws_problems_that_run(cpu):
    for series in all_series(0, [Batch.kind, Layer.kind, Group.kind]):
        for recipe in itertools.islice(series.recipes(), 1):
            assert list(faults(lambda: cpu, case_of(recipe), ["cpu:numpy"])) == [None]
