"""`Arena`: all the arguments of a case in one run of bytes, so that one comparison sees every stray write.

Guard bytes lie between the arguments. Those, the gaps of views, the padding of blocks, outputs and the scratchpad all
start as poison, which is NaN in every float type, so that a stray read spoils a result.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import check
from primdesc.base.integers import round_up
from primdesc.cases.operation import Case, Rounding
from primdesc.cases.reference import executed, float_info, offsets
from primdesc.cpu.tensors import convert
from primdesc.ir.backend import Buffer
from primdesc.ops.registry import operations

ALIGNMENT = 256
GUARD_BYTES = 1024
MAX_BYTES = 2**30
_NAN_BYTE = 0xFF
_JUNK_BYTE = 0x5A  # for outputs: a stray NaN would not show among NaN. In an integer type it is far from any value.

# Steps that are exact on small integers. A recipe divides only by a scale, which is a power of two.
_EXACT_STEPS = frozenset(
    "abs clip clip_v2 linear prelu relu round square sum add sub mul div max min ge gt le lt eq ne".split()  # noqa: SIM905
)
_ROUNDINGS = 128  # of the math type, that a fast exponential, a division or a chain of them may be off by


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
        return self.first + self.desc.span_bytes

    def elements(self, image: Array) -> Array:
        """Return its part of an arena's bytes as a flat array of its type, which `offsets` indexes."""
        return image[self.first : self.end].view(self.desc.dtype.numpy)

    def offsets(self) -> Array:
        return offsets(self.desc, self.desc.dims)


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
            if slot.is_output or slot.desc.dtype.is_integral:
                self.image[slot.start - GUARD_BYTES // 2 : slot.end + GUARD_BYTES // 2] = _JUNK_BYTE
            if slot.is_output and not slot.desc.dtype.is_integral:
                slot.elements(self.image)[offsets(slot.desc, slot.desc.padded_dims)] = np.nan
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
            memories = {name: dnn.Memory(at.desc, engine, flat[at.start : at.end]) for name, at in slots.items()}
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


def faults(engine: Callable[[], dnn.Engine], case: Case, variants: Sequence[str]) -> Iterator[str | None]:
    """Run each of these variants in turn, and yield what it got wrong, or None."""
    plans = {desc.query("variant"): desc for desc in case.desc(engine()).alternatives()}
    on_cpu = case.desc(dnn.Engine("cpu"))
    arena = Arena(case, on_cpu)
    reference = Reference(arena, on_cpu)
    for variant in variants:
        image, kept_to_scratchpad = arena.run(plans[variant])
        yield reference.fault_in(image) if kept_to_scratchpad else "it wrote past the end of its scratchpad"


class Reference:
    """The CPU engine's answer to a case."""

    def __init__(self, arena: Arena, desc: dnn.PrimitiveDesc) -> None:
        self._slots, (self._image, _) = arena.slots, arena.run(desc)
        values = {name: slot.elements(self._image)[slot.offsets()] for name, slot in self._slots.items()}
        self._math, self._rounding = desc.resolved.problem.math, operations()[desc.kind].rounding(desc, values)
        if not _EXACT_STEPS.issuperset(node.op for node in desc.resolved.problem.expression.operations):
            self._rounding = self._rounding or Rounding()

    def fault_in(self, image: Array) -> str | None:
        """Return what is wrong with these bytes, if anything."""
        if np.array_equal(image, self._image):
            return None
        rest = image.copy()
        for name, slot in self._slots.items():
            if slot.is_output:
                at = slot.offsets()
                got, want = slot.elements(image)[at], slot.elements(self._image)[at]
                if fault := self._wrong_elements(name, got, want):
                    return fault
                slot.elements(rest)[at] = want
        stray = np.flatnonzero(rest != self._image)
        if not stray.size:
            return None
        byte = stray[0]
        name, slot = min(self._slots.items(), key=lambda item: max(item[1].first - byte, byte - item[1].end))
        where = f"at byte {byte - slot.first} of {name}, which spans {slot.desc.span_bytes}"
        return f"{stray.size} bytes that are no output's elements are wrong, the first {where}"

    @np.errstate(all="ignore")
    def _wrong_elements(self, name: str, got: Array, want: Array) -> str | None:
        dtype = want.dtype
        if dtype.kind == "b":  # junk that was never overwritten would read as true
            got = got.view(np.uint8)
        got, want = got.astype(np.float64), want.astype(np.float64)
        right = (got == want) | (np.isnan(got) & np.isnan(want))
        if self._rounding and name != "workspace":
            relative = float(np.finfo(self._math.numpy).eps) * (_ROUNDINGS + self._rounding.terms / 4)
            allowed = relative * np.maximum(np.abs(want), self._rounding.floor) + _step(want, dtype)
            right |= np.isfinite(want) & (np.abs(got - want) <= allowed)
        if right.all():
            return None
        first, count = tuple(np.argwhere(~right)[0].tolist()), np.count_nonzero(~right)
        return f"{count} of {right.size} elements of {name} are wrong: {first} is {got[first]}, expected {want[first]}"


def _step(values: Array, dtype: np.dtype[Any]) -> Array | float:
    """Return the distance between neighbours of a type, around these values."""
    if dtype.kind in "biu":
        return float(dtype.kind != "b")
    info = float_info(dtype)
    return np.asarray(float(info.eps) * np.exp2(np.floor(np.log2(np.abs(values).clip(min=float(info.tiny))))))
