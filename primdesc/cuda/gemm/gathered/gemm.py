"""`Gemm`: a problem for the gathered kernels, whose M, N and K are layouts of up to four modes over 5-D tensors.

`Addressing` packs those layouts for kernels/gemm/gathered/layout.cuh.
"""

import math
import struct
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor

MAX_PHASES = 16  # along an axis: the size of `PhaseModes`
_MODES = 4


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
    is_layer: bool = True  # whether it is a convolution's, which keeps to a few kernels; see `accesses`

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
    and in a layer only if both operands then come 16 bytes at a time.
    """
    widest = 16 // gemm.a.tensor.dtype.itemsize
    a, b = (_widest_access(operand, widest if aligned else 1) for operand in (gemm.a, gemm.b))
    if tensor_cores and (a.width == b.width == widest or not gemm.is_layer):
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


class _Packing:
    """The bit fields that hold one operand's bounded coordinates, and the bits that its offsets need."""

    def __init__(self, operand: Operand, batches: int) -> None:
        self.operand, tensor = operand, operand.tensor
        # No partial sum of an index goes further than this along an axis.
        reach = [0, 0, *(max(*origins, 0) - min(*origins, 0) for origins in operand.origins)]
        for mode in (*operand.outer, *operand.inner):
            reach[mode.axis] += abs(mode.step) * (mode.size - 1)
        self._strides, self._units = [stride * tensor.dtype.itemsize for stride in tensor.strides], [0] * 5
        self._guards = self._limit = shift = 0
        for axis in operand.bounded:
            guard = 1 << (reach[axis] + tensor.dims[axis]).bit_length()
            self._units[axis] = 1 << shift
            self._guards += guard << shift
            self._limit += (2 * guard + tensor.dims[axis] - 1) << shift
            shift += guard.bit_length()
        self._batch_bytes = operand.batch_stride * tensor.dtype.itemsize
        farthest = sum(steps * stride for steps, stride in zip(reach, self._strides, strict=True))
        self.bits = bits = max(shift + 2, (farthest + (batches - 1) * self._batch_bytes).bit_length())
        require(bits <= 64, f"positions in {tensor.name} take {bits} bits with their padding; the limit is 64")

    def offset(self, axis: int, steps: int) -> tuple[int, int]:
        """Return the `Offset` of this many steps along an axis."""
        return steps * self._strides[axis], steps * self._units[axis]

    def field(self, bits: int, width: int, phased: bool) -> Field:
        """Return the `Gathered` for vectors of `width`. With phases, the origins come from `PhaseModes`."""
        operand, tensor = self.operand, self.operand.tensor
        term_bit, outer_bit = 1 << bits - 1, 1 << bits - 2
        origins = [] if phased else [self.offset(2 + i, operand.origins[i][0]) for i in range(3)]
        nbytes, position = sum(origin[0] for origin in origins), sum(origin[1] for origin in origins)
        lowest_outer, lowest_inner = self._lowest(operand.outer), self._lowest(operand.inner)
        lowest_inner += sum(self.offset(2 + i, min(operand.origins[i]))[0] for i in range(3))
        data = struct.pack("Qq", 0, lowest_outer + lowest_inner)
        data += _wrapped(bits, self._guards + term_bit + outer_bit, self._limit + term_bit)
        data += _wrapped(bits, -lowest_outer, self._guards + outer_bit, *self._steps(operand.outer))
        data += _wrapped(bits, nbytes - lowest_inner, position + term_bit, *self._steps(operand.inner))
        data += _wrapped(bits, self._batch_bytes, 0)
        alignment = width * tensor.dtype.itemsize if width > 1 else 1
        return Field(f"Gathered<{tensor.dtype}, u{bits}>", data, bits // 4, tensor.name, alignment)

    def _lowest(self, layout: Layout) -> int:
        return sum(min(mode.step, 0) * (mode.size - 1) * self._strides[mode.axis] for mode in layout)

    def _steps(self, layout: Layout) -> list[int]:
        return [value for mode in _padded(layout) for value in self.offset(mode.axis, mode.step * (mode.size > 1))]


class Addressing:
    """The layouts of a GEMM's operands, in numbers of `bits`: 32 where that is enough, else 64."""

    def __init__(self, gemm: Gemm) -> None:
        self._gemm, self._a, self._b = gemm, _Packing(gemm.a, gemm.target.lines), _Packing(gemm.b, gemm.target.lines)
        self.bits = 32 if max(self._a.bits, self._b.bits) <= 32 else 64

    def params(self, a_width: int, b_width: int) -> dict[str, Field]:
        """Return the members of `Params` for a kernel that reads vectors of these widths."""
        gemm, phased = self._gemm, bool(self._gemm.phase_sizes)
        params = {"a": self._a.field(self.bits, a_width, phased), "b": self._b.field(self.bits, b_width, phased)}
        params |= {"rows": _shape(gemm.a.outer), "columns": _shape(gemm.b.outer), "terms": _shape(gemm.a.inner)}
        if phased:
            params |= {"phase_modes": self._phase_modes(), "channels": fields.s32(gemm.a.channels)}
        return params

    def _phase_modes(self) -> Field:
        gemm, data = self._gemm, b""
        for i, sizes in enumerate(gemm.phase_sizes):
            for size, a_origin, b_origin in zip(sizes, gemm.a.origins[i], gemm.b.origins[i], strict=True):
                mode = _wrapped(self.bits, *self._a.offset(2 + i, a_origin), *self._b.offset(2 + i, b_origin))
                mode += fields.divisor(size, 32).data + fields.s32(size).data
                data += mode
            data += bytes(len(mode) * (MAX_PHASES - len(sizes)))
        return Field(f"PhaseModes<u{self.bits}>", data, self.bits // 4)


def _wrapped(bits: int, *values: int) -> bytes:
    return struct.pack(f"{len(values)}{'I' if bits == 32 else 'Q'}", *(value % 2**bits for value in values))


def _padded(layout: Layout) -> Layout:
    return layout + (Mode(1, 0),) * (_MODES - len(layout))


def _shape(layout: Layout) -> Field:
    sizes = b"".join(fields.divisor(mode.size, 32).data for mode in _padded(layout)[:-1])
    return Field("Shape", fields.s32(extent(layout)).data + sizes, 4)
