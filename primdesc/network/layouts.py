"""A layout for each value, chosen for the whole network.

Convolution and the products say which layouts they want. Their wishes travel back to the maps and copies before them,
which can write any layout. Every other operation keeps the layout of its input.
"""

from collections.abc import Mapping

from primdesc.memory.desc import MemoryDesc
from primdesc.network import views
from primdesc.network.fusion import Group
from primdesc.network.graph import Network, Node
from primdesc.network.primitives import with_open_layouts

_CHOOSING = ("convolution", "deconvolution", "inner_product", "matmul")  # their descriptors resolve `any`
_WRITING_ANY_LAYOUT = ("attention", "concat", "reorder")  # beside the elementwise nodes and the copy of a reshape
_MOVING_AXES = ("attention", "broadcast", "gather", "reduction")  # the result's layout says little of the input's


class Layouts:
    """The dense layout in which each value is best written, and the one in which its readers would like it."""

    def __init__(self, network: Network, groups: Mapping[Node, Group]) -> None:
        self.wished: dict[Node, MemoryDesc] = {}
        self.written: dict[Node, MemoryDesc] = {}
        for node in reversed(network.nodes):
            self._pass_wish_back(node)
        producers = {node: group.producer for group in groups.values() for node in group.nodes}
        for node in network.nodes:
            producer = producers.get(node)
            if node not in self.written and node.op != "output":
                self.written[node] = self._choice(node, producer, len(network.users[node]))

    def _pass_wish_back(self, node: Node) -> None:
        wish = self.wished.get(node)
        if node.op in _CHOOSING:
            desc = with_open_layouts(node)
            self.written[node] = desc.dst_desc
            self.wished |= {source: desc.arg_desc(name) for name, source in node.inputs.items()}
        elif wish and node.op in ("reshape", "transpose"):
            if back := views.source_desc(node, wish):
                self.wished.setdefault(node.src, back)
        elif wish and node.op not in _MOVING_AXES and wish.ndims > 1:
            for source in node.inputs.values():
                if source.shape == node.shape or (len(source.shape) == wish.ndims and not node.is_elementwise):
                    self.wished.setdefault(source, views.like(wish, source))

    def _choice(self, node: Node, producer: Node | None, readers: int) -> MemoryDesc:
        wish, row_major = self.wished.get(node), views.laid_out(node.shape, node.dtype)
        if node.op == "input":
            given: MemoryDesc = node.parameters["desc"]
            is_shared = wish and readers > 1  # one copy then serves all, where each reader would make its own
            return (wish or row_major) if given.is_any or is_shared else given
        if node.op == "constant":
            return _constant_desc(node)
        if node.is_view:
            return views.viewed_desc(node, self.written[node.src]) or wish or row_major
        if producer and producer is not node and producer in self.written:
            return views.like(self.written[producer], node)
        if wish and (node.is_elementwise or node.op in _WRITING_ANY_LAYOUT) and _keeps_rows(node, wish):
            return wish
        model = self._model(node)
        if model is None or node.op == "reorder":
            return row_major
        # With one pixel or one channel a layout has several tags, of which the wish is the best to pass on.
        is_wished = wish and wish.like(model.dims, model.dtype) == model.like()
        return wish if wish and is_wished else views.like(model, node)

    def _model(self, node: Node) -> MemoryDesc | None:
        """Return the layout of the input to follow: the largest that has the node's rank, and then the deepest."""
        inputs = node.inputs.values() if node.is_elementwise or node.op == "concat" else [node.src]
        alike = [source for source in inputs if len(source.shape) == len(node.shape) and node.op != "gather"]
        return self.written[max(alike, key=lambda source: (source.size, source.depth))] if alike else None


def _keeps_rows(node: Node, wish: MemoryDesc) -> bool:
    """Return whether an attention would still write its last axis contiguously."""
    return node.op != "attention" or wish.strides[-1] == 1


def _constant_desc(node: Node) -> MemoryDesc:
    """Return the layout of a constant's values."""
    values = node.parameters["values"]
    strides = tuple(stride // values.itemsize for stride in values.strides)
    return views.laid_out(node.shape, node.dtype, None, strides if node.size else None)
