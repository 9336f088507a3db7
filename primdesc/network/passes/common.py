"""Nodes that compute the same value become one, and a concat that starts with the pieces of another reads that.

    cat(a, b), cat(a, b, c)  ->  cat(a, b), cat(cat(a, b), c)

So the concats of a DenseNet nest, and each piece is written once, into its slice of the last.
"""

from collections.abc import Hashable

from primdesc.network.graph import Network, Node


def merged(network: Network) -> Network:
    """Return a network in which no two nodes have the same operation, inputs and parameters."""
    first: dict[Hashable, Node] = {}
    return _nested(network.rewritten(lambda node: first.setdefault(_key(node), node)))


def _nested(network: Network) -> Network:
    latest: dict[Hashable, tuple[list[Node], Node]] = {}  # the pieces and the value of a concat, by its first piece

    def rule(node: Node) -> Node | None:
        pieces = list(node.inputs.values())
        if node.op != "concat" or "attr" in node.parameters:
            return None
        key = pieces[0], node.dtype, node.parameters["axis"]
        start, whole = latest.get(key, ([], node))
        if start and pieces[: len(start)] == start:
            node = node.but(inputs=dict(zip(node.inputs, [whole, *pieces[len(start) :]], strict=False)))
        latest[key] = pieces, node
        return node

    return network.rewritten(rule)


def _key(node: Node) -> Hashable:
    if node.op == "constant":
        return (node.dtype, node.shape, node.parameters["values"].tobytes()) if node.size == 1 else node
    return node.op, node.shape, node.dtype, tuple(node.inputs.items()), tuple(node.parameters.items())
