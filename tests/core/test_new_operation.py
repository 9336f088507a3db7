"""An operation that primdesc does not have needs only a problem, a routine and a descriptor."""

import sys
import types
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pytest

import primdesc as dnn
from primdesc.core.descriptor import constructor, tensor_query
from primdesc.core.signature import Options, Signature, inferred_dst, laid_out
from primdesc.core.tuning_file import problem_key
from primdesc.cpu.chunks import whole
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor
from tests.common import SOFTMAX, f32, invalid


@dataclass(frozen=True)
class ShiftProblem(Problem):
    inputs: tuple[Tensor, ...]
    output: Tensor
    shift: float


def run(problem, arguments):
    box = whole(problem.output.dims)
    total = sum(View(tensor, arguments).read(box, np.float32) for tensor in problem.inputs)
    Output(problem.output, arguments, problem.math).store(box, total + problem.shift)


class ShiftedSumDesc(dnn.PrimitiveDesc):
    kind = "shifted_sum"
    argument_names = ("term_<i>",)
    query_names = ("shift",)
    scaled_tensors = ("term_0",)
    offset_desc = tensor_query("offset")

    @constructor
    def __init__(self, engine=None, *, terms=(), dst=None, shift=0.0, **options: Unpack[Options]):
        signature = Signature(engine, options)
        inputs = tuple(signature.input(f"term_{i}", laid_out(term, "a term")) for i, term in enumerate(terms))
        output = signature.output("dst", inferred_dst(dst, terms[0], terms[0].dims))
        self._resolve(signature, ShiftProblem(inputs, output, shift), shift=shift)


@pytest.fixture
def desc(cpu, monkeypatch):
    module = types.SimpleNamespace(IMPLEMENTATIONS=in_numpy(run, "NumPy"))
    monkeypatch.setitem(sys.modules, f"{__package__}.cpu", module)
    return ShiftedSumDesc(cpu, terms=[f32(2, 3)] * 2, shift=0.5)


def test_it_runs_and_is_logged(desc, cpu, capsys):
    x, y, dst = (np.full((2, 3), value, np.float32) for value in (1, 2, 0))
    primitive, level = dnn.Primitive(desc), dnn.set_verbose(1)
    try:
        primitive.execute(dnn.Stream(cpu), term_0=x, term_1=y, dst=dst)
    finally:
        dnn.set_verbose(level)
    assert (dst == 3.5).all()
    tensors = " ".join(f"{name}:f32::blocked:ab::f0" for name in ("dst", "term_0", "term_1"))
    assert f"exec,cpu,shifted_sum,cpu:numpy,undef,{tensors},,shift:0.5,2x3," in capsys.readouterr().out


def test_its_names_are_known_to_other_primitives_and_theirs_to_it(desc, cpu):
    softmax = SOFTMAX.desc(cpu)
    assert (desc.query("shift"), desc.query("axis"), softmax.query("shift")) == (0.5, None, None)
    assert desc.offset_desc == desc.weights_desc == softmax.arg_desc("term_12") == dnn.MemoryDesc()
    with invalid("'term_one'", "term_<i>"):
        desc.arg_desc("term_one")


def test_its_problem_has_defaults(desc):
    assert (desc.query("flops"), desc.query("bytes"), desc.query("num_of_inputs")) == (6, 72, 2)
    assert problem_key(desc.resolved.problem).startswith("ShiftProblem shift=0.5; term_0 f32 2x3 strides=3,1; term_1")
    assert desc == desc.replace() != desc.replace(shift=1.0)


@pytest.mark.parametrize("given", [{"post_ops": [dnn.Sum()]}, {"scales": {"term_0": 0}}, {"zero_points": {"dst": 0}}])
def test_attributes_that_it_does_not_ask_for_are_refused(desc, given):
    with pytest.raises(dnn.UnimplementedError, match=f"{next(iter(given))} .*ShiftedSumDesc takes no"):
        desc.replace(attr=dnn.Attr(**given))
