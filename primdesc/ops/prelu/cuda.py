"""PReLU on the GPU: a map, and backward a sum for diff_weights, which writes diff_src too where it can."""

from collections.abc import Iterator
from functools import partial
from typing import cast

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.reduce.totals import Mapped, can_map
from primdesc.ir.implementation import Implementation, require
from primdesc.ops.elementwise.cuda import IMPLEMENTATIONS as MAPS
from primdesc.ops.prelu.problem import PreluProblem
from primdesc.ops.reduction.cuda import IMPLEMENTATIONS as REDUCTIONS
from primdesc.ops.reduction.cuda import plan_reduction, totals_plans


def _one_pass_plans(problem: PreluProblem, device: DeviceInfo) -> Iterator[Plan]:
    src, total = problem.src, problem.weights_sum
    require(total and total.axes, "it takes only a backward pass that sums over some axis")
    assert total and problem.diff_dst
    require(not src.dtype.is_integer, f"src holds {src.dtype}, and it takes only floats")
    is_alike = can_map(src, problem.output) and can_map(src, problem.diff_dst)
    require(is_alike, "src, diff_dst and diff_src must have one layout, with no padding")
    map = problem.map
    return totals_plans(total, device, Mapped(map.output, map.expression, map.math))


def _plans(implementation: Implementation, problem: PreluProblem, device: DeviceInfo) -> Iterator[Plan]:
    total = problem.weights_sum
    for plan in cast(Iterator[Plan], implementation.plans(problem.map, device)):
        if total is None:
            yield plan
        elif implementation is MAPS[-1]:  # cuda:direct is the reference, so it uses no fast kernel
            yield plan.then(next(cast(Iterator[Plan], REDUCTIONS[-1].plans(total, device))))
        else:
            yield plan.then(plan_reduction(total, device))


IMPLEMENTATIONS = listed(
    Implementation("cuda:totals", _one_pass_plans),
    *(Implementation(each.name, partial(_plans, each)) for each in MAPS[:-1]),
    last=partial(_plans, MAPS[-1]),
)
