"""What it takes to state a matrix product as a convolution of one tap, as inner product and matmul do."""

import itertools
import math
from collections.abc import Sequence

from primdesc.ir.tensor import Ints, Tensor
from primdesc.ir.window import Window

# The implementations that suit a product. The others gain only from windows that overlap.
PRODUCT_IMPLEMENTATIONS = ("cuda:pointwise", "cuda:wgmma", "cuda:mma", "cuda:fma", "cuda:direct")


def whole_window(sizes: Ints = (1, 1, 1)) -> Window:
    """Return the window that covers an image of these (D, H, W) sizes once."""
    return Window(sizes, (1, 1, 1), (1, 1, 1), (0, 0, 0), (0, 0, 0))


def can_merge(tensor: Tensor, axes: Sequence[int]) -> bool:
    """Return whether these axes, slowest first, step through memory as one axis does."""
    moving = [axis for axis in axes if tensor.dims[axis] > 1]
    if len(moving) > 1 and any(block.axis in moving for block in tensor.blocks):
        return False
    pairs = itertools.pairwise(moving)
    return all(tensor.strides[outer] == tensor.dims[inner] * tensor.strides[inner] for outer, inner in pairs)


def merged(tensor: Tensor, groups: Sequence[Ints]) -> Tensor:
    """Return the same elements with an axis for each group, which `can_merge`. An empty group makes an axis of size 1.

    Axes of size 1 need be in no group. They lose their padding, so an output must have none.
    """
    moving = [[axis for axis in group if tensor.dims[axis] != 1] for group in groups]
    dims = tuple(math.prod(tensor.dims[axis] for axis in axes) for axes in moving)
    padded = tuple(math.prod(tensor.padded_dims[axis] for axis in axes) for axes in moving)
    strides = tuple(tensor.strides[axes[-1]] if axes else 0 for axes in moving)
    new_axis = {axis: index for index, axes in enumerate(moving) for axis in axes}
    blocks = tuple(block._replace(axis=new_axis[block.axis]) for block in tensor.blocks if block.axis in new_axis)
    return Tensor(tensor.name, tensor.dtype, dims, padded, strides, blocks)
