"""An array library's failure to allocate, as our `OutOfMemoryError`."""

import contextlib
import functools
from collections.abc import Iterator

from primdesc.base.errors import OutOfMemoryError

# NumPy and PyTorch give these failures no class of their own.
_MESSAGES = ("array is too big", "can't allocate memory", "Storage size calculation overflowed")


def translate(error: Exception) -> None:
    """Raise our error if `error` says that memory has run out. With any other, do nothing."""
    if isinstance(error, OutOfMemoryError):
        return
    kind: type = type(error)
    if kind.__name__ == "OutOfMemoryError":
        raise _both_ours_and(kind)(str(error)) from error
    if isinstance(error, MemoryError) or any(message in str(error) for message in _MESSAGES):
        raise OutOfMemoryError(f"out of host memory: {error}") from error


@contextlib.contextmanager
def allocating() -> Iterator[None]:
    """Apply `translate` to what a block, or a decorated function, raises."""
    try:
        yield
    except Exception as error:
        translate(error)
        raise


@functools.cache
def _both_ours_and(theirs: type) -> type[OutOfMemoryError]:
    """Derive an error from CuPy's or PyTorch's class too, which programs catch, to halve their batch for one."""
    namespace = {
        "__module__": OutOfMemoryError.__module__,
        "__init__": MemoryError.__init__,
        "__reduce__": lambda self: (OutOfMemoryError, self.args),
    }
    return type(OutOfMemoryError.__name__, (OutOfMemoryError, theirs), namespace)
