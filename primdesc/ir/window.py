"""`Window`: the resolved geometry of a sliding window."""

from __future__ import annotations

import math
from dataclasses import dataclass

from primdesc.base.errors import check
from primdesc.base.values import joined
from primdesc.ir.tensor import Ints

MAX_SPATIAL_NDIMS = 3


@dataclass(frozen=True)
class Window:
    """A window whose tap `k` at dst position `o` is at src position `o*stride + k*dilation - pad_begin`, on each axis.

    The window of a problem always has the three axes (D, H, W).
    """

    kernel: Ints
    strides: Ints
    dilations: Ints
    pad_begin: Ints
    pad_end: Ints

    @property
    def taps(self) -> int:
        """The number of taps."""
        return math.prod(self.kernel)

    @property
    def extents(self) -> Ints:
        """The distance from the first tap to the last along each axis, both included."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def tuning_key(self) -> str:
        """The window as the tuning file stores it."""
        return (
            f"kernel={joined(self.kernel, 'x')} strides={joined(self.strides)} dilation={joined(self.dilations)} "
            f"padding={joined(self.pad_begin)}+{joined(self.pad_end)}"
        )

    def in_3d(self) -> Window:
        """Return the window with leading axes of one tap, up to three axes."""
        ones, zeros = ((fill,) * (MAX_SPATIAL_NDIMS - len(self.kernel)) for fill in (1, 0))
        padding = zeros + self.pad_begin, zeros + self.pad_end
        return Window(ones + self.kernel, ones + self.strides, ones + self.dilations, *padding)

    def output_sizes(self, sizes: Ints) -> Ints:
        """Return the number of whole windows along each axis: 0 or less where the kernel exceeds the padded input."""
        axes = zip(sizes, self.pad_begin, self.pad_end, self.extents, self.strides, strict=True)
        return tuple((size + begin + end - extent) // stride + 1 for size, begin, end, extent, stride in axes)

    def check_fits(self, sizes: Ints, outputs: Ints, dst_given: bool) -> None:
        """Refuse a kernel that is larger than the padded input, unless dst is given with the size 0 that results."""
        check(
            min(outputs) >= (0 if dst_given else 1),
            f"the kernel spans {self.extents}; expected it to fit the input {sizes} with padding "
            f"{tuple(zip(self.pad_begin, self.pad_end, strict=True))}",
        )

    def in_benchdnn(self, sizes: Ints, outputs: Ints) -> str:
        """Write the last axes, one for each of `sizes`, in benchdnn's syntax, where a dilation of 0 is dense."""
        own = (values[-len(sizes) :] for values in ("dhw", self.kernel, self.strides, self.dilations, self.pad_begin))
        axes = zip(sizes, outputs, *own, strict=True)
        return "_".join(f"i{x}{i}o{x}{o}k{x}{k}s{x}{s}d{x}{d - 1}p{x}{p}" for i, o, x, k, s, d, p in axes)


def spatial_ndims(ndims: int, name: str) -> int:
    """Return the number of spatial axes of the data tensor `name`, whose rank is `ndims`."""
    check(3 <= ndims <= 2 + MAX_SPATIAL_NDIMS, f"{name} has rank {ndims}; expected 3 to 5: N, C and spatial axes")
    return ndims - 2


def axes_3d(ndims: int, first_spatial: int = 2) -> tuple[int | None, ...]:
    """Return the axes for `Tensor.pick` that give a tensor of rank `ndims` three spatial axes."""
    missing = MAX_SPATIAL_NDIMS - (ndims - first_spatial)
    return (*range(first_spatial), *[None] * missing, *range(first_spatial, ndims))
