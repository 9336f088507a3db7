"""Reading and writing boxes of a tensor in any layout, by logical index, and rounding results to its type."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from primdesc.base.dtypes import Array, DataType
from primdesc.cpu.chunks import Box, select, shape_of, whole
from primdesc.cpu.runtime import as_array
from primdesc.ir.backend import Arguments, Buffer
from primdesc.ir.tensor import Ints, Tensor, memory_order


def filled(shape: Ints, order: Ints, dtype: npt.DTypeLike, value: float | None = None) -> Array:
    """Return a new array whose axes lie in memory in `order`, slowest first. With no value it is left uninitialised."""
    array = np.empty([shape[axis] for axis in order], dtype)
    if value is not None:
        array.fill(value)
    return array.transpose([order.index(axis) for axis in range(len(order))])


class View:
    """A tensor at its address. It touches only the elements asked for, never the gaps between them."""

    def __init__(self, tensor: Tensor, arguments: Arguments) -> None:
        self.tensor = tensor
        argument = arguments[tensor.name]
        if isinstance(argument, Buffer):
            self._flat = as_array(argument, tensor.dtype)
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

    def read_broadcast(self, where: Sequence[Any], dtype: npt.DTypeLike) -> Array:
        """Return the values for a box of a larger tensor, or for indices as `gather` takes. Axes of size 1 stay so."""
        axes = zip(self.tensor.dims, where, strict=True)
        if any(isinstance(indices, np.ndarray) for indices in where):
            return self.gather([indices * (dim > 1) for dim, indices in axes], dtype)
        return self.read(tuple(range(1) if dim == 1 else run for dim, run in axes), dtype)

    def gather(self, index: Sequence[Array], dtype: npt.DTypeLike) -> Array:
        """Return the values at arbitrary indices, given as one array for each axis. The arrays broadcast together."""
        values: Array = self._flat[self._offset(index)]
        return values.astype(dtype, copy=False)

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
            part, shapes, strides = zip(*runs, strict=True)
            yield part, self._strided(part, sum(shapes, ()), sum(strides, ()))

    def _runs(self, axis: int, indices: range) -> Iterator[tuple[range, Ints, Ints]]:
        """Cut `indices` at block edges, into runs with the shape and strides of their modes.

        With blocks of 8, 3..29 is 3..8, then two whole blocks, then 24..29.
        """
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
            yield range(start, stop), (count, *reversed(sizes[:mode])), tuple(strides[mode::-1])
            start = stop


def convert(values: Array, dtype: DataType, saturate_fp8: bool = True) -> Array:
    """Round f32, f64 or s64 `values` to `dtype`: once, and half to even. Integers saturate, and take NaN as 0.

    A bool is true for all but 0, and so for NaN.
    """
    if dtype == DataType.bool:
        return values.astype(np.bool_)
    if dtype.is_integer:
        return _saturated(values, dtype)
    if dtype.is_fp8 or dtype == DataType.bf16:
        values = _round_to_odd(values)  # ml_dtypes rounds wider types twice
        if dtype.is_fp8 and saturate_fp8:
            values = np.clip(values, *dtype.limits)
    return values.astype(dtype.numpy, copy=False)


def _saturated(values: Array, dtype: DataType) -> Array:
    low, high = dtype.limits
    if values.dtype.kind == "i":
        return values.clip(low, high).astype(dtype.numpy, copy=False)
    if dtype == DataType.s32:
        values = values.astype(np.float64, copy=False)  # f32 cannot hold the upper limit
    rounded: Array = np.clip(np.rint(values), float(low), float(high))
    rounded[np.isnan(rounded)] = 0
    if dtype != DataType.s64:
        return rounded.astype(dtype.numpy)
    too_large = rounded == 2.0**63  # no float holds the upper limit
    return np.where(too_large, np.int64(high), np.where(too_large, 0, rounded).astype(np.int64))


def _round_to_odd(values: Array) -> Array:
    """Truncate to f32, and set the lowest bit where that dropped anything.

    The result is a tie of a narrower type only if the value is, so rounding it again gives what rounding once would.
    """
    if values.dtype == np.float32:
        return values
    if values.dtype.kind == "i":  # f64 holds every integer up to 2^53. Beyond that, one bit stands for the lowest 11
        fits = (values >= -(2**53)) & (values <= 2**53)
        values = np.where(fits, values, (values | ((values & 0x7FF) + 0x7FF)) & ~0x7FF).astype(np.float64)
    nearest = values.astype(np.float32)
    bits: Array = (nearest.view(np.uint32) - (np.abs(nearest) > np.abs(values))) | (nearest != values)
    return bits.view(np.float32)
