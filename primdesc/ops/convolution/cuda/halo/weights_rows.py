"""The rows of backward weights: which taps and channels make up each tile of 64.

Tensor cores read a tile as evenly spaced slots, so with fewer than 64 channels it is a line of taps along one axis.
"""

import itertools
from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.integers import ceil_div
from primdesc.ops.convolution.cuda.halo.halos import PIECE, PIECE_BYTES, Halo
from primdesc.ops.convolution.cuda.halo.products import descriptors


class Rows(NamedTuple):
    """Eight pieces for each tile."""

    a_tiles: Array  # `Descriptor`s
    pieces: Array  # (D, H, W) offsets in src, and the piece of the channels
    exists: Array  # the rest lie beyond the last tap or channel, and their sums are dropped


def _lines(halo: Halo) -> tuple[int, int]:
    """The axis whose taps fill tiles best, or -1 for pairs of any taps, and the tiles that it takes."""
    reaches, each = halo.source.reaches, PIECE * PIECE_BYTES // halo.slot_bytes
    counts = [len(reach.offsets[0]) for reach in reaches]
    taps = counts[0] * counts[1] * counts[2]
    if each <= 2:
        return -1, ceil_div(taps * halo.sheets, each)
    even = (axis for axis in range(3) if axis < 2 or reaches[2].stride == 1)
    return min(((axis, taps // counts[axis] * ceil_div(counts[axis], each)) for axis in even), key=lambda pair: pair[1])


def row_tiles(halo: Halo) -> int:
    """How many it takes."""
    return _lines(halo)[1]


def overreach(halo: Halo) -> int:
    """The most bytes by which a tile's last taps, which do not exist, may lie beyond the halo."""
    axis, _ = _lines(halo)
    if axis < 0:
        return 0
    reach, each = halo.source.reaches[axis], PIECE * PIECE_BYTES // halo.slot_bytes
    missing, spacing = -len(reach.offsets[0]) % each, reach.beyond // max(len(reach.offsets[0]) - 1, 1)
    return missing * spacing * int(np.prod(halo.shape[axis + 2 :])) * halo.slot_bytes


def rows(halo: Halo, tiles: int) -> Rows:
    """At least as many as it takes."""
    (axis, _), slot_pieces = _lines(halo), halo.slot_bytes // PIECE_BYTES
    each, offsets = PIECE // slot_pieces, [reach.offsets[0] for reach in halo.source.reaches]
    slots = np.array(list(itertools.product(*offsets, range(0, halo.pieces, slot_pieces))))
    at = halo.piece_bytes(slots[:, :3], slots[:, 3])
    if axis < 0:
        lines = np.argsort(at)[None]
    else:
        lines = np.moveaxis(np.arange(len(at)).reshape([*map(len, offsets)]), axis, 2).reshape(-1, len(offsets[axis]))
    members = np.pad(lines, ((0, 0), (0, -lines.shape[1] % each)), constant_values=-1).reshape(-1, each)
    members = np.pad(members, ((0, tiles - len(members)), (0, 0)), constant_values=-1)
    second = members[:, min(each - 1, 1)]
    start, apart = at[np.maximum(members[:, 0], 0)], np.where(second < 0, 0, at[second] - at[members[:, 0]])
    a_tiles = descriptors(start, 0, apart) if slot_pieces == 1 else descriptors(start, apart)
    pieces = slots[members].reshape(-1, 1, 4) + np.outer(range(slot_pieces), (0, 0, 0, 1))
    return Rows(a_tiles, pieces.reshape(-1, 4), np.repeat(members.ravel() >= 0, slot_pieces))
