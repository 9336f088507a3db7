"""The exceptions that primdesc raises, each with oneDNN's name for its status."""

import re
from typing import ClassVar

_MESSAGE_END = 500  # the characters kept at either end of a long message
_UNUSUAL = re.compile(r"[^ -~]")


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
