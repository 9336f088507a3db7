"""`TorchPeer`, and our memories as PyTorch tensors. No kernel of ours takes part. Importing this imports PyTorch."""

import abc
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

import torch

from primdesc.base.dtypes import DataType
from primdesc.cases.options import tag_for_rank
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import Layer
from primdesc.core.operands import Operands
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory

Tensor: TypeAlias = Any
Tensors: TypeAlias = Mapping[str, Tensor]  # by argument name
Call: TypeAlias = "partial[Tensor]"  # `torch.compile` takes its function and its positional arguments apart

TORCH_TYPES = {dtype.value: getattr(torch, dtype.numpy.name) for dtype in DataType if dtype != "undef"}


class TorchPeer(abc.ABC):
    """An operation in PyTorch, as the contender and as the judge of results. A subclass needs only `call`."""

    gpu_library = "PyTorch"  # what runs the call on a GPU

    @abc.abstractmethod
    def call(self, problem: Any, settings: Settings, tensors: Tensors) -> Call:
        """Return the problem as a call on these tensors. What PyTorch needs prepared is done here, outside its time."""

    def can_solve(self, problem: Any) -> bool:
        """Return whether PyTorch can state the problem."""
        return True

    def timed_call(self, problem: Any, settings: Settings, operands: Operands) -> Call:
        """Return what a user of PyTorch would run."""
        return self.call(problem, settings, {name: logical(memory) for name, memory in operands.items()})

    def exact_outputs(self, problem: Any, settings: Settings, tensors: Tensors) -> Tensors:
        """Return each output by name, from the arguments in a wider type. With none, the reference judges."""
        return {"dst" if settings.is_forward else "diff_src": self.call(problem, settings, tensors)()}


def blocked_view(memory: Memory) -> Tensor:
    """Return a view in which each logical axis is split into its outer axis and its blocks, the slowest first."""
    layout = memory.desc.as_tensor("")
    sizes, strides = [], []
    for axis, (padded, stride) in enumerate(zip(layout.padded_dims, memory.desc.strides, strict=True)):
        blocks = [block for block in reversed(layout.blocks) if block.axis == axis]
        sizes += [padded // math.prod(block.size for block in blocks), *(block.size for block in blocks)]
        strides += [stride, *(block.stride for block in blocks)]
    flat = torch.from_dlpack(memory.buffer.view("uint8"))  # NumPy cannot export bf16
    return flat.view(TORCH_TYPES[layout.dtype]).as_strided(sizes, strides)


def logical(memory: Memory) -> Tensor:
    """Return the values with the memory's dims: a view of a plain layout, and a copy of a blocked one."""
    return blocked_view(memory).reshape(memory.desc.padded_dims)[tuple(map(slice, memory.desc.dims))]


def padded(values: Tensor, desc: MemoryDesc) -> Tensor:
    """Return values of `desc.dims` with the zeros that fill its last blocks."""
    ends = [pad for dim, full in zip(desc.dims[::-1], desc.padded_dims[::-1], strict=True) for pad in (0, full - dim)]
    return torch.nn.functional.pad(values, ends) if any(ends) else values


def image(tensors: Tensors, name: str, tag: str) -> Tensor:
    """Return a tensor or else its gradient, with channels first if `tag` has them first, and else last.

    PyTorch would copy a 1-D tensor to channels first, so it gets images of one row.
    """
    tensor = tensors[name] if name in tensors else tensors["diff_" + name]
    channels_first = tag_for_rank(tag, tensor.ndim) == tag_for_rank("abx", tensor.ndim) or tag in ("ncw", "ncdhw")
    tensor = tensor.unsqueeze(2) if tensor.ndim == 3 else tensor
    channels_last = torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d
    layout = torch.contiguous_format if channels_first else channels_last
    # With 1x1 taps or one channel, a tensor is in both layouts, and PyTorch goes by the strides of its unit axes.
    strides = torch.empty(tensor.shape, device="meta", memory_format=layout).stride()
    return tensor.contiguous(memory_format=layout).as_strided(tensor.shape, strides)


def per_axis(layer: Layer, field: str) -> list[int]:
    """Return a field of `Axis` for each spatial axis of an `image`."""
    row = [0 if field == "pad_begin" else 1] * (len(layer.axes) == 1)
    return [*row, *(getattr(axis, field) for axis in layer.axes)]
