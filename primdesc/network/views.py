"""The nodes that move no data: making them, and following a layout through them in either direction."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Sequence

from primdesc.base.errors import InvalidArgumentError
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.network.graph import Node

# `MemoryDesc`, remembered, because a network has many values of one shape.
laid_out = functools.lru_cache(maxsize=4096)(MemoryDesc)


def reshape(node: Node, shape: Sequence[int]) -> Node:
    """Return the elements in row-major order under another shape."""
    node = node.src if node.op == "reshape" else node
    return node if node.shape == tuple(shape) else Node("reshape", {"src": node}, tuple(shape), node.dtype)


def with_rank(node: Node, rank: int) -> Node:
    """Return the value with leading axes of size 1."""
    return reshape(node, (1,) * (rank - len(node.shape)) + node.shape)


def transpose(node: Node, axes: Sequence[int]) -> Node:
    """Return the value whose axis `i` is the input's `axes[i]`."""
    if node.op == "transpose":
        node, axes = node.src, [node.parameters["axes"][axis] for axis in axes]
    if list(axes) == sorted(axes):
        return node
    return Node("transpose", {"src": node}, tuple(node.shape[axis] for axis in axes), node.dtype, {"axes": tuple(axes)})


def sliced(node: Node, ranges: Sequence[range]) -> Node:
    """Return the elements in a range of each axis. The steps are positive."""
    shape = tuple(map(len, ranges))
    starts = tuple(each.start if each else 0 for each in ranges)
    steps = tuple(each.step if len(each) > 1 else 1 for each in ranges)
    parameters = {"starts": starts, "steps": steps}
    return node if shape == node.shape else Node("slice", {"src": node}, shape, node.dtype, parameters)


def broadcast(node: Node, shape: Sequence[int]) -> Node:
    """Return the value repeated along its axes of size 1, and along new leading ones."""
    node = with_rank(node.src if node.op == "broadcast" else node, len(shape))
    return node if node.shape == tuple(shape) else Node("broadcast", {"src": node}, tuple(shape), node.dtype)


def reapplied(view: Node, source: Node) -> Node:
    """Return the view of another source of the same shape, merged with that if it is a view of the same kind."""
    if view.op == "transpose":
        return transpose(source, view.parameters["axes"])
    return reshape(source, view.shape) if view.op == "reshape" else view.but(inputs={"src": source}, dtype=source.dtype)


def inverse(axes: Sequence[int]) -> Ints:
    """Return the permutation that undoes `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def reshaped_runs(old: Ints, new: Ints) -> list[tuple[range, range]]:
    """Cut two shapes of equal size into the shortest runs of axes that hold the same elements."""
    cuts = []
    for shape in old, new:
        products = list(itertools.accumulate(shape, operator.mul, initial=1))
        cuts.append({product: axis for axis, product in enumerate(products)} | {1: 0})
    shared = sorted(cuts[0].keys() & cuts[1].keys())
    runs = ([range(cut[low], cut[high]) for low, high in itertools.pairwise(shared)] for cut in cuts)
    return list(zip(*runs, strict=True))


def like(model: MemoryDesc, node: Node) -> MemoryDesc:
    """Return the dense layout of the node's value in the axis order of `model`."""
    return laid_out(node.shape, node.dtype, str(model.require_layout("the model").tag))


def viewed_desc(view: Node, source: MemoryDesc) -> MemoryDesc | None:
    """Return the layout of the view where its source has this one, or None if data would have to move."""
    if view.op == "transpose":
        return source.permute_axes(inverse(view.parameters["axes"]))
    if view.op == "reshape":
        return _reshaped(source, source.layout, view.shape)
    steps = view.parameters["steps"] if view.op == "slice" else [int(dim > 1) for dim in source.dims]
    return MemoryDesc(view.shape, view.dtype, strides=list(map(operator.mul, source.strides, steps)))


def viewed_offset(view: Node, source: MemoryDesc) -> int:
    """Return the bytes from the first element of the source to that of the view."""
    starts = view.parameters.get("starts", ())
    return int(sum(map(operator.mul, source.strides, starts))) * view.dtype.itemsize


def source_desc(view: Node, desc: MemoryDesc) -> MemoryDesc | None:
    """Return the layout of the source in the very memory of the view, or None if there is no such layout."""
    if view.op == "transpose":
        return desc.permute_axes(view.parameters["axes"])
    return _reshaped(desc, desc.layout, view.src.shape) if view.op == "reshape" else None


@functools.lru_cache(maxsize=4096)
def _reshaped(desc: MemoryDesc, layout: object, shape: Ints) -> MemoryDesc | None:
    """Reshape if that moves no data. The `layout` is part of the key, since equal descriptors may have other tags."""
    if not math.prod(shape):
        return MemoryDesc(shape, desc.dtype)
    with contextlib.suppress(InvalidArgumentError):
        return desc.reshape(shape)
    return None
