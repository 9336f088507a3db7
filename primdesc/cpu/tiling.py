"""How much of an operation on sliding windows to do at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from primdesc.cpu import chunks
from primdesc.ir.tensor import Ints
from primdesc.ir.window import Window

_RESULT_ARRAYS = 4  # a result is summed wide, then copied by each node of the expression
_MOST_OVERLAP = 64  # windows that reach into a tile from beyond one edge
_LONG_LOOP = 128  # a longer inner loop gains NumPy little
_THICK = 4  # windows along an axis of a tile that shares little with its neighbours


class Tile(NamedTuple):
    """An extent for each loop over a sliding window. An operation on each channel alone has one channel a group.

    Fields are in the order we would rather cut them: the last ones make the inner loops of NumPy and BLAS.
    """

    batch: int
    depth: int
    height: int
    groups: int
    oc: int
    ic: int
    width: int
    taps_d: int
    taps_h: int
    taps_w: int

    @property
    def spatial(self) -> Ints:
        """The numbers of positions along (D, H, W)."""
        return self.depth, self.height, self.width

    @property
    def taps(self) -> Ints:
        """The numbers of taps along (D, H, W)."""
        return self.taps_d, self.taps_h, self.taps_w


_ONES = Tile._make([1] * len(Tile._fields))


def loops(batch: int, groups: int, oc: int, ic: int, spatial: Ints, taps: Ints) -> Tile:
    """Return the tile of a whole problem. An empty loop counts as 1, so that it can still be stepped through."""
    depth, height, width = spatial
    return Tile(*(max(extent, 1) for extent in (batch, depth, height, groups, oc, ic, width, *taps)))


def gathering_tile(full: Tile, window: Window) -> Tile:
    """Return a tile over positions of dst, for passes that read windows of src."""

    def elements(tile: Tile) -> int:
        src = _unfolded_size(window, tile.spatial, tile.taps)
        return _elements(tile, full, src, _RESULT_ARRAYS * math.prod(tile.spatial))

    return _fitting(full, window, elements)


def scattering_tile(full: Tile, window: Window, dst_spatial: Ints) -> Tile:
    """Return a tile over positions of src, for passes that add windows into it."""

    def elements(tile: Tile) -> int:
        axes = zip(tile.spatial, tile.taps, window.strides, window.dilations, dst_spatial, strict=True)
        positions = tuple(max(min((n - 1 + (k - 1) * d) // s + 1, limit), 1) for n, k, s, d, limit in axes)
        src = _unfolded_size(window, positions, tile.taps) + _RESULT_ARRAYS * math.prod(tile.spatial)
        return _elements(tile, full, src, math.prod(positions))

    # A tile also computes the windows that overlap its edges, so long filters go in parts.
    axes = zip(full.taps, window.strides, dst_spatial, strict=True)
    d, h, w = (min(k, _MOST_OVERLAP * s) if n > _MOST_OVERLAP else k for k, s, n in axes)
    return _fitting(full._replace(taps_d=d, taps_h=h, taps_w=w), window, elements)


def limit_positions(tile: Tile, limit: int) -> Tile:
    """Return the tile cut down to at most `limit` positions, counted over all its images."""
    return _shrink(tile, lambda part: part.batch * math.prod(part.spatial), limit)


def _unfolded_size(window: Window, positions: Ints, taps: Ints) -> int:
    """Count the elements of one channel of one image: the patch of src under the windows, and a copy of each."""
    axes = zip(positions, taps, window.strides, window.dilations, strict=True)
    return math.prod((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes) + math.prod(positions) * math.prod(taps)


def _elements(tile: Tile, full: Tile, src_per_channel: int, dst_per_channel: int) -> int:
    # A tile's channels must be consecutive. Cutting inside groups is made to gain nothing until one group is left.
    oc, ic = (tile.oc, tile.ic) if tile.groups == 1 else (full.oc, full.ic)
    return tile.groups * (tile.batch * (ic * src_per_channel + oc * dst_per_channel) + oc * ic * math.prod(tile.taps))


def _fitting(tile: Tile, window: Window, elements: Callable[[Tile], int]) -> Tile:
    """Shrink a tile to the budget. Long inner loops are cut first, as thin tiles repeat work where windows overlap."""
    d, h, w = (_THICK * ((k - 1) * dilation + 1) for k, dilation in zip(tile.taps, window.dilations, strict=True))
    least = tile._replace(batch=1, depth=d, height=h, groups=_LONG_LOOP, width=max(w, _LONG_LOOP))
    return _shrink(_shrink(tile, elements, chunks.BUDGET, least), elements, chunks.BUDGET)


def _shrink(tile: Tile, measure: Callable[[Tile], int], limit: int, least: Tile = _ONES) -> Tile:
    """Halve loops above `least` until the tile fits: each time, the first that saves half as much as the best would."""
    while (size := measure(tile)) > limit:
        loops = zip(tile._fields, tile, least, strict=True)
        if not (halved := [tile._replace(**{loop: (n + 1) // 2}) for loop, n, low in loops if n > low]):
            break
        savings = [size - measure(candidate) for candidate in halved]
        tile = next(candidate for candidate, saved in zip(halved, savings, strict=True) if 2 * saved >= max(savings))
    return tile
