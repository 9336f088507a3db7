"""Reshapes and transposes move below elementwise nodes, which then follow directly on what they can be fused with.

add(transpose(product), shortcut)  ->  transpose(add(product, transposed back(shortcut)))
"""

from primdesc.network import views
from primdesc.network.graph import Network, Node

_MAX_VIEWS = 8  # that one node passes, which keeps the pass linear in the size of the network


def sunk(network: Network) -> Network:
    """Return a network in which the deepest input of an elementwise node is no view, wherever that can be."""
    return network.rewritten(_sunk)


def _sunk(node: Node) -> Node | None:
    if node.is_view:
        return views.reapplied(node, node.src) if node.src.op == node.op else None
    passed: list[Node] = []
    while node.is_elementwise and node.size and len(passed) < _MAX_VIEWS and (view := _deepest_view(node)):
        inputs = {name: undone for name, each in node.inputs.items() if (undone := _undone(view, each))}
        if len(inputs) < len(node.inputs):
            break
        node = node.but(inputs=inputs, shape=view.src.shape)
        passed.append(view)
    for view in reversed(passed):
        node = views.reapplied(view, node)
    return node


def _deepest_view(node: Node) -> Node | None:
    """Return the input of full size that is computed last, if it is a reshape or a transpose."""
    whole = (source for source in node.inputs.values() if source.shape == node.shape and source.number is None)
    deepest = max(whole, key=lambda source: source.depth, default=None)
    return deepest if deepest and deepest.op in ("reshape", "transpose") else None


def _undone(view: Node, operand: Node) -> Node | None:
    """Return the operand under the indices of the view's source, or None if it could not broadcast or would move."""
    if view.op == "transpose":
        return views.transpose(operand, views.inverse(view.parameters["axes"]))
    shape = [1] * len(view.src.shape)
    for old, new in views.reshaped_runs(view.src.shape, view.shape):
        if all(operand.shape[axis] == view.shape[axis] for axis in new):
            if len(old) < len(new) and _is_shuffled(operand):
                return None
            shape[old.start : old.stop] = view.src.shape[old.start : old.stop]
        elif any(operand.shape[axis] != 1 for axis in new):
            return None
    return views.reshape(operand, shape)


def _is_shuffled(operand: Node) -> bool:
    """Return whether axes other than the last are out of order, as in windows. To merge axes then takes a copy."""
    if operand.op != "transpose" or operand.is_constant:
        return False
    order = [axis for axis, dim in zip(operand.parameters["axes"][:-1], operand.shape, strict=False) if dim > 1]
    return order != sorted(order)
