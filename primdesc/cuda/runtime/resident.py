"""The kernels that are loaded on a GPU: all that are in use, and a bounded number of others."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_IDLE = 1024


@dataclass(frozen=True, eq=False)
class Lease:
    """A loaded kernel, which stays loaded as long as anything refers to this object."""

    cubin: bytes
    function: Any


class ResidentKernels:
    """The loaded kernels by cache key, the one that was asked for longest ago first."""

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[bytes, Any]] = {}
        self._leases: weakref.WeakValueDictionary[str, Lease] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._loaded)

    def find(self, key: str) -> Lease | None:
        """Return the kernel, if it is loaded."""
        with self._lock:
            return self._lease(key) if key in self._loaded else None

    def add(self, key: str, cubin: bytes, load: Callable[[], Any]) -> Lease:
        """Return the kernel, whose function `load` gives unless another thread was first."""
        with self._lock:
            if key not in self._loaded:
                self._loaded[key] = cubin, load()
            return self._lease(key)

    @property
    def is_crowded(self) -> bool:
        """Whether too many are idle."""
        return len(self._loaded) - len(self._leases) > MAX_IDLE

    def take_surplus(self) -> list[Any]:
        """Forget idle kernels, and return their functions. Unloading waits for the GPU, so half go at once."""
        with self._lock:
            idle = [key for key in self._loaded if key not in self._leases]
            return [self._loaded.pop(key)[1] for key in idle[: max(len(idle) - MAX_IDLE // 2, 0)]]

    def _lease(self, key: str) -> Lease:
        self._loaded[key] = self._loaded.pop(key)
        return self._leases.setdefault(key, Lease(*self._loaded[key]))
