"""The launches of a program, remembered by the addresses of its arguments. Allocators hand out the same ones again."""

from collections.abc import Mapping, Sequence

from primdesc.core.arguments import SCRATCHPAD_ALIGNMENT, Argument
from primdesc.ir.backend import Buffer, Launch, Program
from primdesc.ir.tensor import Ints

_REMEMBERED = 128  # all the layers of a network that are alike share one program


class Launches(dict[Ints, Launch]):
    """The launches by their addresses, which come in the order of `names`. It keeps no argument alive.

    A name that is in `numbers`, or that the primitive does not take, has an address that means nothing.
    """

    def __init__(
        self, program: Program, expected: Mapping[str, Argument], names: Sequence[str], numbers: Mapping[str, float]
    ) -> None:
        self._program, self._numbers = program, numbers
        tensors = [(i, name, expected[name]) for i, name in enumerate(names) if name in expected.keys() - numbers]
        self.outputs = [name for _, name, argument in tensors if argument.is_output]
        self._spans = [(i, name, argument.desc.span_bytes) for i, name, argument in tensors]
        self._alignments = [
            (i, SCRATCHPAD_ALIGNMENT if name == "scratchpad" else argument.desc.dtype.itemsize)
            for i, name, argument in tensors
        ]
        self._apart = [
            (i, argument.desc.span_bytes, j, nbytes)
            for i, _, argument in tensors
            if argument.is_output
            for j, _, nbytes in self._spans
            if i != j
        ]

    def add(self, addresses: Ints) -> Launch:
        """Bind the program to these addresses, which the caller has checked."""
        buffers = {name: Buffer(addresses[i], nbytes, None) for i, name, nbytes in self._spans}
        if len(self) >= _REMEMBERED:
            self.clear()
        launch = self[addresses] = self._program.bind({**buffers, **self._numbers})
        return launch

    def add_if_plain(self, addresses: Ints) -> Launch | None:
        """Bind the program if the addresses need no closer look: all are aligned, and no output meets another range."""
        for i, alignment in self._alignments:
            if addresses[i] % alignment:
                return None
        for i, written, j, nbytes in self._apart:
            if -nbytes < addresses[j] - addresses[i] < written:
                return None
        return self.add(addresses)
