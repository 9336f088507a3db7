"""From groups of nodes to partitions in the order in which they run. The planners say which fusions pay."""

import functools
import math

from primdesc.base.errors import InvalidArgumentError, UnimplementedError
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.network.elementwise import expression_of, math_of, needs_store
from primdesc.network.fusion import Group, groups_of
from primdesc.network.graph import Network, Node
from primdesc.network.layouts import Layouts
from primdesc.network.partition import costs_on, estimate
from primdesc.network.placing import Placements, Placer
from primdesc.network.primitives import Describer
from primdesc.network.storage import Destinations, Placement
from primdesc.ops.elementwise.desc import MapDesc

_LAST_RESORT = "cuda:direct"
_REFUSALS = InvalidArgumentError, UnimplementedError


class Schedule:
    """The `partitions` of a network on an engine, those of its constants among them, and its `arguments`."""

    def __init__(self, engine: Engine, network: Network, fuse: bool) -> None:
        groups = groups_of(network, fuse)
        self._network, self._costs, self._describer = network, costs_on(engine), Describer(engine)
        self._layouts = Layouts(network, groups)
        self._destinations = Destinations(network, self._layouts.written, slices_concats=fuse)
        self._placer = Placer(engine, self._layouts)
        self._map_desc = functools.cache(functools.partial(MapDesc, engine))
        self._prologues = {root: group for root, group in groups.items() if fuse and self._is_prologue(group)}
        self.partitions, self.arguments = self._placer.partitions, self._placer.arguments

        for node in network.nodes:
            if node.op == "input":
                name, given = node.parameters["name"], node.parameters["desc"]
                self.arguments[name] = Placement.new(self._layouts.written[node] if given.is_any else given, name)
            elif node.op == "output":
                self.arguments[node.parameters["name"]] = self._destinations[node]
                self._bring(node.src, self._destinations[node])
            elif node in self._destinations.sliced:
                for piece, placement in zip(node.inputs.values(), self._destinations.sliced[node], strict=True):
                    self._bring(piece, placement)
                self._placer.placed[node] = self._destinations[node]
            elif node in groups and node not in self._prologues:
                self._add_group(groups[node])

    def _bring(self, node: Node, dst: Placement) -> None:
        """See to it that the value is at `dst`."""
        if not self._destinations.is_there(node, dst):
            self._placer.add_copy(node, self._placer.read(node), dst)

    def _add_group(self, group: Group) -> None:
        placer, root, producer, note = self._placer, group.root, group.producer, self._why_it_ends(group.root)
        dst = placer.placed[root] = self._destinations.get(root) or placer.new(root)
        if producer is None:
            self._add_map(group, dst, note)
            return
        node, before, inputs = self._with_prologue(producer) or (producer, (), self._inputs(producer, dst))
        alone = inputs | {"dst": dst if producer is root else placer.new(producer)}
        if producer is root:
            placer.add((*before, root), self._described(node, alone), alone, note)
            return
        epilogue = expression_of(producer, group.elementwise, functools.partial(placer.operand, inputs))
        fused = self._fused(group, node, inputs | {"dst": dst}, epilogue, alone)
        if isinstance(fused, PrimitiveDesc):
            placer.add((*before, *group.nodes), fused, inputs | {"dst": dst}, note)
        else:
            placer.add((*before, producer), self._described(node, alone), alone, fused)
            placer.placed[producer] = alone["dst"]
            self._add_map(Group(group.elementwise), dst, note)

    def _fused(
        self, group: Group, node: Node, tensors: Placements, epilogue: Expression, alone: Placements
    ) -> PrimitiveDesc | str:
        """Return the node's descriptor with the group's epilogue, or the reason to run that as a map of its own.

        Planning is dear, so the node is planned on the tensors `alone` only where that could win.
        """
        try:
            fused = self._described(node, tensors, epilogue)
        except _REFUSALS as refusal:
            return f"it takes no such epilogue: {refusal}"
        if fused.resolved.problem.math != math_of(group.root):
            return f"what follows is computed in {math_of(group.root)}"
        if fused.query("impl_info") == _LAST_RESORT != self._described(node, alone).query("impl_info"):
            return f"only {_LAST_RESORT} takes its epilogue"
        if self._costs and fused.resolved.choice.plan.microseconds:
            moved = sum(each.size * each.dtype.itemsize for each in (*group.tensors, group.root))
            together, map_time = estimate(fused) or 0, self._costs.extra_pass(moved)
            least = self._costs.launch + self._costs.memory(sum(each.desc.nbytes for each in alone.values()))
            if together > least + map_time:
                apart = (estimate(self._described(node, alone)) or 0) + map_time
                if together > apart:
                    return f"with its epilogue it would take {together:.1f} us, and with a map {apart:.1f}"
        return fused

    def _is_prologue(self, group: Group) -> bool:
        """Return whether the group is a map that only a reduction reads, and whose values need not be rounded."""
        (user, *others), root = self._network.users[group.root], group.root
        return user.op == "reduction" and not (others or group.producer or needs_store(root) or root.dtype.is_integral)

    def _with_prologue(self, reduction: Node) -> tuple[Node, tuple[Node, ...], Placements] | None:
        """Return a reduction that computes its terms, the nodes of those, and its inputs. Or else add their map."""
        group = self._prologues.get(reduction.src)
        if group is None:
            return None
        first = self._main_source(group)
        inputs = {"src": self._placer.read(first)}
        prologue = expression_of(first, group.nodes, functools.partial(self._placer.operand, inputs))
        node = reduction.but(inputs={"src": first}, parameters={**reduction.parameters, "prologue": prologue})
        try:
            desc = self._described(node, inputs | {"dst": self._placer.new(reduction)})
            is_right = first.shape == group.root.shape and desc.resolved.problem.math == math_of(group.root)
            if is_right and desc.query("impl_info") != _LAST_RESORT:
                return node, group.nodes, inputs
        except _REFUSALS:
            pass
        self._add_group(group)
        return None

    def _inputs(self, node: Node, dst: Placement) -> Placements:
        """Return the places of a primitive's inputs. Its weights are packed as it wants them, where that pays."""
        inputs = {name: self._placer.read(source) for name, source in node.inputs.items()}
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
        return inputs | {"weights": self._placer.copy(weights, inputs["weights"], wish)}

    def _add_map(self, group: Group, dst: Placement, note: str) -> None:
        first, srcs = self._main_source(group, dst), Placements()
        self._placer.operand(srcs, first)
        expression = expression_of(first, group.nodes, functools.partial(self._placer.operand, srcs))
        tensors = {"srcs": tuple(each.desc for each in srcs.values()), "dst": dst.desc}
        desc = self._map_desc(**tensors, expression=expression, math=math_of(group.root))
        self._placer.add(group.nodes, desc, srcs | {"dst": dst}, note)

    def _main_source(self, group: Group, dst: Placement | None = None) -> Node:
        """Return the value that a map is to start from: the largest, and if it can be, one that lies as dst does."""

        def rank(source: Node) -> tuple[int, bool]:
            desc = self._placer.read_once(source).desc
            return math.prod(desc.dims), dst is not None and desc.strides == dst.desc.strides

        return max(group.tensors, key=rank, default=group.nodes[0].src)

    def _described(self, node: Node, placements: Placements, epilogue: Expression = IDENTITY) -> PrimitiveDesc:
        return self._describer(node, {name: placements[name].desc for name in (*node.inputs, "dst")}, epilogue)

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
        return f"its result must be stored as {root.dtype}" if needs_store(root) else ""
