"""Which nodes of an ATen graph run in which network, and why the others stay with PyTorch.

A view belongs to no network. It is repeated wherever it is read, so what passes between networks and PyTorch is never
a view, and the results alias each other and the inputs as they do in eager PyTorch.
"""

import collections
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from primdesc.base.errors import check_implemented
from primdesc.memory.desc import MemoryDesc
from primdesc.network.traced import Traced
from primdesc.network.tracing import input_node
from primdesc.torch.backend.operators import layers, row_for
from primdesc.torch.backend.translation import REFUSALS, Translation, outside_the_compiler
from primdesc.torch.backend.values import Form, FxNode, Sizes, evaluated, holds_tensors

_NO_GAIN = "a network of it and its neighbours would gain less than its call costs"
_IN_PLACE = "it updates a part of a large input, which a network would copy whole"
_SCATTERS = (torch.ops.aten.slice_scatter.default, torch.ops.aten.select_scatter.default)
_LARGE_BYTES = 2**20  # copying less takes no longer than a launch


class Part(NamedTuple):
    """The `members` of one network, those and the views that they read as `nodes`, and the tensors in and out."""

    members: list[FxNode]
    nodes: list[FxNode]
    inputs: list[FxNode]
    outputs: list[FxNode]
    device: Any


class Partitioning:
    """A graph as `parts`, which are as few as can be, and the `reasons` for each computation that is in none.

    `refusals` has the reasons for those that primdesc cannot run. `example` gives the sizes at which each is tried.
    Unless `strict`, Inductor also gets what it is better at.
    """

    def __init__(self, graph: Any, example: Sizes, strict: bool) -> None:
        self._nodes = list(graph.nodes)
        self._position = {node: position for position, node in enumerate(self._nodes)}
        with outside_the_compiler():
            tried = {node: _refusal(node, example) for node in self._nodes if _is_operator(node)}
        self.refusals = {node: reason for node, reason in tried.items() if reason and _computes(node)}
        in_place = {} if strict else dict.fromkeys(_updates_in_place(graph, tried, example), _IN_PLACE)
        tried |= in_place
        self.reasons = self.refusals | in_place
        self._views: set[FxNode] = set()
        devices = {}
        for node in self._nodes:
            producer = _producer(node)
            if tried.get(producer) != "":
                continue
            if not _is_view(producer):
                devices[node] = _device_of(producer)
            elif all(_device_of(user) in (None, _device_of(node)) for user in node.users):
                self._views.add(node)

        groups = self._groups(devices)
        # A network is planned for each size, and the sizes of small work, as on a detector's boxes, often never repeat.
        is_small_and_dynamic = example and not strict and not any(map(_pays, groups))
        if self.reasons or is_small_and_dynamic:
            kept = [nodes for group in groups if _pays(nodes := self._around_products(group))]
            dropped = devices.keys() - {node for group in kept for node in group}
            self.reasons |= {node: _NO_GAIN for node in self._nodes if node in dropped and _is_operator(node)}
            groups = kept
        self.parts = [part for group in groups if (part := self._part(group, devices[group[0]])).outputs]

    def _base(self, node: FxNode) -> FxNode:
        while node in self._views:
            node = node.args[0]
        return node

    def _sources(self, node: FxNode) -> Iterable[FxNode]:
        return map(self._base, node.all_input_nodes)

    def _groups(self, devices: dict[FxNode, Any]) -> list[list[FxNode]]:
        """Group the nodes by how often the work changes hands after them, which leaves no cycle.

        So each runs as late as it can, and the work on a layer's weights is in that layer's network.
        """
        handovers: dict[FxNode, int] = collections.defaultdict(int)
        for node in reversed(self._nodes):
            for source in () if node in self._views else self._sources(node):
                changes_hands = devices.get(source) != devices.get(node)
                handovers[source] = max(handovers[source], handovers[node] + changes_hands)
        groups = collections.defaultdict(list)
        for node, device in devices.items():
            groups[handovers[_producer(node)], device].append(node)
        return list(groups.values())

    def _around_products(self, group: list[FxNode]) -> list[FxNode]:
        """Return the nodes that follow a product of the group, and those that they need."""
        kept: set[FxNode] = set()
        for node in group:
            if row_for(node.target) in layers.WORTH or not kept.isdisjoint(self._sources(node)):
                kept.add(node)
        for node in reversed(group):
            if node in kept:
                kept.update(self._sources(node))
        return [node for node in group if _producer(node) in kept]

    def _part(self, group: list[FxNode], device: Any) -> Part:
        members, nodes = set(group), set(group)
        for source in (source for node in group for source in node.all_input_nodes):
            while source in self._views:
                nodes.add(source)
                source = source.args[0]
        ordered = sorted(nodes, key=self._position.__getitem__)
        inputs = (each for node in ordered for each in node.all_input_nodes if each not in nodes)
        others = (node for node in self._nodes if node not in members and node not in self._views)
        read = {source for node in others for source in self._sources(node)}
        tensors = list(filter(holds_tensors, dict.fromkeys(inputs)))
        return Part(group, ordered, tensors, [node for node in group if node in read], device)


