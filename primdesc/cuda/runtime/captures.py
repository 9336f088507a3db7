"""Which streams are recording a graph. CUDA spoils every such recording if anyone waits for the whole device."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from cupy.cuda import get_current_stream, runtime

from primdesc.base.errors import DeviceError

DEFAULT_STREAMS = (0, 1)  # the null and the legacy stream, which cannot be captured


def is_capturing(stream: Any) -> bool:
    """Tell whether a CuPy stream is being recorded, by us or by another library."""
    try:
        return stream.ptr not in DEFAULT_STREAMS and runtime.streamIsCapturing(stream.ptr)
    except runtime.CUDARuntimeError:
        raise
    except RuntimeError:  # CuPy's own, for CUDA's third answer
        raise DeviceError("an earlier call has spoilt this stream's capture; end it, and capture again") from None


class Captures:
    """The captures on one GPU. Those of another library can be seen only from the thread that makes them."""

    def __init__(self) -> None:
        self._threads: dict[object, int] = {}  # by the queue that each is recording
        self._changed = threading.Condition()
        self._for_good: set[object] = set()

    def begin(self, queue: object) -> None:
        """Note a capture of ours, once no one is waiting for the device."""
        with self._changed:
            self._threads[queue] = threading.get_ident()

    def end(self, queue: object) -> None:
        """Note that a capture of ours has ended, and wake those who wait for that."""
        with self._changed:
            del self._threads[queue]
            self._changed.notify_all()

    def in_this_thread(self) -> bool:
        """Tell whether this thread is capturing: through us, or on the current stream of CuPy or PyTorch."""
        torch = sys.modules.get("torch")
        return (
            threading.get_ident() in self._threads.copy().values()
            or is_capturing(get_current_stream())
            or bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    @contextlib.contextmanager
    def kept_out(self, seconds: float) -> Iterator[bool]:
        """Yield whether our captures ended within `seconds`. If so, none begins during the block."""
        with self._changed:
            yield self._changed.wait_for(lambda: not self._threads, seconds)

    def keep_for_good(self, objects: tuple[object, ...]) -> None:
        """Keep what another library's graph refers to, as we cannot tell when that graph is gone."""
        self._for_good.update(objects)
