"""What the operations' references share. A reference is a definition in f64 NumPy, apart from both engines."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Stream
from primdesc.ir.tensor import Ints, masked_dims
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory

Values: TypeAlias = Mapping[str, Array]  # by argument name, in logical order

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "symmetric": "symmetric"}


def float_info(dtype: np.dtype[Any]) -> Any:
    """Return the `finfo` of any float type."""
    return importlib.import_module("ml_dtypes").finfo(dtype)  # it is slow to load, and most commands never need it


def offsets(desc: MemoryDesc, dims: Ints) -> Array:
    """Return the offset of each index below `dims` from the first element, by the definition of the layout."""
    tensor, indices = desc.as_tensor(""), list(np.ix_(*map(np.arange, dims)))
    within_blocks: Any = 0
    for axis, size, stride in tensor.blocks:
        indices[axis], inner = np.divmod(indices[axis], size)
        within_blocks = within_blocks + inner * stride
    return np.asarray(sum(map(np.multiply, indices, tensor.strides), within_blocks))


def executed(desc: PrimitiveDesc, inputs: Values) -> dict[str, Array]:
    """Run a descriptor on these inputs, and return the values of all its arguments."""
    memories = {name: Memory(tensor, desc.engine) for name, tensor in desc.arguments.items()}
    for name, values in inputs.items():
        memories[name].write(values)
    Primitive(desc).execute(Stream(desc.engine), **memories)
    return {name: memory.read() for name, memory in memories.items()}


def quantization(desc: PrimitiveDesc, values: Values, name: str, dims: Ints) -> tuple[Any, Any]:
    """Return the scale and the zero point of a tensor, shaped to broadcast against it."""

    def shaped(suffix: str, masks: Mapping[str, int], default: int) -> Any:
        return values[f"{name}_{suffix}"].reshape(masked_dims(dims, masks[name])) if name in masks else default

    return shaped("scale", desc.attr.scales, 1), shaped("zero_point", desc.attr.zero_points, 0)


def dequantized(desc: PrimitiveDesc, values: Values, name: str) -> Array:
    """Return the numbers that an input stands for."""
    scale, zero_point = quantization(desc, values, name, values[name].shape)
    return np.asarray((values[name] - zero_point) * scale)


class Windows:
    """The windows of `counts` positions over `sizes`, as slices of a padded copy."""

    def __init__(self, desc: PrimitiveDesc, sizes: Ints, counts: Ints, kernel: Ints) -> None:
        self._sizes, self._kernel = sizes, kernel
        self._axes = list(zip(counts, desc.query("strides"), desc.query("dilations"), strict=True))
        self._sources = []  # for each padded position its own, or one past the last for padding of zeros
        mode, begins = _NUMPY_MODES.get(desc.query("padding_mode")), desc.query("padding_l")
        for size, taps, begin, (count, stride, dilation) in zip(sizes, kernel, begins, self._axes, strict=True):
            ends = begin, max((count - 1) * stride + (taps - 1) * dilation + 1 - begin - size, 0)
            border: Any = {"mode": mode} if mode else {"constant_values": size}
            self._sources.append(np.pad(np.arange(size), ends, **border))

    def taps(self) -> Iterator[tuple[Ints, tuple[Any, ...]]]:
        """Yield each tap, and the index of what it reads."""
        for tap in np.ndindex(*self._kernel):
            axes = zip(tap, self._axes, strict=True)
            yield tap, (..., *(slice(k * d, k * d + (count - 1) * s + 1, s) for k, (count, s, d) in axes))

    def padded(self, values: Array, fill: float = 0) -> Array:
        """Return the padded copy, with `fill` where the padding is not a border."""
        for axis, sources in enumerate(self._sources, start=2):
            values = np.insert(values, values.shape[axis], fill, axis).take(sources, axis)
        return values

    def spread(self, share: Callable[[Ints], Array], channels: Ints) -> Array:
        """Return the adjoint of reading: each position gets the sum of the shares of the taps that read it."""
        total = np.zeros((*channels, *map(len, self._sources)))
        for tap, index in self.taps():
            total[index] += share(tap)
        for axis, (size, sources) in enumerate(zip(self._sizes, self._sources, strict=True), start=2):
            order = np.argsort(sources, kind="stable")
            total = np.add.reduceat(total.take(order, axis), np.unique(sources[order], return_index=True)[1], axis)
            total = total.take(range(size), axis)
        return total
