"""Pad and gather on the GPU: a gather is a map whose rows are looked up, and a pad is a map for each of its boxes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from primdesc.cuda.map import direct, on_first_use, plan_slices, together
from primdesc.cuda.map.untiled import Lookup, plan_untiled
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Plan, deferred
from primdesc.ir.implementation import Implementation, Unsupported, require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Tensor
from primdesc.ops.indexing.problem import GatherProblem, PadMode, PadProblem

_HEADER = "indexing/index_maps.cuh"
_MAX_BOXES = 27  # as many as borders on three axes make
_BORDER_STEPS = {PadMode.reflect: -1, PadMode.symmetric: -1, PadMode.replicate: 0, PadMode.circular: 1}


class _Side(NamedTuple):
    """A box's positions on one axis of the output. They hold the input's from `source` on, or with none the fill."""

    start: int
    length: int
    source: int | None = None
    step: int = 1


def _map_plans(problem: PadProblem | GatherProblem, device: DeviceInfo) -> Iterator[Plan]:
    require(problem.output.size, f"dims are {problem.output.dims}; there is nothing to copy")
    yield _pad_plan(problem, device) if isinstance(problem, PadProblem) else _gather_plan(problem, device)


def _gather_plan(problem: GatherProblem, device: DeviceInfo) -> Plan:
    table, axis, dims = problem.input, problem.axis, problem.output.dims
    _require_no_blocks(table, axis)
    index_axes, later = range(len(problem.indices.dims)), range(axis + 1, len(table.dims))
    first_row = replace(table.pick([*range(axis), *[None] * len(index_axes), *later]), dims=dims, padded_dims=dims)
    indices = problem.indices.pick([*[None] * axis, *index_axes, *[None] * len(later)]).broadcast()
    lookup = Lookup(indices, table.dims[axis], table.strides[axis])
    return plan_untiled(CopyProblem(first_row, problem.output), device, lookup=lookup)


def _pad_plan(problem: PadProblem, device: DeviceInfo) -> Plan:
    boxes: list[tuple[_Side, ...]] = [()]
    for axis, dim in enumerate(problem.output.dims):
        sides, whole = _sides(problem, axis), [_Side(0, dim)]
        boxes = [(*box, side) for box in boxes for side in (whole if _is_filled(box) else sides)]
        require(len(boxes) <= _MAX_BOXES, f"the borders make {len(boxes)} boxes or more; the limit is {_MAX_BOXES}")

    def maps() -> Plan:
        return together([_box_plan(problem, box, device) for box in boxes])

    def maps_or_direct() -> Plan:
        try:
            return maps()
        except Unsupported:  # beyond a map's limits on sizes and strides
            return next(_direct_plans(problem, device))

    if problem.input.blocks or problem.output.blocks:  # a map refuses many of these, and that must be known now
        return maps()
    return on_first_use(f"a map for each of {len(boxes)} boxes.", maps_or_direct)


def _sides(problem: PadProblem, axis: int) -> list[_Side]:
    """Cut an axis of the output into the border before the input, the input, and the border after it."""
    length, before, dim, mode = problem.input.dims[axis], problem.before[axis], problem.output.dims[axis], problem.mode
    if (before, dim) == (0, length):
        return [_Side(0, dim, 0)]
    _require_no_blocks(problem.input, axis)
    _require_no_blocks(problem.output, axis)
    first, last = (min(max(position, 0), dim) for position in (before, before + length))
    sides = [_Side(first, last - first, first - before)] if first < last else []
    widest = max(before, dim - before - length)
    most = math.inf if mode in (PadMode.constant, PadMode.replicate) else length - (mode == PadMode.reflect)
    require(widest <= most, f"axis {axis} has a border of {widest}; a box of mode {mode} has at most {most}")
    for start, end in (0, first), (last, dim):
        if start < end and mode == PadMode.constant:
            sides.append(_Side(start, end - start))
        elif start < end:
            source = int(mode.source(np.array(start - before), length))
            sides.append(_Side(start, end - start, source, _BORDER_STEPS[mode]))
    return sides


def _is_filled(box: tuple[_Side, ...]) -> bool:
    return any(side.source is None for side in box)


def _box_plan(problem: PadProblem, box: tuple[_Side, ...], device: DeviceInfo) -> Plan:
    source, output, dims = problem.input, problem.output, tuple(side.length for side in box)
    padded = tuple(dim + full - own for dim, full, own in zip(dims, output.padded_dims, output.dims, strict=True))
    target = replace(output, dims=dims, padded_dims=padded)
    output_start = sum(side.start * stride for side, stride in zip(box, output.strides, strict=True))
    if _is_filled(box):
        fill = Tensor("fill", output.dtype, dims, dims, (0,) * len(dims))
        return _with_fill(plan_slices(CopyProblem(fill, target), device, 0, output_start), problem.fill)
    axes = list(zip(box, source.strides, strict=True))
    view = replace(source, dims=dims, padded_dims=dims, strides=tuple(side.step * stride for side, stride in axes))
    input_start = sum((side.source or 0) * stride for side, stride in axes)
    return plan_slices(CopyProblem(view, target), device, input_start, output_start)


def _with_fill(plan: Plan, fill: bytes) -> Plan:
    fallback = plan.fallback
    unaligned = fallback and deferred(lambda: _with_fill(fallback, fill))
    return Plan(plan.summary, plan.launches, constants={"fill": fill}, fallback=unaligned)


def _require_no_blocks(tensor: Tensor, axis: int) -> None:
    has_blocks = any(block.axis == axis for block in tensor.blocks)
    require(not has_blocks, f"axis {axis} of {tensor.name} has blocks; a map needs the axes that it moves plain")


def _direct_plans(problem: PadProblem | GatherProblem, device: DeviceInfo) -> Iterator[Plan]:
    dims = problem.input.dims
    if isinstance(problem, PadProblem):
        field = Field(f"Pad<PadMode::{problem.mode}, {len(dims)}>", direct.index(dims + problem.before).data)
    else:
        indices, length = fields.tensor(problem.indices), fields.s64(dims[problem.axis])
        field = indices._replace(ctype=f"Gather<{indices.ctype}, {problem.axis}>", data=indices.data + length.data)
    yield direct.plan(CopyProblem(problem.input, problem.output), device, direct.IndexMap(field, _HEADER, problem.fill))


IMPLEMENTATIONS = listed(Implementation("cuda:map", _map_plans), last=_direct_plans)
