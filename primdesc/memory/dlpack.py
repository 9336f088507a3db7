"""Importing through DLPack, with what NumPy's and CuPy's `from_dlpack` leave out: the flags, and our stream."""

import ctypes
from typing import Any

import numpy as np

from primdesc.ir.backend import Queue

HOST = (1, 3)  # ordinary and pinned memory
CUDA = (2, 13)  # device and managed memory

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2  # DLPack has no stream 0, and some producers refuse 2
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET = 24  # in DLManagedTensorVersioned: after the version, the context and the deleter
_READ_ONLY, _IS_COPIED = 1, 2
_is_named, _content = (
    ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))
    for result, name in ((ctypes.c_int, "PyCapsule_IsValid"), (ctypes.c_void_p, "PyCapsule_GetPointer"))
)


def from_host(array: Any) -> tuple[Any, bool]:
    """Return a NumPy view, and whether what is written to it reaches `array` and is allowed."""
    export = _Export(array)
    shared = np.from_dlpack(export)
    return shared, export.writable and shared.flags.writeable


def from_gpu(array: Any, queue: Queue | None) -> tuple[Any, bool]:
    """Return a CuPy view, and whether it may be written. `queue` waits for the producer, or with none this call."""
    import cupy

    if queue is not None and queue.native is not None and queue.native.ptr != _PER_THREAD_STREAM:
        # A stream that is being captured may not wait for work outside its graph.
        export = _Export(array, None if queue.is_capturing() else queue.native.ptr or _LEGACY_STREAM)
        return cupy.from_dlpack(export), export.writable
    export = _Export(array)
    shared = cupy.from_dlpack(export)
    with shared.device:
        if not (current := cupy.cuda.get_current_stream()).is_capturing():
            current.synchronize()
    return shared, export.writable


class _Export:
    """A stand-in for the producer, which names the consumer's stream and reads the capsule's flags."""

    def __init__(self, array: Any, stream: int | None = None) -> None:
        self._array, self._stream = array, stream
        self.writable = True

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        if self._stream is not None:
            options["stream"] = self._stream
        capsule = self._array.__dlpack__(**options)
        if _is_named(capsule, _VERSIONED):
            flags = ctypes.c_uint64.from_address(_content(capsule, _VERSIONED) + _FLAGS_OFFSET).value
            self.writable = not flags & (_READ_ONLY | _IS_COPIED)
        return capsule
