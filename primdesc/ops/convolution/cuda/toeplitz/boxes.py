"""How the strips of a tile are spread over images, slices, rows and columns."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.toeplitz.view import CHUNK, View

STRIPS = 16
BANK_CHUNKS = 8  # in one pass over the banks of shared memory


class Cover(NamedTuple):
    """How tiles cover one axis. Along W, places count in chunks."""

    phases: int
    tiles: int  # for each phase
    strips: int  # in a tile
    stored: int  # input places in a tile
    least_stored: int  # limits on the first of those
    most_stored: int


@dataclass(frozen=True)
class Box:
    """The strips of a tile."""

    rows: int  # of a strip
    images: int
    d: Cover
    h: Cover
    w: Cover
    tiles: int  # for one channel

    @property
    def strips(self) -> int:
        """Those of the 16 that are used."""
        return self.images * self.d.strips * self.h.strips * self.w.strips

    @property
    def column_chunks(self) -> int:
        """The chunks of the plane that lie one below the other."""
        return self.images * self.d.stored * self.h.stored

    @property
    def plane_chunks(self) -> int:
        """The chunks that are loaded for one channel."""
        return self.column_chunks * self.w.stored

    @functools.cached_property
    def column_pitch(self) -> tuple[int, int]:
        """The distance in chunks between the plane's columns, and the passes over the banks that 16 strips take."""
        counts = self.images, self.d.strips, self.h.strips, self.w.strips
        steps = self.d.stored * self.h.stored, self.h.stored, self.rows, self.column_chunks
        passes, gap = _fewest_passes(counts, tuple(step % BANK_CHUNKS for step in steps))
        return self.column_chunks + gap, passes


@functools.lru_cache(maxsize=1024)
def _fewest_passes(counts: Ints, steps: Ints) -> tuple[int, int]:
    """For strips at these distances along each axis, with the gap to add to the last distance."""
    strips = [(sum(map(operator.mul, at, steps)), at[-1]) for at in itertools.product(*map(range, counts))]

    def passes(gap: int) -> int:
        banks = [(start + column * gap) % BANK_CHUNKS for start, column in strips]
        return sum(max(map(half.count, half), default=1) for half in (banks[:8], banks[8:]))

    return min((passes(gap), gap) for gap in range(BANK_CHUNKS))


def _cover(phases: int, outputs: int, strip: int, reach: int, inside: tuple[int, int], most: int) -> Cover:
    """Tiles of equal size, with up to `most` strips of `strip` outputs that each read `reach` places."""
    needed = ceil_div(outputs, strip)
    tiles = ceil_div(needed, most)
    strips, (first, end) = ceil_div(needed, tiles), inside
    size = strips * strip
    # The tile that reads the most is the last to start in the padding, or the one after it.
    starts = (min(tile, tiles - 1) * size for tile in (first // size, first // size + 1))
    stored = max(min(start + size + reach - 1, end) - max(start, first) for start in starts)
    stored = max(stored, 1)
    return Cover(phases, tiles, strips, stored, first, end - stored)


def _boxes(view: View, rows: int) -> Iterator[Box]:
    d, h, w = view.axes
    first, end = (place - view.skipped_columns for place in w.inside)
    chunks, inside = ceil_div(w.outputs, CHUNK), (first // CHUNK, ceil_div(end, CHUNK))
    for most in {min(most, chunks) for most in (16, 8, 5, 4, 2, 1)}:
        across = _cover(w.dilation, chunks, 1, view.reach, inside, most)
        room = STRIPS // across.strips
        for share in (1, 2, 4) if d.kernel > 1 else (1,):  # of the room, to leave some for slices
            down = _cover(h.dilation, h.outputs, rows, h.kernel, h.inside, max(room // share, 1))
            deep = _cover(d.dilation, d.outputs, 1, d.kernel, d.inside, room // down.strips)
            groups = ceil_div(view.input.dims[0], room // down.strips // deep.strips)
            tiles = groups * math.prod(cover.phases * cover.tiles for cover in (deep, down, across))
            yield Box(rows, ceil_div(view.input.dims[0], groups), deep, down, across, tiles)


def best_box(view: View, rows: int) -> Box:
    """A tile's arithmetic costs about as much as loading this many chunks. Ties go to wide tiles."""
    arithmetic = rows * (STRIPS + view.kernel[0] * view.kernel[1] * view.reach)
    return min(_boxes(view, rows), key=lambda box: (box.tiles * (arithmetic + box.plane_chunks), -box.w.strips))
