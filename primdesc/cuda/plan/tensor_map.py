"""Tensor maps, which tell the tensor memory accelerator (TMA) how to move a tile, as plain data.

A row of a tile is 32, 64 or 128 bytes of the innermost axis, and is swizzled over that span in shared memory.
"""

import functools
from dataclasses import dataclass, field

from primdesc.ir.tensor import Ints, Tensor

MAP_BYTES = 128
ALIGNMENT = 16  # of the address, and of every stride but the first
ROW_BYTES = 128  # the widest row
MAX_STEP = 8
MAX_STRIDE_BYTES = 2**40
CORNER_BITS = {1: 16, 2: 8, 3: 5}  # of an im2col corner (signed) and tap offset (unsigned), by spatial rank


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


def map_axes(tensor: Tensor, groups: list[Ints]) -> tuple[Ints, Ints] | None:
    """Return (dims, stride_bytes) of a map that merges each group of axes, slowest first within it, into one.

    The result is None where TMA cannot describe the tensor so.
    """
    itemsize = tensor.dtype.itemsize
    dims: list[int] = []
    strides = []
    for group in groups:
        axes = [axis for axis in reversed(group) if tensor.dims[axis] > 1]
        size, stride = 1, tensor.strides[axes[0]] * itemsize if axes else ALIGNMENT if dims else itemsize
        for axis in axes:
            if tensor.strides[axis] * itemsize != size * stride:
                return None
            size *= tensor.dims[axis]
        dims.append(size)
        strides.append(stride)
    aligned = all(0 < stride < MAX_STRIDE_BYTES and stride % ALIGNMENT == 0 for stride in strides[1:])
    return (tuple(dims), tuple(strides[1:])) if strides[0] == itemsize and aligned and not tensor.blocks else None
