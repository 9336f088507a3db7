"""Where values lie: `Storage` is a buffer, and `Placement` a tensor in one. Some are placed before they are made."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.memory.desc import MemoryDesc
from primdesc.network import views
from primdesc.network.graph import Network, Node

_VECTOR_BYTES = 16  # the alignment that the fast kernels need of an address and of its strides


@dataclass(frozen=True, eq=False)
class Storage:
    """A buffer: the argument `name`, a constant, or else a part of the scratchpad."""

    nbytes: int
    name: str | None = None
    is_constant: bool = False
    values: Node | None = None  # the node of a constant that is given, and not computed

    @property
    def is_temporary(self) -> bool:
        """Whether it lies in the scratchpad."""
        return self.name is None and not self.is_constant


class Placement(NamedTuple):
    """A tensor whose first element is `offset` bytes into its storage."""

    desc: MemoryDesc
    storage: Storage
    offset: int = 0

    @staticmethod
    def new(desc: MemoryDesc, name: str | None = None, is_constant: bool = False) -> Placement:
        """Return a tensor in a storage of its own."""
        return Placement(desc, Storage(desc.span_bytes, name, is_constant))

    def viewed(self, view: Node) -> Placement | None:
        """Return the view of this tensor, or None if data would have to move."""
        desc = views.viewed_desc(view, self.desc)
        offset = self.offset + views.viewed_offset(view, self.desc)
        return Placement(desc, self.storage, offset) if desc else None


class Destinations(dict[Node, Placement]):
    """The places of values that are written straight into an output, or into their slice of a concat."""

    def __init__(self, network: Network, written: Mapping[Node, MemoryDesc], slices_concats: bool) -> None:
        self._network, self._written = network, written
        self.sliced: dict[Node, list[Placement]] = {}  # the slices of each concat that some producer writes into
        self._reached: set[tuple[Node, Placement]] = set()
        for output in network.outputs:
            desc = output.parameters["desc"]
            desc = written[output.src].like() if desc.is_any else desc
            self[output] = Placement.new(desc, output.parameters["name"])
            self._claim(output.src, self[output], any_order=True)
        for node in reversed(network.nodes):
            if slices_concats and node.op == "concat" and not node.is_constant and "attr" not in node.parameters:
                self._slice(node)

    def is_there(self, node: Node, placement: Placement) -> bool:
        """Return whether the value is written to this place when it is made, so that it needs no copy."""
        return (node, placement) in self._reached

    def _slice(self, concat: Node) -> None:
        whole = self.get(concat) or Placement.new(self._written[concat])
        axis, pieces = concat.parameters["axis"], list(concat.inputs.values())
        starts = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)
        slices = [
            Placement(
                MemoryDesc(piece.shape, concat.dtype, strides=whole.desc.strides),
                whole.storage,
                whole.offset + start * whole.desc.strides[axis] * concat.dtype.itemsize,
            )
            for piece, start in zip(pieces, starts, strict=False)
        ]
        claims = [_is_aligned(each) and self._claim(piece, each) for piece, each in zip(pieces, slices, strict=True)]
        if any(claims):
            self[concat], self.sliced[concat] = whole, slices

    def _claim(self, value: Node, placement: Placement, any_order: bool = False) -> bool:
        """Have the node behind the value write to this place, if it can do that as fast as to its own."""
        node, desc, readers = value, placement.desc, len(self._network.users[value])
        while node.is_view:
            source = views.source_desc(node, desc)
            if source is None:
                return False
            node, desc, readers = node.src, source, max(readers, len(self._network.users[node.src]))
        if node in self or node.op == "input" or node.is_constant or node.dtype != desc.dtype:
            return False
        if not (any_order and readers == 1) and desc.like() != self._written[node].like():
            return False
        self[node] = placement._replace(desc=desc)
        self._reached.add((value, placement))
        return True


def _is_aligned(placement: Placement) -> bool:
    desc = placement.desc
    strides = [stride for dim, stride in zip(desc.dims, desc.strides, strict=True) if dim > 1 and stride > 1]
    is_dense = desc.span_bytes == desc.like().nbytes
    steps = () if is_dense else (stride * desc.dtype.itemsize for stride in strides)
    return all(nbytes % _VECTOR_BYTES == 0 for nbytes in (placement.offset, *steps))
