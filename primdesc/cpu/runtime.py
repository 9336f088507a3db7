"""Host memory, the CPU's queue, and how a NumPy routine becomes the implementation cpu:numpy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import InvalidArgumentError, OutOfMemoryError, check
from primdesc.base.integers import round_up
from primdesc.ir.backend import Arguments, Buffer, Launch
from primdesc.ir.implementation import Implementation

ALIGNMENT_BYTES = 64

Work = Callable[[], object]

Routine: TypeAlias = Callable[[Any, Arguments], None]  # executes a problem


def allocate(nbytes: int) -> Buffer:
    """Return zeroed memory that starts on a cache line."""
    try:
        block = np.zeros(nbytes + ALIGNMENT_BYTES, np.uint8)
    except (MemoryError, ValueError, OverflowError) as error:  # the last two: more than an address space holds
        raise OutOfMemoryError(f"cannot allocate {nbytes} bytes of host memory") from error
    address = block.ctypes.data
    return Buffer(round_up(address, ALIGNMENT_BYTES), nbytes, block)


def as_array(buffer: Buffer, dtype: DataType = DataType.u8) -> Array:
    """Return the whole elements of the buffer, as a flat array that is read-only if the buffer's owner is."""
    read_only = isinstance(buffer.owner, np.ndarray) and not buffer.owner.flags.writeable
    address = buffer.address or ALIGNMENT_BYTES  # an empty buffer may be null, which NumPy does not take
    nbytes = buffer.nbytes - buffer.nbytes % dtype.itemsize
    interface = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (address, read_only)}
    # NumPy keeps this object, and so the owner, as the base of its array.
    return np.asarray(SimpleNamespace(owner=buffer.owner, __array_interface__=interface)).view(dtype.numpy)


class CpuQueue:
    """A `Queue`. It can capture and replay so that a script written for CUDA graphs runs here unchanged."""

    native = None

    def __init__(self) -> None:
        self._captured: list[Work] | None = None

    def submit(self, work: Work) -> None:
        """Run `work`, or record it during a capture."""
        if self._captured is None:
            work()
        else:
            self._captured.append(work)

    def wait(self) -> None:
        """Do nothing, as no work is ever pending."""

    def hold(self, objects: object) -> None:
        """Keep `objects` alive with any work that is being recorded. Finished work needs no memory."""
        if self._captured is not None:
            self._captured.append(lambda: objects)

    def hold_again(self, launch: object, objects: object) -> None:
        self.hold(objects)

    def is_capturing(self) -> bool:
        return self._captured is not None

    def with_temporary(self, nbytes: int, work: Callable[[Buffer], None]) -> None:
        """Lend `work` a new buffer, which lives as long as anything recorded refers to it."""
        work(allocate(nbytes))

    def copy(self, target: Buffer, source: Buffer) -> None:
        self.submit(lambda: np.copyto(as_array(target)[: source.nbytes], as_array(source)))

    def begin_capture(self) -> None:
        check(self._captured is None, "the stream is already capturing; end that capture first")
        self._captured = []

    def end_capture(self) -> Callable[[], None]:
        captured, self._captured = self._captured, None
        if captured is None:
            raise InvalidArgumentError("the stream is not capturing; begin a capture first")

        def replay() -> None:
            for work in captured:
                self.submit(work)

        return replay


@dataclass(frozen=True)
class NumpyPlan:
    """Both the `Plan` and the `Program` of a problem, as nothing is compiled between the two."""

    routine: Routine
    problem: object
    summary: str = ""
    variant: str = ""
    scratchpad_bytes: int = 0
    microseconds: None = None
    binaries: Mapping[str, bytes] = field(default_factory=dict)

    def bind(self, arguments: Arguments) -> Launch:
        bound = dict(arguments)

        def work() -> None:
            try:
                with np.errstate(all="ignore"):  # infinities and NaN are results like any other
                    self.routine(self.problem, bound)
            except MemoryError as error:
                raise OutOfMemoryError(f"no host memory is left for a temporary: {error}") from error

        return lambda queue: queue.submit(work)


def in_numpy(routine: Routine, method: str) -> tuple[Implementation]:
    """Return an operation's list for the CPU. `method` says how `routine` works, for `explain()`."""

    def plans(problem: Any, device: None) -> tuple[NumpyPlan]:
        return (NumpyPlan(routine, problem, f"{method}, in {problem.math}"),)

    return (Implementation("cpu:numpy", plans),)
