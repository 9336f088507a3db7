"""The checks that indices are in range. Our gather gives zeros for one that is not, where PyTorch's operators fail.

Constant indices are checked once, when a network is planned. For the others it gets one more result, which each call
hands to PyTorch's assertion, so that the host does not wait for a GPU.
"""

import functools
from collections.abc import Iterable

import numpy as np
import torch

from primdesc.base.dtypes import DataType
from primdesc.calls.pytorch.gate import Tensor
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine, Stream
from primdesc.memory.desc import MemoryDesc
from primdesc.network.desc import NetworkDesc
from primdesc.network.graph import Network, Node
from primdesc.network.traced import Traced, apply
from primdesc.network.tracing import output_node
from primdesc.torch.backend.operators.table import Bounds, literal

_MESSAGE = "index out of range in embedding, index_select, gather or indexing by a tensor"


def check_constants(bounds: Iterable[Bounds]) -> None:
    """Raise `IndexError` for an index that depends on no input and is out of range."""
    for index, lowest, length in bounds:
        if index.is_constant:
            values = _values_of(index)
            if (outside := values[(values < lowest) | (values >= length)]).size:
                raise IndexError(f"{_MESSAGE}: it is {outside[0]}; expected {lowest} to {length - 1}")


def verdict_outputs(bounds: Iterable[Bounds]) -> list[Node]:
    """Return an output whose one byte is 1 if all indices that depend on inputs are in range, if there are any."""
    verdicts = [_in_range(each) for each in dict.fromkeys(bounds) if not each.indices.is_constant]
    if not verdicts:
        return []
    return [_output("in_range", functools.reduce(functools.partial(apply, "min"), verdicts).node)]


def assert_in_range(verdict: Tensor) -> None:
    """Raise on the CPU unless the verdict is 1. On a GPU queue a device-side assertion, as PyTorch's operators do."""
    torch._assert_async(verdict, _MESSAGE)


def _in_range(bounds: Bounds) -> Traced:
    """Return the verdict on one tensor. The comparisons stay in s64, so that they are one map."""
    index = Traced(bounds.indices).astype(DataType.s64)
    lowest, length = (literal(each, DataType.s64) for each in (bounds.lowest, bounds.length))
    each_in_range = apply("min", apply("ge", index, lowest), apply("lt", index, length), dtype=DataType.u8)
    verdict: Traced = each_in_range.min().reshape(1)
    return verdict


def _values_of(index: Node) -> np.ndarray:
    """Return the elements of a constant, which the CPU computes if they were not given."""
    if index.op == "constant":
        return np.asarray(index.parameters["values"], np.int64)
    engine, values = Engine("cpu"), np.empty(index.shape, index.dtype.numpy)
    Primitive(NetworkDesc(engine, Network([], [_output("dst", index)]))).execute(Stream(engine), dst=values)
    return values.astype(np.int64)


def _output(name: str, value: Node) -> Node:
    return output_node(name, value, MemoryDesc(value.shape, value.dtype))
