"""Cutting index spaces into boxes, so that temporaries stay small whatever the size of a problem."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from primdesc.base.dtypes import Array
from primdesc.ir.tensor import Ints, Tensor, memory_order

Box: TypeAlias = tuple[range, ...]  # a run of consecutive indices on each axis

# Elements in all the arrays of one chunk together. At 8 bytes each that is 32 MB, which leaves room for NumPy's
# own copies under the 256 MB that the engine promises.
BUDGET = 1 << 22

# An elementwise chunk has many arrays of its size alive at once, and is fastest when they stay in cache.
_ELEMENTWISE_ARRAYS = 32


def whole(dims: Sequence[int]) -> Box:
    """Return the box of all indices."""
    return tuple(range(dim) for dim in dims)


def shape_of(box: Box) -> Ints:
    """Return the number of indices on each axis."""
    return tuple(len(indices) for indices in box)


def overlap(first: Box, second: Box) -> Box:
    """Return the indices that both boxes hold."""
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def select(array: Array, box: Box, part: Box) -> Array:
    """Return the view of `part`, which is not empty, in an array whose last axes hold `box`."""
    slices = [slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, box, strict=True)]
    return array[(slice(None),) * (array.ndim - len(box)) + tuple(slices)]


def split(indices: range, size: int) -> list[range]:
    """Cut `indices` into consecutive runs of at most `size`."""
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def boxes(dims: Sequence[int], shape: Sequence[int]) -> Iterator[Box]:
    """Yield boxes of at most `shape` that hold each index of `dims` once. None is empty."""
    return itertools.product(*(split(range(dim), size) for dim, size in zip(dims, shape, strict=True)))


def elementwise_shape(tensor: Tensor, keep_axis: int = 0, keep: int = 1) -> Ints:
    """Return a chunk that is long on the tensor's fastest axes, with room for `keep` indices of `keep_axis`."""
    room = max(BUDGET // _ELEMENTWISE_ARRAYS, 1)
    shape = [1] * len(tensor.dims)
    # Setting aside all the room would leave one element of each cache line in the chunk.
    shape[keep_axis] = max(min(keep, tensor.dims[keep_axis], room // 16), 1)
    room //= shape[keep_axis]
    for axis in reversed(memory_order(tensor)):
        room *= shape[axis]
        shape[axis] = max(min(tensor.dims[axis], room), 1)
        room //= shape[axis]
    return tuple(shape)
