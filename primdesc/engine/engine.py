"""`Engine`, `Stream` and `Graph`: where primitives run, and in what order."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from primdesc.base.enums import EngineKind
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import Immutable, as_bool, as_choice, as_instance, as_int
from primdesc.cpu.backend import CpuBackend
from primdesc.engine import discovery
from primdesc.ir.backend import Backend, Queue

_cpu_backend = functools.cache(CpuBackend)

Written: TypeAlias = Mapping[str, Any]  # PyTorch tensors, by the name that an error gives each


class Engine(Immutable):
    """A device: `Engine("cpu")` or `Engine("gpu", index)`. `Engine()` is the first usable GPU, else the CPU.

    Engines of one device are equal and share their state, so making one is cheap. A pickle of `Engine()` chooses
    again where it is loaded, so a cluster's workers use the GPUs that they have.
    """

    kind: EngineKind
    index: int
    backend: Backend
    _automatic_index: int | None = None  # the `index` that came with no `kind`

    def __init__(self, kind: str | None = None, index: int = 0) -> None:
        index = as_int(index, "index", low=0)
        if kind is None:
            vars(self)["_automatic_index"] = index
            gpu = discovery.first_usable()
            kind, index = ("cpu", index) if gpu is None else ("gpu", index or gpu)
        kind = as_choice(kind, "kind", list(EngineKind))
        check(kind == "gpu" or index == 0, f"index is {index}; expected 0, the only CPU engine")
        vars(self).update(kind=kind, index=index, backend=discovery.backend(index) if kind == "gpu" else _cpu_backend())

    @classmethod
    def from_backend(cls, backend: Backend, kind: str, index: int = 0) -> Engine:
        """Return an engine on another backend, such as one that plans for a GPU that is not there."""
        engine = cls.__new__(cls)
        vars(engine).update(kind=EngineKind(kind), index=index, backend=backend)
        return engine

    @staticmethod
    def count(kind: str) -> int:
        """Return the number of usable engines of this kind."""
        return discovery.count() if as_choice(kind, "kind", list(EngineKind)) == "gpu" else 1

    @property
    def info(self) -> Mapping[str, str]:
        """The device's name and the versions of what it runs on."""
        return self.backend.info

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self.backend is other.backend

    def __hash__(self) -> int:
        return hash((self.kind, self.index))

    def __repr__(self) -> str:
        return f"Engine('gpu', {self.index})" if self.kind == "gpu" else "Engine('cpu')"

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.kind.value, self.index) if self._automatic_index is None else (None, self._automatic_index)


class Graph:
    """The work that `Stream.capture` recorded. It keeps the arguments of that work alive."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._replay: Callable[[], None] | None = None
        self._written: dict[str, Any] = {}

    def launch(self) -> None:
        """Queue the recorded work on the stream that recorded it."""
        if self._replay is None:
            raise InvalidArgumentError("the graph has no work: its capture has not ended, or has failed")
        if self._written:
            self._stream.will_write(self._written)
        self._replay()


class Stream:
    """An in-order queue of work on an engine.

    On a GPU it adopts CuPy's current stream, or `foreign`: a CuPy or PyTorch stream, or a raw handle. With
    `own=True` it makes a private one. On the CPU, work is done by the time a call returns.
    """

    def __init__(self, engine: Engine, foreign: object = None, own: bool = False) -> None:
        self.engine = as_instance(engine, "engine", Engine)
        check(not as_bool(own, "own") or foreign is None, "both foreign and own=True are given; expected only one")
        self.queue: Queue = engine.backend.queue(foreign, own)
        self._graph: Graph | None = None

    @property
    def is_capturing(self) -> bool:
        """Whether the stream is inside a `capture` block."""
        return self._graph is not None

    @property
    def native(self) -> Any:
        """The CuPy stream, or None on the CPU."""
        return self.queue.native

    def wait(self) -> None:
        """Block until the work queued so far is done."""
        self.queue.wait()

    def will_write(self, written: Written) -> None:
        """Tell autograd that the work queued next writes these tensors: now, or at each launch if it is captured."""
        if self._graph is None:
            announce(written)
            return
        recorded = self._graph._written
        for name, tensor in written.items():
            recorded[f"{name}, output {len(recorded)} of the graph,"] = tensor

    @contextlib.contextmanager
    def capture(self) -> Iterator[Graph]:
        """Record the work queued inside the `with` block instead of running it. On a GPU that is a CUDA graph."""
        graph = Graph(self)
        self.queue.begin_capture()
        self._graph = graph
        try:
            yield graph
        except BaseException:
            with contextlib.suppress(Exception):  # the first error is the one that explains
                self.queue.end_capture()
            raise
        finally:
            self._graph = None
        graph._replay = self.queue.end_capture()

    def __repr__(self) -> str:
        return f"Stream({self.engine})"


def announce(written: Written) -> None:
    """Tell autograd that these tensors are written, so that a backward pass which saved their old values raises.

    A tensor that autograd has computed is refused, as it would keep the gradient of its old values. A leaf, such as
    a parameter, has none to keep. An inference tensor has no version, and autograd never saves one.
    """
    torch = sys.modules["torch"]
    for name, tensor in written.items():
        is_tracked = tensor.requires_grad and torch.is_grad_enabled()
        if is_tracked and not (tensor if tensor._base is None else tensor._base).is_leaf:
            raise InvalidArgumentError(
                f"{name} is a result that autograd tracks, whose gradient would be that of its old values; "
                "expected tensor.detach(), or the call under torch.no_grad()"
            )
    torch._C._increment_version(written.values())
