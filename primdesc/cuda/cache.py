"""The disk cache of compiled kernels. It is only ever a short cut: any fault in it is a miss."""

import collections
import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 512 * 2**20

_DIGEST_BYTES = 32
_counts: collections.Counter[str] = collections.Counter()


class KernelCacheInfo(NamedTuple):
    """The cache's folder and content, and how many kernels this process has compiled, and loaded from there."""

    directory: Path
    entries: int
    nbytes: int
    compiled: int
    loaded: int


def directory() -> Path:
    """`PRIMDESC_CACHE_DIR`, or `primdesc` in the user's cache folder."""
    chosen = os.environ.get("PRIMDESC_CACHE_DIR")
    return Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "primdesc"))


def kernel_cache_info() -> KernelCacheInfo:
    """Where compiled kernels are kept, and what this process has done with them."""
    sizes = [status.st_size for _, status in _entries()]
    return KernelCacheInfo(directory(), len(sizes), sum(sizes), _counts["compiled"], _counts["loaded"])


def has(key: str) -> bool:
    """Whether something is stored under `key`."""
    return os.path.exists(_path(key))


def load(key: str) -> bytes | None:
    """The binary stored under `key`, if it is there and whole."""
    try:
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
        with tempfile.TemporaryDirectory(dir=directory()) as private:
            draft = Path(private, "draft")
            draft.write_bytes(binary + _seal(key, binary))
            draft.replace(_path(key))
        _evict()


def _path(key: str) -> Path:
    return directory() / f"{key}.kernel"


def _seal(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def _entries() -> list[tuple[Path, os.stat_result]]:
    entries = []
    with contextlib.suppress(OSError):
        for path in directory().glob("*.kernel"):
            with contextlib.suppress(OSError):  # another process may have evicted it
                entries.append((path, path.stat()))
    return entries


def _evict() -> None:
    kept = 0
    for path, status in sorted(_entries(), key=lambda entry: -entry[1].st_mtime):
        kept += status.st_size
        if kept > MAX_BYTES:
            path.unlink(missing_ok=True)
