"""Where each element of a tensor lies in memory."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

LETTERS = "abcdefghijkl"


def letter_form(tag):
    """A tag such as `nChw8c` in the letters that number the axes: `aBcd8b`."""
    used = {letter for letter in tag.lower() if letter.isalpha()}
    for alphabet in (LETTERS[: len(used)], "x", "ncdhw", "goidhw", "tnc"):
        if used <= set(alphabet):
            ranked = "".join(sorted(used, key=alphabet.index))
            letters = LETTERS[: len(used)]
            return tag.translate(str.maketrans(ranked + ranked.upper(), letters + letters.upper()))
    raise ValueError(f"{tag!r} is no tag")


@dataclass(frozen=True)
class Layout:
    """Everything counts elements. Blocks are (axis, size), slowest first."""

    dims: tuple
    padded_dims: tuple
    strides: tuple
    inner_blocks: tuple = ()
    offset0: int = 0
    leading_block: tuple | None = None  # (axis, size, stride)

    @classmethod
    def from_tag(cls, dims, tag):
        leading, outer, inner = re.fullmatch(r"(\d+[a-z])?([a-zA-Z]+)((?:\d+[a-z])*)", letter_form(tag)).groups("")
        leading, inner = (
            [(LETTERS.index(letter), int(size)) for size, letter in re.findall(r"(\d+)([a-z])", part)]
            for part in (leading, inner)
        )
        block = [math.prod(size for blocked, size in leading + inner if blocked == axis) for axis in range(len(dims))]
        counts = [-(-dim // size) for dim, size in zip(dims, block, strict=True)]
        strides = [0] * len(dims)
        step = math.prod(size for _, size in inner)
        for letter in reversed(outer.lower()):
            axis = LETTERS.index(letter)
            strides[axis] = step
            step *= max(counts[axis], 1)
        padded_dims = tuple(count * size for count, size in zip(counts, block, strict=True))
        return cls(tuple(dims), padded_dims, tuple(strides), tuple(inner), 0, (*leading[0], step) if leading else None)

    def offset(self, index):
        """The offset of one index, or of arrays of them."""
        index = list(index)
        offset = self.offset0
        if self.leading_block:
            axis, size, stride = self.leading_block
            offset = offset + index[axis] % size * stride
            index[axis] = index[axis] // size
        step = 1
        for axis, size in reversed(self.inner_blocks):
            offset = offset + index[axis] % size * step
            index[axis] = index[axis] // size
            step *= size
        return offset + sum(i * stride for i, stride in zip(index, self.strides, strict=True))

    def offsets(self):
        """The offset of every element, in an array of shape `dims`."""
        return self.offset(np.indices(self.dims, np.int64, sparse=True))

    def padding_offsets(self):
        """The offsets of the elements between `dims` and `padded_dims`."""
        is_padding = np.ones(self.padded_dims, bool)
        is_padding[tuple(slice(dim) for dim in self.dims)] = False
        return replace(self, dims=self.padded_dims).offsets()[is_padding]

    @property
    def extent(self):
        """Elements from the start of the buffer to the end of the last one, padding included."""
        return int(replace(self, dims=self.padded_dims).offsets().max(initial=-1)) + 1
