"""`Tensor`: the type and layout of one argument, with no tags and no `any`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from primdesc.base.dtypes import Array, DataType

Ints: TypeAlias = tuple[int, ...]
Index = TypeVar("Index", int, Array)


class Block(NamedTuple):
    """An inner mode of an axis: `index[axis] % size` moves by `stride`, and `index[axis] // size` is passed on."""

    axis: int
    size: int
    stride: int


@dataclass(frozen=True)
class Tensor:
    """An argument of `execute`, laid out from the address of its first element.

    The offset of an index takes the coordinates in `blocks` in order, then adds what is left of it times `strides`.
    An axis that never takes such a step has stride 0. Outputs hold zeros between `dims` and `padded_dims`.
    """

    name: str
    dtype: DataType
    dims: Ints
    padded_dims: Ints
    strides: Ints
    blocks: tuple[Block, ...] = ()

    @property
    def size(self) -> int:
        """The number of logical elements."""
        return math.prod(self.dims)

    @property
    def padded_size(self) -> int:
        """The number of elements, with those of the padding."""
        return math.prod(self.padded_dims)

    def offset_along(self, axis: int, index: Index) -> Index:
        """Return the offset of the element at `index` on this axis, and at 0 on the others."""
        offset: Any = 0
        for block in self.blocks:
            if block.axis == axis:
                index, coordinate = divmod(index, block.size)
                offset += coordinate * block.stride
        return cast(Index, offset + index * self.strides[axis])

    def pick(self, axes: Sequence[int | None]) -> Tensor:
        """Return the same data with these axes, in this order. `None` makes a new axis of size 1."""

        def picked(values: Ints, new: int) -> Ints:
            return tuple([new if axis is None else values[axis] for axis in axes])

        dims, padded_dims, strides = picked(self.dims, 1), picked(self.padded_dims, 1), picked(self.strides, 0)
        blocks = self.blocks and tuple(block._replace(axis=axes.index(block.axis)) for block in self.blocks)
        return Tensor(self.name, self.dtype, dims, padded_dims, strides, blocks)

    def broadcast(self) -> Tensor:
        """Return the tensor for reading only, such that any index on an axis of size 1 reaches its one element."""
        strides = tuple([stride if dim > 1 else 0 for dim, stride in zip(self.dims, self.strides, strict=True)])
        blocks = self.blocks and tuple(block for block in self.blocks if self.dims[block.axis] > 1)
        return Tensor(self.name, self.dtype, self.dims, self.dims, strides, blocks)


def memory_order(tensor: Tensor) -> Ints:
    """Return the axes from the slowest in memory to the fastest. Those that do not move come first."""

    def smallest_step(axis: int) -> float:
        steps = [block.stride for block in tensor.blocks if block.axis == axis] + [tensor.strides[axis]]
        return min((step for step in steps if step and tensor.dims[axis] > 1), default=float("inf"))

    return tuple(sorted(range(len(tensor.dims)), key=smallest_step, reverse=True))


def masked_dims(dims: Ints, mask: int) -> Ints:
    """Return the dims of an operand that varies only along the axes in `mask`."""
    return tuple(dim if mask >> axis & 1 else 1 for axis, dim in enumerate(dims))
