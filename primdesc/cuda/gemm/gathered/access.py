"""How a block reads an operand: along which axis, and in vectors of how many elements."""

import math
from typing import NamedTuple

from primdesc.ops.convolution.cuda.gathered.gemms import Gemm, Number, Operand, counts_pixels


class Access(NamedTuple):
    """`Side` of kernels/gemm/gathered/loader.cuh."""

    along_terms: bool
    along_pixels: bool
    width: int


def accesses(gemm: Gemm, tensor_cores: bool, aligned: bool) -> tuple[Access, Access]:
    """Of A and B. Unless `aligned`, they read single elements.

    The width of a vector of pixels depends on the image's size, and each width is another kernel. So pixels come in
    vectors only where that pays most: on tensor cores, and if both operands then come 16 bytes at a time.
    """
    widest = 16 // gemm.a.tensor.dtype.itemsize
    a, b = (_widest_access(operand, widest if aligned else 1) for operand in (gemm.a, gemm.b))
    if not (tensor_cores and a.width == b.width == widest):
        a, b = (access._replace(width=1) if access.along_pixels else access for access in (a, b))
    return a, b


def _widest_access(operand: Operand, max_width: int) -> Access:
    """Along the axis whose elements lie closer together, in the widest vectors that are contiguous and aligned."""
    along_terms = _lowest_stride(operand, operand.inner) < _lowest_stride(operand, operand.outer)
    number, other = (operand.inner, operand.outer) if along_terms else (operand.outer, operand.inner)
    return Access(along_terms, counts_pixels(number), math.gcd(max_width, _contiguous_multiple(operand, number, other)))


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
    return math.gcd(run, *jumps, *starts, operand.group_stride)
