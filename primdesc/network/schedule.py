"""From groups of nodes to partitions in the order in which they run, each with a descriptor and its places."""

import functools
import math

from primdesc.base.errors import InvalidArgumentError, UnimplementedError
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.tensor import Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.network import elementwise, views
from primdesc.network.fusion import Group, groups_of
from primdesc.network.graph import Network, Node
from primdesc.network.layouts import Layouts
from primdesc.network.partition import Partition, costs_on, estimate
from primdesc.network.primitives import Describer
from primdesc.network.storage import Destinations, Placement, Storage
from primdesc.ops.elementwise.desc import MapDesc
from primdesc.ops.reorder.desc import ReorderDesc

Placements = dict[str, Placement]  # by argument name

_LAST_RESORT = "cuda:direct"


class Schedule:
    """The partitions of a network on an engine, those of its constants among them, and the places of its arguments."""

    def __init__(self, engine: Engine, network: Network, fuse: bool) -> None:
        self.partitions: list[Partition] = []
        self.arguments: Placements = {}
        self._engine, self._network, self._costs = engine, network, costs_on(engine)
        groups = groups_of(network, fuse)
        self._layouts = Layouts(network, groups)
        self._destinations = Destinations(network, self._layouts.written, slices_concats=fuse)
        self._placed: dict[Node, Placement] = {}
        self._copies: dict[tuple[Node, MemoryDesc], Placement] = {}
        self._describer = Describer(engine)
        self._made = functools.cache(lambda desc_class, **keywords: desc_class(engine, **keywords))

        for node in network.nodes:
            if node.op == "input":
                self._add_input(node)
            elif node.op == "output":
                self.arguments[node.parameters["name"]] = self._destinations[node]
                self._bring(node.src, self._destinations[node])
            elif node in self._destinations.sliced:
                for piece, placement in zip(node.inputs.values(), self._destinations.sliced[node], strict=True):
                    self._bring(piece, placement)
                self._placed[node] = self._destinations[node]
            elif node in groups:
                self._add_group(groups[node])

    def _add_input(self, node: Node) -> None:
        name, given = node.parameters["name"], node.parameters["desc"]
        self.arguments[name] = Placement.new(self._layouts.written[node] if given.is_any else given, name)

    def _add_group(self, group: Group) -> None:
        root, producer, note = group.root, group.producer, self._why_it_ends(group.root)
        dst = self._placed[root] = self._destinations.get(root) or self._new(root)
        if producer is None:
            self._add_map(group, dst, note)
            return
        inputs = self._inputs(producer, dst)
        if producer is root:
            self._add((root,), self._described(root, inputs | {"dst": dst}), inputs | {"dst": dst}, note)
            return
        operands: Placements = {}
        epilogue = elementwise.expression_of(producer, group.elementwise, functools.partial(self._operand, operands))
        alone = inputs | {"dst": self._new(producer)}
        fused = self._fused(group, inputs | {"dst": dst}, epilogue, self._described(producer, alone))
        if isinstance(fused, PrimitiveDesc):
            self._add(group.nodes, fused, inputs | operands | {"dst": dst}, note)
            return
        self._add((producer,), self._described(producer, alone), alone, fused)
        self._placed[producer] = alone["dst"]
        self._add_map(Group(group.elementwise), dst, note)

    def _fused(
        self, group: Group, tensors: Placements, epilogue: Expression, alone: PrimitiveDesc
    ) -> PrimitiveDesc | str:
        """Return the producer's descriptor with the epilogue, or the reason to run that as a map of its own."""
        assert group.producer
        try:
            fused = self._described(group.producer, tensors, epilogue)
        except (InvalidArgumentError, UnimplementedError) as refusal:
            return f"it takes no such epilogue: {refusal}"
        if fused.resolved.problem.math != elementwise.math_of(group.root):
            return f"what follows is computed in {elementwise.math_of(group.root)}"
        if fused.query("impl_info") == _LAST_RESORT != alone.query("impl_info"):
            return f"only {_LAST_RESORT} takes its epilogue"
        if self._costs and fused.resolved.choice.plan.microseconds:
            moved = sum(node.size * node.dtype.itemsize for node in (*group.tensors, group.root))
            together, apart = estimate(fused) or 0, (estimate(alone) or 0) + self._costs.extra_pass(moved)
            if together > apart:
                return f"with its epilogue it would take {together:.1f} us, and with a map {apart:.1f}"
        return fused

    def _inputs(self, node: Node, dst: Placement) -> Placements:
        """Return the places of a primitive's inputs. Its weights are packed as it wants them, where that pays."""
        inputs = {name: self._read(source) for name, source in node.inputs.items()}
        weights = node.inputs.get("weights")
        wish = self._layouts.wished.get(weights) if weights else None
        if not (weights and wish) or wish == inputs["weights"].desc:
            return inputs
        if not weights.is_constant:
            as_given = inputs | {"dst": dst._replace(desc=dst.desc.like(dtype=node.dtype))}
            packed = as_given | {"weights": Placement.new(wish)}
            times = [estimate(self._described(node, each)) or 0 for each in (as_given, packed)]
            if not self._costs or times[1] + self._costs.memory(2 * wish.nbytes) >= times[0]:
                return inputs
        return inputs | {"weights": self._copy(weights, inputs["weights"], wish)}

    def _add_map(self, group: Group, dst: Placement, note: str) -> None:
        """Add elementwise nodes as a map. It reads its src best, so that is the largest, and if it can be, like dst."""

        def rank(source: Node) -> tuple[int, bool]:
            desc = _without_repeats(self._read(source).desc)
            return math.prod(desc.dims), desc.strides == dst.desc.strides

        first, srcs = max(group.tensors, key=rank, default=group.nodes[0].src), dict[str, Placement]()
        self._operand(srcs, first)
        expression = elementwise.expression_of(first, group.nodes, functools.partial(self._operand, srcs))
        tensors = {"srcs": tuple(each.desc for each in srcs.values()), "dst": dst.desc}
        desc = self._made(MapDesc, **tensors, expression=expression, math=elementwise.math_of(group.root))
        self._add(group.nodes, desc, srcs | {"dst": dst}, note)

    def _operand(self, operands: Placements, node: Node) -> Tensor:
        """Add a value to the operands of an expression, and return the tensor that loads it."""
        name, placement = f"src_{len(operands)}", self._read(node)
        operands[name] = placement._replace(desc=_without_repeats(placement.desc))
        return operands[name].desc.as_tensor(name)

    def _read(self, node: Node) -> Placement:
        """Return the place of a value, after adding any copy that it takes."""
        unplaced = []
        while node not in self._placed and node.is_view:
            unplaced.append(node)
            node = node.src
        if node not in self._placed:
            self._placed[node] = self._given(node)
        placement = self._placed[node]
        for view in reversed(unplaced):
            viewed = placement.viewed(view)
            if viewed is None:  # a reshape of axes that do not lie in order
                wished = views.source_desc(view, self._layouts.written[view].like())
                viewed = self._copy(view.src, placement, wished or MemoryDesc(view.src.shape, view.dtype)).viewed(view)
            assert viewed
            placement = self._placed[view] = viewed
        return placement

    def _given(self, node: Node) -> Placement:
        """Return the place of a constant, or of an input in the layout that was chosen for it."""
        if node.op == "constant":
            desc = self._layouts.written[node]
            return Placement(desc, Storage(desc.span_bytes, is_constant=True, values=node))
        argument, chosen = self.arguments[node.parameters["name"]], self._layouts.written[node]
        return argument if argument.desc.like() == chosen.like() else self._copy(node, argument, chosen)

    def _bring(self, node: Node, dst: Placement) -> None:
        """See to it that the value is at `dst`."""
        if not self._destinations.is_there(node, dst):
            self._add_copy(node, self._read(node), dst)

    def _copy(self, node: Node, src: Placement, desc: MemoryDesc) -> Placement:
        """Return a copy of the value in another layout, which is made once."""
        if (node, desc) not in self._copies:
            self._copies[node, desc] = Placement.new(desc, is_constant=node.is_constant)
            self._add_copy(node, src, self._copies[node, desc])
        return self._copies[node, desc]

    def _add_copy(self, node: Node, src: Placement, dst: Placement) -> None:
        copy = Node("reorder", {"src": node}, node.shape, dst.desc.dtype)
        self._add((copy,), self._made(ReorderDesc, src=src.desc, dst=dst.desc), {"src": src, "dst": dst})

    def _add(self, nodes: tuple[Node, ...], desc: PrimitiveDesc, placements: Placements, note: str = "") -> None:
        if "scratchpad" in desc.arguments:
            placements = placements | {"scratchpad": Placement.new(desc.scratchpad_desc)}
        self.partitions.append(Partition(nodes, desc, placements, note))

    def _new(self, node: Node) -> Placement:
        return Placement.new(self._layouts.written[node], is_constant=node.is_constant)

    def _described(self, node: Node, placements: Placements, epilogue: Expression = IDENTITY) -> PrimitiveDesc:
        return self._describer(node, {name: placement.desc for name, placement in placements.items()}, epilogue)

    def _why_it_ends(self, root: Node) -> str:
        """Say why an elementwise node that reads the result is not in its partition."""
        users = self._network.users[root]
        later = next((user for user in users if user.is_elementwise), None)
        if later is None:
            return ""
        if len(users) > 1:
            return f"{len(users)} nodes read its result"
        if later.shape != root.shape:
            return f"the {later.op} after it broadcasts its result"
        return f"its result must be stored as {root.dtype}" if elementwise.needs_store(root) else ""


def _without_repeats(desc: MemoryDesc) -> MemoryDesc:
    """Return the tensor with size 1 on each axis along which it repeats."""
    if 0 not in desc.strides or 0 in desc.dims:
        return desc
    dims = [dim if stride else 1 for dim, stride in zip(desc.dims, desc.strides, strict=True)]
    return MemoryDesc(dims, desc.dtype, strides=desc.strides)
