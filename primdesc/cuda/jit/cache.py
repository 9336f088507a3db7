"""The disk cache of compiled kernels. It is only ever a short cut: any fault in it is a miss."""

import collections
import contextlib
import hashlib
import os
import re
import stat
import time
from pathlib import Path
from typing import NamedTuple

from primdesc.base.disk import PARTIAL_NAME, replacing

MAX_BYTES = 512 * 2**20

_EVICTIONS = 128  # while as much is stored as the cache holds
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # the least that a file takes of a disk
# The folder may hold other people's files too, and those are never touched.
_ENTRY = re.compile(r"[0-9a-f]{64}\.kernel")
_ABANDONED_SECONDS = 3600  # a partial file this old was left by a process that was killed
_counts: collections.Counter[str] = collections.Counter()


class KernelCacheInfo(NamedTuple):
    """The cache's folder and content, and how many kernels this process has compiled, and loaded from there."""

    directory: Path
    entries: int
    nbytes: int
    compiled: int
    loaded: int


def directory() -> Path:
    """Return `PRIMDESC_CACHE_DIR`, or `primdesc` in the user's cache folder."""
    chosen = os.environ.get("PRIMDESC_CACHE_DIR")
    return Path(os.path.expanduser(chosen or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "primdesc")))


def kernel_cache_info() -> KernelCacheInfo:
    """Return the disk cache's `directory`, `entries` and `nbytes`, and what this process `compiled` and `loaded`."""
    sizes = [status.st_size for _, status in _files(_ENTRY)]
    return KernelCacheInfo(directory(), len(sizes), sum(sizes), _counts["compiled"], _counts["loaded"])


def has(key: str) -> bool:
    """Tell whether something is stored under `key`."""
    return os.path.exists(_path(key))


def load(key: str) -> bytes | None:
    """Return the binary stored under `key`, if it is there and whole."""
    try:
        status = _path(key).stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            return None
        stored = _path(key).read_bytes()
    except OSError:
        return None
    binary = stored[:-_DIGEST_BYTES]
    if _seal(key, binary) != stored[-_DIGEST_BYTES:]:
        return None
    with contextlib.suppress(OSError):
        os.utime(_path(key))  # eviction goes by last use
    _counts["loaded"] += 1
    return binary


def store(key: str, binary: bytes) -> None:
    """Keep a newly compiled binary. The entry appears whole or not at all, so processes need no lock."""
    _counts["compiled"] += 1
    with contextlib.suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True)
        with replacing(_path(key), catches_signals=False) as file:
            file.write(binary + _seal(key, binary))
    # Listing a full cache takes as long as compiling, so it happens by lot. A key is as good as a random number.
    if int(key[:8], 16) / 16**8 * MAX_BYTES <= _EVICTIONS * max(len(binary), _BLOCK_BYTES):
        _evict()


def _path(key: str) -> Path:
    return directory() / f"{key}.kernel"


def _seal(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def _files(names: re.Pattern[str]) -> list[tuple[str, os.stat_result]]:
    files = []
    with contextlib.suppress(OSError), os.scandir(directory()) as listing:
        for file in listing:
            if names.fullmatch(file.name):
                with contextlib.suppress(OSError):  # another process may have evicted it
                    files.append((file.path, file.stat()))
    return files


def _evict() -> None:
    unwanted = [path for path, status in _files(PARTIAL_NAME) if status.st_mtime < time.time() - _ABANDONED_SECONDS]
    kept = 0
    for path, status in sorted(_files(_ENTRY), key=lambda entry: -entry[1].st_mtime):
        kept += max(status.st_size, _BLOCK_BYTES)
        if kept > MAX_BYTES:
            unwanted.append(path)
    for path in unwanted:
        with contextlib.suppress(OSError):  # gone already, or another user's
            os.unlink(path)
