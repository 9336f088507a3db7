"""Writing a file whole or not at all."""

import contextlib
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

PARTIAL_NAME = re.compile(r"primdesc-[0-9a-f]{16}\.partial")  # that of a file that is being written

_HARMLESS = ("SIGCHLD", "SIGCONT", "SIGINFO", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG", "SIGWINCH")
# No process can catch the first two. After a handler in Python, the instruction that faulted would run again for ever.
_UNCATCHABLE = ("SIGKILL", "SIGSTOP", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV")
_TERMINATING = signal.valid_signals() - {getattr(signal, name, None) for name in (*_HARMLESS, *_UNCATCHABLE)}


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
