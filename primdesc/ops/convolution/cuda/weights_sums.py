"""Partial sums of diff_weights with any groups and layout, for the kernels that keep weights in registers.

kernels/gemm/split_k.cu adds them, as it does a GEMM's, and kernels/conv/store_weights.cuh stores the totals.
"""

import math
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.stores import Code, Epilogue
from primdesc.cuda.gemm.split_k import second_pass
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.groups import FILTER_HEADERS, filter_params
from primdesc.ops.convolution.problem import ConvProblem


@dataclass
class WeightsSums:
    """The sums of `count` splits: dense tensors of (G, O, I, D, H, W), one after another in the temporary `name`.

    `order` lists those axes, slowest first. O and I count within a group, and taps are not flipped.
    """

    conv: ConvProblem
    count: int
    order: Ints = (0, 1, 3, 4, 5, 2)
    dtype: DataType = DataType.f32

    def __post_init__(self) -> None:
        weights = self.conv.weights
        require(weights.padded_dims == weights.dims, f"{weights.name} has partly filled blocks; use a layout without")
        require(weights.size < MAX_COUNT, f"there are {weights.size} weights, and the kernel counts them in 31 bits")
        self.name = f"partial sums of {weights.name}"
        self.nbytes = self.count * weights.size * self.dtype.itemsize

    @property
    def tensor(self) -> Tensor:
        """The first of the dense tensors."""
        conv = self.conv
        dims = (conv.groups, conv.group_oc, conv.group_ic, *conv.window.kernel)
        strides = (math.prod(dims[faster] for faster in self.order[self.order.index(axis) + 1 :]) for axis in range(6))
        return Tensor(self.name, self.dtype, dims, dims, tuple(strides))

    def sum_launch(self, device: DeviceInfo) -> KernelLaunch:
        """Return the second pass. It moves 16 bytes at a time if the weights lie as the sums do."""
        conv, own, width = self.conv, self.tensor, 16 // self.dtype.itemsize
        strides = conv.weights_group_stride, *conv.weights.strides[1:]
        alike = all(dim == 1 or a == b for dim, a, b in zip(own.dims, own.strides, strides, strict=True))
        if not alike or own.size % width or conv.flip or conv.weights.blocks:
            width = 1
        params = {"walk": fields.walk(own), **filter_params(conv, min(width * conv.weights.dtype.itemsize, 16))}
        config: dict[str, Constant] = {"Accumulator": self.dtype, "store_width": width}
        code = Code(config, params, FILTER_HEADERS, ('#include "conv/store_weights.cuh"',))
        store = Epilogue(lambda: code, store_width=width)
        dims = (self.count, 1, own.size)
        partials = Tensor(self.name, self.dtype, dims, dims, (own.size, 0, 1))
        # There are few weights and hundreds of splits, so a block may take as few as 16 elements.
        return second_pass(partials, store, device, max_slices=16 * width, thread_splits=8)
