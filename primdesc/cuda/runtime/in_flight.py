"""Keeping memory alive while the GPU uses it, and getting it back when memory runs out."""

import collections
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import cupy

from primdesc.base.errors import OutOfMemoryError
from primdesc.cuda.runtime.current import on_device

T = TypeVar("T")


class Holder(Protocol):
    """A queue, which keeps the arguments of repeated launches to itself."""

    def hand_over(self) -> None:
        """Add them to those in flight."""


class InFlight:
    """The objects that queued work still uses, each with an event that follows that work.

    CuPy's pool hands out a dropped block at once, even if another stream is still using it. This list belongs to the
    device, so that it outlives a `Stream` that is dropped with work pending.
    """

    def __init__(self, index: int) -> None:
        self._index = index
        # With each goes its stream, as a new one could get the same handle, and with it the same blocks of the pool.
        self._entries: collections.deque[tuple[Any, Any, object]] = collections.deque()
        self._spare_events: list[Any] = []
        self._holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self._lock = threading.RLock()

    def watch(self, holder: Holder) -> None:
        """Remember `holder` as long as it lives, for when memory runs out."""
        with self._lock:
            self._holders.add(holder)

    def add(self, stream: Any, objects: object) -> None:
        """Hold `objects` until the work now in `stream` is done, and let go of the oldest that are."""
        with self._lock:
            while self._entries and self._entries[0][0].done:
                self._spare_events.append(self._entries.popleft()[0])
            event = self._spare_events.pop() if self._spare_events else self._new_event()
            event.record(stream)
            self._entries.append((event, stream, objects))

    def add_from_finalizer(self, stream: Any, objects: object) -> None:
        """Hold `objects` on behalf of code that may interrupt any other, and so only append."""
        event = self._new_event()
        event.record(stream)
        self._entries.append((event, stream, objects))

    def sweep(self) -> None:
        """Let go of all whose work is done."""
        with self._lock:
            for _ in range(len(self._entries)):
                if self._entries[0][0].done:
                    self._entries.popleft()
                else:
                    self._entries.rotate(-1)

    def with_room(self, allocate: Callable[[], T]) -> T:
        """Call `allocate` on this GPU. If memory is short, free all that can be freed, and try again."""
        try:
            with on_device(self._index):
                return allocate()
        except OutOfMemoryError:
            pass
        with on_device(self._index):
            self._drain()
            cupy.get_default_memory_pool().free_all_blocks()  # for the driver's own allocations
            return allocate()

    def _new_event(self) -> Any:
        with on_device(self._index, keeps_green=False):
            return cupy.cuda.Event(disable_timing=True)

    def _drain(self) -> None:
        with self._lock:
            holders = list(self._holders)
        for holder in holders:
            holder.hand_over()
        with self._lock:
            events = [event for event, _, _ in self._entries.copy()]
        for event in events:
            event.synchronize()
        self.sweep()
