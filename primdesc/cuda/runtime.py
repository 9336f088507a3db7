"""Calling CUDA on the right device, with its failures turned into primdesc errors."""

from types import TracebackType
from typing import Any

from cupy.cuda import driver, runtime

from primdesc.cuda.discovery import check_process
from primdesc.errors import DeviceError, Error, OutOfMemoryError

_OUT_OF_MEMORY = 2  # in both the runtime's and the driver's numbering


class on_device:
    """A `with` block in which GPU `index` is current. A class, not a generator, as it is on the hot path."""

    __slots__ = ("_index", "_previous")

    def __init__(self, index: int) -> None:
        self._index = index

    def __enter__(self) -> None:
        self._previous = switch_to(self._index)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._previous != self._index:
            runtime.setDevice(self._previous)
        if error is not None:
            translate(error, self._index)


def switch_to(index: int) -> int:
    """Make GPU `index` current, and return the one that was."""
    check_process()
    try:
        previous: int = runtime.getDevice()
        runtime.setDevice(index)  # even if it is current: a new thread gets its context from this call
    except runtime.CUDARuntimeError as error:  # as when a full GPU has no room for the context
        translate(error, index)
    return previous


def translate(error: BaseException, index: int) -> None:
    """Raise our error in place of a failure of CUDA's or an allocator's. With any other, do nothing."""
    if isinstance(error, MemoryError) and not isinstance(error, Error):
        raise OutOfMemoryError(f"GPU {index}: {error}") from error
    if isinstance(error, runtime.CUDARuntimeError | driver.CUDADriverError):
        raise (OutOfMemoryError if error.status == _OUT_OF_MEMORY else DeviceError)(f"GPU {index}: {error}") from error


def checked(result: tuple[Any, ...], action: str) -> Any:
    """The value that a call through `cuda.bindings` returned after its status."""
    if result[0]:
        raise (OutOfMemoryError if result[0] == _OUT_OF_MEMORY else DeviceError)(f"cannot {action}: {result[0].name}")
    return result[-1]