def mutated(graph: Any) -> set[FxNode]:
    """Return the tensors that the graph writes to."""
    schemas = ((node, getattr(node.target, "_schema", None)) for node in graph.nodes)
    return {node.args[0] for node, schema in schemas if schema and schema.is_mutable}


def _updates_in_place(graph: Any, refusals: Mapping[FxNode, str], example: Sizes) -> Iterator[FxNode]:
    """Yield the assignments to slices of large inputs, such as a cache of keys. Inductor writes only the slice."""
    written = mutated(graph)
    for node in (node for node, refusal in refusals.items() if node.target in _SCATTERS and not refusal):
        base = node
        while base.target in _SCATTERS or _is_view(_producer(base)):
            base = _producer(base).args[0]
        if base in written and evaluated(base.meta["val"].numel() * base.meta["val"].itemsize, example) >= _LARGE_BYTES:
            yield node


def _pays(nodes: list[FxNode]) -> bool:
    """Return whether a network between Inductor's kernels is worth its call. For a lone matmul it is not."""
    return sum(layers.WORTH.get(row_for(node.target), 0) for node in nodes) >= 2


def _refusal(node: FxNode, example: Sizes) -> str:
    """Translate the node alone, and return why that fails, or an empty string."""
    translation = Translation(example)
    try:
        for source in filter(holds_tensors, node.all_input_nodes):
            form, device = evaluated(source.meta["val"], example), _device_of(node)
            check_implemented(isinstance(form, Form), "it takes the results of an operator as one")
            is_number = not form.shape and form.device.type == "cpu"
            check_implemented(device in (None, form.device) or is_number, f"it reads {form.device} and writes {device}")
            desc = MemoryDesc(form.shape or (1,), form.our_type)
            translation[source] = Traced(input_node("source", desc), is_scalar=not form.shape)
        translation.extend([node])
        check_implemented(_device_of(node).type in ("cpu", "cuda"), f"its result is on {_device_of(node)}")
        check_implemented(not node.kwargs.get("pin_memory"), "its result is pinned")
    except REFUSALS as refusal:
        return str(refusal)
    return ""


def _is_operator(node: FxNode) -> bool:
    """Return whether the node calls an operator, and is not arithmetic on sizes or the choice of a result."""
    return node.op == "call_function" and isinstance(node.target, torch._ops.OperatorBase)


def _is_view(node: FxNode) -> bool:
    return bool(getattr(node.target, "is_view", False)) or node.target is torch.ops.aten._unsafe_view.default


def _computes(node: FxNode) -> bool:
    """Return whether the operator does more than view a tensor, ask about it, or copy the new value of an input."""
    name = str(node.target)
    return not _is_view(node) and not name.startswith(("aten.copy_.", "aten.sym_", "aten._assert_tensor_metadata"))


def _producer(node: FxNode) -> FxNode:
    return node.args[0] if node.target is operator.getitem else node


def _device_of(node: FxNode) -> Any:
    values = pytree.tree_leaves(node.meta.get("val"))
    return next((value.device for value in values if isinstance(value, torch.Tensor)), None)
