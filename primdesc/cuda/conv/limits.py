"""The problems that the wgmma kernels can take at all."""

from primdesc.backend import require
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.tensor_map import MAX_COORDINATE
from primdesc.dtypes import DataType
from primdesc.problems import ConvProblem

HALF_TYPES = (DataType.f16, DataType.bf16)


def require_dense_forward(conv: ConvProblem, device: DeviceInfo) -> None:
    """Refuse all but a dense forward convolution of 16-bit floats, with zero padding, on Hopper."""
    src, weights, dst = conv.src, conv.weights, conv.dst
    require(device.sm == 90, f"wgmma needs sm_90, and the device is sm_{device.sm}")
    require(
        conv.direction == "forward",
        f"this is a convolution's {conv.direction} pass, or amounts to one, and the kernel runs only the forward pass",
    )
    require(
        src.dtype == weights.dtype and src.dtype in HALF_TYPES,
        f"{src.name} is {src.dtype} and {weights.name} are {weights.dtype}; make both f16 or both bf16",
    )
    require(conv.math == DataType.f32, f"{dst.name} is {dst.dtype}, which f32 sums cannot fill; use f32 or narrower")
    require(conv.groups == 1, f"there are {conv.groups} groups, and the kernel takes only 1")
    require(conv.border == "zeros", f"padding_mode is {conv.border}, and the kernel pads only with zeros")
    require(src.size and dst.size, f"{src.name} {src.dims} or {dst.name} {dst.dims} is empty")
    require(dst.padded_dims == dst.dims, f"{dst.name} has partly filled blocks; use a layout without, such as nhwc")
    pixels = dst.size // dst.dims[1]
    require(
        max(pixels, dst.dims[1]) < MAX_COORDINATE,
        f"{dst.name} has {pixels} pixels of {dst.dims[1]} channels, and the kernel counts them in 31 bits; split the batch",
    )
