"""Partial sums of diff_weights with any groups and layout, and kernels/conv/sum_weights.cu, which adds them."""

import math
from dataclasses import dataclass

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch
from primdesc.dtypes import DataType
from primdesc.problems import ConvProblem, Ints, Tensor

_THREADS = 256
_MIN_LANES = 8  # on neighbouring elements, which fill a sector of memory
_LAUNCH_MICROSECONDS, _BYTES_PER_MICROSECOND = 2.2, 3e6  # on an H200, written and read again


@dataclass(frozen=True)
class WeightsSums:
    """`count` dense f32 tensors of (G, O, I, D, H, W), one after another in the temporary `name`.

    `order` lists those axes, slowest first. O and I count within a group, and taps are not flipped.
    """

    conv: ConvProblem
    count: int
    order: Ints = (0, 1, 3, 4, 5, 2)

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
        return Tensor(self.name, DataType.f32, dims, dims, tuple(strides))

    @property
    def nbytes(self) -> int:
        """The size of the temporary."""
        return self.count * self.conv.weights.size * 4

    @property
    def microseconds(self) -> float:
        """What the second pass adds to a plan."""
        return _LAUNCH_MICROSECONDS + self.nbytes / _BYTES_PER_MICROSECOND

    def launch(self, device: DeviceInfo) -> KernelLaunch:
        """The second pass. More threads share an element while the GPU has room and each has a few splits to add."""
        conv, lanes = self.conv, _THREADS
        while (
            lanes > _MIN_LANES and conv.weights.size < 4 * lanes * device.sm_count and 4 * _THREADS < lanes * self.count
        ):
            lanes //= 2
        params = {
            "walk": fields.walk(self.tensor),
            "window": fields.window(conv.window, conv.src, conv.dst),
            "filter": fields.conv_filter(conv),
            "weights": fields.tensor(conv.weights),
            "partials": fields.pointer(self.name, "f32", aligned=4),
            "lanes": fields.divisor(lanes, 32),
            "splits": fields.s32(self.count),
        }
        blocks = -(-conv.weights.size // lanes)
        return KernelLaunch("conv/sum_weights.cu", {"threads": _THREADS}, params, blocks, ("conv/filter.cuh",))
