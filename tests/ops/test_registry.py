"""The registry, and what an operation gets from `Operation` by supplying only what it must."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc.bench import Settings, describe, read_problems
from primdesc.bench.report import Report
from primdesc.cases.operation import IN_PLACE, LAYOUTS, TRAINING, TWO_TENSORS, Operation, Pass
from primdesc.cases.options import Option
from primdesc.cli import main
from primdesc.ops.registry import operations
from primdesc.ops.softmax.problem import SoftmaxProblem
from primdesc.verify.arena import faults
from primdesc.verify.series import all_series, case_of
from tests.common import PROBLEMS, SOFTMAX, execute, output_of


class Bare(Operation):
    """Softmax's descriptors, with none of the methods of softmax's own cases."""

    kind = "softmax"
    driver = "bare"
    problem_class = SoftmaxProblem
    passes = {
        "forward": Pass(dnn.SoftmaxForwardDesc, ("src", "dst")),
        "backward_data": Pass(dnn.SoftmaxBackwardDesc, ("diff_dst", "dst", "diff_src"), reads_forward=True),
    }
    problem_options = LAYOUTS | {
        "alg": Option("plain", "plain or log", "algorithm", {"plain": "softmax_accurate", "log": "softmax_log"}),
        "axis": Option("1", "the axis", "axis", int),
    }
    setting_options = TWO_TENSORS | TRAINING | IN_PLACE


@pytest.fixture
def bare(monkeypatch, tmp_path, small_floors):
    monkeypatch.setitem(operations(), "softmax", Bare())
    monkeypatch.chdir(tmp_path)


def bench(*arguments):
    status = main(["bench", *arguments, "--engine=cpu", "--no-peer", "--check", "--json=out"])
    return status, Report.load(Path("out")).results


def test_every_descriptor_belongs_to_the_operation_of_its_kind():
    assert set(operations()) >= set(dnn.PrimitiveKind)
    for case in PROBLEMS:
        assert case.desc_class in [each.desc_class for each in operations()[case.desc_class.kind].passes.values()]


def test_the_package_loads_no_cases_and_the_registry_no_pytorch():
    program = "print('primdesc.cases' in sys.modules)\nfrom primdesc.ops.registry import operations\noperations()\n"
    assert output_of(program + "print('torch' in sys.modules)").split() == ["False", "False"]


def test_the_defaults_time_and_check_each_direction(bare):
    status, results = bench("--bare", "3x17x4", "--alg=plain,log", "--dir=FWD_D,BWD_D", "--dt=f16", "--inplace=true")
    assert (status, len(results)) == (0, 4)
    assert results[0].problem == "--bare --stag=abx --dtag=any --alg=plain --axis=1 3x17x4"
    assert all(result.error < result.tolerance / 2 for result in results)


def test_the_default_reference_is_the_cpu_engine_in_f64(bare, cpu):
    (problem,) = read_problems("2x5", {"driver": "bare", "stag": "ba"})
    src = np.arange(10.0).reshape(2, 5)
    exact = Bare().reference(describe(cpu, problem, Settings("bf16")), {"src": src})["dst"]
    np.testing.assert_allclose(exact, np.exp(src) / np.exp(src).sum(1, keepdims=True), rtol=1e-12)


def test_the_defaults_replay_a_log(bare, cpu, capsys):
    desc, level = SOFTMAX.but(axis=2, algorithm="softmax_log").desc(cpu), dnn.set_verbose(1)
    execute(desc, cpu, **{name: dnn.Memory(tensor, cpu) for name, tensor in desc.arguments.items()})
    dnn.set_verbose(level)
    Path("log").write_text(capsys.readouterr().out)
    status, (result,) = bench("--log=log")
    assert (status, result.problem) == (0, "--bare --stag=abcd --dtag=abcd --alg=log --axis=2 2x4x7x6")


def test_the_default_regime_draws_problems_of_each_direction(bare):
    drawn = [recipe for series in all_series(0, ["softmax"]) for recipe in itertools.islice(series.recipes(), 2)]
    assert {recipe.direction for recipe in drawn} == {"forward", "backward_data"}
    assert {recipe.options["algorithm"] for recipe in drawn} == {"softmax_accurate", "softmax_log"}
    for recipe in drawn:
        assert list(faults(lambda: dnn.Engine("cpu"), case_of(recipe), ["cpu:numpy"])) == [None]
