"""Processes that may crash or hang without ending the run. A kernel's fault spoils CUDA for its whole process."""

import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

T = TypeVar("T")


class WorkerFailed(Exception):
    """The work raised an exception, ended its process, or stopped answering."""


class Workers:
    """Threads, each with a process of its own that is started when it is needed, and replaced after a failure."""

    def __init__(self, count: int, patience_seconds: float) -> None:
        self._threads, self._patience_seconds = ThreadPoolExecutor(count), patience_seconds
        self._processes: dict[int, tuple[Any, Any]] = {}  # by thread, with the end of a pipe to it
        self._lock, self._is_closed = threading.Lock(), False

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Call `function` on one of the threads, from where it may use `results`."""
        return self._threads.submit(function, *arguments)

    def gather(self, function: Callable[..., Iterable[T]], *arguments: Any) -> Future[list[T]]:
        """Collect all the `results` of a function, from the next free process."""
        return self.submit(lambda: list(self.results(function, *arguments)))

    def results(self, function: Callable[..., Iterable[T]], *arguments: Any) -> Iterator[T]:
        """Yield what `function` yields in this thread's process, as it comes. It must be read to its end."""
        process, pipe = self._mine()
        try:
            pipe.send((function, arguments))
            while pipe.poll(self._patience_seconds):
                kind, value = pipe.recv()
                if kind == "end":
                    return
                if kind == "error":
                    reason = value
                    break
                yield value
            else:
                reason = f"it hung: there was no answer in {self._patience_seconds:g} s"
        except (EOFError, OSError):
            process.join(self._patience_seconds)
            reason = f"it ended the process, with status {process.exitcode}"
        process.kill()
        process.join()
        with self._lock:
            del self._processes[threading.get_ident()]
        raise CancelledError if self._is_closed else WorkerFailed(reason)

    def _mine(self) -> tuple[Any, Any]:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if threading.get_ident() not in self._processes:
                context = multiprocessing.get_context("spawn")
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs,), daemon=True)
                process.start()
                theirs.close()
                self._processes[threading.get_ident()] = process, ours
            return self._processes[threading.get_ident()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_closed = True
            for process, _pipe in self._processes.values():
                process.kill()
        self._threads.shutdown()
        for process, pipe in self._processes.values():
            process.join()
            pipe.close()


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pipe.recv()
            try:
                for value in function(*arguments):
                    pipe.send(("value", value))
                pipe.send(("end", None))
            except Exception as error:
                pipe.send(("error", f"it raised {type(error).__name__}: {error}"))
