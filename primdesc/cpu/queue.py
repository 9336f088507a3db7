"""The CPU's queue, which runs work at once unless it is being captured."""

from collections.abc import Callable

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.cpu.buffers import allocate, as_bytes
from primdesc.ir.backend import Buffer

Work = Callable[[], object]


class CpuQueue:
    """A `Queue`. It can capture and replay so that a script written for CUDA graphs runs here unchanged."""

    native = None

    def __init__(self) -> None:
        self._captured: list[Work] | None = None

    def submit(self, work: Work) -> None:
        """Run `work`, or record it during a capture."""
        if self._captured is None:
            work()
        else:
            self._captured.append(work)

    def wait(self) -> None:
        """Do nothing, as no work is ever pending."""

    def hold(self, objects: object) -> None:
        """Keep `objects` alive with any work that is being recorded. Finished work needs no memory."""
        if self._captured is not None:
            self._captured.append(lambda: objects)

    def hold_again(self, launch: object, objects: object) -> None:
        """Keep a repeated launch's `objects` alive with any work that is being recorded."""
        self.hold(objects)

    def is_capturing(self) -> bool:
        """Tell whether work is being recorded."""
        return self._captured is not None

    def with_temporary(self, nbytes: int, work: Callable[[Buffer], None]) -> None:
        """Lend `work` a new buffer, which lives as long as anything recorded refers to it."""
        work(allocate(nbytes))

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Copy all of `source`."""

        def work() -> None:
            as_bytes(target)[: source.nbytes] = as_bytes(source)

        self.submit(work)

    def begin_capture(self) -> None:
        """Record work from now on, and do not run it."""
        check(self._captured is None, "the stream is already capturing; end that capture first")
        self._captured = []

    def end_capture(self) -> Callable[[], None]:
        """Stop recording. The result runs the recorded work each time it is called."""
        captured, self._captured = self._captured, None
        if captured is None:
            raise InvalidArgumentError("the stream is not capturing; begin a capture first")

        def replay() -> None:
            for work in captured:
                self.submit(work)

        return replay
