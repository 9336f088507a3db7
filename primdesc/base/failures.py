"""Telling a bad path from a disk that fails."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from primdesc.base.errors import Error, InvalidArgumentError

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


@contextlib.contextmanager
def writing_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into our error, which is an invalid argument unless the disk is the cause."""
    try:
        yield
    except OSError as failure:
        kind = Error if failure.errno in _OF_THE_DISK else InvalidArgumentError
        raise kind(f"{path}: {failure.strerror or failure}") from None
