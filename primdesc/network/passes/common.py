"""Nodes that compute the same value become one."""

from collections.abc import Hashable

from primdesc.network.graph import Network, Node


def merged(network: Network) -> Network:
    """Return a network in which no two nodes have the same operation, inputs and parameters."""
    first: dict[Hashable, Node] = {}
    return network.rewritten(lambda node: first.setdefault(_key(node), node))


def _key(node: Node) -> Hashable:
    if node.op == "constant":
        return (node.dtype, node.shape, node.parameters["values"].tobytes()) if node.size == 1 else node
    return node.op, node.shape, node.dtype, tuple(node.inputs.items()), tuple(node.parameters.items())
