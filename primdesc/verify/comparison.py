"""Judging the bytes that a plan left by those that the CPU engine left."""

import importlib
from typing import Any, NamedTuple

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array
from primdesc.ops.pooling.problem import PoolingProblem
from primdesc.ops.softmax.problem import SoftmaxProblem
from primdesc.verify.arena import Arena, Slot

# Steps that are exact on small integers. A trial divides only by a scale, which is a power of two.
_EXACT_STEPS = frozenset(
    "abs clip clip_v2 linear prelu relu round square sum add sub mul div max min ge gt le lt eq ne".split()  # noqa: SIM905
)
_ROUNDINGS = 128  # of the math type, that a fast exponential, a division or a chain of them may be off by


class Tolerance(NamedTuple):
    """An error of `relative * max(|expected|, floor)`, and then one step of the output's type."""

    relative: float
    floor: float


class Reference:
    """The CPU engine's answer to a trial."""

    def __init__(self, arena: Arena, desc: dnn.PrimitiveDesc) -> None:
        self._slots, (self._image, _) = arena.slots, arena.run(desc)
        self._tolerance = self._tolerance_of(desc)

    def fault_in(self, image: Array) -> str | None:
        """What is wrong with these bytes, if anything."""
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
        return (
            f"{stray.size} bytes that are no output's elements are wrong, {self._place(stray[0])}"
            if stray.size
            else None
        )

    def _tolerance_of(self, desc: dnn.PrimitiveDesc) -> Tolerance | None:
        """None where the result must be exact."""
        problem, terms, floor = desc.resolved.problem, 0, 1.0
        if isinstance(problem, SoftmaxProblem):
            terms = problem.input.dims[problem.axis]
            if not problem.log and not problem.expression:  # the errors are as small as the probabilities
                dst = self._slots["dst"]
                floor = float(dst.elements(self._image)[dst.offsets()].astype(np.float64).max(initial=0))
        elif isinstance(problem, PoolingProblem) and problem.algorithm != "max":
            terms = problem.window.taps if problem.backward else 0
        elif _EXACT_STEPS.issuperset(node.op for node in problem.expression.operations):
            return None
        return Tolerance(float(np.finfo(problem.math.numpy).eps) * (_ROUNDINGS + terms / 4), floor)

    def _place(self, byte: int) -> str:
        def distance(item: tuple[str, Slot]) -> int:
            return max(item[1].first - byte, byte - item[1].end)

        name, slot = min(self._slots.items(), key=distance)
        return f"the first at byte {byte - slot.first} of {name}, which spans {slot.desc.span_bytes}"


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
    """The distance between neighbours of a type, around these values."""
    if dtype.kind in "iu":
        return 1.0
    info = importlib.import_module("ml_dtypes").finfo(dtype)
    return np.asarray(float(info.eps) * np.exp2(np.floor(np.log2(np.abs(values).clip(min=float(info.tiny))))))
