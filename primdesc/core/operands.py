"""Random arguments on which to time a descriptor. Tensor cores draw less power on zeros, and so run faster."""

import contextlib
import functools
import math
from typing import TypeAlias

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine, Stream
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory, reorder

Operands: TypeAlias = dict[str, Memory]

_PIECE_ELEMENTS = 1 << 20
_INTEGER_SPREAD = {DataType.u8: 64, DataType.s8: 32}  # a quarter of the largest value, so that few saturate
_random = np.random.default_rng(0)


def random_operands(stream: Stream, desc: PrimitiveDesc) -> Operands:
    """A new memory for each argument, with values under which results neither overflow nor vanish."""
    operands = {}
    for name, tensor in desc.arguments.items():
        if name in ("workspace", "scratchpad"):
            operands[name] = Memory(tensor, stream.engine)
        elif name.endswith("_zero_point"):
            operands[name] = Memory(tensor, stream.engine)
            operands[name].write(_random.integers(1, 8, tensor.dims, np.int32), stream)
        elif name.endswith("_scale"):
            scales = _scale(desc, name.removesuffix("_scale")) * _random.uniform(0.75, 1.25, tensor.dims)
            operands[name] = Memory(tensor, stream.engine)
            operands[name].write(scales.astype(tensor.dtype.numpy), stream)
        else:
            operands[name] = random_memory(stream, tensor, _spread(desc, name))
    return operands


def _spread(desc: PrimitiveDesc, name: str) -> float:
    """The root mean square of an argument's stored values."""
    tensor = desc.arg_desc(name)
    if tensor.dtype.is_integer:
        is_scaled = desc.weights_desc.is_zero or f"{name}_scale" in desc.arguments or name == "dst"
        return _INTEGER_SPREAD.get(tensor.dtype, 64) if is_scaled else 2
    if name == "weights" and "weights" not in desc.attr.scales:
        return _weights_spread(desc)
    if name == "diff_dst" and desc.query("prop_kind") == "backward_weights":
        # Half way to sums near 1, which would take subnormal f16 values.
        return float(max(math.prod(tensor.dims) // tensor.dims[1], 1) ** -0.25)
    return 1.0


def _weights_spread(desc: PrimitiveDesc) -> float:
    """That of float weights under which an output is as large as an input."""
    dst = desc.diff_dst_desc if desc.dst_desc.is_zero else desc.dst_desc
    return math.sqrt(dst.dims[1] / math.prod(desc.weights_desc.dims))


def _scale(desc: PrimitiveDesc, name: str) -> float:
    """What takes the stored values of a tensor to those that it would hold in f32."""
    return (_weights_spread(desc) if name == "weights" else 1) / _spread(desc, name)


def random_memory(stream: Stream, desc: MemoryDesc, scale: float = 1.0) -> Memory:
    """Normal values with a deviation near `scale`, or for an unsigned type their magnitudes.

    Drawing gigabytes on the host would take longer than the timing, so the engine copies random pieces of one stock
    of values.
    """
    if desc.padded_dims != desc.dims:  # padding must stay zero, which a reorder sees to
        memory = reorder(random_memory(stream, MemoryDesc(desc.dims, desc.dtype), scale), desc, stream=stream)
        stream.wait()
        return memory
    memory = Memory(desc, stream.engine)
    stock = _stock(stream.engine, desc.dtype, round(math.log2(scale))).buffer
    flat = memory.buffer
    with on_stream(stream):
        for start in range(0, flat.size, _PIECE_ELEMENTS):
            size = min(_PIECE_ELEMENTS, flat.size - start)
            offset = int(_random.integers(_PIECE_ELEMENTS))
            flat[start : start + size] = stock[offset : offset + size]
    stream.wait()
    return memory


def adapted(stream: Stream, operands: Operands, desc: PrimitiveDesc) -> Operands:
    """The arguments of `desc`, from those of another plan for its problem: the very memories where they fit."""
    fitted = {}
    for name, tensor in desc.arguments.items():
        if name in operands and operands[name].desc == tensor:
            fitted[name] = operands[name]
        elif name == "scratchpad":
            fitted[name] = Memory(tensor, stream.engine)
        else:
            fitted[name] = reorder(operands[name], tensor, stream=stream)
    return fitted


def on_stream(stream: Stream) -> contextlib.AbstractContextManager[object]:
    """A context in which array operations on the engine's buffers go to `stream`."""
    return contextlib.nullcontext() if stream.native is None else stream.native


@functools.cache
def _normal_values() -> Array:
    return _random.standard_normal(2 * _PIECE_ELEMENTS, np.float32)


@functools.lru_cache(maxsize=64)
def _stock(engine: Engine, dtype: DataType, log2_scale: int) -> Memory:
    """Converted on the host, so that no kernel is compiled for it."""
    values = _normal_values() * np.float32(2.0**log2_scale)
    if dtype.is_integer:
        values = np.rint(values if dtype.limits[0] else np.abs(values)).clip(*dtype.limits)
    stock = Memory(MemoryDesc(values.shape, dtype), engine)
    stock.write(values.astype(dtype.numpy))
    return stock
