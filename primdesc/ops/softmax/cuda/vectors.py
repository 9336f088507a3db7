"""Which way the vectors of softmax/teams.cu run, and how wide the layouts let them be."""

import math
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan.runs import VECTOR_BYTES, lowest_stride
from primdesc.ops.softmax.cuda.view import data_tensors
from primdesc.ops.softmax.problem import SoftmaxProblem

_MAX_WIDTH = 8  # across rows, each element needs a summary in registers
_LINE_VECTORS = 8
_LONG_ROW_VECTORS = 512
_HOLD_INFINITY = (DataType.f64, DataType.f32, DataType.f16, DataType.bf16, DataType.f8_e5m2)


class Vectors(NamedTuple):
    """`width` neighbours in memory: along a row, or with `columns`, one from each of neighbouring rows."""

    columns: bool
    width: int

    @property
    def along(self) -> int:
        """Positions on the axis in a vector."""
        return 1 if self.columns else self.width


def full_width(view: SoftmaxProblem) -> int:
    """The width that the types allow."""
    return min(_MAX_WIDTH, VECTOR_BYTES // max(tensor.dtype.itemsize for tensor in data_tensors(view)))


def widest(view: SoftmaxProblem) -> Vectors:
    """Vectors follow the input's fastest axis."""
    source = view.input
    columns = source.dims[1] > 1 and (source.dims[0] == 1 or 0 < source.strides[1] < lowest_stride(source, 0))
    multiples = _across(view) if columns else _along(view)
    return Vectors(columns, math.gcd(full_width(view), *multiples))


def boundary(view: SoftmaxProblem, vectors: Vectors) -> int:
    """A row is taken from the multiple of so many elements before it. For a long row, that is a line of the cache."""
    is_plain = not any(tensor.blocks for tensor in data_tensors(view))
    is_long = view.input.dims[0] >= _LONG_ROW_VECTORS * vectors.along
    return vectors.along * (_LINE_VECTORS if vectors.along > 1 and is_long and is_plain and has_neutral(view) else 1)


def overhang(view: SoftmaxProblem, vectors: Vectors) -> int:
    """The most elements by which the vectors of a row start before the row."""
    elements = boundary(view, vectors)
    return elements - math.gcd(elements, *view.input.strides[1:])


def has_neutral(view: SoftmaxProblem) -> bool:
    """Whether the input's type has a value that changes no result, to fill up vectors with: -inf, or backward 0."""
    return view.forward_dst is not None or view.input.dtype in _HOLD_INFINITY


def _across(view: SoftmaxProblem) -> list[int]:
    """What the width of a vector across rows must divide."""
    multiples = [view.input.dims[1]]
    for tensor in data_tensors(view):
        if tensor.strides[1] != 1:
            return [1]
        multiples += [tensor.strides[0], *tensor.strides[2:], *(block.stride for block in tensor.blocks)]
    return multiples


def _along(view: SoftmaxProblem) -> list[int]:
    """What the width of a vector along a row must divide."""
    source, multiples = view.input, []
    for tensor in data_tensors(view):
        if lowest_stride(tensor, 0) != 1:
            return [1]
        multiples += [mine - theirs for mine, theirs in zip(tensor.strides[1:], source.strides[1:], strict=True)]
        if tensor.blocks:
            multiples += [tensor.blocks[0].size, *tensor.strides, *(block.stride for block in tensor.blocks[1:])]
    if not has_neutral(view):  # so there can be no edges
        multiples += [source.dims[0], *source.strides[1:]]
    return multiples
