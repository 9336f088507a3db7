"""Tiles of output pixels, and how far they reach into the input."""

import functools
import itertools
import math
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from primdesc.base.integers import ceil_div
from primdesc.cuda.epilogue.target import grid_field
from primdesc.cuda.plan.fields import Field
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.phases import AxisTaps

RUN = 8  # pixels along W: the rows of one ldmatrix


class HaloAxis(NamedTuple):
    """The input along one axis, in slots that lie `slot_step` positions apart. What no tap reads has no slot."""

    taps: AxisTaps
    offsets: tuple[Ints, ...]  # of the pieces that each phase reads, in input positions
    lower: int
    slot_step: int
    stride: int  # in slots, from one output to the next
    beyond: int  # slots after an output's first

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of(cls, taps: AxisTaps, merged: bool, fold: int = 1, lead: int = 0) -> Self:
        """Return the axis whose pieces hold `fold` taps and start `lead` early. Merged phases read the same pieces."""
        first, last = taps.offset_range
        spans = [(run.first_offset, run.first_offset + run.taps * taps.offset_step) for run in taps.runs]
        spans, lower = [(first, last + 1)] if merged else spans, first - lead
        offsets = tuple(tuple(range(begin - lead, end, fold * taps.offset_step)) for begin, end in spans)
        distances = [offset - lower for phase in offsets for offset in phase]
        step = taps.step if taps.grid > 1 else 1
        slot_step = math.gcd(step, *distances)
        return cls(taps, offsets, lower, slot_step, step // slot_step, max(distances) // slot_step)


class Tile(NamedTuple):
    """A tile's size in images, planes, lines and pixels. The last is a multiple of `RUN`."""

    n: int
    d: int
    h: int
    w: int

    def __str__(self) -> str:
        return "x".join(map(str, itertools.dropwhile((1).__eq__, self)))

    @property
    def runs(self) -> int:
        """The number of runs in the tile."""
        return math.prod(self) // RUN

    def count(self, grid: Ints) -> int:
        """Return the number of tiles that cover an output of (N, D, H, W)."""
        return math.prod(map(ceil_div, grid, self))

    def halo(self, axes: tuple[HaloAxis, ...]) -> Ints:
        """Return the images, planes, rows and columns of slots that it reads. The last is a multiple of the stride."""
        d, h, w = axes
        planes, rows = (self.d - 1) * d.stride + d.beyond + 1, (self.h - 1) * h.stride + h.beyond + 1
        return self.n, planes, rows, w.stride * (self.w + w.beyond // w.stride)

    def field(self, grid: Ints) -> Field:
        """Return the `Tiles` that cover an output of (N, D, H, W)."""
        counts = grid_field(tuple(map(ceil_div, grid[1:], self[1:])))
        return Field("Tiles", struct.pack("4i", *self) + counts.data + struct.pack("i", self.count(grid)), 4)


@functools.lru_cache(maxsize=256)
def least_slots(axes: tuple[HaloAxis, ...], pixels: int) -> int:
    """Return the fewest slots that a tile of this many pixels reads, whatever its shape."""
    _, h, w = axes
    rows = min(h.stride, h.beyond + 1)  # for each line of the tile
    corner = (h.beyond + 1 - rows) * (w.beyond // w.stride)
    return w.stride * int((math.sqrt(pixels * rows) + math.sqrt(corner)) ** 2)


@functools.lru_cache(maxsize=64)
def weights_tile(grid: Ints, axes: tuple[HaloAxis, ...], runs: int) -> Tile:
    """Return the best tile with an even number of runs, up to `runs`."""
    return _best((tile for tile in _tiles(grid, runs) if tile.runs % 2 == 0), grid, axes)


@functools.lru_cache(maxsize=64)
def data_tile(grid: Ints, axes: tuple[HaloAxis, ...], m_tiles: int) -> Tile:
    """Return the best tile that is exactly 1, 2 or 4 accumulator tiles, each of which is eight runs along one axis."""
    return _best(_eights(tuple(i for i in range(4) if grid[i] > 1 or i == 3), m_tiles), grid, axes)


def _best(tiles: Iterable[Tile], grid: Ints, axes: tuple[HaloAxis, ...]) -> Tile:
    """Return the tile with the least to multiply and to load."""
    return min(tiles, key=lambda tile: tile.count(grid) * (3 * math.prod(tile) + math.prod(tile.halo(axes))))


@functools.cache
def _eights(axes: Ints, m_tiles: int) -> list[Tile]:
    doublings = itertools.combinations_with_replacement(axes, m_tiles.bit_length() - 1)
    return [
        Tile(*(unit * 8 ** (axis == first) << doubled.count(axis) for axis, unit in enumerate((1, 1, 1, RUN))))
        for first, doubled in itertools.product(axes, doublings)
    ][::-1]


def _tiles(grid: Ints, runs: int) -> Iterator[Tile]:
    images, planes, lines, width = grid
    yield Tile(1, 1, 1, RUN * runs)
    for w in _sizes(ceil_div(width, RUN), runs):
        for d in _sizes(planes, runs // w):
            for h in _sizes(lines, runs // (w * d), only_large=True):
                room = runs // (w * d * h)
                yield from (Tile(n, d, h, RUN * w) for n in {room, min(room, images)})


@functools.lru_cache(maxsize=1024)
def _sizes(size: int, most: int, only_large: bool = False) -> set[int]:
    """Return powers of two, and the sizes that cut `size` as often but evenly."""
    limits = [1 << bits for bits in range(most.bit_length()) if 1 << bits < 2 * size]
    limits = [*limits[-2 * only_large :], min(most, size)]
    return {*limits, *(ceil_div(size, ceil_div(size, limit)) for limit in limits)}
