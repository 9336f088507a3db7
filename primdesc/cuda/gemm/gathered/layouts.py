"""The params that say where a GEMM's elements lie: see kernels/gemm/gathered/layout.cuh."""

import struct

from primdesc.cuda.gemm.gathered.gemm import MAX_PHASES, Gemm, Layout, Mode, Operand, extent
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.implementation import require

_MODES = 4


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
