"""`Gemm`: a problem for the gathered kernels, whose M, N and K are layouts of up to four modes over 5-D tensors."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from primdesc.cuda.epilogue.target import Target
from primdesc.ir.tensor import Ints, Tensor

MAX_PHASES = 16  # along an axis: the size of `PhaseModes`


class Mode(NamedTuple):
    """A coordinate of `size` values, each of which moves an operand's index by `step` along `axis`."""

    size: int
    axis: int
    step: int = 1


Layout: TypeAlias = tuple[Mode, ...]  # fastest mode first


def extent(layout: Layout) -> int:
    """Return the number of coordinates that a layout has."""
    return math.prod(mode.size for mode in layout)


@dataclass(frozen=True)
class Operand:
    """A tensor (N, C, D, H, W), indexed by a row or column (`outer`) plus a term of the sum (`inner`) plus an origin.

    `origins` holds, for each of (D, H, W), the origin of each phase. Only along the `bounded` axes may an index fall
    outside the tensor, where it reads zero. Each batch lies `batch_stride` elements beyond the last.
    """

    tensor: Tensor
    outer: Layout
    inner: Layout
    origins: tuple[Ints, ...] = ((0,), (0,), (0,))
    bounded: Ints = ()
    batch_stride: int = 0
    copies: int = 1  # how many times the size of `tensor` all batches have together

    @property
    def channels(self) -> int:
        """The size of its mode along C."""
        return extent(tuple(mode for mode in self.outer + self.inner if mode.axis == 1))


@dataclass(frozen=True)
class Gemm:
    """A batch of products, one for each line of the target: `a[row, term] * b[column, term]`, summed over the terms.

    With `phase_sizes`, each phase of the target is a product of its own, whose modes of K along (D, H, W) have those
    sizes. `varying` names the extent that differs between the uses of one layer, and so should not decide a kernel.
    """

    a: Operand
    b: Operand
    target: Target
    phase_sizes: tuple[Ints, ...] = ()
    varying: Literal["rows", "terms"] = "rows"

    @property
    def shape(self) -> tuple[int, int, int]:
        """The rows, columns and terms of the longest phase."""
        return extent(self.a.outer), extent(self.b.outer), extent(self.a.inner)

    @property
    def phases(self) -> int:
        """The number of products in each batch."""
        return math.prod(map(len, self.phase_sizes))


class Access(NamedTuple):
    """How a block reads an operand: `Side` of kernels/gemm/gathered/loader.cuh."""

    along_terms: bool
    width: int


def accesses(gemm: Gemm, tensor_cores: bool, aligned: bool) -> tuple[Access, Access]:
    """Return the accesses of A and B. Unless `aligned`, they read single elements.

    Each width is another kernel. So vectors run along the varying extent only where that pays most: on tensor cores,
    and if both operands then come 16 bytes at a time.
    """
    widest = 16 // gemm.a.tensor.dtype.itemsize
    a, b = (_widest_access(operand, widest if aligned else 1) for operand in (gemm.a, gemm.b))
    if tensor_cores and a.width == b.width == widest:
        return a, b
    along_terms = gemm.varying == "terms"
    a = a._replace(width=1) if a.along_terms == along_terms else a
    return a, b._replace(width=1) if b.along_terms and along_terms else b


def _widest_access(operand: Operand, max_width: int) -> Access:
    """Go along the layout whose elements lie closer together, in the widest vectors that are contiguous and aligned."""
    strides, phased = operand.tensor.strides, any(len(origins) > 1 for origins in operand.origins)

    def lowest_stride(layout: Layout) -> int:
        return next((abs(mode.step) * strides[mode.axis] for mode in layout if mode.size > 1), 2**63)

    along_terms = lowest_stride(operand.inner) < lowest_stride(operand.outer)
    along, other = (operand.inner, operand.outer) if along_terms else (operand.outer, operand.inner)
    modes, run = [mode for mode in along if mode.size > 1], 1
    while modes and modes[0].step * strides[modes[0].axis] == run and modes[0].axis not in operand.bounded:
        if phased and modes[0].axis > 1:  # its size differs from phase to phase
            break
        run *= modes.pop(0).size
    jumps = [mode.step * strides[mode.axis] for mode in (*modes, *other) if mode.size > 1]
    starts = [origin * strides[2 + i] for i, origins in enumerate(operand.origins) for origin in origins]
    return Access(along_terms, math.gcd(max_width, run, *jumps, *starts, operand.batch_stride))
