"""Random arguments for a network and for its partitions, under which values neither overflow nor vanish.

Tensor cores run faster on zeros, and some kernels redo a sum that comes out as NaN, so either would falsify a time.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

import primdesc as dnn
from primdesc.core.operands import Operands, random_memory
from primdesc.network.graph import Node
from primdesc.network.partition import Partition

_NEED_POSITIVE = {"sqrt", "rsqrt", "log", "log1p", "pow", "power", "reciprocal", "div"}
_STOCK_ELEMENTS = 1 << 16


def partition_operands(stream: dnn.Stream, partition: Partition) -> Operands:
    """Return a new memory for each argument. Where an expression takes a root or divides, its operands are near 1."""
    desc, operands = partition.desc, {}
    has_domain = any(node.op in _NEED_POSITIVE for node in partition.nodes)
    own = {name for node in partition.nodes if node.desc_class for name in node.inputs}
    for name, argument in desc.resolved.arguments.items():
        if argument.is_output:
            operands[name] = dnn.Memory(argument.desc, stream.engine)
        else:
            is_positive = name in desc.positive_arguments or (has_domain and name not in own)
            operands[name] = _random(stream, argument.desc, is_positive, desc.typical_magnitude(name))
    return operands


def network_operands(stream: dnn.Stream, desc: dnn.NetworkDesc, given: Operands) -> Operands:
    """Return a memory for each argument that is not given. What reads an input decides its values."""
    network, operands = desc.network, dict(given)
    positive: set[Node] = set()  # the values that a root, a logarithm or a quotient is made of, and variances
    magnitudes: dict[Node, float] = {}
    for node in reversed(network.nodes):
        positive.update(_positive_inputs(node, node in positive))
        if "weights" in node.inputs:
            magnitudes[node.inputs["weights"]] = _terms(node) ** -0.5
        elif node in magnitudes and len(node.inputs) == 1 and not node.desc_class:
            magnitudes[node.src] = magnitudes[node]
    for node in network.inputs:
        if (name := node.parameters["name"]) not in given:
            operands[name] = _random(stream, desc.arg_desc(name), node in positive, magnitudes.get(node, 1.0))
    outputs = {name: dnn.Memory(each, stream.engine) for name, each in desc.arguments.items() if name not in operands}
    return operands | outputs


def _positive_inputs(node: Node, is_positive: bool) -> Iterator[Node]:
    if node.desc_class:
        yield from (each for name, each in node.inputs.items() if name in node.desc_class.positive_arguments)
    elif node.op == "div" and not is_positive:
        yield node.inputs["src_1"]
    elif is_positive or node.op in _NEED_POSITIVE:
        yield from node.inputs.values()


def _terms(product: Node) -> int:
    """Return the length of the sums of a node that has weights."""
    weights, src = product.inputs["weights"], product.src
    is_of_matrices = weights.shape[-2:] == (src.shape[-1], product.shape[-1]) and src.shape[-2] == product.shape[-2]
    return max(src.shape[-1] if is_of_matrices else weights.size // max(product.shape[1], 1), 1)


def _random(stream: dnn.Stream, desc: dnn.MemoryDesc, is_positive: bool, magnitude: float) -> dnn.Memory:
    """Return normal values, or values near 1. Wide integers and bools are indices or masks, which 1 suits."""
    if not is_positive and (desc.dtype.is_int8 or not desc.dtype.is_integral):
        return random_memory(stream, desc, 2 if desc.dtype.is_int8 else magnitude)
    memory, stock = dnn.Memory(desc, stream.engine), _near_one(desc.dtype)
    size = desc.span_bytes // desc.dtype.itemsize
    values = np.tile(stock[:size], math.ceil(size / stock.size))[:size]
    stream.queue.copy(memory.region.buffer, dnn.Memory.wrap(values).region.buffer)
    stream.wait()
    return memory


@functools.cache
def _near_one(dtype: dnn.DataType) -> np.ndarray:
    values = np.random.default_rng(0).uniform(0.75, 1.25, _STOCK_ELEMENTS).astype(np.float32)
    return (np.rint(values) if dtype.is_integral else values).astype(dtype.numpy)
