"""`Placer`: where each value lies while a schedule is made, and the copies that reading it may take."""

import functools

from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.network import views
from primdesc.network.graph import Node
from primdesc.network.layouts import Layouts
from primdesc.network.partition import Partition
from primdesc.network.storage import Placement, Storage
from primdesc.ops.reorder.desc import ReorderDesc

Placements = dict[str, Placement]  # by argument name


class Placer:
    """The `partitions` so far, the place of each value that they have written, and those of the `arguments`."""

    def __init__(self, engine: Engine, layouts: Layouts) -> None:
        self.partitions: list[Partition] = []
        self.placed: dict[Node, Placement] = {}
        self.arguments: Placements = {}
        self._written = layouts.written
        self._copies: dict[tuple[Node, MemoryDesc], Placement] = {}
        self._reorder_desc = functools.cache(functools.partial(ReorderDesc, engine))

    def add(self, nodes: tuple[Node, ...], desc: PrimitiveDesc, placements: Placements, note: str = "") -> None:
        """Append a partition."""
        if "scratchpad" in desc.arguments:
            placements = placements | {"scratchpad": Placement.new(desc.scratchpad_desc)}
        self.partitions.append(Partition(nodes, desc, placements, note))

    def new(self, node: Node) -> Placement:
        """Return a place of its own for a value."""
        return Placement.new(self._written[node], is_constant=node.is_constant)

    def read(self, node: Node) -> Placement:
        """Return the place of a value, after adding any copy that it takes."""
        unplaced = []
        while node not in self.placed and node.is_view:
            unplaced.append(node)
            node = node.src
        if node not in self.placed:
            self.placed[node] = self._given(node)
        placement = self.placed[node]
        for view in reversed(unplaced):
            viewed = placement.viewed(view)
            if viewed is None:  # a reshape of axes that do not lie in order
                wished = views.source_desc(view, self._written[view].like())
                viewed = self.copy(view.src, placement, wished or MemoryDesc(view.src.shape, view.dtype)).viewed(view)
            assert viewed
            placement = self.placed[view] = viewed
        return placement

    def read_once(self, node: Node) -> Placement:
        """Return the place of a value with size 1 on each axis along which it repeats."""
        placement = self.read(node)
        desc = placement.desc
        if 0 not in desc.strides or 0 in desc.dims:
            return placement
        dims = tuple(dim if stride else 1 for dim, stride in zip(desc.dims, desc.strides, strict=True))
        return placement._replace(desc=views.laid_out(dims, desc.dtype, None, desc.strides))

    def operand(self, operands: Placements, node: Node) -> Tensor:
        """Add a value to the operands of a partition, and return the tensor by which an expression loads it."""
        name = f"src_{len(operands)}"
        operands[name] = self.read_once(node)
        return operands[name].desc.as_tensor(name)

    def copy(self, node: Node, src: Placement, desc: MemoryDesc) -> Placement:
        """Return a copy of the value in another layout, which is made once."""
        if (node, desc) not in self._copies:
            self._copies[node, desc] = Placement.new(desc, is_constant=node.is_constant)
            self.add_copy(node, src, self._copies[node, desc])
        return self._copies[node, desc]

    def add_copy(self, node: Node, src: Placement, dst: Placement) -> None:
        """Append a partition that copies the value."""
        copy = Node("reorder", {"src": node}, node.shape, dst.desc.dtype)
        self.add((copy,), self._reorder_desc(src=src.desc, dst=dst.desc), {"src": src, "dst": dst})

    def _given(self, node: Node) -> Placement:
        """Return the place of a constant, or of an input in the layout that was chosen for it."""
        chosen = self._written[node]
        if node.op == "constant":
            return Placement(chosen, Storage(chosen.span_bytes, is_constant=True, values=node))
        argument = self.arguments[node.parameters["name"]]
        return argument if argument.desc.like() == chosen.like() else self.copy(node, argument, chosen)
