"""Concat on the GPU: a map for each source, in shared launches, and a direct kernel that takes every slice."""

import contextlib
import math
from collections.abc import Iterator

from primdesc.cuda.map import plan_slices, together
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import Implementation, Unsupported, require
from primdesc.ir.problem import CopyProblem
from primdesc.ops.concat.problem import ConcatProblem


def _map_plans(problem: ConcatProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan in which each slice that starts on a block of the output is a map, and the others are direct."""
    output, axis = problem.output, problem.axis
    block = math.prod(block.size for block in output.blocks if block.axis == axis)
    maps, others = [], []
    for start, copy in problem.slices():
        with contextlib.suppress(Unsupported):
            require(start % block == 0, f"the slice starts at {start}, inside a block of {block}")
            maps.append(plan_slices(copy, device, output_start=output.offset_along(axis, start)))
            continue
        others.append(Plan("", (_direct_launch(axis, start, copy, device),)))
    require(maps, f"no source fills a slice of dst that starts on a block of axis {axis} and can be tiled")
    yield together(maps + others)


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
