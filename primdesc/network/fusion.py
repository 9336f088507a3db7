"""Which nodes may run as one primitive. The schedule then asks the planners whether that pays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from primdesc.network.elementwise import math_of, needs_store
from primdesc.network.graph import Network, Node

_MAX_OPERATIONS = 48  # of a group, which bounds the time to compile it
_MAX_TENSORS = 8  # that its elementwise nodes read


@dataclass
class Group:
    """Elementwise nodes of one shape, and the primitive in whose epilogue they may run. Either part may be missing.

    Each node comes after its inputs, and only the last one's value is read outside the group.
    """

    nodes: tuple[Node, ...]

    @property
    def root(self) -> Node:
        """The node whose value is the result."""
        return self.nodes[-1]

    @property
    def producer(self) -> Node | None:
        """The node that has a descriptor of its own."""
        return next((node for node in self.nodes if node.desc_class), None)

    @property
    def elementwise(self) -> tuple[Node, ...]:
        """The other nodes."""
        return tuple(node for node in self.nodes if node.is_elementwise)

    @property
    def tensors(self) -> list[Node]:
        """What the elementwise nodes read, other than each other and numbers."""
        nodes = self.elementwise
        inputs = dict.fromkeys(source for node in nodes for source in node.inputs.values())
        return [source for source in inputs if source not in nodes and source.number is None]


def groups_of(network: Network, fuse: bool) -> dict[Node, Group]:
    """Return groups that cover the nodes that compute, by their roots.

    Where the results of two primitives meet, as at a shortcut that has a convolution, the later one takes what follows
    and the earlier one keeps its own steps. A first round finds the primitives that can have an epilogue at all.
    """
    owners = _owners(network, _grown(network, lambda node, root: fuse))
    group_of = _grown(network, lambda node, root: fuse and owners[node] in (None, owners[root]))
    return {node: group for node, group in group_of.items() if node is group.root}


def _grown(network: Network, may_join: Callable[[Node, Node], bool]) -> dict[Node, Group]:
    """Return the group of each node that computes. They grow backwards: a node joins the one with all its users."""
    group_of: dict[Node, Group] = {}
    for node in reversed(network.nodes):
        if node.desc_class or node.is_elementwise:
            group, *others = (group_of[user] if user.is_elementwise else None for user in network.users[node])
            if group and all(other is group for other in others) and may_join(node, group.root) and _fits(node, group):
                group.nodes, group_of[node] = (node, *group.nodes), group
            else:
                group_of[node] = Group((node,))
    return group_of


def _fits(node: Node, group: Group) -> bool:
    root = group.root
    if (node.shape, node.is_constant) != (root.shape, root.is_constant) or needs_store(node):
        return False
    if node.desc_class:
        return node.op != "concat"  # which mostly runs nothing, as its pieces are written where they belong
    is_small = 2 * len(group.nodes) + 3 <= _MAX_TENSORS  # no node has more than three inputs
    has_room = is_small or (
        len(group.nodes) < _MAX_OPERATIONS and len(Group((node, *group.nodes)).tensors) <= _MAX_TENSORS
    )
    return has_room and math_of(node) == math_of(root)


def _owners(network: Network, group_of: Mapping[Node, Group]) -> dict[Node, Node | None]:
    """Return for each node the last primitive of its group on which it depends."""
    position = {node: index for index, node in enumerate(network.nodes)}
    owners: dict[Node, Node | None] = {}
    for node in filter(group_of.__contains__, network.nodes):
        inside = (owners[source] for source in node.inputs.values() if group_of.get(source) is group_of[node])
        owners[node] = node if node.desc_class else max(filter(None, inside), key=position.__getitem__, default=None)
    return owners
