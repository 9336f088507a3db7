"""Nested loops in which each tensor's offset is a sum of coordinates times strides.

Axes are split wherever a tensor has a block, and modes are merged wherever no tensor can tell them apart.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.modes import Mode, coalesce, split_axis
from primdesc.ir.implementation import require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints, Tensor

INPUT, OUTPUT = 0, 1  # as indices of `Loop.strides`; the operands follow
MAX_MODES = 8


class Loop(NamedTuple):
    """One mode. A step along it adds `strides` to the tensors' offsets, and `limit_steps` to the limits' indices."""

    size: int
    strides: Ints
    limit_steps: Ints = ()
    is_remapped: bool = False  # whether its coordinate goes through `spatial_remap`


class Limit(NamedTuple):
    """A bound on an index, from which on the output holds zeros if `is_padding`, or else does not exist."""

    bound: int
    is_padding: bool


class Nest(NamedTuple):
    """The loops, the output's fastest first, and the limits that they overrun."""

    loops: tuple[Loop, ...]
    limits: tuple[Limit, ...]


def memory_order(loops: Sequence[Loop], side: int) -> list[int]:
    """Return the loops' numbers, from the fastest in the input or the output. A loop that it broadcasts is last."""
    return sorted(range(len(loops)), key=lambda d: loops[d].strides[side] or math.inf)


def layout_field(loops: Sequence[Loop], stride_type: str, sums: int, room: int = MAX_MODES) -> Field:
    """Return the kernel's `Layout` of up to `room` loops that have `sums` strides each, as s64, s32 or u32."""
    require(len(loops) <= room, f"{len(loops)} axes remain after merging; the limit is {room}")
    code = {"s64": "q", "s32": "i", "u32": "I"}[stride_type]
    mode = struct.Struct(f"{sums}{code}12si")
    data = b"".join(mode.pack(*loop.strides, fields.divisor(loop.size, 32).data, loop.is_remapped) for loop in loops)
    data = struct.pack(f"i0{code}", len(loops)) + data.ljust(mode.size * room, b"\0")
    return Field(f"Layout<{stride_type}, {sums}, {room}>", data, struct.calcsize(code))


def nest_of(problem: CopyProblem, operands: Sequence[Tensor]) -> Nest:
    """Return the fewest loops that cover the output with its padding."""
    output, tensors = problem.output, (problem.input, problem.output, *operands)
    axes = [split_axis(tensors, axis, padded) for axis, padded in enumerate(output.padded_dims)]
    limits: list[tuple[int, Limit]] = []
    for axis, (dim, padded) in enumerate(zip(output.dims, output.padded_dims, strict=True)):
        if dim < padded:
            limits.append((axis, Limit(dim, is_padding=True)))
        if padded < math.prod(mode.size for _, mode in axes[axis]):
            limits.append((axis, Limit(padded, is_padding=False)))

    # While modes merge, the limits' indices and the index into the remap count as further tensors.
    modes = []
    for axis, parts in enumerate(axes):
        remap_stride = math.prod(output.dims[axis + 1 :]) if problem.spatial_remap is not None and axis >= 2 else 0
        axis_strides = *(limited == axis for limited, _ in limits), remap_stride
        modes += [Mode(mode.size, (*mode.strides, *(step * s for s in axis_strides))) for step, mode in parts]
    loops = tuple(
        Loop(size, strides[: len(tensors)], strides[len(tensors) : -1], strides[-1] > 0)
        for size, strides in coalesce(sorted(modes, key=lambda mode: mode.strides[OUTPUT]))
    )
    single = Loop(1, (1,) * len(tensors), (0,) * len(limits))
    return Nest(loops or (single,), tuple(limit for _, limit in limits))
