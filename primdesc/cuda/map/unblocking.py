"""Lets an operation's fast kernels run on blocked layouts that all of them refuse, through plain copies."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.copy import CopyProblem
from primdesc.ir.implementation import Implementation, Unsupported
from primdesc.ir.tensor import Tensor

_Planner = Callable[[Any, DeviceInfo], Iterable[Any]]

_MIN_ELEMENTS = 2**14  # with fewer, the one launch of the direct kernel is over sooner than three


def unblocked(*implementations: Implementation, last: _Planner) -> Iterator[Implementation]:
    """Wrap implementations so that they copy blocked tensors if none takes them. `last` must take any pointer."""
    planners = [planner for _, planner in implementations]
    return (Implementation(name, partial(_plans, planner, planners, last)) for name, planner in implementations)


def _plans(
    planner: _Planner, rivals: Sequence[_Planner], last: _Planner, problem: Any, device: DeviceInfo
) -> Iterator[Plan]:
    try:
        yield from planner(problem, device)
        return
    except Unsupported:
        blocked = {field: value for field, value in vars(problem).items() if _is_blocked(value)}
        is_large = any(tensor.size >= _MIN_ELEMENTS for tensor in blocked.values())
        if not is_large or any(_accepts(rival, problem, device) for rival in rivals):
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
    for inner in planner(replace(problem, **copies), device):
        yield replace(
            inner,
            summary=f"{inner.summary} Each call copies {' and '.join(names)}; to avoid that, use a plain layout.",
            launches=before + inner.launches + after,
            variant="+".join((inner.variant, *names)),
            temporaries={
                **{copy.name: copy.size * copy.dtype.itemsize for copy in copies.values()},
                **inner.temporaries,
            },
            fallback=next(iter(last(problem, device))),
        )


def _is_blocked(value: object) -> bool:
    return isinstance(value, Tensor) and (bool(value.blocks) or value.padded_dims != value.dims)


def _accepts(planner: _Planner, problem: Any, device: DeviceInfo) -> bool:
    with contextlib.suppress(Unsupported):
        return next(iter(planner(problem, device)), None) is not None
    return False


def _channels_last(tensor: Tensor) -> Tensor:
    """Return a dense channels-last temporary with the same dims and type."""
    dims = tensor.dims
    order = sorted(range(len(dims)), key=lambda axis: axis == 1)
    strides = (math.prod(dims[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(dims)))
    steps = tuple(stride if dim > 1 else 0 for dim, stride in zip(dims, strides, strict=True))
    return Tensor(f"copy of {tensor.name}", tensor.dtype, dims, dims, steps)
