"""16-bit tensors that threads move by slices, where TMA cannot: see kernels/common/sliced.cuh."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.ir.tensor import Tensor

_MAX_WIDTH, _MIN_COPY_WIDTH = 8, 2  # cp.async moves 4 to 16 bytes
_BLOCKED_LINES = 28  # what the blocks of a row cost in further cache lines, times their size, on an H200
_SLICE_PIXELS = 64


class Sliced(NamedTuple):
    """A tensor that moves in vectors of `width` pixels of one channel, or of that many channels of one pixel."""

    tensor: Tensor
    width: int
    along_pixels: bool
    has_gaps: bool = False  # whether neighbouring pixels of a channel lie apart
    border: str = "zeros"

    @property
    def field(self) -> Field:
        """The `Sliced` of the kernel's params."""
        tensor = self.tensor
        ctype = f"Sliced<{tensor.dtype}, {self.width}, {str(self.along_pixels).lower()}, Border::{self.border}>"
        data = struct.pack("q8i", 0, tensor.dims[0], tensor.strides[0], *tensor.dims[2:], *tensor.strides[2:])
        data += fields.divisor(tensor.blocks[0].size if tensor.blocks else 1, 32).data
        data += fields.s32(tensor.strides[1]).data
        return Field(ctype, data, argument=tensor.name, address_alignment=2 * self.width)

    @property
    def note(self) -> str:
        """A sentence for `explain()`."""
        unit = "pixels" if self.along_pixels else "channels"
        return f"Its threads copy {self.tensor.name} from where it lies, {self.width} {unit} at a time."

    def straddling(self, channels: int, group_channels: int) -> float:
        """Return the further cache lines that a row of a slice of `channels` touches, on average."""
        tensor = self.tensor
        if self.along_pixels:
            return 1 - math.gcd(_SLICE_PIXELS, tensor.strides[0], tensor.strides[1]) / _SLICE_PIXELS
        if tensor.blocks:
            return _BLOCKED_LINES / tensor.blocks[0].size
        return (channels - math.gcd(channels, group_channels, tensor.strides[0], *tensor.strides[2:])) / _SLICE_PIXELS

    def copies(self, channels: int) -> float:
        """Return the instructions with which a warpgroup copies a slice of `channels`."""
        return _SLICE_PIXELS * channels / self.width / WARP


def sliced(tensor: Tensor, channels: int, unmoved: Sequence[bool], min_pixels: int = _MIN_COPY_WIDTH) -> Sliced | None:
    """Return the widest vectors of a tensor whose groups have `channels`, or None if they would be too narrow.

    `unmoved` says for each of (D, H, W) whether the kernel goes through it position by position, with no shift.
    """
    if tensor.dtype.itemsize != 2 or [block[::2] for block in tensor.blocks] not in ([], [(1, 1)]):
        return None
    if sum(tensor.offset_along(axis, dim - 1) for axis, dim in enumerate(tensor.padded_dims)) >= MAX_COUNT:
        return None
    others = {axis: tensor.strides[axis] for axis in range(5) if tensor.padded_dims[axis] > 1}
    if tensor.blocks or tensor.strides[1] == 1:
        if not tensor.blocks:
            del others[1]
        width = math.gcd(_MAX_WIDTH, channels, *(block.size for block in tensor.blocks), *others.values())
        return Sliced(tensor, width, along_pixels=False) if width >= _MIN_COPY_WIDTH else None

    run = 1
    for axis in (4, 3, 2):
        if not unmoved[axis - 2] or others.get(axis, run) != run:
            break
        run *= tensor.dims[axis]
        others.pop(axis, None)
    width = math.gcd(_MAX_WIDTH, run, *others.values())
    return Sliced(tensor, width, along_pixels=True, has_gaps=run == 1) if width >= min_pixels else None
