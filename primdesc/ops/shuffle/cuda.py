"""A shuffle on the GPU: a copy of a view of the input, or where there is no such view, the direct map."""

import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.cuda.map import direct, plan_copy
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.modes import split_axis
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Implementation, require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Block, Tensor
from primdesc.ops.shuffle.problem import ShuffleProblem


def _shuffled_view(problem: ShuffleProblem) -> Tensor:
    """Return the input as the output indexes it: the modes that count groups come before those within a group."""
    source, axis, group_size = problem.input, problem.axis, problem.group_size
    length = source.dims[axis]
    modes = split_axis((source, replace(source, blocks=(Block(axis, group_size, 0),))), axis, length)
    require(
        math.prod(mode.size for _, mode in modes) == length,
        f"axis {axis} of {source.name} ends inside a block, at {length}; a view needs whole blocks",
    )
    ordered = [mode for step, mode in modes if step >= group_size] + [mode for step, mode in modes if step < group_size]
    *inner, outer = [Block(axis, mode.size, mode.strides[0]) for mode in ordered] or [Block(axis, 1, 0)]
    strides = (*source.strides[:axis], outer.stride, *source.strides[axis + 1 :])
    return replace(source, strides=strides, blocks=(*inner, *(block for block in source.blocks if block.axis != axis)))


def _map_plans(problem: ShuffleProblem, device: DeviceInfo) -> Iterator[Plan]:
    require(problem.output.size, f"dims are {problem.output.dims}; there is nothing to copy")
    yield replace(plan_copy(CopyProblem(_shuffled_view(problem), problem.output), device), variant="")


def _direct_plans(problem: ShuffleProblem, device: DeviceInfo) -> Iterator[Plan]:
    data = fields.divisor(problem.groups).data + fields.s64(problem.group_size).data
    index_map = direct.IndexMap(fields.Field(f"Shuffle<{problem.axis}>", data), "shuffle/index_map.cuh")
    yield direct.plan(CopyProblem(problem.input, problem.output), device, index_map)


IMPLEMENTATIONS = listed(Implementation("cuda:map", _map_plans), last=_direct_plans)
