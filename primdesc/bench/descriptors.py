"""From a listed problem and the run's settings to a primitive descriptor."""

import primdesc as dnn
from primdesc.cases.operation import Operation
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ListedProblem
from primdesc.ops.registry import drivers


def operation_of(problem: ListedProblem) -> Operation:
    """Return the operation that a problem belongs to."""
    return drivers()[problem.driver]


def describe(engine: dnn.Engine, problem: ListedProblem, settings: Settings) -> dnn.PrimitiveDesc:
    """Return the descriptor of `problem` under these settings."""
    return operation_of(problem).listed_case(problem, settings).desc(engine)


def applicable(problem: ListedProblem, settings: Settings) -> Settings:
    """Return `settings` without those that mean nothing to this problem."""
    return operation_of(problem).applicable(settings)
