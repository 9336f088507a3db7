"""The map pipeline, which is also the GPU's copy: an expression over tensors in any layouts, written in another.

Axes become a nest of `loops` over the `operands`. Where those lie in one order, `untiled` gives each thread a few
vectors along one of the `walks`. Otherwise `tiled` cuts the loops into tiles, and `geometry` says how a block covers
one. `direct` takes what those refuse, and `groups` merges the launches of independent maps.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from primdesc.cuda.map import direct, tiled, untiled
from primdesc.cuda.map.groups import grouped
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import KernelLaunch, Plan, deferred
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import Implementation, Unsupported
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Tensor

IMPLEMENTATIONS = listed(
    Implementation("cuda:copy", untiled.copy_plans),
    Implementation("cuda:tiled", tiled.plans),
    last=direct.plans,
    with_stores=True,
)

_Planner = Callable[[Any, DeviceInfo], Iterable[Plan]]

_MIN_ELEMENTS = 2**14  # with fewer, the one launch of the direct kernel is over sooner than three


def plan_copy(problem: CopyProblem, device: DeviceInfo) -> Plan:
    """Return the best plan for any copy.

    It has no temporaries, and constants only with `spatial_remap`. Its fallback, if it has one, needs no alignment.
    """
    fast = [implementation.plans for implementation in IMPLEMENTATIONS[:-1]]
    return _first_plan(fast, problem, device) or direct.plan(problem, device)


def on_first_use(summary: str, make: Callable[[], Plan]) -> Plan:
    """Return a plan that is made only when it is to run. `make` must not refuse, nor need a scratchpad."""
    made = cache(make)
    fallback = deferred(lambda: made().fallback or made())
    return Plan(summary, lambda: made().launches, constants=lambda: made().constants, fallback=fallback)


def plan_copies(problems: Sequence[CopyProblem], device: DeviceInfo) -> Plan:
    """Return one plan for copies of which none reads or writes what another writes. Like ones share a launch."""
    total = max(sum(problem.output.size for problem in problems), 1)

    def share(problem: CopyProblem) -> DeviceInfo:
        """Return the part of the GPU that a copy must fill, so that it is not spread thinly over all of it."""
        return replace(device, sm_count=max(device.sm_count * problem.output.size // total, 1))

    return together([plan_copy(problem, share(problem)) for problem in problems])


def together(plans: Sequence[Plan]) -> Plan:
    """Return one plan for the plans of independent maps, with as few launches as their kernels allow."""
    launches: list[KernelLaunch] = []
    constants: dict[str, bytes] = {}
    for number, plan in enumerate(plans):
        names = {name: f"{name} of map {number}" for name in plan.constants}
        constants |= {names[name]: data for name, data in plan.constants.items()}
        launches += [_with_pointers(each, {old: {"argument": names[old]} for old in names}) for each in plan.launches]
    merged = grouped(launches)
    fallback = deferred(lambda: together([plan.fallback or plan for plan in plans]))
    summary = f"{len(plans)} maps in {len(merged)} launch{'es' * (len(merged) != 1)}."
    return Plan(summary, merged, constants=constants, fallback=fallback if any(p.fallback for p in plans) else None)


def plan_slices(problem: CopyProblem, device: DeviceInfo, input_start: int = 0, output_start: int = 0) -> Plan:
    """Return a fast plan for tensors that start this many elements into their arguments, or refuse.

    The input may have negative strides.
    """
    width = math.gcd(VECTOR_BYTES, input_start, output_start)
    planners = [partial(untiled.copy_plans, max_width=width)]
    if min(problem.input.strides) >= 0:
        planners.append(partial(tiled.plans, max_width=width))
    plan = _first_plan(planners, problem, device) or untiled.plan_untiled(problem, device, width)
    starts = (problem.input, input_start), (problem.output, output_start)
    return _moved(plan, {tensor.name: start * tensor.dtype.itemsize for tensor, start in starts})


def _moved(plan: Plan, offsets: Mapping[str, int]) -> Plan:
    """Return the plan with these bytes added to the addresses of arguments."""
    (launch,), fallback = plan.launches, plan.fallback
    moved = _with_pointers(launch, {name: {"offset_bytes": offset} for name, offset in offsets.items()})
    return Plan(plan.summary, (moved,), fallback=fallback and deferred(lambda: _moved(fallback, offsets)))


def _with_pointers(launch: KernelLaunch, changes: Mapping[str, Mapping[str, Any]]) -> KernelLaunch:
    """Return the launch with these changes to the fields that hold the address of each named argument."""
    changed = {
        name: f._replace(**changes[str(f.argument)]) for name, f in launch.params.items() if f.argument in changes
    }
    return replace(launch, params={**launch.params, **changed}) if changed else launch


def _first_plan(planners: Sequence[Callable[..., Iterable[Any]]], problem: Any, device: DeviceInfo) -> Plan | None:
    for planner in planners:
        with contextlib.suppress(Unsupported):
            return cast(Plan, next(iter(planner(problem, device))))
    return None


def listed_with_unblocking(fast: Mapping[str, _Planner], last: _Planner) -> tuple[Implementation, ...]:
    """List planners as `listed` does. Where all of `fast` refuse blocked tensors, they run on plain copies of them."""
    rivals = list(fast.values())
    return listed(*(Implementation(name, partial(_plans, fast[name], rivals, last)) for name in fast), last=last)


def _plans(
    planner: _Planner, rivals: Sequence[_Planner], last: _Planner, problem: Any, device: DeviceInfo
) -> Iterator[Plan]:
    try:
        yield from planner(problem, device)
        return
    except Unsupported:
        blocked = {field: value for field, value in vars(problem).items() if _is_blocked(value)}
        is_large = any(tensor.size >= _MIN_ELEMENTS for tensor in blocked.values())
        if not is_large or _first_plan(rivals, problem, device):
            raise
    copies: dict[str, Any] = {field: _channels_last(tensor) for field, tensor in blocked.items()}
    before: tuple[KernelLaunch, ...] = ()
    after: tuple[KernelLaunch, ...] = ()
    for field, tensor in blocked.items():
        if tensor in problem.outputs:
            after += plan_copy(CopyProblem(copies[field], tensor), device).launches
        else:
            before += plan_copy(CopyProblem(tensor, copies[field]), device).launches
    names = [tensor.name for tensor in blocked.values()]
    temporaries = {copy.name: copy.size * copy.dtype.itemsize for copy in copies.values()}
    for inner in planner(replace(problem, **copies), device):
        yield replace(
            inner,
            summary=f"{inner.summary} Each call copies {' and '.join(names)}; to avoid that, use a plain layout.",
            launches=before + inner.launches + after,
            variant="+".join((inner.variant, *names)),
            temporaries={**temporaries, **inner.temporaries},
            fallback=next(iter(last(problem, device))),
        )


def _is_blocked(value: object) -> bool:
    return isinstance(value, Tensor) and (bool(value.blocks) or value.padded_dims != value.dims)


def _channels_last(tensor: Tensor) -> Tensor:
    """Return a dense channels-last temporary with the same dims and type."""
    dims = tensor.dims
    order = sorted(range(len(dims)), key=lambda axis: axis == 1)
    return Tensor(f"copy of {tensor.name}", tensor.dtype, dims, dims, dense_strides(dims, order))
