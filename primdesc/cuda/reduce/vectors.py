"""Which way the vectors of a reduction run, and how wide the layouts let them be."""

import math
from typing import NamedTuple

from primdesc.cuda.plan.runs import VECTOR_BYTES, lowest_stride
from primdesc.cuda.reduce.rows import Rows

_MAX_WIDTH = 8  # across rows, each element needs a summary in registers
_LINE_VECTORS = 8
_LONG_ROW_VECTORS = 512


class Vectors(NamedTuple):
    """Runs of `width` neighbours in memory: along a row, or with `columns`, one from each of neighbouring rows."""

    rows: Rows
    columns: bool
    width: int

    @property
    def along(self) -> int:
        """The number of positions on the reduced axis that a vector holds."""
        return 1 if self.columns else self.width

    @property
    def boundary(self) -> int:
        """The elements to whose multiple the start of a row is rounded down. For a long row, that is a cache line."""
        rows = self.rows
        may_start_early = rows.reduction.input_holds_neutral and not any(tensor.blocks for tensor in rows.tensors)
        is_long = self.along > 1 and rows.length >= _LONG_ROW_VECTORS * self.along
        return self.along * (_LINE_VECTORS if is_long and may_start_early else 1)

    @property
    def overhang(self) -> int:
        """The most elements by which the vectors of a row start before the row."""
        return self.boundary - math.gcd(self.boundary, *self.rows.inputs[0].strides[1:])

    @property
    def start_rows(self) -> bool:
        """Whether every row starts with an aligned vector that is as wide as the types allow."""
        return not self.columns and self.width == full_width(self.rows) and self.overhang == 0


def full_width(rows: Rows) -> int:
    """Return the width of vector that the types allow."""
    return min(_MAX_WIDTH, VECTOR_BYTES // max(tensor.dtype.itemsize for tensor in rows.tensors))


def widest(rows: Rows) -> Vectors:
    """Return the widest vectors that follow the first input's fastest axis."""
    source = rows.inputs[0]
    columns = source.dims[1] > 1 and (source.dims[0] == 1 or 0 < source.strides[1] < lowest_stride(source, 0))
    return Vectors(rows, columns, math.gcd(full_width(rows), *(_across(rows) if columns else _along(rows))))


def _across(rows: Rows) -> list[int]:
    """Return what the width of a vector across rows must divide."""
    multiples = [rows.inputs[0].dims[1]]
    for tensor in rows.tensors:
        if tensor.strides[1] != 1:
            return [1]
        multiples += [tensor.strides[0], *tensor.strides[2:], *(block.stride for block in tensor.blocks)]
    return multiples


def _along(rows: Rows) -> list[int]:
    """Return what the width of a vector along a row must divide."""
    source, multiples = rows.inputs[0], []
    for tensor in rows.tensors:
        if lowest_stride(tensor, 0) != 1:
            return [1]
        multiples += [mine - theirs for mine, theirs in zip(tensor.strides[1:], source.strides[1:], strict=True)]
        if tensor.blocks:
            multiples += [tensor.blocks[0].size, *tensor.strides, *(block.stride for block in tensor.blocks[1:])]
    if not rows.reduction.input_holds_neutral:  # so no vector may overhang its row
        multiples += [source.dims[0], *source.strides[1:]]
    return multiples
