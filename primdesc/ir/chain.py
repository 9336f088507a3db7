"""`Chain`: programs that run one after another as a single program, each on slices of shared buffers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from primdesc.ir.backend import Arguments, Buffer, Launch, Program, Queue


class Slice(NamedTuple):
    """Some bytes of a buffer, which is the chain's argument of that name or else a constant."""

    buffer: str | Buffer
    offset: int
    nbytes: int


class Link(NamedTuple):
    """A program, and where each of its arguments lies."""

    program: Program
    slices: Mapping[str, Slice]

    def arguments(self, given: Mapping[str, Any]) -> Arguments:
        """Return the program's arguments, from those of the chain."""
        buffers = {}
        for name, (buffer, offset, nbytes) in self.slices.items():
            address, _, owner = given[buffer] if isinstance(buffer, str) else buffer
            buffers[name] = Buffer(address + offset, nbytes, owner)
        return buffers


class Chain:
    """A `Program` of several. Its binaries are theirs, and any `others` that went into making it."""

    def __init__(self, links: Sequence[Link], scratchpad_bytes: int, others: Mapping[str, bytes]) -> None:
        self.links, self.scratchpad_bytes = links, scratchpad_bytes
        self.binaries = {**others, **{key: each for link in links for key, each in link.program.binaries.items()}}

    def bind(self, arguments: Arguments) -> Launch:
        """Fix the addresses. With no `scratchpad` among them, each launch borrows one from its queue."""
        if "scratchpad" in arguments or not self.scratchpad_bytes:
            given = {"scratchpad": Buffer(0, 0, None), **arguments}
            return lambda queue: self.run(given, queue)

        def with_own_scratchpad(queue: Queue) -> None:
            queue.with_temporary(self.scratchpad_bytes, lambda lent: self.run({**arguments, "scratchpad": lent}, queue))

        return with_own_scratchpad

    def run(self, arguments: Arguments, queue: Any) -> None:
        """Queue each program."""
        for link in self.links:
            link.program.bind(link.arguments(arguments))(queue)
