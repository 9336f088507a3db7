"""`Arena`: all the arguments of a case in one run of bytes, so that one comparison sees every stray write.

Guard bytes lie between the arguments. Those, the gaps of views, the padding of blocks, outputs and the scratchpad all
start as poison, which is NaN in every float type, so that a stray read spoils a result.
"""

from typing import Any, NamedTuple

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import check
from primdesc.base.integers import round_up
from primdesc.cases.case import Case
from primdesc.cases.reference import executed
from primdesc.cpu.tensors import convert
from primdesc.ir.backend import Buffer
from primdesc.ir.tensor import Ints
from primdesc.ops.registry import operations

ALIGNMENT = 256
GUARD_BYTES = 1024
MAX_BYTES = 2**30
_NAN_BYTE = 0xFF
_JUNK_BYTE = 0x5A  # for outputs: a stray NaN would not show among NaN. In an integer type it is far from any value.


class Slot(NamedTuple):
    """The position of an argument in the arena."""

    desc: dnn.MemoryDesc
    first: int  # the byte of its first element
    is_output: bool

    @property
    def start(self) -> int:
        """The byte at which its buffer starts."""
        return self.first - self.desc.offset0 * self.desc.dtype.itemsize

    @property
    def end(self) -> int:
        """The byte after its last element."""
        return self.first + self.desc.span_bytes

    def elements(self, image: Array) -> Array:
        """Return its part of an arena's bytes as a flat array of its type, which `offsets` indexes."""
        return image[self.first : self.end].view(self.desc.dtype.numpy)

    def offsets(self, dims: Ints | None = None) -> Array:
        """Return the offset of each element, or with `padded_dims` of the padding too."""
        tensor = self.desc.as_tensor("")
        indices: Any = np.ix_(*map(np.arange, dims or self.desc.dims))
        return np.asarray(sum(tensor.offset_along(axis, index) for axis, index in enumerate(indices)))


def slots_of(case: Case, desc: dnn.PrimitiveDesc) -> dict[str, Slot]:
    """Return a slot for each argument but the scratchpad, whose size depends on the plan."""
    arguments = {name: argument for name, argument in desc.resolved.arguments.items() if name != "scratchpad"}
    shared: tuple[str, ...] = ()
    if case.in_place:
        output = arguments[case.in_place].may_be if case.in_place in arguments else None
        check(output, f"in_place is {case.in_place!r}; expected an input that may be the output")
        shared = str(output), case.in_place

    slots: dict[str, Slot] = {}
    end = 0
    for names in dict.fromkeys(shared if name in shared else (name,) for name in arguments):
        tensors = [arguments[name].desc for name in names]
        # In place there may be two types, and the first element of both is at one address.
        widest, lead = max(t.dtype.itemsize for t in tensors), max(t.offset0 for t in tensors)
        shift = case.shifts.get(names[0], case.shifts.get(names[0].removeprefix("diff_"), 0))
        first = round_up(end + GUARD_BYTES, ALIGNMENT) + (shift + lead) * widest
        slots |= {name: Slot(arguments[name].desc, first, arguments[name].is_output) for name in names}
        end = first + max(tensor.span_bytes for tensor in tensors)
    check(end <= MAX_BYTES, f"the arguments take {end} bytes; expected at most {MAX_BYTES}")
    return slots


class Arena:
    """The bytes before a run, and the running of any plan of the case on a copy of them."""

    def __init__(self, case: Case, desc: dnn.PrimitiveDesc) -> None:
        self.slots, self.values = slots_of(case, desc), _inputs_of(case, desc)
        end = max(slot.end for slot in self.slots.values())
        self.image = np.full(round_up(end + GUARD_BYTES, ALIGNMENT), _NAN_BYTE, np.uint8)
        for slot in self.slots.values():
            if slot.is_output or slot.desc.dtype.is_integer:
                self.image[slot.start - GUARD_BYTES // 2 : slot.end + GUARD_BYTES // 2] = _JUNK_BYTE
            if slot.is_output and not slot.desc.dtype.is_integer:
                slot.elements(self.image)[slot.offsets(slot.desc.padded_dims)] = np.nan
        for name, values in self.values.items():
            self.slots[name].elements(self.image)[self.slots[name].offsets()] = values
        arguments = desc.resolved.arguments
        self.numbers = {n: v.item() for n, v in self.values.items() if case.numbers and arguments[n].takes_number}

    def run(self, desc: dnn.PrimitiveDesc) -> tuple[Array, bool]:
        """Return the bytes after one execution, and whether it kept within its scratchpad."""
        slots, size, guard = dict(self.slots), self.image.size, np.full(GUARD_BYTES, _JUNK_BYTE, np.uint8)
        scratchpad = desc.scratchpad_desc
        if not scratchpad.is_zero:
            slots["scratchpad"] = Slot(scratchpad, size, True)
        image = np.concatenate([self.image, np.full(scratchpad.nbytes, _NAN_BYTE, np.uint8), guard])
        engine, primitive, stream = desc.engine, dnn.Primitive(desc), dnn.Stream(desc.engine)

        def execute(copy: Buffer) -> None:  # plain copies go in and out, as a reorder is among what is checked
            on_host, flat = Buffer(image.ctypes.data, image.size, image), engine.backend.flat_array(copy, DataType.u8)
            memories = {
                name: dnn.Memory(slot.desc, engine, flat[slot.start : slot.end]) for name, slot in slots.items()
            }
            stream.queue.copy(copy, on_host)
            primitive.execute(stream, **(memories | self.numbers))
            stream.queue.copy(on_host, copy)
            stream.wait()

        stream.queue.with_temporary(image.size, execute)
        return image[:size], np.array_equal(image[-GUARD_BYTES:], guard)


def _inputs_of(case: Case, desc: dnn.PrimitiveDesc) -> dict[str, Array]:
    """Draw small integers, and powers of two for scales, so that sums are exact in any order.

    They are in logical order. An output is among them where a `Sum` reads it.
    """
    random, bound = np.random.default_rng(case.seed), operations()[desc.kind].largest_input

    def drawn(desc: dnn.PrimitiveDesc) -> dict[str, Array]:
        values, has_sum = {}, any(isinstance(op, dnn.Sum) and op.scale for op in desc.attr.post_ops)
        for name, argument in desc.resolved.arguments.items():
            dims, dtype = argument.desc.dims, argument.desc.dtype
            if name.endswith("_scale"):
                values[name] = np.exp2(random.integers(-2, 2, dims)).astype(np.float32)
            elif not argument.is_output or (has_sum and name != "scratchpad"):
                integers = random.integers(int(max(-bound, dtype.limits[0])), bound + 1, dims, np.int32)
                values[name] = convert(integers.astype(np.float32), dtype)
        return values

    inputs = drawn(desc)
    if case.hint:  # what a backward pass reads of the forward one comes from a real run of that
        forward = case.hint.desc(dnn.Engine("cpu"))
        inputs |= {name: result for name, result in executed(forward, drawn(forward)).items() if name in inputs}
    return inputs
