"""Several tensors' layouts as one list of modes, as in CuTe: an offset is a sum of coordinates times strides."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from primdesc.base.integers import round_up
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor


class Mode(NamedTuple):
    """One loop over positions. A step along it adds `strides` to the tensors' offsets, or to other such sums."""

    size: int
    strides: Ints


def split_axis(tensors: Sequence[Tensor], axis: int, size: int) -> list[tuple[int, Mode]]:
    """Cut an axis wherever a block of some tensor ends, and return each mode with the index of its first step.

    The last mode may overrun `size`, to cover it.
    """
    cuts = {1}
    for tensor in (tensor for tensor in tensors if tensor.blocks):
        block_sizes = (block.size for block in tensor.blocks if block.axis == axis)
        cuts.update(end for end in itertools.accumulate(block_sizes, operator.mul) if end < size)
    modes = []
    for low, high in itertools.pairwise([*sorted(cuts), round_up(size, max(cuts))]):
        require(high % low == 0, f"axis {axis} has blocks of {low} and {high}; one must divide the other")
        modes.append((low, Mode(high // low, tuple([tensor.offset_along(axis, low) for tensor in tensors]))))
    return modes


def coalesce(modes: Iterable[Mode]) -> list[Mode]:
    """Drop the modes of size 1, and merge each mode into the one before it where no stride tells them apart."""
    merged: list[Mode] = []
    for mode in modes:
        if merged and mode.strides == tuple([stride * merged[-1].size for stride in merged[-1].strides]):
            merged[-1] = Mode(merged[-1].size * mode.size, merged[-1].strides)
        elif mode.size > 1:
            merged.append(mode)
    return merged


def dense_strides(dims: Ints, order: Sequence[int]) -> Ints:
    """Return the strides of a tensor with no gaps, whose axes lie in `order`, slowest first."""
    strides, pitch = [0] * len(dims), 1
    for axis in reversed(order):
        strides[axis] = pitch if dims[axis] > 1 else 0
        pitch *= dims[axis]
    return tuple(strides)
