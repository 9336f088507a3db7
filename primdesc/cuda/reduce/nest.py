"""Tensors as strides along common modes, some kept and some reduced, and the fields of kernels/reduce/inputs.cuh."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.modes import Mode, coalesce, split_axis
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor

MAX_WIDTH = 8  # across rows, each element of a vector needs a summary in registers


@dataclass(frozen=True)
class Nest:
    """Loops over the elements of a source. `kept` and `reduced` list modes by number, the source's fastest first."""

    sizes: Ints
    strides: dict[Tensor, Ints]
    kept: Ints
    reduced: Ints

    @classmethod
    def of(cls, source: Tensor, rows: Tensor, others: Iterable[Tensor]) -> "Nest":
        """Return the nest in which a row is the elements that have one offset in `rows`, or raise `Unsupported`."""
        require(source.size, f"the dims are {source.dims}, so there is nothing to read")
        tensors = list(dict.fromkeys((source, rows, *others)))
        blocked, modes = {block.axis for tensor in tensors for block in tensor.blocks}, []
        for axis, dim in enumerate(source.dims):
            if axis in blocked:
                constant = Tensor("", source.dtype, source.dims, source.dims, (0,) * len(source.dims))
                views = [tensor if tensor.dims[axis] > 1 else constant for tensor in tensors]
                parts = [mode for _, mode in split_axis(views, axis, dim)]
                require(math.prod(mode.size for mode in parts) == dim, f"the dims {source.dims} end inside a block")
                modes += parts
            elif dim > 1:
                modes.append(Mode(dim, tuple([t.strides[axis] if t.dims[axis] > 1 else 0 for t in tensors])))
        modes = sorted((mode for mode in modes if mode.size > 1), key=lambda mode: mode.strides[0] or math.inf)
        strides = {tensor: tuple([mode.strides[number] for mode in modes]) for number, tensor in enumerate(tensors)}
        kept = tuple(mode for mode, stride in enumerate(strides[rows]) if stride)
        reduced = tuple(mode for mode in range(len(modes)) if mode not in kept)
        nest = cls(tuple(mode.size for mode in modes), strides, kept, reduced)
        count, length = nest.size(kept), nest.size(reduced)
        require(max(count, length) <= MAX_COUNT // 2, f"there are {count} rows of {length}; the limit is 2^30 of each")
        return nest

    def split(self, mode: int, size: int) -> "Nest":
        """Return the nest in which a mode has `size`, which divides its own, and is followed by one for the rest."""

        def with_two(values: Ints, first: int, second: int) -> Ints:
            return *values[:mode], first, second, *values[mode + 1 :]

        def renumbered(modes: Ints) -> Ints:
            return tuple(sorted([m for m in modes if m <= mode] + [m + 1 for m in modes if m >= mode]))

        sizes = with_two(self.sizes, size, self.sizes[mode] // size)
        strides = {tensor: with_two(own, own[mode], own[mode] * size) for tensor, own in self.strides.items()}
        return Nest(sizes, strides, renumbered(self.kept), renumbered(self.reduced))

    def size(self, modes: Iterable[int]) -> int:
        """Return the number of positions along these modes."""
        return math.prod([self.sizes[mode] for mode in modes])

    def varies(self, tensor: Tensor, modes: Iterable[int]) -> bool:
        """Return whether the tensor has different elements along any of these modes."""
        strides = self.strides[tensor]
        return any(strides[mode] for mode in modes)

    def merged(self, modes: Iterable[int], tensors: Sequence[Tensor]) -> list[Mode]:
        """Return as few modes as the tensors allow, but at least one, with their strides in that order."""
        strides = [self.strides[tensor] for tensor in tensors]
        each = (Mode(self.sizes[mode], tuple([own[mode] for own in strides])) for mode in modes)
        return coalesce(each) or [Mode(1, (0,) * len(tensors))]


def modes_field(sizes: Sequence[int]) -> Field:
    """Return the `Modes` with these sizes."""
    return Field(f"Modes<{len(sizes)}>", b"".join(fields.divisor(size, 32).data for size in sizes), 4)


def operand_field(number: int, is_fixed: bool) -> Field:
    """Return the `Operand` that reads the member `input<number>`."""
    return Field(f"Operand<{number}, {is_fixed:d}>", bytes(1), 1)


def loaded_type(name: str, numbers: Iterable[int]) -> str:
    """Return the C++ that calls the registers of these inputs `name`."""
    return f"using {name} = Loaded<{', '.join(f'&Params::input{number}' for number in numbers)}>;"


class Vectors:
    """Tensors that are read in step, in vectors along the first reduced mode, or with `columns` the first kept one.

    The first tensor decides the width, which divides `most`. Rows along which it would be narrow are `ragged`
    instead: their vectors are aligned in memory, and overhang them.
    """

    def __init__(self, nest: Nest, tensors: Sequence[Tensor], columns: bool, most: int, may_overhang: bool) -> None:
        self.tensors, self.columns = tensors, columns
        self.kept, self.reduced = nest.merged(nest.kept, tensors), nest.merged(nest.reduced, tensors)
        self._run, *self._others = (*self.kept, *self.reduced) if columns else (*self.reduced, *self.kept)
        most = most if self._run.strides[0] == 1 else 1
        starts = math.gcd(most, *(mode.strides[0] for mode in self._others))
        whole = math.gcd(starts, self._run.size)
        self.ragged = may_overhang and not columns and 2 * whole < most <= self._run.size
        self.width = most if self.ragged else whole
        self.in_run = ceil_div(self._run.size + (most - starts) * self.ragged, self.width)
        self.kept_sizes, self.reduced_sizes = ([mode.size for mode in modes] for modes in (self.kept, self.reduced))
        (self.kept_sizes if columns else self.reduced_sizes)[0] = self.in_run

    def along(self, number: int) -> str:
        """Return the `Along` of the tensor with this number."""
        if self.width == 1 or self._run.strides[number] == 0:
            return "one"
        is_in_step = all((mode.strides[number] - mode.strides[0]) % self.width == 0 for mode in self._others)
        if self._run.strides[number] != 1 or not is_in_step:
            return "scattered"
        return "overhanging" if self._span(number) % self.width else "aligned"

    def nbytes(self, number: int) -> int:
        """Return the bytes that a vector of the tensor with this number takes in registers."""
        return max(self.tensors[number].dtype.itemsize * (1 if self.along(number) == "one" else self.width), 4)

    def _span(self, number: int) -> int:
        return 1 + sum((mode.size - 1) * mode.strides[number] for mode in (self._run, *self._others))

    def field(self, number: int) -> Field:
        """Return the `Strided` for the tensor with this number."""
        tensor, along = self.tensors[number], self.along(number)
        itemsize = tensor.dtype.itemsize
        strides = [mode.strides[number] * itemsize for mode in (*self.kept, *self.reduced)]
        strides[0 if self.columns else len(self.kept)] *= self.width
        ctype = (
            f"Strided<{number}, {tensor.dtype}, {self.width}, Along::{along}, {len(self.kept)}, {len(self.reduced)}>"
        )
        data = struct.pack(f"{3 + len(strides)}q", 0, self._span(number), self._run.strides[number], *strides)
        alignment = 1 if along in ("one", "scattered") else min(self.width * itemsize, VECTOR_BYTES)
        return Field(ctype, data, argument=tensor.name, address_alignment=alignment)
