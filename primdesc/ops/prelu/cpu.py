"""PReLU on the CPU's own copy and reduction."""

from typing import cast

from primdesc.cpu.backend import COPY_IMPLEMENTATIONS
from primdesc.cpu.runtime import NumpyPlan, in_numpy
from primdesc.ir.backend import Arguments
from primdesc.ops.prelu.problem import PreluProblem
from primdesc.ops.reduction.cpu import IMPLEMENTATIONS as REDUCTIONS


def _run(problem: PreluProblem, arguments: Arguments) -> None:
    for implementations, part in (COPY_IMPLEMENTATIONS, problem.map), (REDUCTIONS, problem.weights_sum):
        if part:
            (plan,) = implementations[-1].plans(part, None)
            cast(NumpyPlan, plan).routine(part, arguments)


IMPLEMENTATIONS = in_numpy(_run, "NumPy over chunks")
