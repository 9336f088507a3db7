"""Tiles of output pixels, and how far they reach into the input."""

import functools
import itertools
import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.phases import AxisTaps

RUN = 8  # pixels along W: the rows of one ldmatrix


class Reach(NamedTuple):
    """The input along one axis, in slots that lie `slot_step` positions apart. What no tap reads has no slot."""

    taps: AxisTaps
    offsets: tuple[Ints, ...]  # of the pieces that each phase reads, in input positions
    lower: int
    slot_step: int
    stride: int  # in slots, from one output to the next
    beyond: int  # slots after an output's first

    @classmethod
    def of(cls, taps: AxisTaps, fold: int = 1, merged: bool = False, lead: int = 0) -> "Reach":
        """A piece holds `fold` taps, and the first starts `lead` early. If `merged`, all phases read the same ones."""
        first, last = taps.offset_range
        spans = [(run.first_offset, run.first_offset + run.taps * taps.offset_step) for run in taps.runs]
        spans, low = [(first, last + 1)] if merged else spans, first - lead
        offsets = tuple(tuple(range(begin - lead, end, fold * taps.offset_step)) for begin, end in spans)
        distances = [offset - low for phase in offsets for offset in phase]
        step = taps.step if taps.grid > 1 else 1
        slot_step = math.gcd(step, *distances)
        return cls(taps, offsets, low, slot_step, step // slot_step, max(distances) // slot_step)

    def slots(self, outputs: int) -> int:
        """Those that neighbouring outputs read."""
        return (outputs - 1) * self.stride + self.beyond + 1

    def comb_slots(self, outputs: int) -> int:
        """Along W, those with each remainder modulo the stride."""
        return outputs + self.beyond // self.stride


class Tile(NamedTuple):
    """Its size in images, planes, lines and pixels. The last is a multiple of `RUN`."""

    n: int
    d: int
    h: int
    w: int

    @property
    def runs(self) -> int:
        """How many it has."""
        return math.prod(self) // RUN

    @property
    def slab_axis(self) -> int:
        """An axis along which its runs come in eights."""
        return next(axis for axis in (2, 3, 0, 1) if self[axis] % (8 * RUN if axis == 3 else 8) == 0)

    @property
    def words(self) -> str:
        """Such as 2x8x16, without the leading sizes of 1."""
        return "x".join(map(str, itertools.dropwhile((1).__eq__, self)))

    def counts(self, grid: Ints) -> Ints:
        """The tiles along each axis of an output of (N, D, H, W)."""
        return tuple(ceil_div(size, own) for size, own in zip(grid, self, strict=True))

    def halo(self, reaches: tuple[Reach, ...]) -> Ints:
        """The images, planes, rows and columns of slots that it reads."""
        d, h, w = reaches
        return self.n, d.slots(self.d), h.slots(self.h), w.stride * w.comb_slots(self.w)

    def field(self, grid: Ints) -> Field:
        """`Tiles`."""
        counts = self.counts(grid)
        along = b"".join(fields.divisor(count, 32).data for count in counts[1:])
        return Field("Tiles", struct.pack("4i", *self) + along + struct.pack("i", math.prod(counts)), 4)


@functools.lru_cache(maxsize=64)
def best_tile(grid: Ints, reaches: tuple[Reach, ...], runs: int, multiple: int = 1) -> Tile:
    """The best tile for an output of (N, D, H, W) with at most `runs` runs, and a `multiple` of them."""
    return min(
        (tile for tile in _tiles(grid, runs) if tile.runs % multiple == 0), key=lambda t: _cost(t, grid, reaches)
    )


@functools.lru_cache(maxsize=64)
def best_slabs(grid: Ints, reaches: tuple[Reach, ...], slabs: int) -> Tile:
    """The best tile of exactly 1, 2 or 4 slabs, each of which is eight runs along one axis."""
    axes = [axis for axis in range(4) if grid[axis] > 1 or axis == 3]
    tiles = []
    for first in axes:
        for doubled in itertools.combinations_with_replacement(axes, slabs.bit_length() - 1):
            sizes = (8 ** (axis == first) << doubled.count(axis) for axis in range(4))
            tiles.append(Tile(*(size * unit for size, unit in zip(sizes, (1, 1, 1, RUN), strict=True))))
    return min(reversed(tiles), key=lambda tile: _cost(tile, grid, reaches))


def _cost(tile: Tile, grid: Ints, reaches: tuple[Reach, ...]) -> int:
    """What there is to multiply and to load."""
    return math.prod(tile.counts(grid)) * (3 * RUN * tile.runs + math.prod(tile.halo(reaches)))


def _tiles(grid: Ints, runs: int) -> Iterator[Tile]:
    images, planes, lines, across = *grid[:3], ceil_div(grid[3], RUN)
    yield Tile(1, 1, 1, RUN * runs)
    for w in _sizes(across, runs):
        for d in _sizes(planes, runs // w):
            for h in _sizes(lines, runs // (w * d), only_large=True):
                room = runs // (w * d * h)
                yield from (Tile(n, d, h, RUN * w) for n in {room, min(room, images)})


def _sizes(size: int, most: int, only_large: bool = False) -> set[int]:
    """Powers of two, and the sizes that cut `size` as often but evenly."""
    limits = [1 << bits for bits in range(most.bit_length()) if 1 << bits < 2 * size]
    limits = [*limits[-2 * only_large :], min(most, size)]
    return {*limits, *(ceil_div(size, ceil_div(size, limit)) for limit in limits)}
