"""Pieces of a concat that were neighbours in one value become one piece, which can then be written where it belongs.

cat(y[:n], y[n:], z)  ->  cat(y, z)
"""

from primdesc.network import views
from primdesc.network.graph import Network, Node


def rejoined(network: Network) -> Network:
    """Return a network in which no concat joins what a split has parted."""
    return network.rewritten(_rejoined)


def _rejoined(node: Node) -> Node | None:
    if node.op != "concat" or "attr" in node.parameters:
        return None
    pieces: list[Node] = []
    for piece in node.inputs.values():
        if pieces and (both := _joined(pieces[-1], piece, node.parameters["axis"])):
            pieces[-1] = both
        else:
            pieces.append(piece)
    if len(pieces) == 1 and pieces[0].dtype == node.dtype:
        return pieces[0]
    return node.but(inputs=dict(zip(node.inputs, pieces, strict=False))) if len(pieces) < len(node.inputs) else None


def _joined(first: Node, second: Node, axis: int) -> Node | None:
    """Return two slices of a value as one, if the second goes on along the axis from where the first ends."""
    if not (first.op == second.op == "slice" and first.src is second.src):
        return None
    ranges, others = _ranges(first), _ranges(second)
    before, after = ranges[axis], others[axis]
    ranges[axis] = others[axis] = range(before.start, after.stop)
    goes_on = before.step == after.step == 1 and before.stop == after.start
    return views.sliced(first.src, ranges) if goes_on and ranges == others else None


def _ranges(view: Node) -> list[range]:
    axes = zip(view.parameters["starts"], view.parameters["steps"], view.shape, strict=True)
    return [range(start, start + step * count, step) for start, step, count in axes]
