"""The rows of backward weights: which taps and channels make up each accumulator tile of 64.

Tensor cores read a tile as evenly spaced slots, so with fewer than 64 channels it is a line of taps along one axis.
"""

import itertools
import math

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.integers import ceil_div
from primdesc.ops.convolution.cuda.halo.halos import PIECE, Halo
from primdesc.ops.convolution.cuda.halo.mma import descriptors


class Rows:
    """The rows that a halo of src gives, in `count` tiles.

    The last taps of a tile may not exist, and lie up to `overreach` bytes beyond the halo. Their sums are dropped.
    """

    def __init__(self, halo: Halo) -> None:
        self.halo, self._slots = halo, PIECE // halo.slot_pieces  # of a tile
        axes, slots = halo.source.axes, self._slots
        counts = [len(axis.offsets[0]) for axis in axes]
        if slots <= 2:  # any two slots are evenly spaced
            self._axis, self.count, self.overreach = None, ceil_div(math.prod(counts) * halo.panels, slots), 0
            return
        lines = ((math.prod(counts) // taps * ceil_div(taps, slots), axis) for axis, taps in enumerate(counts))
        self.count, self._axis = min(line for line in lines if line[1] < 2 or axes[2].stride == 1)
        taps, beyond = counts[self._axis], axes[self._axis].beyond
        slot_bytes = math.prod(halo.shape[self._axis + 2 :]) * halo.slot_bytes
        self.overreach = -taps % slots * (beyond // max(taps - 1, 1)) * slot_bytes

    def tiles(self, count: int) -> tuple[Array, Array, Array]:
        """Return the descriptors of `count` tiles, their pieces as (D, H, W, piece), and which of those exist."""
        halo, offsets = self.halo, [axis.offsets[0] for axis in self.halo.source.axes]
        slots = np.array(list(itertools.product(*offsets, range(0, halo.pieces, halo.slot_pieces))))
        at = halo.piece_bytes(slots)
        if self._axis is None:
            lines = np.argsort(at)[None]
        else:
            lines = np.moveaxis(np.arange(len(at)).reshape([*map(len, offsets)]), self._axis, 2)
            lines = lines.reshape(-1, lines.shape[2])
        tiles = np.pad(lines, ((0, 0), (0, -lines.shape[1] % self._slots)), constant_values=-1).reshape(-1, self._slots)
        tiles = np.pad(tiles, ((0, count - len(tiles)), (0, 0)), constant_values=-1)
        first, second = tiles[:, 0], tiles[:, min(self._slots - 1, 1)]
        start, apart = at[np.maximum(first, 0)], np.where(second < 0, 0, at[second] - at[first])
        a_tiles = descriptors(start, 0, apart) if halo.slot_pieces == 1 else descriptors(start, apart)
        pieces = slots[tiles].reshape(-1, 1, 4) + np.outer(range(halo.slot_pieces), (0, 0, 0, 1))
        return a_tiles, pieces.reshape(-1, 4), np.repeat(tiles.ravel() >= 0, halo.slot_pieces)
