"""Reading a text file as editors and shells save it, and writing a file whole or not at all."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import webencodings

from primdesc.base.errors import Error, InvalidArgumentError, check

MAX_FILE_BYTES = 2**28
_PIECE_BYTES = 2**16
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)

PARTIAL_NAME = re.compile(r"primdesc-[0-9a-f]{16}\.partial")  # that of a file that is being written

_HARMLESS = ("SIGCHLD", "SIGCONT", "SIGINFO", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG", "SIGWINCH")
# No process can catch the first two. After a handler in Python, the instruction that faulted would run again for ever.
_UNCATCHABLE = ("SIGKILL", "SIGSTOP", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV")
_TERMINATING = signal.valid_signals() - {getattr(signal, name, None) for name in (*_HARMLESS, *_UNCATCHABLE)}


def decoded(raw: bytes, name: object, errors: str = "strict") -> str:
    """Decode UTF-8, with or without a byte-order mark, or PowerShell's UTF-16. Messages call the file `name`."""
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


@contextlib.contextmanager
def writing_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into our error, which is an invalid argument unless the disk is the cause."""
    try:
        yield
    except OSError as failure:
        kind = Error if failure.errno in _OF_THE_DISK else InvalidArgumentError
        raise kind(f"{path}: {failure.strerror or failure}") from None


@contextlib.contextmanager
def replacing(path: Path, catches_signals: bool = True) -> Iterator[IO[bytes]]:
    """Open a new file that replaces `path`, and takes its permissions, once it is complete and on the disk.

    With `catches_signals`, a signal that ends the process leaves no partial file. That is for commands: code that runs
    inside a user's program must leave its handlers alone.
    """
    partial = path.with_name(f"primdesc-{secrets.token_hex(8)}.partial")  # tempfile's files ignore the umask
    with _removed_if_terminated(partial) if catches_signals else contextlib.nullcontext():
        try:
            with partial.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            _remove(partial)


@contextlib.contextmanager
def _removed_if_terminated(path: Path) -> Iterator[None]:
    """Catch the signals that would end Python at once. One that is ignored, as under nohup, or handled stays so."""

    def leave(number: int, _: object) -> None:
        _remove(path)  # here, because a second signal may cut the unwinding short
        sys.exit(128 + number)

    can_catch = threading.current_thread() is threading.main_thread()
    caught = [number for number in _TERMINATING if can_catch and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in caught:
            signal.signal(number, leave)
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # it may never have been made
        path.unlink()
