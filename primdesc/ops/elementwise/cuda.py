"""A map runs on the kernels of the engine's own copy."""

from collections.abc import Iterator

from primdesc.base.dtypes import DataType
from primdesc.cuda.map import direct, tiled, untiled
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Implementation
from primdesc.ops.elementwise.problem import MapProblem


def _is_light(problem: MapProblem) -> bool:
    """Return whether it is a function of one or two tensors in f32, whose result has the type of the first."""
    is_short = len(set(problem.expression.operands)) <= 1 and not problem.expression.stores
    return is_short and problem.math == DataType.f32 and problem.input.dtype == problem.output.dtype


def _copy_plans(problem: MapProblem, device: DeviceInfo) -> Iterator[Plan]:
    return untiled.copy_plans(problem, device, is_light=_is_light(problem))


def _tiled_plans(problem: MapProblem, device: DeviceInfo) -> Iterator[Plan]:
    return tiled.plans(problem, device, is_light=_is_light(problem))


IMPLEMENTATIONS = listed(
    Implementation("cuda:copy", _copy_plans),
    Implementation("cuda:tiled", _tiled_plans),
    last=direct.plans,
    with_stores=True,
)
