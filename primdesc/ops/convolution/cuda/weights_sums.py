"""Partial sums of diff_weights with any groups and layout, and kernels/conv/sum_weights.cu, which adds them.

They serve the kernels that keep weights in registers. A GEMM's are rows of channels, and go through `splits.Splits`.
"""

import math
from dataclasses import dataclass, replace

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ir.window import Window
from primdesc.ops.convolution.cuda.groups import conv_filter
from primdesc.ops.convolution.problem import ConvProblem

_THREADS = 256
_MIN_ELEMENTS = 16  # of a block: two sectors of memory
_LAUNCH_MICROSECONDS, _BYTES_PER_MICROSECOND = 1.6, 3e6  # on an H200, written and read again


@dataclass(frozen=True)
class WeightsSums:
    """`count` dense tensors of (G, O, I, D, H, W), one after another in the temporary `name`.

    `order` lists those axes, slowest first. O and I count within a group, and taps are not flipped.
    """

    conv: ConvProblem
    count: int
    order: Ints = (0, 1, 3, 4, 5, 2)
    dtype: DataType = DataType.f32

    def __post_init__(self) -> None:
        weights = self.conv.weights
        require(weights.padded_dims == weights.dims, f"{weights.name} has partly filled blocks; use a layout without")

    @property
    def name(self) -> str:
        """The argument name of the temporary."""
        return f"partial sums of {self.conv.weights.name}"

    @property
    def tensor(self) -> Tensor:
        """The first of them."""
        conv = self.conv
        dims = (conv.groups, conv.group_oc, conv.group_ic, *conv.window.kernel)
        strides = (math.prod(dims[faster] for faster in self.order[self.order.index(axis) + 1 :]) for axis in range(6))
        return Tensor(self.name, self.dtype, dims, dims, tuple(strides))

    @property
    def nbytes(self) -> int:
        """The size of the temporary."""
        return self.count * self.conv.weights.size * self.dtype.itemsize

    @property
    def microseconds(self) -> float:
        """What the second pass adds to a plan."""
        return _LAUNCH_MICROSECONDS + self.nbytes / _BYTES_PER_MICROSECOND

    @property
    def _width(self) -> int:
        """16 bytes at a time, if the weights lie as the sums do."""
        conv, own, width = self.conv, self.tensor, 16 // self.dtype.itemsize
        strides = conv.weights_group_stride, *conv.weights.strides[1:]
        alike = all(dim == 1 or a == b for dim, a, b in zip(own.dims, own.strides, strides, strict=True))
        return width if alike and own.size % width == 0 and not conv.flip and not conv.weights.blocks else 1

    def sum_launch(self, device: DeviceInfo) -> KernelLaunch:
        """The second pass. More threads share a vector while the GPU has room and each has a few splits to add."""
        conv, width, lanes = self.conv, self._width, _THREADS
        vectors = conv.weights.size // width
        while (
            lanes * width > _MIN_ELEMENTS
            and vectors < 2 * lanes * device.sm_count
            and lanes * self.count > 8 * _THREADS
        ):
            lanes //= 2
        params = {
            "walk": fields.walk(self.tensor),
            "window": fields.window(conv.window, conv.src, conv.dst),
            "filter": conv_filter(conv),
            "weights": fields.tensor(conv.weights, aligned=min(width * conv.weights.dtype.itemsize, 16)),
            "partials": fields.pointer(self.name, self.dtype, aligned=self.dtype.itemsize * width),
            "lanes": fields.divisor(lanes, 32),
            "splits": fields.s32(self.count),
        }
        config: dict[str, Constant] = {"threads": _THREADS, "width": width, "Accumulator": self.dtype}
        return KernelLaunch("conv/sum_weights.cu", config, params, ceil_div(vectors, lanes), ("conv/filter.cuh",))


def bias_as_weights(conv: ConvProblem) -> ConvProblem:
    """A problem whose weights are diff_bias, as a depthwise filter of one tap, so that it can have partial sums too."""
    assert conv.diff_bias is not None
    point = Window((1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0), (0, 0, 0))
    weights = conv.diff_bias.pick((0, None, None, None, None, None))
    return replace(conv, src=conv.dst, weights=weights, window=point, groups=conv.dst.dims[1])
