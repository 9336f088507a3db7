"""The arithmetic of layouts, apart from element types and from pydantic."""

from __future__ import annotations

import itertools
import math
import operator
from typing import NamedTuple

from primdesc.base.errors import InvalidArgumentError, check, check_implemented
from primdesc.base.integers import ceil_div, round_up
from primdesc.ir.tensor import Block, Ints
from primdesc.memory.tags import MAX_BLOCKS, Tag, channels_last


class Layout(NamedTuple):
    """The offset of each element, counted in elements. A stride steps over whole blocks.

    `tag` holds the blocks and the order of the axes. The strides may leave gaps that it does not show.
    """

    dims: Ints
    padded_dims: Ints
    strides: Ints
    tag: Tag
    leading_stride: int = 0
    offset0: int = 0

    @staticmethod
    def dense(dims: Ints, tag: Tag) -> Layout:
        """Return the layout that `tag` names."""
        counts, strides, stride = tag.block_counts(dims), [0] * len(dims), 1
        for _, size in tag.inner_blocks:
            stride *= size
        for axis in reversed(tag.order):
            strides[axis] = stride
            stride *= counts[axis] or 1
        padded = tuple(count * tag.block_size(axis) for axis, count in enumerate(counts)) if tag.blocks else dims
        return Layout(dims, padded, tuple(strides), tag, stride if tag.leading_block else 0)

    @staticmethod
    def strided(dims: Ints, strides: Ints) -> Layout:
        """Return a layout without blocks."""
        check(len(strides) == len(dims), f"strides are {strides}; expected one for each of the dims {dims}")
        return Layout(dims, dims, strides, Tag(order_of(dims, strides))).checked()

    def checked(self) -> Layout:
        """Return this layout, once it is shown to be consistent. Only a stride of 0 lets elements share an address."""
        ndims = len(self.dims)
        if not len(self.padded_dims) == len(self.strides) == ndims or sorted(self.tag.order) != list(range(ndims)):
            raise InvalidArgumentError(
                f"padded dims {self.padded_dims}, strides {self.strides} and order {self.tag.order} "
                f"must suit {self.dims}"
            )
        check(
            len(self.tag.blocks) <= MAX_BLOCKS and all(0 <= axis < ndims and n > 0 for axis, n in self.tag.blocks),
            f"blocks are {self.tag.blocks}; expected at most {MAX_BLOCKS}, each (axis, positive size)",
        )
        for axis, (dim, padded) in enumerate(zip(self.dims, self.padded_dims, strict=True)):
            if padded != dim:
                most = round_up(dim, self.tag.block_size(axis))
                check(dim <= padded <= most, f"padded dim {axis} is {padded}; expected from {dim} to {most}")
        if 0 in self.dims:
            return self
        check(min(self.strides) >= 0, f"strides are {self.strides}; expected none to be negative")
        reach = 0
        for size, stride in sorted(self.physical_axes(), key=lambda axis: axis[1]):
            if 0 < stride <= reach:
                raise InvalidArgumentError(
                    f"strides are {self.strides} for dims {self.dims}: elements would overlap or interleave; "
                    f"expected the stride {stride} to exceed {reach}, the largest offset of the faster axes"
                )
            reach += (size - 1) * stride
        return self

    def identity(self) -> tuple[object, ...]:
        """Return a value that equal layouts share. The order does not count, nor the stride of an axis of size 1."""
        strides = tuple(0 if padded == 1 else s for padded, s in zip(self.padded_dims, self.strides, strict=True))
        return self.dims, self.padded_dims, strides, self.tag[1:], self.leading_stride, self.offset0

    def is_dense(self, tag: Tag) -> bool:
        """Tell whether `tag` gives this layout, `offset0` aside."""
        return self._replace(offset0=0).identity() == Layout.dense(self.dims, tag).identity()

    def counts(self) -> Ints:
        """Return the number of positions that each axis's stride steps through."""
        return self.tag.block_counts(self.padded_dims)

    def blocks(self) -> tuple[Block, ...]:
        """Return the blocks with their strides, in the order in which they divide an index."""
        if not self.tag.blocks:
            return ()
        blocks = [Block(*self.tag.leading_block, self.leading_stride)] if self.tag.leading_block else []
        stride = 1
        for axis, size in reversed(self.tag.inner_blocks):
            blocks.append(Block(axis, size, stride))
            stride *= size
        return tuple(blocks)

    def physical_axes(self) -> list[tuple[int, int]]:
        """Return the (size, stride) of a strided array over the padded elements, without axes of size 1."""
        left, axes = list(self.padded_dims), []
        for axis, size, stride in self.blocks():
            axes.append((min(size, left[axis]), stride))  # a submemory may hold part of one block
            left[axis] = ceil_div(left[axis], size)
        return [axis for axis in (*axes, *zip(left, self.strides, strict=True)) if axis[0] != 1]

    def span(self) -> int:
        """Return the distance from the first element to the last, both included."""
        if 0 in self.dims:
            return 0
        if not self.tag.blocks:
            return 1 + sum(map(operator.mul, self.dims, self.strides)) - sum(self.strides)
        return 1 + sum((size - 1) * stride for size, stride in self.physical_axes())

    def size(self) -> int:
        """Return oneDNN's size, which counts trailing gaps and ignores `offset0`."""
        if 0 in self.dims:
            return 0
        outer = [count * stride for count, stride in zip(self.counts(), self.strides, strict=True) if count > 1]
        return max(outer + [block.size * block.stride for block in self.blocks()] + [self.span()])

    def permuted(self, permutation: Ints) -> Layout:
        """Return the layout in which axis `i` has become axis `permutation[i]`."""

        def moved(values: Ints) -> Ints:
            return tuple(values[permutation.index(axis)] for axis in range(len(values)))

        return self._replace(
            dims=moved(self.dims),
            padded_dims=moved(self.padded_dims),
            strides=moved(self.strides),
            tag=self._renamed(dict(enumerate(permutation)), tuple(permutation[axis] for axis in self.tag.order)),
        )

    def reshaped(self, dims: Ints) -> Layout:
        """Return the same elements under other dims of equal volume, where no data has to move."""
        padded, strides = list(dims), [0] * len(dims)
        renamed: dict[int, int] = {}
        for old, new in _matching_groups(self, dims):
            if len(old) == len(new) == 1:
                renamed[old[0]], padded[new[0]] = new[0], self.padded_dims[old[0]]
            else:
                self._check_mergeable(old, dims)
            stride = self.strides[old[-1]]
            for axis in reversed(new):
                strides[axis] = stride
                stride *= dims[axis]
        for axis in reversed(range(len(dims))):  # a new axis of size 1 gets the stride that row-major would give it
            if padded[axis] == 1 and axis not in renamed.values():
                strides[axis] = strides[axis + 1] * max(dims[axis + 1], 1) if axis + 1 < len(dims) else 1
        layout = self._replace(dims=dims, padded_dims=tuple(padded), strides=tuple(strides))
        layout = layout._replace(tag=self._renamed(renamed, ()))
        return layout._replace(tag=layout.tag._replace(order=order_of(layout.counts(), layout.strides)))

    def window(self, dims: Ints, offsets: Ints) -> Layout:
        """Return the part of `dims` elements that starts at `offsets`."""
        padded, offset0 = list(dims), self.offset0
        for axis, (dim, start) in enumerate(zip(dims, offsets, strict=True)):
            block, at_end = self.tag.block_size(axis), start + dim == self.dims[axis]
            check_implemented(
                start % block == 0 and (at_end or dim < block or dim % block == 0),
                f"submemory takes {dim} elements from {start} on axis {axis}; expected whole blocks of {block}",
            )
            offset0 += start // block * self.strides[axis]
            if at_end:
                padded[axis] = self.padded_dims[axis] - start
        return self._replace(dims=dims, padded_dims=tuple(padded), offset0=offset0)

    def _renamed(self, names: dict[int, int], order: Ints) -> Tag:
        inner, leading = self.tag.inner_blocks, self.tag.leading_block
        return Tag(order, tuple((names[a], size) for a, size in inner), leading and (names[leading[0]], leading[1]))

    def _check_mergeable(self, axes: list[int], dims: Ints) -> None:
        blocked = {axis for axis, _ in self.tag.blocks}
        check(
            all(axis not in blocked and self.dims[axis] > 0 for axis in axes)
            and all(self.strides[a] == self.dims[b] * self.strides[b] for a, b in itertools.pairwise(axes)),
            f"cannot reshape {self.dims} to {dims} without moving data: "
            f"expected axes {tuple(axes)} to be dense in logical order, not empty and without blocks",
        )


