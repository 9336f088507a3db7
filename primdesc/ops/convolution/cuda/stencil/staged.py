"""The tile of a tensor in shared memory: the Python side of kernels/conv/stencil/staged.cuh."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.runs import VECTOR_BYTES, run_length
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.stencil.axes import PatchAxis
from primdesc.ops.convolution.cuda.stencil.stencil import has_planes
from primdesc.ops.convolution.cuda.stencil.views import CHANNELS, COLUMNS, require_offset, with_integers

_BANKS_BYTES = 128


class Staged(NamedTuple):
    """`images` times `channels` times `sizes` positions, with `inner` channels side by side."""

    tensor: Tensor
    axes: tuple[PatchAxis, ...]  # how it is read, with the lead of its copies
    images: int
    channels: int
    sizes: Ints
    inner: int
    piece: int  # the elements of a copy
    run: int  # and of a thread's load from a plane
    row_bytes: int

    @property
    def plane_bytes(self) -> int:
        """Of all slices."""
        return self.sizes[0] * self.sizes[1] * self.row_bytes

    @property
    def nbytes(self) -> int:
        """Of the whole tile."""
        return _whole_vectors(self.images * self.channels // self.inner * self.plane_bytes)

    @property
    def columns(self) -> int:
        """The pieces of one row of every slice."""
        return self.images * self.channels * self.sizes[0] * self.sizes[2] // self.piece

    def parts(self, threads: int) -> int:
        """Among how many threads the rows of a column are split."""
        return min(max(threads // self.columns, 1), self.sizes[1])

    def field(self, threads: int, first_byte: int, has_depth: bool, border: str) -> Field:
        """`Staged`."""
        tensor, parts = self.tensor, self.parts(threads)
        require_offset(tensor, max(tensor.strides[3:]))
        head = fields.tensor(tensor, aligned=self.piece * tensor.dtype.itemsize if self.piece > 1 else 1)
        planes, columns = self.channels // self.inner, self.sizes[2] // (self.piece if self.inner == 1 else 1)
        return with_integers(
            f"Staged<{head.ctype}, {self.inner}, {self.piece}, {str(has_depth).lower()}, Border::{border}>",
            head,
            *tensor.dims[:2],
            *(part for size in tensor.dims[2:] for part in (size, fields.divisor(_period(size, border), 32).data)),
            *(a.axis.spacing for a in self.axes),
            *tensor.strides[3:],
            *(fields.divisor(value, 32).data for value in (columns, parts, self.sizes[0], planes)),
            *(self.sizes[1], self.columns * parts, first_byte),
            *(self.row_bytes, self.sizes[1] * self.row_bytes, self.plane_bytes, planes * self.plane_bytes),
        )


def staged(
    tensor: Tensor,
    axes: Sequence[PatchAxis],
    shape: Ints,
    channels: int,
    aligned: bool,
    whole: bool,
    skewed: bool,
) -> Staged:
    """The tile for `shape` (images, then patches along D, H and W). With `whole`, a short last chunk is read whole."""
    size, (d, h, w) = tensor.dtype.itemsize, axes
    inner = 1 if has_planes(tensor) else channels
    run = math.gcd(VECTOR_BYTES // size, w.advance, w.chunk_advance) if inner == 1 else 1
    if not aligned or (inner == 1 and w.axis.spacing > 1):
        piece = 1
    elif inner == 1:
        piece = math.gcd(run_length(tensor, COLUMNS), w.advance * shape[3] if w.tiles(shape[3]) > 1 else 0)
        w = w._replace(lead=w.axis.first_input % piece)
    else:
        piece = math.gcd(run_length(tensor, CHANNELS), channels)
    sizes = [
        a.span(a.chunks * a.chunk if whole else a.axis.kernel, patches)
        for a, patches in zip((d, h, w), shape[1:], strict=True)
    ]
    row_bytes = sizes[2] * inner * size
    if skewed:
        row_bytes |= VECTOR_BYTES
    if inner == 1:
        sizes[2] = ceil_div(sizes[2], piece) * piece
        unit = max(piece, run) * size
        row_bytes = _padded(ceil_div(sizes[2] * size, unit) * unit, unit, h.advance, shape[3] * w.advance * size)
    return Staged(tensor, (d, h, w), shape[0], channels, tuple(sizes), inner, piece, run, row_bytes)


def _period(size: int, border: str) -> int:
    return {"reflect": 2 * size - 2, "symmetric": 2 * size}.get(border, size)


def _whole_vectors(nbytes: int) -> int:
    return round_up(nbytes, VECTOR_BYTES)


def _padded(row_bytes: int, unit: int, rows: int, taken: int) -> int:
    """A pitch at which patches `rows` rows further start in the first bank after the `taken` bytes, or soon after."""
    if taken % _BANKS_BYTES == 0:
        return row_bytes
    options = range(row_bytes, row_bytes + max(row_bytes // 4, unit) + 1, unit)
    return min(options[:8], key=lambda pitch: (rows * pitch - taken) % _BANKS_BYTES)
