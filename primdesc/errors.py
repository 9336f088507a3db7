"""The exceptions that primdesc raises, each with oneDNN's name for its status."""

from typing import ClassVar

_MESSAGE_END = 500  # the characters kept at either end of a long message


class Error(Exception):
    """Base of every primdesc error."""

    status: ClassVar[str] = "runtime_error"


class InvalidArgumentError(Error, ValueError):
    """The problem or an argument is malformed."""

    status = "invalid_arguments"

    def __str__(self) -> str:
        """One short line, whatever the input that it quotes."""
        text = super().__str__()
        if len(text) > 2 * _MESSAGE_END:
            text = f"{text[:_MESSAGE_END]} ... {text[-_MESSAGE_END:]}"
        return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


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
