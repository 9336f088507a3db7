"""A shuffle on the GPU: the map pipeline's copy of a view, and a direct kernel that takes every problem."""

import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.modes import split_axis
from primdesc.cuda.plan.plan import Constant, Plan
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
    output = problem.output
    config: dict[str, Constant] = {
        "Math": problem.math,
        "rank": len(output.dims),
        "axis": problem.axis,
        "keeps_bits": problem.keeps_bits,
    }
    params = {
        "walk": fields.walk(output),
        "groups": fields.divisor(problem.groups),
        "group_size": fields.s64(problem.group_size),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(output),
    }
    launches = grid_stride.launch("shuffle/direct.cu", device, output.padded_size, config, params)
    yield Plan("one thread for each element.", launches)


IMPLEMENTATIONS = listed(Implementation("cuda:map", _map_plans), last=_direct_plans)
