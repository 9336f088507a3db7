"""The symbols of a graph with dynamic shapes. Every size in a network is computed from their values."""

from typing import Any

import sympy
import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from primdesc.torch.backend.values import FxNode, Sizes, holds_tensors


def symbols_of(graph: Any) -> dict[Any, FxNode]:
    """Return a node for each symbol that the inputs give. One that is only a tensor's size or stride gets one."""
    inputs, found = graph.find_nodes(op="placeholder"), {}
    for node in inputs:
        if _is_symbol(value := node.meta.get("val")):
            found[value.node.expr] = node
    for node in inputs:
        if isinstance(tensor := node.meta.get("val"), torch.Tensor) and tensor.layout == torch.strided:
            for query, numbers in (torch.ops.aten.sym_size, tensor.shape), (torch.ops.aten.sym_stride, tensor.stride()):
                for axis, value in enumerate(numbers):
                    if _is_symbol(value) and value.node.expr not in found:
                        with graph.inserting_after(inputs[-1]):
                            found[value.node.expr] = graph.call_function(query.int, (node, axis))
                        found[value.node.expr].meta["val"] = value
    return found


def _is_symbol(value: object) -> bool:
    return isinstance(value, torch.SymInt) and value.node.expr.is_Symbol and value.node.has_hint()


def sizes_from(symbols: Any, values: Any) -> Sizes:
    """Return the symbols with these values."""
    return dict(zip(symbols, map(sympy.Integer, values), strict=True))


def detach_sizes(graph: Any, symbols: dict[Any, FxNode]) -> None:
    """Compute each size that is read off a tensor from the symbols, so that the tensor need not leave its network."""
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    proxies = {symbol: torch.fx.Proxy(node, tracer) for symbol, node in symbols.items()}
    for node in list(graph.nodes):
        value = node.meta.get("val")
        reads_a_result = any(holds_tensors(each) and each.op != "placeholder" for each in node.all_input_nodes)
        if reads_a_result and isinstance(value, torch.SymInt) and value.node.expr.free_symbols <= symbols.keys():
            with graph.inserting_before(node):
                size = sympy_interp(PythonReferenceAnalysis, proxies, value.node.expr)
            if isinstance(size, torch.fx.Proxy):
                size.node.meta["val"] = value
                node.replace_all_uses_with(size.node)
    graph.eliminate_dead_code()
