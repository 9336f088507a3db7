"""Text files as editors and shells save them: UTF-8 with or without a byte-order mark, or PowerShell's UTF-16."""

from pathlib import Path

import webencodings

from primdesc.base.errors import InvalidArgumentError, check

MAX_FILE_BYTES = 2**28

_PIECE_BYTES = 2**16


def decoded(raw: bytes, name: object, errors: str = "strict") -> str:
    """Return the text of a file's bytes. The message of a failure calls the file `name`."""
    try:
        return str(webencodings.decode(raw, webencodings.UTF8, errors)[0])
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise InvalidArgumentError(f"{name}:{line}: byte {byte:#04x} is not UTF-8; save it as UTF-8") from None


def read_bytes(path: Path) -> bytes:
    """Return all of a file that is parsed whole. It may be a pipe."""
    raw = bytearray()
    try:
        with path.open("rb") as file:
            while len(raw) <= MAX_FILE_BYTES and (piece := file.read(_PIECE_BYTES)):
                raw += piece
    except OSError as error:
        raise InvalidArgumentError(f"{path}: {error.strerror}") from None
    check(len(raw) <= MAX_FILE_BYTES, f"{path}: it is over the limit of {MAX_FILE_BYTES >> 20} MiB for a text file")
    return bytes(raw)
