"""One spatial axis of a stencil: the Python side of kernels/conv/stencil/axis.cuh."""

import struct
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field


def even_share(count: int, most: int) -> int:
    """The size of the fewest even shares of `count` that have at most `most`, or 1."""
    return ceil_div(count, ceil_div(count, max(most, 1)))


class Axis(NamedTuple):
    """Tap `k` of output `o` reads the input at `(o * step + k * dilation * spacing - pad) / spread`, if that is whole.

    So backward data is a forward pass with reversed taps, whose `spread` is the stride. Outputs that are `spacing`
    apart read inputs that are too, and a tile takes only those. The outputs from `first` up to `end` are computed.
    """

    kernel: int
    step: int
    dilation: int
    spacing: int
    spread: int
    pad: int
    first: int
    end: int

    @property
    def length(self) -> int:
        """The outputs of the longest lattice."""
        return ceil_div(self.end - self.first, self.spacing)

    @property
    def lattices(self) -> int:
        """The lattices that have any outputs."""
        return min(self.spacing, self.end - self.first)

    @property
    def first_input(self) -> int:
        """The lowest position that is read."""
        return ceil_div(self.first * self.step - self.pad, self.spread)


class PatchAxis(NamedTuple):
    """An axis with `outputs` positions in a thread's patch, whose taps are unrolled `chunk` at a time.

    A tile starts `lead` inputs early, which aligns its copies.
    """

    axis: Axis
    outputs: int
    chunk: int
    lead: int = 0

    @property
    def chunks(self) -> int:
        """How many there are, of which the last may be short."""
        return ceil_div(self.axis.kernel, self.chunk)

    @property
    def advance(self) -> int:
        """The inputs from one patch to the next."""
        return self.outputs * self.axis.step // self.axis.spread

    @property
    def chunk_advance(self) -> int:
        """The inputs from one chunk to the next, or 0 if there is no other."""
        return self.chunk * self.axis.dilation // self.axis.spread if self.chunks > 1 else 0

    @property
    def shift(self) -> int:
        """`Shift` of `PatchAxis`."""
        a = self.axis
        return a.first * a.step - a.pad - (a.first_input - self.lead) * a.spread

    def span(self, taps: int, patches: int = 1) -> int:
        """The inputs that `taps` taps of neighbouring patches cover."""
        a = self.axis
        return max((patches * self.outputs - 1) * a.step + (taps - 1) * a.dilation + self.shift, 0) // a.spread + 1

    @property
    def patches(self) -> int:
        """Along the longest lattice."""
        return ceil_div(self.axis.length, self.outputs)

    def tiles(self, patches: int) -> int:
        """The tiles of all lattices, where each has this many patches."""
        return self.axis.lattices * ceil_div(self.patches, patches)

    @property
    def constant(self) -> str:
        """`PatchAxis`."""
        a = self.axis
        return (
            f"PatchAxis<{a.kernel}, {self.chunk}, {self.outputs}, {a.step}, {a.dilation}, {a.spread}, {self.shift}>{{}}"
        )

    def tile_field(self, patches: int) -> Field:
        """`TileAxis`."""
        a = self.axis
        divisors = b"".join(fields.divisor(value, 32).data for value in (self.tiles(patches), a.spacing, patches))
        return Field("TileAxis", divisors + struct.pack("3i", a.first, a.end, a.first_input - self.lead), 4)
