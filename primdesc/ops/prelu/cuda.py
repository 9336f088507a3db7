"""PReLU on the GPU: the map pipeline, followed by a reduction for diff_weights."""

from collections.abc import Iterator
from functools import partial
from typing import cast

from primdesc.cuda.map import IMPLEMENTATIONS as MAPS
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Implementation
from primdesc.ops.prelu.problem import PreluProblem
from primdesc.ops.reduction.cuda import IMPLEMENTATIONS as REDUCTIONS
from primdesc.ops.reduction.cuda import plan_reduction


def _plans(implementation: Implementation, problem: PreluProblem, device: DeviceInfo) -> Iterator[Plan]:
    total = problem.weights_sum
    for plan in cast(Iterator[Plan], implementation.plans(problem.map, device)):
        if total is None:
            yield plan
        elif implementation is MAPS[-1]:  # cuda:direct is the reference, so it uses no fast kernel
            yield plan.then(next(cast(Iterator[Plan], REDUCTIONS[-1].plans(total, device))))
        else:
            yield plan.then(plan_reduction(total, device))


IMPLEMENTATIONS = tuple(Implementation(each.name, partial(_plans, each)) for each in MAPS)
