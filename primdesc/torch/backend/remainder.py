"""The graph that is left when each part has become one call, and how Inductor gets it if it still computes."""

import hashlib
import heapq
import itertools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from primdesc.calls.pytorch.gate import Tensor
from primdesc.torch.backend.subgraph import Subgraph
from primdesc.torch.backend.values import FxNode, form_of
from primdesc.torch.backend.whole import IN_PYTORCH

_subgraphs: weakref.WeakValueDictionary[str, Subgraph] = weakref.WeakValueDictionary()
_numbers = itertools.count()

# This costs the host less than `torch.library.custom_op`, and needs no autograd.
_library = torch.library.Library("primdesc", "FRAGMENT")
_library.define("network(str name, Tensor[] tensors, SymInt[] sizes) -> Tensor[]", tags=[torch.Tag.needs_exact_strides])
_library.impl("network", lambda name, tensors, sizes: _subgraphs[name](tensors, sizes), "CompositeExplicitAutograd")


@torch.library.register_fake("primdesc::network", lib=_library)  # type: ignore[untyped-decorator]
def _results(name: str, tensors: Sequence[Tensor], sizes: Sequence[Any]) -> list[Tensor]:
    return [form_of(node.meta["val"]).empty() for node in _subgraphs[name].part.outputs]


def in_python(
    module: Any, subgraphs: Sequence[Subgraph], sizes: Sequence[FxNode], method: Callable[..., Any] = Subgraph.__call__
) -> Any:
    """Return a function that calls `method` on each subgraph, and PyTorch's operators for all else."""

    def target(subgraph: Subgraph) -> tuple[Any, ...]:
        def network(tensors: Sequence[Tensor], sizes: Sequence[int]) -> Any:
            return method(subgraph, tensors, sizes)

        return (network,)

    return _spliced(module, {subgraph: target(subgraph) for subgraph in subgraphs}, sizes).forward


def in_inductor(module: Any, subgraphs: Sequence[Subgraph], sizes: Sequence[FxNode], mode: str | None) -> Any:
    """Return a function in which the subgraphs are opaque operators between Inductor's kernels."""
    from torch._inductor.compile_fx import compile_fx

    targets = {subgraph: (torch.ops.primdesc.network.default, _registered(subgraph)) for subgraph in subgraphs}
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    # To Inductor the weights are ordinary inputs, which it must neither freeze nor copy into a CUDA graph's buffers.
    patches = {**torch._inductor.list_mode_options(mode or "default"), "freezing": False, "triton.cudagraphs": False}
    with torch.no_grad(), torch._C._DisableAutocast():
        compiled = compile_fx(_spliced(module, targets, sizes), inputs, config_patches=patches)

    def run(*arguments: Any, keeps_alive: object = subgraphs) -> Any:
        return compiled(*arguments)

    return run


def _registered(subgraph: Subgraph) -> str:
    """Return a new name for the subgraph. Inductor's disk cache knows it only by that, so it covers the results."""
    results = repr([form_of(node.meta["val"]) for node in subgraph.part.outputs])
    name = f"{next(_numbers)}_{hashlib.sha256(results.encode()).hexdigest()[:16]}"
    _subgraphs[name] = subgraph
    return name


def _spliced(module: Any, targets: Mapping[Subgraph, tuple[Any, ...]], sizes: Sequence[FxNode]) -> Any:
    """Return the module with a call for each subgraph. A target is a function and its first arguments."""
    graph, new = torch.fx.Graph(), dict[FxNode, FxNode]()
    for step in _in_order(module.graph, list(targets), sizes):
        if isinstance(step, Subgraph):
            function, *first = targets[step]
            call = graph.call_function(function, (*first, [new[x] for x in step.inputs], [new[x] for x in sizes]))
            for index, node in enumerate(step.part.outputs):
                new[node] = graph.call_function(operator.getitem, (call, index))
        elif all(source in new for source in step.all_input_nodes):  # or it views what stays inside a network
            new[step] = graph.node_copy(step, new.__getitem__)
            new[step].target = IN_PYTORCH.get(step.target, step.target)
    spliced = torch.fx.GraphModule(module, graph)
    graph.eliminate_dead_code()
    spliced.recompile()
    return spliced


def _in_order(graph: Any, subgraphs: Sequence[Subgraph], sizes: Sequence[FxNode]) -> list[Any]:
    """Return the subgraphs and the other nodes, each after its inputs, and otherwise in the graph's order.

    The graph ends with the writes to its inputs, which so stay behind all that reads them.
    """
    owner = {node: subgraph for subgraph in subgraphs for node in subgraph.part.members}
    position = {owner.get(node, node): index for index, node in enumerate(graph.nodes)}
    users: dict[Any, list[Any]] = {step: [] for step in position}
    missing = {}
    for step in position:
        inputs = [*step.inputs, *sizes] if isinstance(step, Subgraph) else step.all_input_nodes
        sources = {owner.get(node, node) for node in inputs}
        missing[step] = len(sources)
        for source in sources:
            users[source].append(step)
    ready, ordered = sorted((position[step], step) for step in position if not missing[step]), []
    while ready:
        ordered.append(heapq.heappop(ready)[1])
        for user in users[ordered[-1]]:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, (position[user], user))
    return ordered
