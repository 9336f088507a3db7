"""Tensors as TMA reads them: the caller's, or temporaries that are laid out for it."""

import math
from dataclasses import replace
from typing import NamedTuple

from primdesc.base.integers import round_up
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.cuda.plan.tensor_map import ALIGNMENT, ROW_BYTES, map_axes
from primdesc.ir.tensor import Ints, Tensor

# The axes of a tensor in a map: channels-last data, and `gemm_weights` with K innermost or transposed.
PIXEL_ROWS: list[Ints] = [(1,), (0, 2, 3, 4), ()]
K_INNERMOST: list[Ints] = [(2,), (3, 4, 5), (1,), (0,)]
N_INNERMOST: list[Ints] = [(1,), (3, 4, 5), (2,), (0,)]

SECTOR_BYTES = 32  # the least that memory moves


class Operand(NamedTuple):
    """A tensor and the axes of its map. If it is a temporary, it has `nbytes`, and `launches` may fill it."""

    tensor: Tensor
    dims: Ints
    stride_bytes: Ints
    launches: tuple[KernelLaunch, ...] = ()
    nbytes: int = 0

    @property
    def map_fields(self) -> tuple[str, int, Ints, Ints]:
        """The first fields of a `TensorMap`."""
        return self.tensor.name, self.tensor.dtype.itemsize, self.dims, self.stride_bytes

    @property
    def has_long_rows(self) -> bool:
        """Whether its rows are longer than a cache line."""
        return self.dims[0] * self.tensor.dtype.itemsize > ROW_BYTES

    @property
    def has_ragged_rows(self) -> bool:
        """Whether its rows are long, and some start within a sector."""
        return self.has_long_rows and self.straddling(ROW_BYTES // self.tensor.dtype.itemsize) > 1

    def straddling(self, channels: int, offset: int = 0) -> float:
        """Return the share of rows of `channels` that lie in two cache lines, starting at multiples of `offset`.

        Rows that start within a sector count twice, as TMA is slower still on those.
        """
        itemsize = self.tensor.dtype.itemsize
        strides = (stride for size, stride in zip(self.dims[1:], self.stride_bytes, strict=True) if size > 1)
        alignment = math.gcd(channels * itemsize, offset * itemsize, *strides)
        return (channels * itemsize - alignment) / ROW_BYTES * (1 + (alignment < SECTOR_BYTES))


def in_place(tensor: Tensor, groups: list[Ints]) -> Operand | None:
    """Return `tensor` as an operand where it lies, if a map whose axes are `groups` can describe it."""
    axes = map_axes(tensor, groups)
    return Operand(tensor, *axes) if axes else None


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
    tensor = replace(like, name=name, padded_dims=like.dims, strides=tuple(strides), blocks=())
    return Operand(tensor, tuple(dims), tuple(stride_bytes[1:]), nbytes=size * itemsize)
