"""How many neighbouring elements of a tensor one access can move."""

import math

from primdesc.ir.tensor import Tensor

VECTOR_BYTES = 16  # the most that one instruction moves


def lowest_stride(tensor: Tensor, axis: int) -> int:
    """Return the offset from index 0 to index 1 along `axis`."""
    return next((block.stride for block in tensor.blocks if block.axis == axis), tensor.strides[axis])


def run_length(tensor: Tensor, axis: int, most: int | None = None) -> int:
    """Return the longest run along `axis` that is always contiguous and aligned, and divides `most` or a vector."""
    if lowest_stride(tensor, axis) != 1:
        return 1
    sizes = [block.size for block in tensor.blocks if block.axis == axis]
    strides = [*tensor.strides, *(block.stride for block in tensor.blocks)]
    strides.remove(1)
    return math.gcd(most or VECTOR_BYTES // tensor.dtype.itemsize, tensor.dims[axis], *sizes[:1], *strides)
