"""Reading and writing boxes of a tensor in any layout, by logical index."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from primdesc.base.dtypes import Array
from primdesc.cpu.buffers import as_elements
from primdesc.cpu.chunks import Box, memory_order, select, shape_of, whole
from primdesc.cpu.conversion import convert
from primdesc.ir.backend import Arguments, Buffer
from primdesc.ir.tensor import Ints, Tensor


def filled(shape: Ints, order: Ints, dtype: npt.DTypeLike, value: float | None = None) -> Array:
    """Return a new array whose axes lie in memory in `order`, slowest first. With no value it is left uninitialised."""
    array = np.empty([shape[axis] for axis in order], dtype)
    if value is not None:
        array.fill(value)
    return array.transpose([order.index(axis) for axis in range(len(order))])


class _Run(NamedTuple):
    """A run of indices of one axis that strides can describe, once the axis is split into a mode for each block."""

    indices: range
    shape: Ints
    strides: Ints


class View:
    """A tensor at its address. It touches only the elements asked for, never the gaps between them."""

    def __init__(self, tensor: Tensor, arguments: Arguments) -> None:
        self.tensor = tensor
        argument = arguments[tensor.name]
        if isinstance(argument, Buffer):
            self._flat = as_elements(argument, tensor.dtype.numpy)
        else:
            self._flat = convert(np.array([argument], np.float64), tensor.dtype)

    def read(self, box: Box, dtype: npt.DTypeLike) -> Array:
        """Return the box's values. The result may be the tensor's own memory, so it must not be changed."""
        if all(box) and not self.tensor.blocks:
            return self._strided(box, shape_of(box), self.tensor.strides).astype(dtype, copy=False)
        values = filled(shape_of(box), memory_order(self.tensor), dtype)
        for part, memory in self._parts(box):
            select(values, box, part).reshape(memory.shape)[...] = memory  # splitting axes never copies
        return values

    def read_broadcast(self, box: Box, dtype: npt.DTypeLike) -> Array:
        """Return the values for a box of a larger tensor, in which axes of size 1 stay so."""
        dims = self.tensor.dims
        return self.read(tuple(range(1) if dim == 1 else run for dim, run in zip(dims, box, strict=True)), dtype)

    def gather(self, index: Sequence[Array], dtype: npt.DTypeLike) -> Array:
        """Return the values at arbitrary indices, given as one array for each axis. The arrays broadcast together."""
        values: Array = self._flat[self._offset(index)]
        return values.astype(dtype, copy=False)

    def gather_broadcast(self, index: Sequence[Array], dtype: npt.DTypeLike) -> Array:
        """Return the values for indices of a larger tensor, which count as 0 on axes of size 1."""
        return self.gather([i * (dim > 1) for dim, i in zip(self.tensor.dims, index, strict=True)], dtype)

    def write(self, box: Box, values: Array) -> None:
        """Store `values`, which have the box's shape and need no rounding."""
        for part, memory in self._parts(box):
            memory[...] = select(values, box, part).reshape(memory.shape)

    def clear_padding(self) -> None:
        """Write zeros between `dims` and `padded_dims`."""
        padded = whole(self.tensor.padded_dims)
        for axis, dim in enumerate(self.tensor.dims):
            for _, memory in self._parts((*padded[:axis], padded[axis][dim:], *padded[axis + 1 :])):
                memory[...] = 0

    def _offset(self, index: Sequence[Any]) -> Any:
        """Return the offset in elements of an index, made of ints or of arrays."""
        return sum(self.tensor.offset_along(axis, i) for axis, i in enumerate(index))

    def _strided(self, box: Box, shape: Sequence[int], strides: Sequence[int]) -> Array:
        """Return a view from the box's first element. NumPy checks that it stays inside the buffer."""
        size = self._flat.itemsize
        start = self._offset([run.start for run in box])
        return np.ndarray(shape, self._flat.dtype, self._flat, start * size, [stride * size for stride in strides])

    def _parts(self, box: Box) -> Iterator[tuple[Box, Array]]:
        """Yield the box as a few strided views, in which each blocked axis is split into its modes."""
        if not all(box):
            return
        for runs in itertools.product(*(self._runs(axis, indices) for axis, indices in enumerate(box))):
            part = tuple(run.indices for run in runs)
            shape = [size for run in runs for size in run.shape]
            yield part, self._strided(part, shape, [stride for run in runs for stride in run.strides])

    def _runs(self, axis: int, indices: range) -> Iterator[_Run]:
        """Cut `indices` at block edges. With blocks of 8, 3..29 is 3..8, then two whole blocks, then 24..29."""
        blocks = [block for block in self.tensor.blocks if block.axis == axis]
        sizes = [block.size for block in blocks]
        strides = [block.stride for block in blocks] + [self.tensor.strides[axis]]
        units = [math.prod(sizes[:mode]) for mode in range(len(strides))]  # indices in one step of each mode
        start = indices.start
        while left := indices.stop - start:
            mode = max(mode for mode, unit in enumerate(units) if start % unit == 0 and unit <= left)
            count = left // units[mode]
            if mode < len(sizes):
                count = min(count, sizes[mode] - start // units[mode] % sizes[mode])  # stop before it carries
            stop = start + count * units[mode]
            yield _Run(range(start, stop), (count, *reversed(sizes[:mode])), tuple(strides[mode::-1]))
            start = stop
