"""Concat on the GPU: a map from each source to its slice of the output. Like maps share a launch."""

import contextlib
import math
from collections.abc import Iterator
from itertools import chain

from primdesc.cuda.map import direct, on_first_use, plan_slices, together
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Implementation, Unsupported, require
from primdesc.ir.problem import CopyProblem
from primdesc.ops.concat.problem import ConcatProblem, with_length


def _map_plans(problem: ConcatProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan in which each slice that starts on a block of the output is a map, and the others are direct."""
    require(problem.output.size, f"dims are {problem.output.dims}; there is nothing to copy")
    if any(tensor.blocks for tensor in problem.tensors):  # a map refuses many of these, and that must be known now
        maps, others = _slice_plans(problem, device)
        require(maps, f"no source fills a slice of dst that starts on a block of axis {problem.axis} and can be tiled")
        yield together(maps + others)
    else:
        yield on_first_use("a map for each source.", lambda: together([*chain(*_slice_plans(problem, device))]))


def _slice_plans(problem: ConcatProblem, device: DeviceInfo) -> tuple[list[Plan], list[Plan]]:
    """Return the plans of the slices that a map takes, and those of the others."""
    output, axis = problem.output, problem.axis
    block = math.prod(block.size for block in output.blocks if block.axis == axis)
    maps, others = [], []
    for start, copy in problem.slices():
        with contextlib.suppress(Unsupported):
            require(start % block == 0, f"the slice starts at {start}, inside a block of {block}")
            maps.append(plan_slices(copy, device, output_start=output.offset_along(axis, start)))
            continue
        others.append(_direct_plan(axis, start, copy, device))
    return maps, others


def _direct_plan(axis: int, start: int, copy: CopyProblem, device: DeviceInfo) -> Plan:
    return direct.plan(copy, device, origin=with_length((0,) * len(copy.output.dims), axis, start))


def _direct_plans(problem: ConcatProblem, device: DeviceInfo) -> Iterator[Plan]:
    plans = (_direct_plan(problem.axis, start, copy, device) for start, copy in problem.slices())
    launches = tuple(launch for plan in plans for launch in plan.launches)
    yield Plan("a launch for each source, with one thread for each element.", launches)


IMPLEMENTATIONS = listed(Implementation("cuda:map", _map_plans), last=_direct_plans)
