"""Calling CUDA on the right device, with its failures turned into primdesc errors."""

from types import TracebackType

from cupy.cuda import driver, runtime

from primdesc.base.errors import DeviceError, Error, OutOfMemoryError
from primdesc.cuda.runtime.contexts import OUT_OF_MEMORY, switch_to


class on_device:
    """A `with` block in which GPU `index` is current. A class, not a generator, as it is on the hot path.

    With `keeps_green=False` the block leaves a green context too. That is for what outlives one, such as kernels and
    events, and for what concerns the whole GPU.
    """

    __slots__ = ("_index", "_keeps_green", "_undo")

    def __init__(self, index: int, keeps_green: bool = True) -> None:
        self._index, self._keeps_green = index, keeps_green

    def __enter__(self) -> None:
        self._undo = switch_to(self._index, self._keeps_green)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._undo is not None:
            self._undo()
        if error is not None:
            translate(error, self._index)


def translate(error: BaseException, index: int) -> None:
    """Raise our error in place of a failure of CUDA's or an allocator's. With any other, do nothing."""
    if isinstance(error, MemoryError) and not isinstance(error, Error):
        raise OutOfMemoryError(f"GPU {index}: {error}") from error
    if isinstance(error, runtime.CUDARuntimeError | driver.CUDADriverError):
        raise (OutOfMemoryError if error.status == OUT_OF_MEMORY else DeviceError)(f"GPU {index}: {error}") from error
