"""`Node` and `Network`: an immutable graph of operations, which knows no engine and no layout but its arguments'."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.values import Immutable, joined
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints

VIEWS = ("reshape", "transpose", "slice", "broadcast")
_ENDS = ("input", "constant", "output")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation with its parameters, and the one value that it gives. A value has at least one axis.

    | `op` | `inputs` | `parameters` |
    | --- | --- | --- |
    | `input` | | `name` and `desc`, which may be `any` |
    | `constant` | | `values`, a read-only NumPy array |
    | `output` | `src` | `name` and `desc`, which may be `any` |
    | `reshape`, `broadcast` | `src` | |
    | `transpose` | `src` | `axes`, as NumPy's |
    | `slice` | `src` | `starts` and positive `steps` |
    | An operation of `Expression` | `src`, `src_1`, `src_2`: each has the node's rank | `alpha` and `beta` |
    | `convert`, which rounds and saturates | `src` | |
    | The kind of `desc_class` | That descriptor's tensors | Its other keywords |
    """

    op: str
    inputs: Mapping[str, Node]
    shape: Ints
    dtype: DataType
    parameters: Mapping[str, Any] = field(default_factory=dict)
    desc_class: type[PrimitiveDesc] | None = None

    depth: int = field(init=False)  # the most operations on a path to it, without views
    is_constant: bool = field(init=False)  # whether it depends on no input
    number: float | None = field(init=False)  # the value of a constant of one element, or of a view of one

    def __post_init__(self) -> None:
        step, depth, is_constant = int(not self.is_view), 0, self.op != "input"
        for source in self.inputs.values():
            depth, is_constant = max(depth, source.depth + step), is_constant and source.is_constant
        vars(self).update(depth=depth, is_constant=is_constant, number=_number_of(self) if is_constant else None)

    @property
    def src(self) -> Node:
        """The first input."""
        return next(iter(self.inputs.values()))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def is_view(self) -> bool:
        """Whether it gives elements of its input under other indices."""
        return self.op in VIEWS

    @property
    def is_elementwise(self) -> bool:
        """Whether each element is a function of the inputs' elements at its index."""
        return not (self.desc_class or self.is_view or self.op in _ENDS)

    def but(self, **changes: Any) -> Node:
        """Return the same node, but for these fields."""
        node = object.__new__(Node)  # the passes make thousands, and `dataclasses.replace` is slow
        vars(node).update(vars(self), **changes)
        node.__post_init__()
        return node

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}[{joined(self.shape, 'x')}]>"


Rule = Callable[[Node], Node | None]


class Network(Immutable):
    """A graph of operations from named inputs to named outputs, as `trace` makes it. It prints as text.

    `nodes` has the inputs and all that the outputs depend on, each after its own inputs.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        vars(self).update(nodes=_in_order([*inputs, *outputs]), inputs=tuple(inputs), outputs=tuple(outputs))

    @functools.cached_property
    def users(self) -> Mapping[Node, Sequence[Node]]:
        """The nodes that read each node."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.inputs.values()):
                users[source].append(node)
        return users

    def rewritten(self, rule: Rule) -> Network:
        """Return the network with `rule(node)` in place of each node for which that is not None.

        The rule sees each node once, on inputs that have been rewritten. Nodes that nothing reads any more are gone.
        """
        new: dict[Node, Node] = {}  # of the nodes that change
        for node in self.nodes:
            current = node
            if not new.keys().isdisjoint(node.inputs.values()):
                current = node.but(inputs={name: new.get(source, source) for name, source in node.inputs.items()})
            if (current := rule(current) or current) is not node:
                new[node] = current
        return Network(self.inputs, [new.get(output, output) for output in self.outputs]) if new else self

    @functools.cached_property
    def _text(self) -> str:
        names: dict[Node, str] = {}
        lines = []
        for number, node in enumerate(self.nodes):
            names[node] = node.parameters["name"] if node.op in ("input", "output") else f"%{number}"
            arguments = [names[source] for source in node.inputs.values()] + _shown_parameters(node)
            lines.append(f"{names[node]}: {node.dtype}[{joined(node.shape, 'x')}] = {node.op}({', '.join(arguments)})")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        ends = (", ".join(node.parameters["name"] for node in nodes) for nodes in (self.inputs, self.outputs))
        return "<Network of {} nodes: ({}) -> ({})>".format(len(self.nodes), *ends)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Network) or self._text != other._text:
            return False
        pairs = (pair for pair in zip(self.nodes, other.nodes, strict=True) if pair[0].op == "constant")
        return all(a is b or a.parameters["values"].tobytes() == b.parameters["values"].tobytes() for a, b in pairs)

    def __hash__(self) -> int:
        return hash(self._text)


def constant_node(values: Any, dtype: DataType) -> Node:
    """Return the node of values that no one else holds. They are copied only if they are not an array of the type."""
    with np.errstate(over="ignore"):
        array = np.atleast_1d(np.asarray(values, dtype.numpy))
    array.flags.writeable = False
    return Node("constant", {}, array.shape, dtype, {"values": array})


def _number_of(node: Node) -> float | None:
    """Return `node.number`. NaN and -0, which compare oddly, are not taken for numbers."""
    if node.is_view:
        return node.src.number
    if node.op != "constant" or node.size != 1:
        return None
    value: float = node.parameters["values"].item()
    return None if math.isnan(value) or (value == 0 and math.copysign(1, value) < 0) else value


def _in_order(ends: Iterable[Node]) -> tuple[Node, ...]:
    """Return each node after its inputs. The deepest input comes first, so that the others live only a short time."""
    ordered: dict[Node, None] = {}
    pending = [(node, False) for node in ends][::-1]
    while pending:
        node, has_its_inputs = pending.pop()
        if has_its_inputs:
            ordered[node] = None
        elif node not in ordered:
            sources = sorted(node.inputs.values(), key=lambda source: -source.depth)
            pending += [(node, True), *((source, False) for source in reversed(sources))]
    return tuple(ordered)


def _shown_parameters(node: Node) -> list[str]:
    if node.op == "constant":
        return [repr(node.parameters["values"].item())] if node.size == 1 else []
    if node.op in _ENDS:
        desc = node.parameters["desc"]
        layout = "any" if desc.is_any else desc.tag or f"strides={desc.strides}"
        return [layout, f"offset0={desc.offset0}"] if desc.offset0 else [layout]
    return [f"{name}={value!r}" for name, value in node.parameters.items()]
