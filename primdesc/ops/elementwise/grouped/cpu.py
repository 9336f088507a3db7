"""A grouped map in NumPy."""

from primdesc.cpu.backend import copy
from primdesc.cpu.runtime import in_numpy
from primdesc.ir.backend import Arguments
from primdesc.ops.elementwise.grouped.problem import GroupedMapProblem


def _run(problem: GroupedMapProblem, arguments: Arguments) -> None:
    for each in problem.maps:
        copy(each, arguments)


IMPLEMENTATIONS = in_numpy(_run, "one map after another")
