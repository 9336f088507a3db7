"""An expression is a graph: a value may be used twice, and there may be several outputs."""

from dataclasses import replace

import numpy as np
import pytest

import primdesc as dnn
from primdesc.core import dispatch
from primdesc.core.tuning_file import problem_key
from primdesc.ir.expression import IDENTITY, Expression, Node, step

DATA = dnn.MemoryDesc((2, 16, 5, 6), "f32", "nhwc")
OTHER = DATA.as_tensor("other")
SILU = Expression((Node("logistic", (0,)), Node("mul", (0, 1))), result=2)
# x * y + y, with y loaded once.
SHARED_LOAD = Expression((Node("load", tensor=OTHER), Node("mul", (0, 1)), Node("add", (2, 1))), result=3)
# It stores the square, and gives the square's negative.
TWO_OUTPUTS = step("square") + Expression((Node("store", (0,), OTHER),), result=1) + step("linear", alpha=-1)

X, Y = np.random.default_rng(0).integers(-3, 4, (2, *DATA.dims)).astype(np.float32)


def run(engine, expression, impl=None):
    """What a reorder of X writes through `expression`, and what then lies in the tensor `other`, which starts as Y."""
    problem = replace(dnn.ReorderDesc(engine, src=DATA, dst=DATA).resolved.problem, epilogue=expression)
    memories = {name: dnn.reorder(values, DATA, engine) for name, values in {"src": X, "dst": X, "other": Y}.items()}
    program = engine.backend.build(dispatch.choose(engine.backend, problem, impl).plan, {})
    stream = dnn.Stream(engine)
    program.bind({name: memory.region.buffer for name, memory in memories.items()})(stream.queue)
    stream.wait()
    return memories["dst"].read(), memories["other"].read()


@pytest.mark.host
@pytest.mark.parametrize(
    ("expression", "result", "other"),
    [
        (SILU, X / (1 + np.exp(-X)), Y),
        (SHARED_LOAD, X * Y + Y, Y),
        (step("relu") + SHARED_LOAD + step("sub", OTHER), np.maximum(X, 0) * Y, Y),
        (TWO_OUTPUTS, -X * X, X * X),
        (replace(TWO_OUTPUTS, result=0), X, X * X),
    ],
    ids=["value used twice", "load used twice", "composed", "two outputs", "input as the result"],
)
def test_both_engines_evaluate_a_graph(engine, expression, result, other):
    got = run(engine, expression)
    np.testing.assert_allclose(got[0], result, rtol=1e-6)
    np.testing.assert_array_equal(got[1], other)


@pytest.mark.parametrize("impl", ["cuda:tiled", "cuda:direct"])
def test_the_other_map_kernels_write_a_second_output_too(device, impl):
    np.testing.assert_array_equal(run(device, TWO_OUTPUTS, impl), (-X * X, X * X))


def test_composing_with_the_identity_changes_nothing():
    assert IDENTITY + SILU == SILU == SILU + IDENTITY
    assert not IDENTITY


def test_graphs_of_the_same_operations_have_different_tuning_keys(cpu):
    problem = dnn.ReorderDesc(cpu, src=DATA, dst=DATA).resolved.problem
    squared = replace(SILU, nodes=(SILU.nodes[0], Node("mul", (1, 1))))
    assert problem_key(replace(problem, epilogue=SILU)) != problem_key(replace(problem, epilogue=squared))
