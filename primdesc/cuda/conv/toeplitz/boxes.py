"""How the strips of a tile are spread over images, slices, rows and columns."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.cuda.conv.toeplitz.view import CHUNK, View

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
        places = itertools.product(*map(range, (self.images, self.d.strips, self.h.strips, self.w.strips)))
        strips = [((n * self.d.stored + d) * self.h.stored + h * self.rows, w) for n, d, h, w in places]

        def passes(pitch: int) -> int:
            banks = [(row + w * pitch) % BANK_CHUNKS for row, w in strips]
            return sum(max(Counter(half).values(), default=1) for half in (banks[:8], banks[8:]))

        pitches = range(self.column_chunks, self.column_chunks + (BANK_CHUNKS if self.w.strips > 1 else 1))
        fewest, pitch = min((passes(pitch), pitch) for pitch in pitches)
        return pitch, fewest


def _cover(phases: int, outputs: int, strip: int, reach: int, inside: tuple[int, int], most: int) -> Cover:
    """Tiles of equal size, with up to `most` strips of `strip` outputs that each read `reach` places."""
    needed = -(-outputs // strip)
    tiles = -(-needed // most)
    strips, (first, end) = -(-needed // tiles), inside
    size = strips * strip
    # The tile that reads the most is the last to start in the padding, or the one after it.
    starts = (min(tile, tiles - 1) * size for tile in (first // size, first // size + 1))
    stored = max(min(start + size + reach - 1, end) - max(start, first) for start in starts)
    stored = max(stored, 1)
    return Cover(phases, tiles, strips, stored, first, end - stored)


def _boxes(view: View, rows: int) -> Iterator[Box]:
    d, h, w = view.axes
    first, end = (place - view.skipped_columns for place in w.inside)
    chunks, inside = -(-w.outputs // CHUNK), (first // CHUNK, -(-end // CHUNK))
    for across in {_cover(w.dilation, chunks, 1, view.reach, inside, most) for most in (16, 8, 5, 4, 2, 1)}:
        room = STRIPS // across.strips
        for most in {room, max(room // 2, 1), max(room // 4, 1)}:
            down = _cover(h.dilation, h.outputs, rows, h.kernel, h.inside, most)
            deep = _cover(d.dilation, d.outputs, 1, d.kernel, d.inside, room // down.strips)
            groups = -(-view.input.dims[0] // (room // down.strips // deep.strips))
            tiles = groups * math.prod(cover.phases * cover.tiles for cover in (deep, down, across))
            yield Box(rows, -(-view.input.dims[0] // groups), deep, down, across, tiles)


def best_box(view: View, rows: int) -> Box:
    """A tile's arithmetic costs about as much as loading this many chunks. Ties go to wide tiles."""
    arithmetic = rows * (STRIPS + view.kernel[0] * view.kernel[1] * view.reach)
    return min(_boxes(view, rows), key=lambda box: (box.tiles * (arithmetic + box.plane_chunks), -box.w.strips))
