"""The members of a kernel's `Params`. Each function mirrors one struct of `kernels/`.

A member gives its C++ type and its bytes together, so that the struct and its content cannot disagree.
"""

import math
import struct
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.tensor_map import ALIGNMENT, MAP_BYTES, TensorMap
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ir.window import Window


class Field(NamedTuple):
    """A member of `Params`. If `argument` is set, it starts with that argument's address, filled in on binding."""

    ctype: str
    data: bytes
    alignment: int = 8
    argument: str | None = None
    address_alignment: int = 1  # if the argument is not aligned so, the plan's fallback runs
    tensor_map: TensorMap | None = None  # the member is this map, and the address goes in through the driver
    offset_bytes: int = 0  # added to the argument's address. It keeps `address_alignment`


def _s64(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def s64(value: int) -> Field:
    """Return a 64-bit integer."""
    return Field("s64", _s64(value))


def s32(value: int) -> Field:
    """Return a 32-bit integer."""
    return Field("s32", struct.pack("i", value), 4)


def dhw(values: Ints) -> Field:
    """Return a `Dhw`, which has a 32-bit integer for each spatial axis."""
    return Field("Dhw", struct.pack("3i", *values), 4)


def number(value: float, dtype: DataType) -> Field:
    """Return an f32, f64 or s64. A value beyond f32 becomes infinite."""
    if dtype == DataType.s64:
        return s64(int(value))
    if dtype == DataType.f64:
        return Field("f64", struct.pack("d", value))
    finite = abs(value) < 2.0**128 - 2.0**103
    return Field("f32", struct.pack("f", value if finite else math.copysign(math.inf, value)), 4)


def divisor(value: int, bits: int = 64) -> Field:
    """Return a `Divisor`: n // value is (2 * n * multiplier) >> (bits + shift) for every n below 2**(bits - 1)."""
    value = max(value, 1)  # an empty axis is never divided by
    shift = (value - 1).bit_length()
    multiplier = ceil_div(1 << bits - 1 + shift, value)
    return Field(f"Divisor<s{bits}>", struct.pack("3Q" if bits == 64 else "3I", value, multiplier, shift), bits // 8)


def pointer(name: str | None, ctype: str, aligned: int = 1, writable: bool = False) -> Field:
    """Return the address of the argument `name`, if any, which the kernel expects to be a multiple of `aligned`."""
    return Field(f"{ctype}*" if writable else f"const {ctype}*", _s64(0), argument=name, address_alignment=aligned)


def tensor(t: Tensor, aligned: int = 1) -> Field:
    """Return a `Tensor`, whose address the kernel expects to be a multiple of `aligned`."""
    ctype = f"Tensor<{', '.join(map(str, (t.dtype, len(t.dims), *(block.axis for block in t.blocks))))}>"
    blocks = b"".join(divisor(block.size).data + _s64(block.stride) for block in t.blocks) or _s64(0, 0, 0, 0)
    return Field(ctype, _s64(0, *t.strides) + blocks, argument=t.name, address_alignment=aligned)


def scalar(t: Tensor) -> Field:
    """Return a `Scalar`, for an operand of one element that the caller may give as a number."""
    return Field(f"Scalar<{t.dtype}>", _s64(0, 0), argument=t.name)


def tensor_map(spec: TensorMap) -> Field:
    """Return a `TensorMap`, which the driver encodes when its argument is bound."""
    return Field("TensorMap", bytes(MAP_BYTES), 64, spec.argument, ALIGNMENT, spec)


def walk(t: Tensor, without: int | None = None, padding: bool = True) -> Field:
    """Return a `Walk` over `t`, with the axis `without` held at 0. Axes go by their smallest stride."""
    dims = [1 if axis == without else dim for axis, dim in enumerate(t.dims)]
    padded = [1 if axis == without else dim for axis, dim in enumerate(t.padded_dims)] if padding else dims

    def smallest_stride(axis: int) -> int:
        return min((block.stride for block in t.blocks if block.axis == axis), default=t.strides[axis])

    count, pitches = 1, [0] * len(dims)
    for axis in sorted(range(len(dims)), key=smallest_stride):
        pitches[axis] = count
        count *= padded[axis]
    axes = (divisor(pitches[a]).data + divisor(padded[a]).data + _s64(dims[a]) for a in range(len(dims)))
    return Field(f"Walk<{len(dims)}>", _s64(count) + b"".join(axes))


def window(w: Window, src: Tensor, dst: Tensor) -> Field:
    """Return the `Window` that slides over `src` to give `dst`."""
    sizes = zip(src.dims[2:], dst.dims[2:], w.kernel, w.pad_begin, w.pad_end, strict=True)
    axes = zip(sizes, w.strides, w.dilations, strict=True)
    return Field("Window", b"".join(_s64(*plain) + divisor(s).data + divisor(d).data for plain, s, d in axes))
