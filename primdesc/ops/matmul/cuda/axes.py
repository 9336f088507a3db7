"""The axes of a matmul, of which there may be twelve, as the five that the GEMM kernels have."""

import math
from functools import lru_cache

from primdesc.cuda.epilogue.target import Target
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.problem import ConvProblem
from primdesc.ops.convolution.products import can_merge, merged, whole_window
from primdesc.ops.matmul.problem import MatmulProblem


@lru_cache(maxsize=8)
def as_convolution(problem: MatmulProblem) -> ConvProblem:
    """Return the convolution of one tap whose pixels are the rows of the whole batch, or refuse the problem."""
    src, weights, output, last = problem.src, problem.weights, problem.output, len(problem.output.dims) - 1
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


def batch_target(problem: MatmulProblem) -> Target:
    """Return the output as a `Target` with a line for each matrix, in row-major order of the batch."""
    last = len(problem.output.dims) - 1
    n, d, h = _groups(range(last - 1), 3, problem.expression.operands, problem.output)

    def lines(tensor: Tensor) -> Tensor:
        return merged(tensor, [n, (last,), d, h, (last - 1,)])

    expression = problem.expression.with_tensors(lines)
    return Target(lines(problem.output), problem.accumulator, problem.math, expression, line_rank=1)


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
