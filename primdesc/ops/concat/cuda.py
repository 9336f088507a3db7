"""Concat on the GPU: a launch for each source, of the map pipeline or of a direct kernel that takes every slice."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import Implementation, Unsupported, require
from primdesc.ir.problem import CopyProblem
from primdesc.ops.concat.problem import ConcatProblem


def _map_plans(problem: ConcatProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan in which each slice that the map pipeline takes is its copy, and the others are direct."""
    launches, unaligned, mapped = [], [], 0
    for start, copy in problem.slices():
        choices: list[KernelLaunch] = []
        with contextlib.suppress(Unsupported):
            choices = _map_launches(problem.axis, start, copy, device)
        mapped += bool(choices)
        choices = choices or [_direct_launch(problem.axis, start, copy, device)]
        launches.append(choices[0])
        unaligned.append(choices[-1])
    require(mapped, f"no source fills a slice of dst that starts on a block of axis {problem.axis} and can be tiled")
    summary = f"a launch for each source, {mapped} of {len(launches)} as copies to views of dst."
    yield Plan(summary, tuple(launches), fallback=Plan(summary, tuple(unaligned)))


def _map_launches(axis: int, start: int, copy: CopyProblem, device: DeviceInfo) -> list[KernelLaunch]:
    """Return the launches that could each copy the slice. The first is fastest, and the last needs no alignment."""
    output = copy.output
    block = math.prod(block.size for block in output.blocks if block.axis == axis)
    require(start % block == 0, f"the slice starts at {start}, inside a block of {block}")
    offset = output.offset_along(axis, start)
    plan: Plan | None = plan_copy(copy, device)
    launches = []
    while plan:
        (launch,), plan = plan.launches, plan.fallback
        pointer = launch.params["output"]
        require(pointer.ctype.endswith("*"), "the copy would go element by element")
        if offset * output.dtype.itemsize % pointer.address_alignment == 0:
            ctype = f"OffsetPointer<{pointer.ctype.removesuffix('*')}>"
            params = {**launch.params, "output": pointer._replace(ctype=ctype, data=bytes(8) + fields.s64(offset).data)}
            launches.append(replace(launch, params=params, headers=(*launch.headers, "concat/offset_pointer.cuh")))
    return launches


def _direct_launch(axis: int, start: int, copy: CopyProblem, device: DeviceInfo) -> KernelLaunch:
    output = copy.output
    config: dict[str, Constant] = {
        "Math": copy.math,
        "rank": len(output.dims),
        "axis": axis,
        "keeps_bits": copy.keeps_bits,
    }
    params = {
        "walk": fields.walk(output),
        "start": fields.s64(start),
        "input": fields.tensor(copy.input),
        "output": fields.tensor(output),
    }
    expressions = (lower(copy.expression, copy.math),)
    return grid_stride.launch("concat/direct.cu", device, output.padded_size, config, params, (), expressions)[0]


def _direct_plans(problem: ConcatProblem, device: DeviceInfo) -> Iterator[Plan]:
    launches = tuple(_direct_launch(problem.axis, start, copy, device) for start, copy in problem.slices())
    yield Plan("a launch for each source, with one thread for each element.", launches)


IMPLEMENTATIONS = listed(Implementation("cuda:map", _map_plans), last=_direct_plans)
