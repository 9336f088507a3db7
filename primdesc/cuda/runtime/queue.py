"""A CuPy stream as a `Queue`."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import cupy
from cupy.cuda import runtime

from primdesc.base.errors import DeviceError, check
from primdesc.base.values import as_int, show
from primdesc.cuda.runtime import pinned
from primdesc.cuda.runtime.captures import DEFAULT_STREAMS, Captures, is_capturing
from primdesc.cuda.runtime.current import on_device
from primdesc.cuda.runtime.in_flight import InFlight
from primdesc.ir.backend import Buffer

_PER_THREAD_STREAM = 2  # this handle means another stream in each thread
_MAX_REPEATING = 4096


class CudaQueue:
    """One stream of one GPU."""

    native: Any
    _is_own = False

    def __init__(self, index: int, in_flight: InFlight, captures: Captures, foreign: object, own: bool) -> None:
        self._index, self._in_flight, self._captures = index, in_flight, captures
        # What captured work uses. A capture of ours takes its own list away; the first list is for others' captures.
        self._captured: list[list[object]] = [[]]
        self._repeating: dict[Hashable, object] = {}  # what repeated launches use. No event follows them yet.
        with on_device(index):
            if foreign is not None:
                self.native = _adopt(foreign, index)
            else:
                self.native = cupy.cuda.Stream(non_blocking=True) if own else cupy.cuda.get_current_stream()
        self._is_own = own
        self.can_capture: bool = self.native.ptr not in DEFAULT_STREAMS
        # Whether an event can be recorded on it later: a bare handle may have been destroyed by then.
        lasts = self.native.ptr != _PER_THREAD_STREAM and not (isinstance(foreign, int) and foreign)
        self._room = _MAX_REPEATING if lasts else 0
        in_flight.watch(self)

    def wait(self) -> None:
        """Block until all work is done."""
        with on_device(self._index):
            check(not self.is_capturing(), "stream is capturing, so it runs nothing; wait after the graph is launched")
            self.hand_over()
            self.native.synchronize()
            self._in_flight.sweep()

    def hold(self, objects: object) -> None:
        """Keep `objects` alive until the work queued so far is done, or if it is being recorded, with the graph."""
        with on_device(self._index):
            if is_capturing(self.native):
                self._captured[-1].append(objects)
                return
            repeating, self._repeating = self._repeating, {}
            self._in_flight.add(self.native, (objects, repeating))

    def hold_again(self, launch: Hashable, objects: object) -> None:
        """Keep a repeated launch's `objects` alive. The next `hold`, or the end of this queue, records its event."""
        if len(self._repeating) < self._room:
            self._repeating[launch] = objects
        else:
            self.hold(objects)

    def hand_over(self) -> None:
        """Record the event for the repeated launches now."""
        if self._repeating and not self.is_capturing():
            self.hold(None)

    def hold_for_graph(self, needs: tuple[object, ...]) -> None:
        """Keep kernels and their tables for the graph that is being recorded, as CUDA does not."""
        if len(self._captured) > 1:
            self._captured[-1].append(needs)
        else:
            self._captures.keep_for_good(needs)

    def is_capturing(self) -> bool:
        """Tell whether work is being recorded, by us or by another library."""
        if not self.can_capture:
            return False
        with on_device(self._index):
            return is_capturing(self.native)

    def with_temporary(self, nbytes: int, work: Callable[[Buffer], None]) -> None:
        """Lend `work` a buffer for what it queues here."""
        with on_device(self._index):
            if is_capturing(self.native):  # the pool knows nothing of graphs, so let the graph own the memory
                address = runtime.mallocAsync(max(nbytes, 1), self.native.ptr)
                try:
                    work(Buffer(address, nbytes, None))
                finally:
                    runtime.freeAsync(address, self.native.ptr)
                return
            with self.native:  # the pool gives a dropped block only to later work of the stream that it was made on
                try:
                    memory = cupy.cuda.alloc(nbytes)
                except MemoryError:
                    memory = self._in_flight.with_room(functools.partial(cupy.cuda.alloc, nbytes))
            work(Buffer(memory.ptr, nbytes, memory))

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Copy all of `source`. Either may be host memory."""
        if not source.nbytes:
            return
        with on_device(self._index):
            if source.nbytes >= pinned.MIN_BYTES and self.native.ptr != _PER_THREAD_STREAM and not self.is_capturing():
                to_device, to_host = pinned.is_pageable(source), pinned.is_pageable(target)
                if to_device != to_host:
                    with contextlib.suppress(MemoryError, RuntimeError):  # with no pinned memory or no more threads
                        pinned.copy(self._index, self.native, target, source, to_device)
                        return
            runtime.memcpyAsync(target.address, source.address, source.nbytes, runtime.memcpyDefault, self.native.ptr)

    def begin_capture(self) -> None:
        """Record work from now on, and do not run it."""
        check(self.can_capture, "stream is the default one; to capture, use own=True")
        with on_device(self._index):
            check(not self.is_capturing(), "stream is already capturing; expected captures not to nest")
            self.hand_over()
            self._captures.begin(self)
            try:
                self.native.begin_capture()
            except BaseException:
                self._captures.end(self)
                raise
        self._captured.append([])
        self._room -= _MAX_REPEATING  # so that every launch is held with the graph

    def end_capture(self) -> Callable[[], None]:
        """Stop recording. The result launches the CUDA graph."""
        used = self._captured.pop()
        self._room += _MAX_REPEATING
        try:
            with on_device(self._index):
                graphs = [self.native.end_capture()]
        finally:
            self._captures.end(self)

        def launch() -> None:
            with on_device(self._index):
                graphs[0].launch(self.native)
            self.hold((graphs[0], used))

        weakref.finalize(launch, _drop_on_device, self._index, graphs).atexit = False
        return launch

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:  # at exit, `sys` may be gone
        if (self._repeating or self._is_own) and not is_finalizing():
            with contextlib.suppress(DeviceError), on_device(self._index):  # as in a forked child
                if self._repeating and not self.is_capturing():
                    self._in_flight.add_from_finalizer(self.native, self._repeating)
                if self._is_own:
                    del self.native  # for the reason of `_drop_on_device`


def _drop_on_device(index: int, objects: list[Any]) -> None:
    """Drop CuPy's objects with their GPU current, or the runtime would give this thread a context on GPU 0."""
    with contextlib.suppress(DeviceError), on_device(index):
        objects.clear()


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
