"""A reorder as nested loops, in which every tensor's offset is a sum of digits times steps.

Axes are split wherever either tensor has a block, and digits are merged wherever no tensor can tell them apart.
"""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.base.integers import round_up
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.copy import CopyProblem
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor

INPUT, OUTPUT = 0, 1  # as indices of `Digit.offsets`; the operands follow
_MAX_DIGITS = 8


class Digit(NamedTuple):
    """One loop. Each turn adds `offsets` to those of the tensors, and `coordinates` to those of the limits."""

    size: int
    offsets: Ints
    coordinates: Ints
    remapped: int = 0  # what a turn adds to the index into `spatial_remap`

    @property
    def steps(self) -> Ints:
        """All that a turn adds."""
        return (*self.offsets, *self.coordinates, self.remapped)


class Limit(NamedTuple):
    """From where its coordinate reaches `bound`, the output holds zeros if `is_padding`, or else does not exist."""

    bound: int
    is_padding: bool


class Loops(NamedTuple):
    """The digits, the output's fastest first, and the limits that they overrun."""

    digits: tuple[Digit, ...]
    limits: tuple[Limit, ...]


class KernelDigit(NamedTuple):
    """A digit, or as much of one as a tile holds, with what a turn adds to each sum that a kernel keeps."""

    size: int
    steps: Ints
    is_remapped: bool = False


def digits_field(digits: Sequence[KernelDigit], step_type: str, sums: int) -> Field:
    """`Digits`, with steps of s64 or u32."""
    require(len(digits) <= _MAX_DIGITS, f"{len(digits)} axes remain after merging; the limit is {_MAX_DIGITS}")
    code = {"s64": "q", "u32": "I"}[step_type]
    layout = struct.Struct(f"{sums}{code}12si")
    data = b"".join(layout.pack(*d.steps, fields.divisor(d.size, 32).data, d.is_remapped) for d in digits)
    data = struct.pack(f"i0{code}", len(digits)) + data.ljust(layout.size * _MAX_DIGITS, b"\0")
    return Field(f"Digits<{step_type}, {sums}>", data, struct.calcsize(code))


def loops_of(problem: CopyProblem, operands: Sequence[Tensor]) -> Loops:
    """The fewest loops that cover the output with its padding."""
    output, tensors = problem.output, (problem.input, problem.output, *operands)
    places = [_place_values(tensors, axis, padded) for axis, padded in enumerate(output.padded_dims)]
    limits: list[tuple[int, Limit]] = []
    for axis, (dim, padded) in enumerate(zip(output.dims, output.padded_dims, strict=True)):
        if dim < padded:
            limits.append((axis, Limit(dim, is_padding=True)))
        if padded < places[axis][-1]:
            limits.append((axis, Limit(padded, is_padding=False)))

    digits = []
    for axis, values in enumerate(places):
        remaps = problem.spatial_remap is not None and axis >= 2
        position = math.prod(output.dims[axis + 1 :]) if remaps else 0
        for place, next_place in itertools.pairwise(values):
            offsets = tuple(tensor.offset_along(axis, place) for tensor in tensors)
            coordinates = tuple(place if limited == axis else 0 for limited, _ in limits)
            digits.append(Digit(next_place // place, offsets, coordinates, position * place))
    single = Digit(1, (1, 1, *[0] * len(operands)), (0,) * len(limits))
    return Loops(_merged(digits) or (single,), tuple(limit for _, limit in limits))


def _place_values(tensors: Sequence[Tensor], axis: int, size: int) -> list[int]:
    """What each digit of the axis is worth, from 1 up, and then the number of indices that they span."""
    places = {1}
    for tensor in tensors:
        sizes = (block.size for block in tensor.blocks if block.axis == axis)
        places.update(place for place in itertools.accumulate(sizes, int.__mul__) if place < size)
    values = sorted(places)
    for low, high in itertools.pairwise(values):
        require(high % low == 0, f"axis {axis} has blocks of {low} and {high}; one must divide the other")
    return [*values, round_up(size, values[-1])]


def _merged(digits: Sequence[Digit]) -> tuple[Digit, ...]:
    merged: list[Digit] = []
    for digit in sorted((d for d in digits if d.size > 1), key=lambda d: d.offsets[OUTPUT]):
        if merged and digit.steps == tuple(step * merged[-1].size for step in merged[-1].steps):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * digit.size)
        else:
            merged.append(digit)
    return tuple(merged)
