"""A softmax as its fast kernels see it: the axis first, then as few other axes as the layouts allow."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.softmax.problem import SoftmaxProblem


class _Digit(NamedTuple):
    strides: Ints  # one for each tensor
    size: int


def by_rows(problem: SoftmaxProblem) -> SoftmaxProblem:
    """The same problem along axis 0. One or more unblocked axes follow, the input's fastest first."""
    axis, output = problem.axis, problem.output
    require(output.size > 0, f"the dims are {output.dims}, so there is nothing to read")
    padded = [a for a, dim in enumerate(output.dims) if a != axis and output.padded_dims[a] != dim]
    require(not padded, f"{output.name} is padded on the axes {padded}, and only the softmax axis may be")
    tensors = [*data_tensors(problem), *problem.expression.operands]
    digits = [digit for a, dim in enumerate(output.dims) if a != axis for digit in _digits(tensors, a, dim)]
    digits = _merged(sorted(digits)) or [_Digit((0,) * len(tensors), 1)]

    def viewed(tensor: Tensor) -> Tensor:
        row, index = tensor.pick([axis] + [a for a in range(len(tensor.dims)) if a != axis]), tensors.index(tensor)
        strides = tuple(digit.strides[index] for digit in digits)
        sizes = tuple(digit.size if tensor.size > 1 else 1 for digit in digits)
        dims, padded_dims = (row.dims[0], *sizes), (row.padded_dims[0], *sizes)
        blocks = tuple(block for block in row.blocks if block.axis == 0)
        return Tensor(tensor.name, tensor.dtype, dims, padded_dims, (row.strides[0], *strides), blocks)

    expression = problem.expression.with_tensors(viewed)
    forward_dst = problem.forward_dst and viewed(problem.forward_dst)
    return SoftmaxProblem(problem.log, 0, viewed(problem.input), viewed(output), forward_dst, expression)


def _digits(tensors: Sequence[Tensor], axis: int, dim: int) -> list[_Digit]:
    """One axis, cut wherever a block of some tensor ends."""
    cuts = {1, dim}
    for tensor in tensors:
        ends = itertools.accumulate((block.size for block in tensor.blocks if block.axis == axis), int.__mul__)
        cuts |= {end for end in ends if end < dim}
    pairs = list(itertools.pairwise(sorted(cuts)))
    require(
        all(high % low == 0 for low, high in pairs),
        f"axis {axis} has the size and blocks {sorted(cuts)[1:]}, and each must divide the next",
    )
    return [_Digit(tuple(tensor.offset_along(axis, low) for tensor in tensors), high // low) for low, high in pairs]


def _merged(digits: Sequence[_Digit]) -> list[_Digit]:
    merged: list[_Digit] = []
    for digit in digits:
        if merged and digit.strides == tuple(stride * merged[-1].size for stride in merged[-1].strides):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * digit.size)
        else:
            merged.append(digit)
    return merged


def inputs(problem: SoftmaxProblem) -> list[Tensor]:
    """The tensors that are read whole."""
    return [problem.input, problem.forward_dst] if problem.forward_dst else [problem.input]


def data_tensors(problem: SoftmaxProblem) -> list[Tensor]:
    """All but the operands of the steps."""
    return [*inputs(problem), problem.output]


def row_count(view: SoftmaxProblem) -> int:
    """The number of rows."""
    return math.prod(view.output.dims[1:])


def arithmetic(problem: SoftmaxProblem) -> dict[str, Constant]:
    """What softmax/summary.cuh needs of `Config`."""
    return {"Math": problem.math, "backward": problem.forward_dst is not None, "log": problem.log}


def digits_field(sizes: Ints) -> Field:
    """`Digits`."""
    return Field(f"Digits<{len(sizes) + 1}>", b"".join(fields.divisor(size).data for size in sizes))


def tensor_fields(view: SoftmaxProblem, width: int) -> dict[str, Field]:
    """The data tensors, aligned to `width` elements or a vector. Forward, the input stands in for `forward_dst`."""
    tensors = {"input": view.input, "forward_dst": view.forward_dst or view.input, "output": view.output}
    alignments = {name: min(width * t.dtype.itemsize, VECTOR_BYTES) if width > 1 else 1 for name, t in tensors.items()}
    return {name: fields.tensor(tensor, alignments[name]) for name, tensor in tensors.items()}


def log2_above(value: int) -> int:
    """The exponent of the smallest power of two that is at least `value`."""
    return (value - 1).bit_length()
