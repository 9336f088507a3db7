"""The `Shares` of kernels/conv/look_ahead.cuh."""

import struct

from primdesc.cuda.fields import Field
from primdesc.problems import Tensor

_MAX_SHARE_BYTES = 2**17


def shares(tensor: Tensor, tiles: int, ahead: int, in_order: bool) -> Field:
    """They are empty unless the tensor is dense, one image after another, and the tiles read all of it `in_order`."""
    images, nbytes = tensor.dims[0], tensor.size * tensor.dtype.itemsize
    share, image = -(-nbytes // (16 * tiles)) * 16, tensor.size // images
    last = sum(tensor.offset_along(axis, size - 1) for axis, size in enumerate(tensor.dims))
    is_dense = last == tensor.size - 1 and (images == 1 or tensor.strides[0] == image)
    if not (is_dense and in_order and share <= _MAX_SHARE_BYTES):
        return Field("Shares", bytes(16))
    return Field("Shares", struct.pack("qii", max(nbytes // 16 - 1, 0) * 16, share, ahead))  # the start is rounded up
