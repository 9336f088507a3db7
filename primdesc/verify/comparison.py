"""Judging the bytes that a plan left by those that the CPU engine left."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array
from primdesc.cases.case import Case
from primdesc.cases.operation import Rounding
from primdesc.cases.reference import float_info
from primdesc.ops.registry import operations
from primdesc.verify.arena import Arena

# Steps that are exact on small integers. A recipe divides only by a scale, which is a power of two.
_EXACT_STEPS = frozenset(
    "abs clip clip_v2 linear prelu relu round square sum add sub mul div max min ge gt le lt eq ne".split()  # noqa: SIM905
)
_ROUNDINGS = 128  # of the math type, that a fast exponential, a division or a chain of them may be off by


class Tolerance(NamedTuple):
    """An error of `relative * max(|expected|, floor)`, and then one step of the output's type."""

    relative: float
    floor: float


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
        self._tolerance = self._tolerance_of(desc)

    def fault_in(self, image: Array) -> str | None:
        """Return what is wrong with these bytes, if anything."""
        if np.array_equal(image, self._image):
            return None
        rest = image.copy()
        for name, slot in self._slots.items():
            if slot.is_output:
                offsets = slot.offsets()
                got, want = slot.elements(image)[offsets], slot.elements(self._image)[offsets]
                if fault := _wrong_elements(name, got, want, None if name == "workspace" else self._tolerance):
                    return fault
                slot.elements(rest)[offsets] = want
        stray = np.flatnonzero(rest != self._image)
        if not stray.size:
            return None
        byte = stray[0]
        name, slot = min(self._slots.items(), key=lambda item: max(item[1].first - byte, byte - item[1].end))
        where = f"at byte {byte - slot.first} of {name}, which spans {slot.desc.span_bytes}"
        return f"{stray.size} bytes that are no output's elements are wrong, the first {where}"

    def _tolerance_of(self, desc: dnn.PrimitiveDesc) -> Tolerance | None:
        """Return the tolerance of the outputs, or None where they must be exact."""
        problem = desc.resolved.problem
        values = {name: slot.elements(self._image)[slot.offsets()] for name, slot in self._slots.items()}
        rounding = operations()[desc.kind].rounding(desc, values)
        if rounding is None and _EXACT_STEPS.issuperset(node.op for node in problem.expression.operations):
            return None
        terms, floor = rounding or Rounding()
        return Tolerance(float(np.finfo(problem.math.numpy).eps) * (_ROUNDINGS + terms / 4), floor)


@np.errstate(all="ignore")
def _wrong_elements(name: str, got: Array, want: Array, tolerance: Tolerance | None) -> str | None:
    dtype, got, want = want.dtype, got.astype(np.float64), want.astype(np.float64)
    right = (got == want) | (np.isnan(got) & np.isnan(want))
    if tolerance:
        allowed = tolerance.relative * np.maximum(np.abs(want), tolerance.floor) + _step(want, dtype)
        right |= np.isfinite(want) & (np.abs(got - want) <= allowed)
    if right.all():
        return None
    first = tuple(np.argwhere(~right)[0].tolist())
    count = right.size - np.count_nonzero(right)
    return f"{count} of {right.size} elements of {name} are wrong: {first} is {got[first]}, expected {want[first]}"


def _step(values: Array, dtype: np.dtype[Any]) -> Array | float:
    """Return the distance between neighbours of a type, around these values."""
    if dtype.kind in "iu":
        return 1.0
    info = float_info(dtype)
    return np.asarray(float(info.eps) * np.exp2(np.floor(np.log2(np.abs(values).clip(min=float(info.tiny))))))
