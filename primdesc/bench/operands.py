"""Random arguments for a descriptor. Data matters: tensor cores draw less power on zeros, and so run faster."""

import contextlib
import functools
import math
from typing import TypeAlias

import numpy as np

import primdesc as dnn

Operands: TypeAlias = dict[str, dnn.Memory]

_TENSORS = ("src", "weights", "bias", "dst", "diff_src", "diff_weights", "diff_bias", "diff_dst")
_OPAQUE = ("workspace", "scratchpad")
_PIECE_ELEMENTS = 1 << 20
_random = np.random.default_rng(0)


def argument_descs(desc: dnn.PrimitiveDesc) -> dict[str, dnn.MemoryDesc]:
    """The tensors, post-op operands and working memory that the primitive takes, by name."""
    post_ops = [f"post_op_{i}" for i, op in enumerate(desc.attr.post_ops) if isinstance(op, dnn.Binary | dnn.Prelu)]
    tensors = {name: desc.arg_desc(name) for name in (*_TENSORS, *post_ops, *_OPAQUE)}
    return {name: tensor for name, tensor in tensors.items() if not tensor.is_zero}


def random_operands(stream: dnn.Stream, desc: dnn.PrimitiveDesc) -> Operands:
    """A new memory for each argument. Outputs are random too, so an element left unwritten shows as an error."""
    operands = {}
    for name, tensor in argument_descs(desc).items():
        if name in _OPAQUE:
            operands[name] = dnn.Memory(tensor, stream.engine)
        else:
            fan_in = math.prod(tensor.dims[1:]) if name == "weights" else 1
            operands[name] = random_memory(stream, tensor, scale=fan_in**-0.5)
    return operands


def random_memory(stream: dnn.Stream, desc: dnn.MemoryDesc, scale: float = 1.0) -> dnn.Memory:
    """Normal values with a deviation near `scale`.

    Drawing gigabytes on the host would take longer than the benchmark, so the engine copies random pieces of one
    stock of values.
    """
    memory = dnn.Memory(desc, stream.engine)
    if desc.padded_dims != desc.dims:  # padding must stay zero, which only `write` sees to
        memory.write(_random.standard_normal(desc.dims, np.float32) * scale)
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


def on_stream(stream: dnn.Stream) -> contextlib.AbstractContextManager[object]:
    """A context in which array operations on the engine's buffers go to `stream`."""
    return contextlib.nullcontext() if stream.native is None else stream.native


@functools.cache
def _stock(engine: dnn.Engine, dtype: dnn.DataType, log2_scale: int) -> dnn.Memory:
    values = _random.standard_normal(2 * _PIECE_ELEMENTS, np.float32) * 2.0**log2_scale
    stock = dnn.Memory(dnn.MemoryDesc(values.shape, dtype), engine)
    stock.write(values)
    return stock
