"""Our memories as PyTorch tensors. No kernel of ours takes part, so these can judge a reorder."""

import math
from typing import Any, TypeAlias

import torch

import primdesc as dnn

Tensor: TypeAlias = Any

TORCH_TYPES = {dtype.value: getattr(torch, dtype.numpy.name) for dtype in dnn.DataType if dtype != "undef"}


def digits(memory: dnn.Memory) -> Tensor:
    """A view with an axis for each block. Each logical axis is there as its digits, the highest first."""
    layout = memory.desc.as_tensor("")
    sizes, strides = [], []
    for axis, (padded, stride) in enumerate(zip(layout.padded_dims, memory.desc.strides, strict=True)):
        blocks = [block for block in reversed(layout.blocks) if block.axis == axis]
        sizes += [padded // math.prod(block.size for block in blocks), *(block.size for block in blocks)]
        strides += [stride, *(block.stride for block in blocks)]
    flat = torch.from_dlpack(memory.buffer.view("uint8"))  # NumPy cannot export bf16
    return flat.view(TORCH_TYPES[layout.dtype]).as_strided(sizes, strides)


def logical(memory: dnn.Memory) -> Tensor:
    """The values with the memory's dims: a view of a plain layout, and a copy of a blocked one."""
    return digits(memory).reshape(memory.desc.padded_dims)[tuple(map(slice, memory.desc.dims))]


def padded(values: Tensor, desc: dnn.MemoryDesc) -> Tensor:
    """Values of `desc.dims`, with the zeros that fill its last blocks."""
    ends = [pad for dim, full in zip(desc.dims[::-1], desc.padded_dims[::-1], strict=True) for pad in (0, full - dim)]
    return torch.nn.functional.pad(values, ends) if any(ends) else values


def excess_error(ours: dnn.Memory, exact: Tensor) -> float:
    """The worst element's error beyond the rounding to its type, over its own magnitude plus the mean magnitude.

    So small elements count, an 8-bit result is held to the right rounding, and padding must be zero.
    """
    dtype = ours.desc.dtype
    exact = padded(exact.reshape(ours.desc.dims), ours.desc)
    if dtype.is_integer or dtype.is_fp8:  # these saturate
        exact = exact.clamp(*dtype.limits)
    magnitude = exact.abs()
    if dtype.is_integer:
        rounding = 0.5
    else:
        info = torch.finfo(TORCH_TYPES[dtype])
        rounding = magnitude.clamp(min=info.smallest_normal).mul_(info.eps / 2)
    found = digits(ours).to(exact.dtype).reshape(exact.shape)
    excess = (found - exact).abs_().sub_(rounding).clamp_(min=0)
    return float(excess.div_(magnitude + (float(magnitude.mean()) or 1.0)).max())
