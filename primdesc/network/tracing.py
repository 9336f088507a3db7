"""`trace` and `constant`: from a Python function to a `Network`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from primdesc.base.errors import InvalidArgumentError, allocating, check
from primdesc.base.values import show
from primdesc.calls.arrays import usable
from primdesc.calls.libraries import Library
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory
from primdesc.network.graph import Network, Node, constant_node
from primdesc.network.traced import Base, Traced, as_traced
from primdesc.ops.reorder.desc import ReorderDesc

_TAKEN_NAMES = re.compile(r"self|stream|scratchpad|dst(_\d+)?")


def trace(function: Callable[..., Any], /, **inputs: Any) -> Network:
    """Call `function` with a traced value for each input, and return what it computes as a `Network`.

    An input is a `MemoryDesc`, whose layout may be `any`, or an array or a `Memory` to take one from. It becomes an
    argument of `execute` under the same name. A `constant`, and any other Python value, is passed on as it is. The
    function returns one value, which is `dst`, or a tuple or a list of them, which are `dst_0`, `dst_1` and so on.
    """
    check(callable(function), f"function is {show(function)}; expected one to call")
    descs = {name: desc for name, value in inputs.items() if (desc := _desc_of(value, name)) is not None}
    nodes = {name: input_node(name, desc) for name, desc in descs.items()}
    values = {name: traced_input(node, getattr(inputs[name], "ndim", 1) == 0) for name, node in nodes.items()}
    returned = function(**{**inputs, **values})
    if not isinstance(returned, tuple | list):
        return network_of(list(nodes.values()), {"dst": returned})
    return network_of(list(nodes.values()), {f"dst_{index}": value for index, value in enumerate(returned)})


@allocating()
def constant(array: Any) -> Traced:
    """Return a copy of the array as a value for traced functions. What depends only on such values is done once."""
    if isinstance(array, Traced):
        check(array.node.is_constant, f"array is {array}, which depends on an input; expected an array")
        return array
    array = array if isinstance(array, Memory) else usable(array, "array")
    source = Memory.of(array, "array")
    plain = MemoryDesc(source.desc.dims, source.desc.dtype) if _has_blocks(source.desc) else source.desc.like()
    values = Library(np).allocator(plain, Engine("cpu"))()
    Memory.wrap(values).write(source)
    return Traced(constant_node(values, plain.dtype), plain, getattr(array, "ndim", 1) == 0, Base(is_writable=False))


def input_node(name: str, desc: MemoryDesc) -> Node:
    """Return the node of the argument `name`."""
    check(not _TAKEN_NAMES.fullmatch(name), f"an input is named {name}; expected a name that `execute` leaves free")
    check(not desc.is_zero, f"{name} is the zero descriptor; expected a tensor")
    return Node("input", {}, desc.dims, desc.dtype, {"name": name, "desc": desc})


def output_node(name: str, value: Node, desc: MemoryDesc) -> Node:
    """Return the node that writes `value` to the argument `name`."""
    return Node("output", {"src": value}, value.shape, value.dtype, {"name": name, "desc": desc})


def traced_input(node: Node, is_scalar: bool = False) -> Traced:
    """Return the value of an input. One with blocks is first copied, as views can be taken only of plain layouts."""
    desc, base = node.parameters["desc"], Base(is_writable=False)
    if _has_blocks(desc):
        return Traced(Node("reorder", {"src": node}, node.shape, node.dtype, {}, ReorderDesc), base=base)
    return Traced(node, None if desc.is_any else desc, is_scalar, base)


def network_of(inputs: Sequence[Node], results: Mapping[str, Any]) -> Network:
    """Return the network whose outputs, by name, are these values. Where an input's layout is open, theirs are too."""
    check(results, "the traced function returns no value; expected one or more")
    is_open = any(node.parameters["desc"].is_any for node in inputs)
    outputs = []
    for name, value in results.items():
        check(hasattr(value, "shape"), f"the traced function returns {show(value)}; expected a traced value")
        node = as_traced(value, "a result").node
        desc = MemoryDesc(node.shape, node.dtype, "any") if is_open else value.desc.like()
        outputs.append(output_node(name, node, desc))
    network = Network(inputs, outputs)
    for node in network.nodes[len(inputs) :]:
        if node.op == "input":
            raise InvalidArgumentError(
                f"a result depends on {node.parameters['name']} of another trace; expected none. Inside a trace, a "
                "compiled function takes traced values and primdesc.constant(array), but no array"
            )
    return network


def _desc_of(value: Any, name: str) -> MemoryDesc | None:
    """Return the descriptor of what stands for an input, or None for what is passed on as it is."""
    if isinstance(value, MemoryDesc | Memory):
        return value if isinstance(value, MemoryDesc) else value.desc
    return Memory.of(usable(value, name), name).desc if is_array(value) else None


def is_array(value: object) -> bool:
    """Return whether this is an array of any library, and not a number, a traced value or a container."""
    protocols = "__array_interface__", "__cuda_array_interface__", "__dlpack__", "__array__"
    return not isinstance(value, Traced | np.generic | type) and any(hasattr(value, name) for name in protocols)


def _has_blocks(desc: MemoryDesc) -> bool:
    return bool(desc.inner_blocks or desc.leading_block)
