"""What the pooling kernels share: tensors as kernels/pooling/params.cuh sees them, and the type of the maths."""

import math
import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.pooling.problem import PoolingProblem

MAX_COUNT = 2**30  # of anything that a kernel counts in 32 bits, with room for a block or a window past the end
HEADERS = ("pooling/params.cuh",)
_MAX_LANES = 8  # each takes several registers


class View(NamedTuple):
    """A tensor as (image, group, d, h, w, inner), where a group is `inner` channels that lie side by side."""

    tensor: Tensor
    inner: int
    image_stride: int
    group_stride: int
    strides: Ints
    groups: int  # in one image
    sizes: Ints  # along D, H and W

    def field(self, lanes: int = 1) -> Field:
        """Return the kernel's `View`, whose vectors of `lanes` elements must be aligned."""
        data = struct.pack("3q3i4x", 0, self.image_stride, self.group_stride, *self.strides)
        aligned = min(lanes * self.tensor.dtype.itemsize, VECTOR_BYTES) if lanes > 1 else 1
        return Field(f"View<{self.tensor.dtype}>", data, argument=self.tensor.name, address_alignment=aligned)


def dhw_divisors(values: Ints) -> Field:
    """Return a `DhwDivisors` of the three values."""
    return Field("DhwDivisors", b"".join(fields.divisor(value, 32).data for value in values), 4)


def tensors(pool: PoolingProblem) -> tuple[Tensor, Tensor, Tensor]:
    """Return the input, the output and the workspace. Where there is no workspace, its stand-in is never used."""
    workspace = pool.workspace or replace(pool.dst, dtype=DataType.u8)
    return (pool.dst, pool.src, workspace) if pool.backward else (pool.src, pool.dst, workspace)


def reduction_config(pool: PoolingProblem) -> dict[str, Constant]:
    """Return the part of `Config` that kernels/pooling/reductions.cuh reads."""
    only_compares = pool.algorithm == "max" and not pool.backward and not pool.expression
    return {
        # Integers give the same maximum as f64 does, with no conversion, and most cards are slow at f64.
        "Math": DataType.s64 if only_compares and pool.src.dtype == DataType.s32 else pool.math,
        "algorithm": f"Pooling::{pool.algorithm}",
        "backward": pool.backward,
        "has_workspace": pool.workspace is not None,
    }


def require_elements(pool: PoolingProblem) -> None:
    """Refuse a problem with nothing to compute."""
    require(pool.src.size and pool.dst.size, f"the dims are {pool.src.dims} and {pool.dst.dims}, and one is empty")


def adjacent_channels(*tensors: Tensor) -> int:
    """Return the largest `inner` that all the tensors can be viewed with."""
    for t in tensors:
        require(t.padded_dims == t.dims, f"{t.name} is padded from {t.dims} to {t.padded_dims}; expected whole blocks")
    inner = math.gcd(*(t.blocks[0].size if t.blocks else t.dims[1] if t.strides[1] == 1 else 1 for t in tensors))
    for t in tensors:
        require(
            t.blocks in ((), ((1, inner, 1),)),
            f"{t.name} has the blocks {t.blocks}; expected at most one, of channels, and the same in every tensor",
        )
    return inner


def view(tensor: Tensor, inner: int) -> View:
    """View a tensor in groups of `inner`, which is `adjacent_channels` or, with no blocks, a divisor of that."""
    strides = tensor.strides[2:]
    require(max(strides) < MAX_COUNT, f"{tensor.name} has the spatial strides {strides}; expected under {MAX_COUNT}")
    group_stride = tensor.strides[1] * (1 if tensor.blocks else inner) if tensor.dims[1] > inner else 0
    return View(tensor, inner, tensor.strides[0], group_stride, strides, tensor.dims[1] // inner, tensor.dims[2:])


def widest_lanes(pool: PoolingProblem, *views: View) -> int:
    """Return the most channels to a thread that keep every vector of these views aligned."""
    most = min(VECTOR_BYTES // max(pool.src.dtype.itemsize, pool.dst.dtype.itemsize), _MAX_LANES)
    return math.gcd(most, *(n for v in views for n in (v.inner, v.image_stride, v.group_stride, *v.strides)))


def neutral(pool: PoolingProblem) -> Field:
    """Return a word of 4 or 8 bytes that is filled with the input element that changes no result."""
    dtype = tensors(pool)[0].dtype
    least = dtype.limits[0] if dtype.is_integer or dtype == DataType.f8_e4m3 else -math.inf
    value, size = least if pool.algorithm == "max" and not pool.backward else 0, max(dtype.itemsize, 4)
    return Field(f"u{8 * size}", np.full(size // dtype.itemsize, value).astype(dtype.numpy).tobytes(), size)
