"""The params that say where a GEMM's elements lie: see kernels/gemm/gathered/layout.cuh."""

import struct

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.implementation import require
from primdesc.ops.convolution.cuda.gathered.gemms import MAX_PHASES, Gemm, Number, Operand, count


class _Packing:
    """The bit fields of one operand's positions, and the bits that its places need."""

    def __init__(self, operand: Operand, groups: int) -> None:
        tensor = operand.tensor
        # Of any partial sum of an index.
        reach = [0, 0, *(max(*origins, 0) - min(*origins, 0) for origins in operand.origins)]
        for digit in (*operand.outer, *operand.inner):
            reach[digit.axis] += abs(digit.step) * (digit.size - 1)
        self.strides, self.units = [stride * tensor.dtype.itemsize for stride in tensor.strides], [0] * 5
        self.guards = self.limit = shift = 0
        for axis in operand.bounded:
            guard = 1 << (reach[axis] + tensor.dims[axis]).bit_length()
            self.units[axis] = 1 << shift
            self.guards += guard << shift
            self.limit += (2 * guard + tensor.dims[axis] - 1) << shift
            shift += guard.bit_length()
        farthest = sum(steps * stride for steps, stride in zip(reach, self.strides, strict=True))
        self.group_offset = operand.group_stride * tensor.dtype.itemsize
        farthest += (groups - 1) * self.group_offset
        self.bits = max(shift + 2, farthest.bit_length())
        require(
            self.bits <= 64, f"positions in {tensor.name} take {self.bits} bits with their padding; the limit is 64"
        )

    def place(self, axis: int, steps: int) -> tuple[int, int]:
        return steps * self.strides[axis], steps * self.units[axis]

    def lowest(self, number: Number) -> int:
        return sum(min(digit.step, 0) * (digit.size - 1) * self.strides[digit.axis] for digit in number)

    def digit_steps(self, number: Number) -> list[int]:
        return [value for digit in number for value in self.place(digit.axis, digit.step * (digit.size > 1))]


class Places:
    """The members of `Params` that all tilings of a GEMM share. They take 32 bits a number where that is enough."""

    def __init__(self, gemm: Gemm) -> None:
        self._gemm = gemm
        packings = _Packing(gemm.a, gemm.target.groups), _Packing(gemm.b, gemm.target.groups)
        self.bits = 32 if max(packing.bits for packing in packings) <= 32 else 64
        self._operands = self._operand(gemm.a, packings[0]), self._operand(gemm.b, packings[1])
        self._shared = {"rows": _radix(gemm.a.outer), "columns": _radix(gemm.b.outer), "terms": _radix(gemm.a.inner)}
        if gemm.phase_taps:
            self._shared["phase_taps"] = self._phase_taps(*packings)
            self._shared["input_channels"] = fields.s32(gemm.a.tensor.dims[1] // gemm.target.groups)

    def params(self, a_width: int, b_width: int) -> dict[str, Field]:
        """For a kernel that reads vectors of these widths."""
        itemsize, (a, b) = self._gemm.a.tensor.dtype.itemsize, self._operands
        return {
            "a": a._replace(address_alignment=a_width * itemsize if a_width > 1 else 1),
            "b": b._replace(address_alignment=b_width * itemsize if b_width > 1 else 1),
            **self._shared,
        }

    def _wrapped(self, *values: int) -> bytes:
        return struct.pack(f"{len(values)}{'I' if self.bits == 32 else 'Q'}", *(v % 2**self.bits for v in values))

    def _operand(self, operand: Operand, packing: _Packing) -> Field:
        """`Gathered`. With phases, the origins come from `PhaseTaps`."""
        term_bit, outer_bit, alignment = 1 << self.bits - 1, 1 << self.bits - 2, self.bits // 4
        origins = [] if self._gemm.phase_taps else [packing.place(2 + i, operand.origins[i][0]) for i in range(3)]
        offset, position = sum(place[0] for place in origins), sum(place[1] for place in origins)
        lowest_outer, lowest_inner = packing.lowest(operand.outer), packing.lowest(operand.inner)
        lowest_inner += sum(packing.place(2 + i, min(operand.origins[i]))[0] for i in range(3))
        data = struct.pack("Qq", 0, lowest_outer + lowest_inner)
        data += self._wrapped(packing.guards + term_bit + outer_bit, packing.limit + term_bit)
        data += self._wrapped(-lowest_outer, packing.guards + outer_bit, *packing.digit_steps(operand.outer))
        data += self._wrapped(offset - lowest_inner, position + term_bit, *packing.digit_steps(operand.inner))
        data += self._wrapped(packing.group_offset, 0)
        return Field(f"Gathered<{operand.tensor.dtype}, u{self.bits}>", data, alignment, operand.tensor.name)

    def _phase_taps(self, a: _Packing, b: _Packing) -> Field:
        """`PhaseTaps`."""
        gemm, data = self._gemm, b""
        for i, counts in enumerate(gemm.phase_taps):
            for taps, a_origin, b_origin in zip(counts, gemm.a.origins[i], gemm.b.origins[i], strict=True):
                run = self._wrapped(*a.place(2 + i, a_origin), *b.place(2 + i, b_origin))
                run += fields.divisor(taps, 32).data + fields.s32(taps).data
                data += run
            data += bytes(len(run) * (MAX_PHASES - len(counts)))
        return Field(f"PhaseTaps<u{self.bits}>", data, self.bits // 4)


def _radix(number: Number) -> Field:
    sizes = b"".join(fields.divisor(digit.size, 32).data for digit in number[:3])
    return Field("Radix", fields.s32(count(number)).data + sizes, 4)
