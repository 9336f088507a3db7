"""Tensor maps, which tell the tensor memory accelerator (TMA) how to move a tile, as plain data.

All of ours have 2-byte elements and a tile row of 128 bytes, swizzled in shared memory.
"""

from dataclasses import dataclass

from primdesc.problems import Ints, Tensor

MAP_BYTES = 128
ALIGNMENT = 16  # of the address, and of every stride but the first
ROW = 64  # elements in a tile row
ITEMSIZE = 2
MAX_STEP = 8
MAX_STRIDE_BYTES = 2**40
MAX_COORDINATE = 2**31 - 2**12  # coordinates are s32, and a last tile overhangs
CORNER_BITS = {1: 16, 2: 8, 3: 5}  # of an im2col corner (signed) and tap offset (unsigned), by spatial rank


@dataclass(frozen=True)
class TensorMap:
    """Axes go innermost first, and `stride_bytes` leaves out the first axis, which is contiguous."""

    argument: str
    dims: Ints
    stride_bytes: Ints

    @property
    def span_bytes(self) -> int:
        """From the first byte to the last."""
        return self.dims[0] * ITEMSIZE + sum((n - 1) * s for n, s in zip(self.dims[1:], self.stride_bytes, strict=True))


@dataclass(frozen=True)
class TiledMap(TensorMap):
    """A load or store moves a `box`. Outside the tensor, loads give zeros and stores do nothing."""

    box: Ints


@dataclass(frozen=True)
class Im2colMap(TensorMap):
    """A load moves `ROW` channels of `pixels` base pixels, each shifted by one tap's offset.

    Base pixels run from `lower` to `size - 1 + upper` by `steps`, W first, and on across rows and images.
    """

    lower: Ints
    upper: Ints
    steps: Ints
    pixels: int


def map_axes(tensor: Tensor, groups: list[Ints]) -> tuple[Ints, Ints] | None:
    """(dims, stride_bytes) of a map that merges each group of axes, slowest first within it, into one axis.

    None where TMA cannot describe the tensor so.
    """
    if tensor.blocks or tensor.dtype.itemsize != ITEMSIZE:
        return None
    dims, strides = [], []
    for group in groups:
        axes = [axis for axis in reversed(group) if tensor.dims[axis] > 1]
        size, stride = 1, tensor.strides[axes[0]] * ITEMSIZE if axes else ALIGNMENT if dims else ITEMSIZE
        for axis in axes:
            if tensor.strides[axis] * ITEMSIZE != size * stride:
                return None
            size *= tensor.dims[axis]
        dims.append(size)
        strides.append(stride)
    aligned = all(0 < stride < MAX_STRIDE_BYTES and stride % ALIGNMENT == 0 for stride in strides[1:])
    return (
        (tuple(dims), tuple(strides[1:])) if strides[0] == ITEMSIZE and aligned and max(dims) < MAX_COORDINATE else None
    )
