"""The two layouts of a tile in shared memory: the Python side of kernels/conv/stencil/tiles.cuh."""

import math
import struct
from collections.abc import Iterable

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.runs import VECTOR_BYTES, run_length
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.stencil.geometry import CHANNELS, COLUMNS, Stencil, has_planes
from primdesc.ops.convolution.cuda.stencil.patches import Patch, PatchAxis

_ALL_BANKS_BYTES = 128
_MAX_PLANE = 1600  # the positions of a plane that is loaded whole


class HaloTile:
    """The part of `tensor` that the patches of `shape` (images, D, H, W) read along `axes`, with its halo."""

    def __init__(
        self, patch: Patch, tensor: Tensor, axes: tuple[PatchAxis, ...], shape: Ints, channels: int, aligned: bool
    ) -> None:
        size, (d, h, w) = tensor.dtype.itemsize, axes
        self.tensor, self.images, self.channels = tensor, shape[0], channels
        self.inner = 1 if has_planes(tensor) else channels  # the channels that lie side by side
        # The widths count the elements of a thread's load from a plane of the tile, and of a copy into the tile.
        self.load_width = math.gcd(VECTOR_BYTES // size, w.advance, w.chunk_advance) if self.inner == 1 else 1
        self.copy_width = 1
        if aligned and self.inner > 1:
            self.copy_width = math.gcd(run_length(tensor, CHANNELS), channels)
        elif aligned and w.axis.spacing == 1:
            advance = w.advance * shape[3] if w.tiles(shape[3]) > 1 else 0
            self.copy_width = math.gcd(run_length(tensor, COLUMNS), advance)
            w = PatchAxis(w.axis, w.outputs, w.chunk, lead=w.axis.first_input % self.copy_width)
        self.axes = d, h, w

        slices, rows, columns = (
            a.span(a.chunks * a.chunk if patch.stencil.is_wgrad else a.axis.kernel, patches)  # wgrad reads whole chunks
            for a, patches in zip(self.axes, shape[1:], strict=True)
        )
        if self.inner == 1:
            columns, unit = round_up(columns, self.copy_width), max(self.copy_width, self.load_width) * size
            self.row_bytes = _padded(round_up(columns * size, unit), unit, h.advance, shape[3] * w.advance * size)
        else:  # ldmatrix wants rows an odd number of vectors apart
            self.row_bytes = columns * self.inner * size | VECTOR_BYTES * patch.on_tensor_cores
        self.sizes = slices, rows, columns
        self.plane_bytes = slices * rows * self.row_bytes
        self.nbytes = round_up(self.images * channels // self.inner * self.plane_bytes, VECTOR_BYTES)
        self.copy_columns = self.images * channels * slices * columns // self.copy_width

    def row_splits(self, threads: int) -> int:
        """Return among how many threads the rows of a column of copies are split."""
        return min(max(threads // self.copy_columns, 1), self.sizes[1])

    def field(self, threads: int, first_byte: int, has_depth: bool, border: str = "zeros") -> Field:
        """Return the struct `HaloTile`."""
        tensor, splits, (slices, rows, columns) = self.tensor, self.row_splits(threads), self.sizes
        require_offset(tensor, max(tensor.strides[3:]))
        head = vector_tensor(tensor, self.copy_width)
        planes, columns = self.channels // self.inner, columns // (self.copy_width if self.inner == 1 else 1)
        periods = ({"reflect": 2 * size - 2, "symmetric": 2 * size}.get(border, size) for size in tensor.dims[2:])
        return struct_of(
            f"HaloTile<{head.ctype}, {self.inner}, {self.copy_width}, {str(has_depth).lower()}, Border::{border}>",
            head,
            *tensor.dims[:2],
            *(part for size, n in zip(tensor.dims[2:], periods, strict=True) for part in (size, fields.divisor(n, 32))),
            *(a.axis.spacing for a in self.axes),
            *tensor.strides[3:],
            *(fields.divisor(value, 32) for value in (columns, splits, slices, planes)),
            *(rows, self.copy_columns * splits, first_byte),
            *(self.row_bytes, rows * self.row_bytes, self.plane_bytes, planes * self.plane_bytes),
        )


class PlanesTile:
    """`images` times `channels` whole planes, with margins for what the patches of `axes` read beyond them."""

    load_width = 1

    def __init__(self, tensor: Tensor, axes: tuple[PatchAxis, ...], images: int, channels: int) -> None:
        self.tensor, self.axes, self.images = tensor, axes, images
        sizes = tensor.dims[2:]
        self.plane_bytes, *self._pitches = (math.prod(sizes[axis:]) * tensor.dtype.itemsize for axis in range(4))
        self.image_bytes = channels * self.plane_bytes
        ends = (a.first_input + a.span(a.chunks * a.chunk, a.patches) for a in axes)
        self._before = self._margin(-a.first_input for a in axes)
        after = self._margin(end - size for end, size in zip(ends, sizes, strict=True))
        self.nbytes = self._before + images * self.image_bytes + after

    def _margin(self, positions: Iterable[int]) -> int:
        nbytes = sum(max(count, 0) * pitch for count, pitch in zip(positions, self._pitches, strict=True))
        return round_up(nbytes, VECTOR_BYTES)

    def field(self, threads: int, first_byte: int, has_depth: bool, border: str = "zeros") -> Field:
        """Return the struct `PlanesTile`, which is the same for any number of threads."""
        assert border == "zeros"
        head, vectors = fields.tensor(self.tensor, aligned=VECTOR_BYTES), self.image_bytes // VECTOR_BYTES
        return struct_of(
            f"PlanesTile<{head.ctype}, {str(has_depth).lower()}>",
            head,
            *self.tensor.dims,
            *(a.first_input for a in self.axes),
            *(fields.divisor(vectors, 32), self.images * vectors),
            *(first_byte + self._before, self._pitches[1], self._pitches[0], self.plane_bytes, self.image_bytes),
        )


def suits_whole_planes(stencil: Stencil) -> bool:
    """Return whether both tensors are small dense planes that move in whole vectors, while a row alone cannot."""
    tensors = stencil.input, stencil.output
    return (
        stencil.in_planes
        and stencil.depthwise
        and stencil.conv.border == "zeros"
        and stencil.accumulator == DataType.f32  # the padding is masked by its bits
        and all(a.spacing == 1 for a in stencil.axes)
        and all(map(_is_small_and_dense, tensors))
        and any(run_length(tensor, COLUMNS) * tensor.dtype.itemsize < VECTOR_BYTES for tensor in tensors)
    )


def struct_of(ctype: str, head: Field, *rest: int | Field) -> Field:
    """Return a struct of `head`, which may hold an address, and then of 32-bit integers and structs of those."""
    data = head.data + b"".join(struct.pack("i", part) if isinstance(part, int) else part.data for part in rest)
    return head._replace(ctype=ctype, data=data + bytes(-len(data) % head.alignment))


def vector_tensor(tensor: Tensor, width: int) -> Field:
    """Return the struct `Tensor`, for accesses of `width` elements."""
    return fields.tensor(tensor, aligned=width * tensor.dtype.itemsize if width > 1 else 1)


def require_offset(tensor: Tensor, offset: int) -> None:
    """Refuse strides whose steps within a patch or a filter do not fit in 32 bits."""
    require(offset < 2**31, f"{tensor.name} has strides {tensor.strides}, and a patch must span under 2^31 elements")


def _is_small_and_dense(tensor: Tensor) -> bool:
    dims, strides, size = tensor.dims, tensor.strides, tensor.dtype.itemsize
    dense = all(dims[axis] == 1 or strides[axis] == math.prod(dims[axis + 1 :]) for axis in range(1, 5))
    whole_vectors = math.prod(dims[1:]) * size % VECTOR_BYTES == strides[0] * size % VECTOR_BYTES == 0
    return dense and whole_vectors and not tensor.blocks and math.prod(dims[2:]) <= _MAX_PLANE


def _padded(row_bytes: int, unit: int, rows: int, taken: int) -> int:
    """Return a pitch at which patches `rows` rows further down start in the first banks after `taken` bytes."""
    if taken % _ALL_BANKS_BYTES == 0:
        return row_bytes
    options = range(row_bytes, row_bytes + max(row_bytes // 4, unit) + 1, unit)
    return min(options[:8], key=lambda pitch: (rows * pitch - taken) % _ALL_BANKS_BYTES)