def order_of(sizes: Ints, strides: Ints) -> Ints:
    """Return the axes, slowest first.

    The stride of an axis of size 1, or of a broadcast one, says nothing of the format. So row-major is the
    answer where the other axes allow it, then channels last.
    """
    ndims = len(sizes)
    telling = [axis for axis in range(ndims) if sizes[axis] != 1 and strides[axis] != 0]
    telling.sort(key=lambda axis: (-strides[axis], sizes[axis] == 0))
    for usual in (tuple(range(ndims)), channels_last(ndims)):
        if [axis for axis in usual if axis in telling] == telling:
            return usual
    return (*(axis for axis in range(ndims) if axis not in telling), *telling)


def _matching_groups(layout: Layout, dims: Ints) -> list[tuple[list[int], list[int]]]:
    """Pair old and new axes from the right into the smallest groups of equal volume. Free axes of 1 drop out."""
    blocked = {axis for axis, _ in layout.tag.blocks}
    old = [axis for axis, dim in enumerate(layout.dims) if dim != 1 or axis in blocked]
    new = list(range(len(dims)))
    failure = f"cannot reshape {layout.dims} to {dims}: a blocked or empty axis cannot be dropped, split or merged"
    groups = []
    while old:
        olds = [old.pop()]
        while new and dims[new[-1]] == 1 and layout.dims[olds[0]] != 1:
            new.pop()
        check(new, failure)
        news = [new.pop()]
        while (have := math.prod(layout.dims[a] for a in olds)) != (want := math.prod(dims[a] for a in news)):
            group, rest = (olds, old) if have < want else (news, new)
            check(rest and have and want, failure)
            group.insert(0, rest.pop())
        groups.append((olds, news))
    check(all(dims[axis] == 1 for axis in new), failure)
    return groups
