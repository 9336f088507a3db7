"""A tile of small planes as global memory has them: the Python side of kernels/conv/stencil/whole_planes.cuh."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.runs import VECTOR_BYTES, run_length
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.stencil.axes import PatchAxis
from primdesc.ops.convolution.cuda.stencil.stencil import Stencil
from primdesc.ops.convolution.cuda.stencil.views import COLUMNS, with_integers

_MAX_POSITIONS = 1600  # of a plane


class WholePlanes(NamedTuple):
    """`images` times `channels` planes, which the patches of `axes` read."""

    tensor: Tensor
    axes: tuple[PatchAxis, ...]
    images: int
    channels: int

    @property
    def run(self) -> int:
        """The elements of a thread's load."""
        return 1

    @property
    def pitches(self) -> Ints:
        """The bytes of a plane, a slice, a row and an element."""
        return tuple(math.prod(self.tensor.dims[axis:]) * self.tensor.dtype.itemsize for axis in (2, 3, 4, 5))

    @property
    def image_bytes(self) -> int:
        """Of its planes."""
        return self.channels * self.pitches[0]

    def _margin(self, positions: Sequence[int]) -> int:
        nbytes = sum(max(count, 0) * pitch for count, pitch in zip(positions, self.pitches[1:], strict=True))
        return round_up(nbytes, VECTOR_BYTES)

    @property
    def _before(self) -> int:
        return self._margin([-a.axis.first_input for a in self.axes])

    @property
    def nbytes(self) -> int:
        """With margins for what patches read before and after the planes."""
        ends = (a.axis.first_input + a.span(a.chunks * a.chunk, a.patches) for a in self.axes)
        after = self._margin([end - size for end, size in zip(ends, self.tensor.dims[2:], strict=True)])
        return self._before + self.images * self.image_bytes + after

    def field(self, threads: int, first_byte: int, has_depth: bool, border: str) -> Field:
        """`WholePlanes`, which is the same for any number of threads."""
        assert border == "zeros"
        head, pieces = fields.tensor(self.tensor, aligned=VECTOR_BYTES), self.image_bytes // VECTOR_BYTES
        return with_integers(
            f"WholePlanes<{head.ctype}, {str(has_depth).lower()}>",
            head,
            *self.tensor.dims,
            *(a.axis.first_input for a in self.axes),
            *(fields.divisor(pieces, 32).data, self.images * pieces),
            *(first_byte + self._before, *self.pitches[2::-1], self.image_bytes),
        )


def suits_whole_planes(stencil: Stencil) -> bool:
    """Whether both tensors are small dense planes in runs of whole vectors, and a row alone cannot be moved so."""
    tensors = stencil.input, stencil.output
    plain = stencil.depthwise and stencil.conv.border == "zeros" and all(a.spacing == 1 for a in stencil.axes)
    narrowest = min(run_length(tensor, COLUMNS) * tensor.dtype.itemsize for tensor in tensors)
    suits = plain and stencil.accumulator == DataType.f32  # padding is masked by its bits
    return suits and all(map(_is_small_and_dense, tensors)) and narrowest < VECTOR_BYTES


def fewest_planes(stencil: Stencil) -> int:
    """Those that fill whole vectors of both tensors."""
    sizes = (math.prod(tensor.dims[2:]) * tensor.dtype.itemsize for tensor in (stencil.input, stencil.output))
    return VECTOR_BYTES // math.gcd(VECTOR_BYTES, *sizes)


def _is_small_and_dense(tensor: Tensor) -> bool:
    dims, strides, size = tensor.dims, tensor.strides, tensor.dtype.itemsize
    dense = all(dims[axis] == 1 or strides[axis] == math.prod(dims[axis + 1 :]) for axis in range(1, 5))
    whole_vectors = math.prod(dims[1:]) * size % VECTOR_BYTES == strides[0] * size % VECTOR_BYTES == 0
    return dense and whole_vectors and not tensor.blocks and math.prod(dims[2:]) <= _MAX_POSITIONS
