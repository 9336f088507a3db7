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
from primdesc.memory.memory import Memory

Operands: TypeAlias = dict[str, Memory]

_PIECE_ELEMENTS = 1 << 20
_INTEGER_SPREAD = {DataType.u8: 64, DataType.s8: 32}  # a quarter of the largest value, so that few saturate
_random = np.random.default_rng(0)


def random_operands(stream: Stream, desc: PrimitiveDesc) -> Operands:
    """Return a new memory for each argument, with values under which results neither overflow nor vanish."""
    operands = {}
    for name, (tensor, _, _, role) in desc.resolved.arguments.items():
        if role in ("tensor", "post_op") and name not in ("workspace", *desc.positive_arguments):
            operands[name] = random_memory(stream, tensor, _stored_magnitude(desc, name))
            continue
        memory = operands[name] = Memory(tensor, stream.engine)
        if name in desc.positive_arguments:
            memory.write(_random.uniform(0.75, 1.25, tensor.dims).astype(np.float32), stream)
        elif role == "zero_point":
            memory.write(_random.integers(1, 8, tensor.dims, np.int32), stream)
        elif role == "scale":  # it takes the stored values of its tensor to those that it would hold in f32
            scaled = name.removesuffix("_scale")
            scale = desc.typical_magnitude(scaled) / _stored_magnitude(desc, scaled)
            memory.write((scale * _random.uniform(0.75, 1.25, tensor.dims)).astype(np.float32), stream)
    return operands


def _stored_magnitude(desc: PrimitiveDesc, name: str) -> float:
    """Return the root mean square of an argument's stored values. Unscaled integers are small if they meet weights."""
    dtype, is_scaled = desc.arg_desc(name).dtype, name in desc.attr.scales
    if dtype.is_integer:
        return _INTEGER_SPREAD.get(dtype, 64) if is_scaled or name == "dst" or desc.weights_desc.is_zero else 2
    return 1.0 if is_scaled else desc.typical_magnitude(name)


def random_memory(stream: Stream, desc: MemoryDesc, scale: float = 1.0) -> Memory:
    """Return normal values with a deviation near `scale`, or for an unsigned type their magnitudes.

    Drawing gigabytes on the host would take longer than the timing, so the engine copies random pieces of one stock
    of values.
    """
    memory = Memory(desc, stream.engine)
    if desc.padded_dims != desc.dims:  # padding must stay zero, which `write` sees to
        memory.write(random_memory(stream, MemoryDesc(desc.dims, desc.dtype), scale), stream)
        stream.wait()
        return memory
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
    """Return the arguments of `desc`, from those of another plan for its problem: the very memories where they fit."""
    fitted = {}
    for name, tensor in desc.arguments.items():
        if name in operands and operands[name].desc == tensor:
            fitted[name] = operands[name]
            continue
        fitted[name] = Memory(tensor, stream.engine)
        if name != "scratchpad":
            fitted[name].write(operands[name], stream)
    return fitted


def on_stream(stream: Stream) -> contextlib.AbstractContextManager[object]:
    """Return a context in which array operations on the engine's buffers go to `stream`."""
    return contextlib.nullcontext() if stream.native is None else stream.native


@functools.cache
def _normal_values() -> Array:
    return _random.standard_normal(2 * _PIECE_ELEMENTS, np.float32)


@functools.lru_cache(maxsize=64)
def _stock(engine: Engine, dtype: DataType, log2_scale: int) -> Memory:
    """Return random values to copy from. They are converted on the host, so that no kernel is compiled for it."""
    values: Array = _normal_values() * np.float32(2.0**log2_scale)
    if dtype == DataType.bool:
        values = values > 0
    elif dtype.is_integer:
        values = np.rint(values if dtype.limits[0] else np.abs(values)).clip(*dtype.limits)
    stock = Memory(MemoryDesc(values.shape, dtype), engine)
    stock.write(values.astype(dtype.numpy))
    return stock
