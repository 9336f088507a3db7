"""The map pipeline, which is also the GPU's copy: an expression over a tensor in one layout, written in another.

Axes become a nest of `loops`, `tiled` cuts those into tiles, and `geometry` says how a block covers a tile.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from primdesc.cuda.map import tiled, untiled
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Implementation, Unsupported
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Tensor

IMPLEMENTATIONS = listed(
    Implementation("cuda:copy", untiled.copy_plans),
    Implementation("cuda:tiled", tiled.plans),
    last=untiled.direct_plans,
)

_Planner = Callable[[Any, DeviceInfo], Iterable[Plan]]

_MIN_ELEMENTS = 2**14  # with fewer, the one launch of the direct kernel is over sooner than three


def plan_copy(problem: CopyProblem, device: DeviceInfo) -> Plan:
    """Return the best plan for any copy.

    It has no temporaries, and constants only with `spatial_remap`. Its fallback, if it has one, needs no alignment.
    """
    fast = [implementation.plans for implementation in IMPLEMENTATIONS[:-1]]
    return _first_plan(fast, problem, device) or next(untiled.direct_plans(problem, device))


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
