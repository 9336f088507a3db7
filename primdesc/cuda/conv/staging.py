"""Operands as TMA reads them: the caller's tensor, or a copy that an earlier launch makes in the scratchpad."""

from dataclasses import replace
from typing import NamedTuple

from primdesc.backend import require
from primdesc.cuda import reorder
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch
from primdesc.cuda.tensor_map import ALIGNMENT, map_axes
from primdesc.problems import Ints, ReorderProblem, Tensor


class Operand(NamedTuple):
    """A tensor and the axes of its map. If it is a temporary, `launches` fill its `nbytes`, and `note` says why."""

    tensor: Tensor
    dims: Ints
    stride_bytes: Ints
    launches: tuple[KernelLaunch, ...] = ()
    nbytes: int = 0
    note: str = ""

    @property
    def map_fields(self) -> tuple[str, int, Ints, Ints]:
        """The first fields of a `TensorMap`."""
        return self.tensor.name, self.tensor.dtype.itemsize, self.dims, self.stride_bytes


def in_place(tensor: Tensor, groups: list[Ints]) -> Operand | None:
    """`tensor` where it lies, if a map whose axes are `groups` can describe it."""
    axes = map_axes(tensor, groups)
    return Operand(tensor, *axes) if axes else None


def temporary(name: str, like: Tensor, groups: list[Ints]) -> Operand:
    """A temporary with the dims and type of `like`, laid out for a map whose axes are `groups`."""
    strides, size = [0] * len(like.dims), 1
    for group in groups:
        for axis in reversed(group):
            strides[axis] = size if like.dims[axis] > 1 else 0
            size *= like.dims[axis]
        size += -size % (ALIGNMENT // like.dtype.itemsize)  # the gap after the channels is outside the map
    operand = in_place(replace(like, name=name, padded_dims=like.dims, strides=tuple(strides), blocks=()), groups)
    require(operand, f"{like.name} has dims {like.dims}, which is more than a tensor map can describe")
    assert operand
    return operand._replace(nbytes=size * like.dtype.itemsize)


def readable(tensor: Tensor, groups: list[Ints], layout: str, device: DeviceInfo) -> Operand:
    """`tensor` where it lies, or else reordered. `layout` is the advice for avoiding that."""
    if operand := in_place(tensor, groups):
        return operand
    copy = temporary(f"copy of {tensor.name}", tensor, groups)
    multiple = ALIGNMENT // tensor.dtype.itemsize
    return copy._replace(
        launches=reorder.fastest(ReorderProblem(tensor, copy.tensor), device).launches,
        note=f"Each call first makes a {copy.tensor.name}; to avoid that, give it {layout}, with channels in "
        f"multiples of {multiple}.",
    )
