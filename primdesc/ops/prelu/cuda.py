"""PReLU on the GPU: the map pipeline, followed by a reduction for diff_weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

from primdesc.cpu.chunks import memory_order
from primdesc.cuda import map as copies
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Implementation, Planner
from primdesc.ir.problem import math_type
from primdesc.ir.tensor import Tensor
from primdesc.ops.prelu.problem import PreluProblem, WideCopy
from primdesc.ops.reduction.cuda import IMPLEMENTATIONS as REDUCTIONS
from primdesc.ops.reduction.problem import ReductionProblem


def _plans(copy_plans: Planner, problem: PreluProblem, device: DeviceInfo) -> Iterator[Plan]:
    total = problem.weights_sum
    for plan in cast(Iterator[Plan], copy_plans(problem.copy, device)):
        yield _joined(plan, _sum_plan(total, device)) if total else plan


def _sum_plan(total: ReductionProblem, device: DeviceInfo) -> Plan:
    """Write the terms to the scratchpad and add them there, as the reduction's kernel reads only one tensor."""
    src, dtype = total.input, math_type(total.input, total.output, *total.prologue.operands)
    terms = Tensor("terms", dtype, src.dims, src.dims, dense_strides(src.dims, memory_order(src)))
    write = copies.plan_copy(WideCopy(src, terms, total.prologue), device)
    plain_sum = ReductionProblem("sum", total.axes, terms, total.output, p=0, eps=0)
    (add,) = cast(Iterator[Plan], REDUCTIONS[-1].plans(plain_sum, device))
    temporaries = {terms.name: max(terms.size, 1) * dtype.itemsize, **add.temporaries}
    return _joined(write, replace(add, temporaries=temporaries))


def _joined(first: Plan, second: Plan) -> Plan:
    """Return one plan after the other, with a fallback if either has one."""
    fallback = (first.fallback or first).then(second.fallback or second) if first.fallback or second.fallback else None
    return replace(first.then(second), fallback=fallback)


# cuda:copy is left out, because it reads no operands but scales and zero points.
IMPLEMENTATIONS = tuple(
    Implementation(name, partial(_plans, planner)) for name, planner in copies.IMPLEMENTATIONS if name != "cuda:copy"
)
