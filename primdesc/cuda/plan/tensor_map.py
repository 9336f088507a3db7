"""Tensors as the tensor memory accelerator (TMA) sees them, and the maps that tell it how to move a tile.

A row of a tile is 32, 64 or 128 bytes of the innermost axis, and is swizzled over that span in shared memory.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from primdesc.base.integers import round_up
from primdesc.ir.tensor import Ints, Tensor

MAP_BYTES = 128
ALIGNMENT = 16  # of the address, and of every stride but the first
ROW_BYTES = 128  # the widest row
SECTOR_BYTES = 32  # the least that memory moves
MAX_STEP = 8
MAX_STRIDE_BYTES = 2**40
CORNER_BITS = {1: 16, 2: 8, 3: 5}  # of an im2col corner (signed) and tap offset (unsigned), by spatial rank

# The axes of a tensor in a map: channels-last data, and `gemm_weights` with K innermost or transposed.
PIXEL_ROWS: list[Ints] = [(1,), (0, 2, 3, 4), ()]
K_INNERMOST: list[Ints] = [(2,), (3, 4, 5), (1,), (0,)]
N_INNERMOST: list[Ints] = [(1,), (3, 4, 5), (2,), (0,)]


@dataclass(frozen=True)
class TensorMap:
    """A tensor as TMA sees it. Axes go innermost first, and `stride_bytes` omits the first, which is contiguous."""

    argument: str
    itemsize: int
    dims: Ints
    stride_bytes: Ints
    box: Ints
    rounds_to_tf32: bool = field(default=False, kw_only=True)  # otherwise TMA only moves bits

    @functools.cached_property
    def span_bytes(self) -> int:
        """The number of bytes from the first element to the end of the last."""
        outer = zip(self.dims[1:], self.stride_bytes, strict=True)
        return self.dims[0] * self.itemsize + sum((size - 1) * stride for size, stride in outer)


@dataclass(frozen=True)
class TiledMap(TensorMap):
    """A map by which a load or store moves a `box`. Outside the tensor, loads give zeros and stores do nothing."""


@dataclass(frozen=True)
class Im2colMap(TensorMap):
    """A map by which a load moves a `box` of (channels, base pixels), each pixel shifted by one tap's offset.

    Base pixels run from `lower` to `size - 1 + upper` by `steps`, W first, and on across rows and images.
    """

    lower: Ints
    upper: Ints
    steps: Ints


class Operand(NamedTuple):
    """A tensor and the axes of its map. If it is a temporary, it has `nbytes`."""

    tensor: Tensor
    dims: Ints
    stride_bytes: Ints
    nbytes: int = 0

    @property
    def map_fields(self) -> tuple[str, int, Ints, Ints]:
        """The first fields of a `TensorMap`."""
        return self.tensor.name, self.tensor.dtype.itemsize, self.dims, self.stride_bytes

    def straddling(self, channels: int, offset: int = 0) -> float:
        """Return the share of rows of `channels` that lie in two cache lines, starting at multiples of `offset`.

        Rows that start within a sector count twice, as TMA is slower still on those.
        """
        itemsize = self.tensor.dtype.itemsize
        strides = [stride for size, stride in zip(self.dims[1:], self.stride_bytes, strict=True) if size > 1]
        alignment = math.gcd(channels * itemsize, offset * itemsize, *strides)
        return (channels * itemsize - alignment) / ROW_BYTES * (1 + (alignment < SECTOR_BYTES))


def in_place(tensor: Tensor, groups: list[Ints]) -> Operand | None:
    """Return `tensor` where it lies, for a map that merges each group of axes, slowest first within it, into one.

    The result is None where TMA cannot describe the tensor so.
    """
    itemsize = tensor.dtype.itemsize
    dims: list[int] = []
    strides = []
    for group in groups:
        size, stride = 1, ALIGNMENT if dims else itemsize
        for axis in reversed(group):
            if (dim := tensor.dims[axis]) > 1:
                if size == 1:
                    stride = tensor.strides[axis] * itemsize
                elif tensor.strides[axis] * itemsize != size * stride:
                    return None
                size *= dim
        fits = 0 < stride < MAX_STRIDE_BYTES and stride % ALIGNMENT == 0 if dims else stride == itemsize
        if not fits:
            return None
        dims.append(size)
        strides.append(stride)
    return None if tensor.blocks else Operand(tensor, tuple(dims), tuple(strides[1:]))


def temporary(name: str, like: Tensor, groups: list[Ints], alignment: int = ALIGNMENT) -> Operand:
    """Return a temporary like `like`, for a map whose axes are `groups`, with rows aligned to `alignment` bytes."""
    strides, size, itemsize = [0] * len(like.dims), 1, like.dtype.itemsize
    dims, stride_bytes = [], []
    for group in groups:
        stride_bytes.append(size * itemsize)
        for axis in reversed(group):
            strides[axis] = size if like.dims[axis] > 1 else 0
            size *= like.dims[axis]
        dims.append(size * itemsize // stride_bytes[-1])
        size = round_up(size, alignment // itemsize)  # the gap after the channels is outside the map
    tensor = Tensor(name, like.dtype, like.dims, like.dims, tuple(strides))
    return Operand(tensor, tuple(dims), tuple(stride_bytes[1:]), nbytes=size * itemsize)
