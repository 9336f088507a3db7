"""A CuPy stream as a `Queue`, and keeping memory alive while the GPU uses it."""

import collections
import contextlib
import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cupy
from cupy.cuda import runtime

from primdesc.backend import Buffer, Launch
from primdesc.cuda import pinned
from primdesc.cuda.runtime import on_device
from primdesc.errors import DeviceError, check
from primdesc.values import as_int, show

_DEFAULT_STREAMS = (0, 1)  # the null and the legacy stream, which cannot be captured
_PER_THREAD_STREAM = 2  # this handle means another stream in each thread


class InFlight:
    """Objects that queued work still uses, each with an event that follows that work.

    CuPy's pool hands out a dropped block at once, even if another stream is still using it. This list belongs to the
    device, so that it outlives a `Stream` that is dropped with work pending.
    """

    def __init__(self) -> None:
        self._entries: collections.deque[tuple[Any, object]] = collections.deque()
        self._spare_events: list[Any] = []
        self._lock = threading.RLock()

    def add(self, stream: Any, objects: object) -> None:
        """Hold `objects` until the work now in `stream` is done, and let go of the oldest that are."""
        with self._lock:
            while self._entries and self._entries[0][0].done:
                self._spare_events.append(self._entries.popleft()[0])
            event = self._spare_events.pop() if self._spare_events else cupy.cuda.Event(disable_timing=True)
            event.record(stream)
            self._entries.append((event, objects))

    def add_from_finalizer(self, stream: Any, objects: object) -> None:
        """`add` for code that may interrupt any other, so it only appends."""
        event = cupy.cuda.Event(disable_timing=True)
        event.record(stream)
        self._entries.append((event, objects))

    def sweep(self) -> None:
        """Let go of all whose work is done."""
        with self._lock:
            for _ in range(len(self._entries)):
                if not (entry := self._entries.popleft())[0].done:
                    self._entries.append(entry)


class CudaQueue:
    """One stream of one GPU."""

    def __init__(self, index: int, in_flight: InFlight, foreign: object, own: bool) -> None:
        self._index, self._in_flight = index, in_flight
        # What captured work uses. A capture of ours takes its own list away; the first list is for others' captures.
        self._captured: list[list[object]] = [[]]
        self._repeating: dict[Launch, object] = {}  # what repeated launches use. No event follows them yet.
        with on_device(index):
            if foreign is not None:
                self.native = _adopt(foreign, index)
            else:
                self.native = cupy.cuda.Stream(non_blocking=True) if own else cupy.cuda.get_current_stream()
        # Whether an event can be recorded on it later: a bare handle may have been destroyed by then.
        self._lasts = self.native.ptr != _PER_THREAD_STREAM and not (isinstance(foreign, int) and foreign)

    def wait(self) -> None:
        """Block until all work is done."""
        with on_device(self._index):
            if self._repeating and not self.is_capturing():
                self.hold(None)
            self.native.synchronize()
            self._in_flight.sweep()

    def hold(self, objects: object) -> None:
        """Keep `objects` alive until the work queued so far is done, or if it is being recorded, with the graph."""
        with on_device(self._index):
            if self.is_capturing():
                self._captured[-1].append(objects)
                return
            repeating, self._repeating = self._repeating, {}
            self._in_flight.add(self.native, (objects, repeating))

    def hold_again(self, launch: Launch, objects: object) -> None:
        """The same for a repeated launch. The next `hold`, or the end of this queue, records its event."""
        if self._lasts and len(self._captured) == 1:
            self._repeating[launch] = objects
        else:
            self.hold(objects)

    def is_capturing(self) -> bool:
        """Whether work is being recorded, by us or by another library."""
        return self.native.ptr not in _DEFAULT_STREAMS and runtime.streamIsCapturing(self.native.ptr)

    def with_temporary(self, nbytes: int, work: Callable[[Buffer], None]) -> None:
        """Lend `work` a buffer for what it queues here."""
        with on_device(self._index):
            if self.is_capturing():  # the pool knows nothing of graphs, so let the graph own the memory
                address = runtime.mallocAsync(max(nbytes, 1), self.native.ptr)
                try:
                    work(Buffer(address, nbytes, None))
                finally:
                    runtime.freeAsync(address, self.native.ptr)
                return
            with self.native:  # the pool gives a dropped block only to later work of the stream that it was made on
                memory = cupy.cuda.alloc(nbytes)
            work(Buffer(memory.ptr, nbytes, memory))

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Copy all of `source`. Either may be host memory."""
        if not source.nbytes:
            return
        with on_device(self._index):
            if source.nbytes >= pinned.MIN_BYTES and self.native.ptr != _PER_THREAD_STREAM and not self.is_capturing():
                to_device, to_host = pinned.is_pageable(source), pinned.is_pageable(target)
                if to_device != to_host:
                    pinned.copy(self._index, self.native, target, source, to_device)
                    return
            runtime.memcpyAsync(target.address, source.address, source.nbytes, runtime.memcpyDefault, self.native.ptr)

    def begin_capture(self) -> None:
        """Record work from now on, and do not run it."""
        check(self.native.ptr not in _DEFAULT_STREAMS, "stream is the default one; to capture, use own=True")
        with on_device(self._index):
            check(not self.is_capturing(), "stream is already capturing; expected captures not to nest")
            self.native.begin_capture()
        self._captured.append([])

    def end_capture(self) -> Callable[[], None]:
        """Stop recording. The result launches the CUDA graph."""
        used = self._captured.pop()
        with on_device(self._index):
            graph = self.native.end_capture()

        def launch() -> None:
            with on_device(self._index):
                graph.launch(self.native)
            self.hold((graph, used))

        return launch

    def __del__(self) -> None:
        if self._repeating and not sys.is_finalizing():
            with contextlib.suppress(DeviceError), on_device(self._index):  # as in a forked child
                if not self.is_capturing():
                    self._in_flight.add_from_finalizer(self.native, self._repeating)


def _adopt(foreign: Any, index: int) -> Any:
    if isinstance(foreign, cupy.cuda.stream._BaseStream):
        device, stream = foreign.device_id, foreign
    else:
        device = getattr(foreign, "device_index", -1)
        if hasattr(foreign, "cuda_stream"):  # PyTorch
            handle = foreign.cuda_stream
        elif hasattr(foreign, "__cuda_stream__"):
            handle = foreign.__cuda_stream__()[1]
        else:
            check(
                isinstance(foreign, int), f"foreign is {show(foreign)}; expected a CuPy or PyTorch stream, or a handle"
            )
            handle = as_int(foreign, "foreign", low=0)
        carrier = SimpleNamespace(__cuda_stream__=lambda: (0, handle), owner=foreign)
        stream = cupy.cuda.Stream.from_external(carrier) if handle else cupy.cuda.Stream.null
    check(device in (-1, index), f"foreign is a stream of GPU {device}; expected one of GPU {index}")
    return stream
