"""How a block reads an operand: along which axis, and in vectors of how many elements."""

import math
from typing import NamedTuple

from primdesc.cuda.conv.gathered.gemms import Number, Operand


class Access(NamedTuple):
    """`Side` of kernels/conv/gather_loader.cuh. Neighbouring lanes read elements that are `stride` apart."""

    along_terms: bool
    width: int
    stride: int


def widest_access(operand: Operand, max_bytes: int) -> Access:
    """Along the axis whose elements lie closer together, in the widest vectors that are contiguous and aligned."""
    inner, outer = _lowest_stride(operand, operand.inner), _lowest_stride(operand, operand.outer)
    along_terms = inner < outer
    number, other = (operand.inner, operand.outer) if along_terms else (operand.outer, operand.inner)
    width = math.gcd(max(max_bytes // operand.tensor.dtype.itemsize, 1), _contiguous_multiple(operand, number, other))
    return Access(along_terms, width, min(inner, outer))


def _lowest_stride(operand: Operand, number: Number) -> int:
    strides = (abs(digit.step) * operand.tensor.strides[digit.axis] for digit in number if digit.size > 1)
    return next(strides, 2**63)


def _contiguous_multiple(operand: Operand, number: Number, other: Number) -> int:
    """A vector along `number` is contiguous, aligned, and all inside or all outside, if its width divides this."""
    strides, phased = operand.tensor.strides, any(len(origins) > 1 for origins in operand.origins)
    digits, run = [digit for digit in number if digit.size > 1], 1
    while digits and digits[0].step * strides[digits[0].axis] == run and digits[0].axis not in operand.bounded:
        if phased and digits[0].axis > 1:  # its size differs from phase to phase
            break
        run *= digits.pop(0).size
    jumps = [digit.step * strides[digit.axis] for digit in (*digits, *other) if digit.size > 1]
    starts = [
        origin * stride for origins, stride in zip(operand.origins, strides[2:], strict=True) for origin in origins
    ]
    return math.gcd(run, *jumps, *starts)
