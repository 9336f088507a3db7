"""The axes of a matmul, of which there may be twelve, as the five that the GEMM kernels have."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.target import Target
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.problem import ConvProblem
from primdesc.ops.convolution.products import can_merge, merged, whole_window
from primdesc.ops.matmul.problem import MatmulProblem

HALVES = (DataType.f16, DataType.bf16)


@dataclass
class Factor:
    """A factor whose last axis is K, the `groups` of its axes that make (batch, M or N, K), and its zero point."""

    tensor: Tensor
    groups: list[Ints]
    zero_point: Tensor | None

    @cached_property
    def merges(self) -> bool:
        """Whether each group steps through memory as one axis does."""
        return all(can_merge(self.tensor, group) for group in self.groups if len(group) > 1)

    @cached_property
    def matrices(self) -> Tensor:
        """The tensor with an axis for each group, if it `merges`."""
        return merged(self.tensor, self.groups)

    def in_place(self) -> Tensor:
        """Return `matrices`, or refuse a factor that three strides cannot describe."""
        require(self.merges and not self.tensor.blocks, f"{self.tensor.name} has blocks, or several batch strides")
        return self.matrices


class Product(NamedTuple):
    """src, the weights, and the output with a line for each matrix, in row-major order of the batch."""

    a: Factor
    b: Factor
    target: Target


def require_whole(problem: MatmulProblem) -> None:
    """Refuse a dst with padding, which a GEMM would not clear."""
    require(problem.output.padded_dims == problem.output.dims, "dst has partly filled blocks; use a layout without")


@lru_cache(maxsize=8)
def as_convolution(problem: MatmulProblem) -> ConvProblem:
    """Return the convolution of one tap whose pixels are the rows of the whole batch, or refuse the problem."""
    src, weights, output, last = problem.src, problem.weights, problem.output, len(problem.output.dims) - 1
    require_whole(problem)
    require(math.prod(weights.dims[:-2]) == 1, f"weights have dims {weights.dims}, and the kernel takes one matrix")
    require(
        not weights.dtype.is_integer
        or (weights.dtype == "s8" and src.dtype.is_int8 and not problem.weights_zero_point),
        f"weights are {weights.dtype}; the kernel takes floats, or s8 with 8-bit integer data and no zero point",
    )
    n, d, h, w = _groups(range(last), 4, [src, *problem.expression.operands], output)

    def pixels(tensor: Tensor) -> Tensor:
        return merged(tensor, [n, (last,), d, h, w])

    return ConvProblem(
        "forward",
        pixels(src),
        merged(weights, [(), (last,), (last - 1,), (), (), ()]),
        pixels(output),
        whole_window(),
        expression=problem.expression.with_tensors(pixels),
        input_zero_point=problem.src_zero_point and pixels(problem.src_zero_point),
        fpmath=problem.fpmath,
    )


@lru_cache(maxsize=8)
def as_product(problem: MatmulProblem) -> Product:
    """Return the problem with one axis for the batch. Matrices of src that share the weights may be stacked."""
    last, sizes, zero_point = len(problem.output.dims) - 1, problem.output.dims[:-2], problem.weights_zero_point
    batch, swapped = tuple(range(last - 1)), (*range(last - 1), last, last - 1)
    src = _over_batch(problem.src, sizes)
    is_stacked = math.prod(problem.weights.dims[:-2]) == 1 and can_merge(src, range(last))
    if is_stacked:
        n, d, h, w = _groups(range(last), 4, problem.expression.operands, problem.output)
    else:
        (n, d, h), w = _groups(range(last - 1), 3, problem.expression.operands, problem.output), (last - 1,)

    def lines(tensor: Tensor) -> Tensor:
        return merged(tensor, [n, (last,), d, h, w])

    groups: list[Ints] = [batch, (last - 1,), (last,)]
    stacked: list[Ints] = [(), (*batch, last - 1), (last,)]
    a = Factor(src, stacked if is_stacked else groups, problem.src_zero_point)
    b = Factor(_over_batch(problem.weights.pick(swapped), sizes), groups, zero_point and zero_point.pick(swapped))
    expression, line_rank = problem.expression.with_tensors(lines), 4 if is_stacked else 1
    return Product(a, b, Target(lines(problem.output), problem.accumulator, problem.math, expression, line_rank))


def _over_batch(factor: Tensor, batch: Ints) -> Tensor:
    """Return the factor with a matrix for each product, by strides of 0, or with just one if they all share it."""
    read, count = factor.broadcast(), len(batch)
    is_shared = not any(read.strides[:count]) and all(block.axis >= count for block in read.blocks)
    dims = (1,) * count if is_shared else batch
    if dims == factor.dims[:count] and factor.padded_dims == factor.dims:
        return read
    padded = (
        whole if own == dim > 1 else dim for own, whole, dim in zip(factor.dims, factor.padded_dims, dims, strict=False)
    )
    matrix = (
        whole if own > 1 else 1 for own, whole in zip(factor.dims[count:], factor.padded_dims[count:], strict=True)
    )
    return replace(read, dims=(*dims, *factor.dims[count:]), padded_dims=(*padded, *matrix))


def _groups(axes: range, count: int, inputs: list[Tensor], output: Tensor) -> list[Ints]:
    """Cut `axes` into `count` groups, each of which all these tensors can merge. Any empty groups come first."""

    def merges(tensor: Tensor, group: Ints) -> bool:
        broadcasts = {tensor.dims[axis] == 1 for axis in group}
        return len(broadcasts) == 1 and can_merge(tensor, group)

    groups: list[Ints] = []
    for axis in (axis for axis in axes if output.dims[axis] > 1):
        if groups and all(merges(tensor, (*groups[-1], axis)) for tensor in (*inputs, output)):
            groups[-1] += (axis,)
        else:
            groups.append((axis,))
    require(
        len(groups) <= count, f"the layouts and broadcasts leave {len(groups)} outer axes, and the limit is {count}"
    )
    return [()] * (count - len(groups)) + groups
