"""The exceptions that primdesc raises, each with oneDNN's name for its status."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import ClassVar

_MESSAGE_END = 500  # the characters kept at either end of a long message
_UNUSUAL = re.compile(r"[^ -~]")

# NumPy and PyTorch give these failures no class of their own.
_EXHAUSTED = ("array is too big", "can't allocate memory", "Storage size calculation overflowed")


class Error(Exception):
    """The base of every primdesc error. `status` is oneDNN's name for what went wrong."""

    status: ClassVar[str] = "runtime_error"


class InvalidArgumentError(Error, ValueError):
    """The problem or an argument is malformed."""

    status = "invalid_arguments"

    def __str__(self) -> str:
        """Return one short line, whatever the input that it quotes."""
        text = super().__str__()
        if len(text) > 2 * _MESSAGE_END:
            text = f"{text[:_MESSAGE_END]} ... {text[-_MESSAGE_END:]}"
        return _UNUSUAL.sub(lambda match: match[0] if match[0].isprintable() else repr(match[0])[1:-1], text)


class UnimplementedError(Error, NotImplementedError):
    """The problem is valid, and nothing runs it."""

    status = "unimplemented"


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, or a fixed capacity is used up."""

    status = "out_of_memory"


class DeviceError(Error):
    """The GPU, its driver or its compiler is missing or has failed."""


def check(condition: object, message: str) -> None:
    """Raise `InvalidArgumentError` unless `condition` holds."""
    if not condition:
        raise InvalidArgumentError(message)


def check_implemented(condition: object, message: str) -> None:
    """Raise `UnimplementedError` unless `condition` holds."""
    if not condition:
        raise UnimplementedError(message)


def translate_exhaustion(error: Exception) -> None:
    """Raise `OutOfMemoryError` if `error` is an array library's failure to allocate. With any other, do nothing."""
    if isinstance(error, OutOfMemoryError):
        return
    kind: type = type(error)
    if kind.__name__ == "OutOfMemoryError":
        raise _both_ours_and(kind)(str(error)) from error
    if isinstance(error, MemoryError) or any(message in str(error) for message in _EXHAUSTED):
        raise OutOfMemoryError(f"out of host memory: {error}") from error


@contextlib.contextmanager
def allocating() -> Iterator[None]:
    """Apply `translate_exhaustion` to what a block, or a decorated function, raises."""
    try:
        yield
    except Exception as error:
        translate_exhaustion(error)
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
