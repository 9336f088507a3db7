"""What an engine must provide. `primdesc.cpu` and `primdesc.cuda` each have one `Backend`.

The way through is problem -> `Plan` -> `Program` -> launch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from primdesc.base.dtypes import DataType
from primdesc.ir.implementation import Implementation, Plan
from primdesc.ir.problem import CopyProblem, Problem


class Buffer(NamedTuple):
    """A range of bytes on an engine, and the object that keeps them allocated."""

    address: int
    nbytes: int
    owner: object

    def skip(self, nbytes: int) -> Buffer:
        """Return what is left after the first `nbytes`."""
        return Buffer(self.address + nbytes, max(self.nbytes - nbytes, 0), self.owner)


# By argument name. Each buffer starts at its tensor's first element. A one-element operand may be a number.
Arguments: TypeAlias = Mapping[str, Buffer | float]


class Queue(Protocol):
    """An in-order queue of work."""

    @property
    def native(self) -> Any:
        """The CuPy stream, or None on the CPU."""

    def wait(self) -> None:
        """Block until all work is done."""

    def hold(self, objects: object) -> None:
        """Keep `objects` alive until the work queued so far is done."""

    def hold_again(self, launch: Launch, objects: object) -> None:
        """Keep a repeated launch's `objects` alive. It costs less than `hold`, and may keep them until the next one."""

    def is_capturing(self) -> bool:
        """Tell whether work is being recorded, by us or by another library."""

    def with_temporary(self, nbytes: int, work: Callable[[Buffer], None]) -> None:
        """Lend `work` a buffer for what it queues here."""

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Copy all of `source`. On a GPU queue, either may be host memory."""

    def begin_capture(self) -> None:
        """Record work from now on, and do not run it."""

    def end_capture(self) -> Callable[[], None]:
        """Stop recording. The result queues the recorded work each time it is called."""


Launch: TypeAlias = Callable[[Any], None]  # of a Queue of the same backend


class Program(Protocol):
    """A plan made ready to run. It has no mutable state, so streams and threads may share it."""

    @property
    def binaries(self) -> Mapping[str, bytes]:
        """The compiled kernels by cache key."""

    def bind(self, arguments: Arguments) -> Launch:
        """Fix the addresses. With no `scratchpad` among them, each launch borrows what it needs from its queue."""


class Backend(Protocol):
    """The memory, queues and implementations of one device."""

    @property
    def device(self) -> object:
        """The frozen facts that planners receive."""

    @property
    def info(self) -> Mapping[str, str]:
        """The facts about the device that are meant for people, `name` among them."""

    def implementations(self, problem: Problem) -> Sequence[Implementation]:
        """Return the implementations for this kind of problem, fastest first."""

    def plan_copy(self, problem: CopyProblem) -> Plan:
        """Return the best plan for a copy."""

    def build(self, plan: Any, binaries: Mapping[str, bytes]) -> Program:
        """Compile or load the plan's kernels, taking those in `binaries` as they are."""

    def chain(self, links: Sequence[Any], scratchpad_bytes: int, others: Mapping[str, bytes]) -> Program:
        """Return the program that runs the `Link`s of ir/chain.py in order."""

    def allocate(self, nbytes: int) -> Buffer:
        """Return zeroed memory, ready for any queue."""

    def flat_array(self, buffer: Buffer, dtype: DataType) -> Any:
        """Return the buffer as a NumPy or CuPy array, with no copy."""

    def queue(self, foreign: object = None, own: bool = False) -> Queue:
        """Return the current queue, a foreign one, or a new one."""

    def synchronize(self) -> None:
        """Block until every queue of the device is done."""
