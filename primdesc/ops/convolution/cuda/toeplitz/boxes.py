"""How the 16 strips of a tile are spread over images, slices, rows and columns."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.toeplitz.geometry import CHUNK, Depthwise

STRIPS = 16
BANK_CHUNKS = 8  # in one pass over the banks of shared memory


class TileAxis(NamedTuple):
    """How tiles cover one axis. Along W, indices count chunks."""

    phases: int
    tiles: int  # for each phase
    strips: int  # in a tile
    stored: int  # the input indices that a tile keeps
    least_stored: int  # limits on the first of those
    most_stored: int


class Box:
    """The tile of one channel, whose strips have `rows` rows."""

    def __init__(self, layer: Depthwise, rows: int) -> None:
        depth, height, _ = layer.kernel
        arithmetic = rows * (STRIPS + depth * height * layer.reach)  # costs about as much as loading this many chunks

        def cost(option: tuple[int, int, TileAxis, TileAxis, TileAxis]) -> tuple[int, int]:
            tiles, images, d, h, w = option
            return tiles * (arithmetic + images * d.stored * h.stored * w.stored), -w.strips

        self.tiles, self.images, self.d, self.h, self.w = _, images, d, h, w = min(_options(layer, rows), key=cost)
        self.rows, self.strips = rows, images * d.strips * h.strips * w.strips
        self.column_chunks = images * d.stored * h.stored  # of the input plane, one below the other
        self.plane_chunks = self.column_chunks * w.stored

        # A gap between the plane's columns lets ldmatrix read all strips in the fewest passes over the banks.
        steps = tuple(step % BANK_CHUNKS for step in (d.stored * h.stored, h.stored, rows, self.column_chunks))
        self.bank_passes, gap = _fewest_passes((images, d.strips, h.strips, w.strips), steps)
        self.column_pitch = self.column_chunks + gap

        # The input rows under a strip leave out those that are padding under every strip.
        axis = layer.axes[1]
        first = max(axis.first - (axis.outputs - 1) // rows * rows, 0)
        self.input_rows = range(first, min(axis.end, rows + height - 1))
        self.row_products = sum(min(row + 1, rows, height, rows + height - 1 - row) for row in self.input_rows)


def _options(layer: Depthwise, rows: int) -> Iterator[tuple[int, int, TileAxis, TileAxis, TileAxis]]:
    """Yield the tiles of a channel, the images of a tile, and its three axes."""
    (d, h, w), images, skipped = layer.axes, layer.input.dims[0], layer.skipped_columns
    chunks, first, end = ceil_div(w.outputs, CHUNK), (w.first - skipped) // CHUNK, ceil_div(w.end - skipped, CHUNK)
    for most in {min(most, chunks) for most in (16, 8, 5, 4, 2, 1)}:
        across = _tile_axis(w.dilation, chunks, 1, layer.reach, first, end, most)
        room = STRIPS // across.strips
        for share in (1, 2, 4) if d.kernel > 1 else (1,):  # of the room, to leave some for slices
            down = _tile_axis(h.dilation, h.outputs, rows, h.kernel, h.first, h.end, max(room // share, 1))
            deep = _tile_axis(d.dilation, d.outputs, 1, d.kernel, d.first, d.end, room // down.strips)
            image_tiles = ceil_div(images, room // down.strips // deep.strips)
            tiles = image_tiles * math.prod(axis.phases * axis.tiles for axis in (deep, down, across))
            yield tiles, ceil_div(images, image_tiles), deep, down, across


def _tile_axis(phases: int, outputs: int, strip: int, reach: int, first: int, end: int, most: int) -> TileAxis:
    """Return tiles of equal size, with up to `most` strips of `strip` outputs that each read `reach` indices."""
    needed = ceil_div(outputs, strip)
    tiles = ceil_div(needed, most)
    strips = ceil_div(needed, tiles)
    size, stored = strips * strip, 1
    for tile in (first // size, first // size + 1):  # the last to start in the padding, or the next, reads the most
        start = min(tile, tiles - 1) * size
        stored = max(stored, min(start + size + reach - 1, end) - max(start, first))
    return TileAxis(phases, tiles, strips, stored, first, end - stored)


@functools.lru_cache(maxsize=1024)
def _fewest_passes(counts: Ints, steps: Ints) -> tuple[int, int]:
    """Return the passes for strips at these distances along each axis, and the gap to add to the last distance."""
    strips = [(sum(map(operator.mul, at, steps)), at[-1]) for at in itertools.product(*map(range, counts))]

    def passes(gap: int) -> int:
        banks = [(start + column * gap) % BANK_CHUNKS for start, column in strips]
        return sum(max(map(half.count, half), default=1) for half in (banks[:8], banks[8:]))

    return min((passes(gap), gap) for gap in range(BANK_CHUNKS))
