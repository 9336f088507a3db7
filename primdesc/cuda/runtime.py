"""Calling CUDA on the right device, with its failures turned into primdesc errors."""

from types import TracebackType
from typing import Any

import cupy
from cupy.cuda import driver, runtime

from primdesc.cuda.discovery import check_process
from primdesc.errors import DeviceError, OutOfMemoryError

_OUT_OF_MEMORY = 2  # in both the runtime's and the driver's numbering


class on_device:
    """A `with` block in which GPU `index` is current. A class, not a generator, as it is on the hot path."""

    __slots__ = ("_index", "_previous")

    def __init__(self, index: int) -> None:
        self._index = index

    def __enter__(self) -> None:
        check_process()
        self._previous = runtime.getDevice()
        runtime.setDevice(self._index)  # even if it is current: a new thread gets its context from this call

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._previous != self._index:
            runtime.setDevice(self._previous)
        if error is None:
            return
        if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            raise OutOfMemoryError(f"GPU {self._index}: {error}") from error
        if isinstance(error, runtime.CUDARuntimeError | driver.CUDADriverError):
            raise (OutOfMemoryError if error.status == _OUT_OF_MEMORY else DeviceError)(
                f"GPU {self._index}: {error}"
            ) from error


def checked(result: tuple[Any, ...], action: str) -> Any:
    """The value that a call through `cuda.bindings` returned after its status."""
    if result[0]:
        raise DeviceError(f"cannot {action}: {result[0].name}")
    return result[-1]
