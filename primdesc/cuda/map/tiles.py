"""Choosing a tile, which is a part of each loop, so that it has long runs in the memory of both tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.base.integers import round_up
from primdesc.cuda.map.loops import INPUT, OUTPUT, Loop
from primdesc.ir.tensor import Ints

# A tile may hold this many positions of short loops whole, for the sake of wider vectors or of a remap.
MAX_WHOLE = 256
_MAX_WHOLE_TILE = 4096  # and this many for both tensors together
_SLACK = 1.6  # how much larger than asked a tile may be


class Tile(NamedTuple):
    """The extent of a tile in each loop, and the elements in a vector of the input and of the output."""

    extents: Ints
    widths: Ints


def memory_order(loops: Sequence[Loop], side: int) -> list[int]:
    """Return the loops' numbers, from the fastest in the input or the output. A loop that it broadcasts is last."""
    return sorted(range(len(loops)), key=lambda d: loops[d].strides[side] or math.inf)


def choose_tile(loops: Sequence[Loop], itemsizes: Ints, max_widths: Ints, elements: int) -> Tile:
    """Return a tile of about `elements`, with the widest vectors that the layouts allow."""
    orders = [memory_order(loops, side) for side in (INPUT, OUTPUT)]
    extents = [loop.size if loop.is_remapped else 1 for loop in loops]
    widths = [1, 1]
    for side in (OUTPUT, INPUT):
        width = max_widths[side]
        while not (wider := _with_vectors(loops, extents, orders[side], side, width)):
            width //= 2
        extents, widths[side] = wider, width
    units = list(extents)

    def run_bytes(side: int) -> tuple[int, int | None]:
        """Return the length of the tile's runs, and the loop that ends them."""
        length = itemsizes[side]
        for d in orders[side]:
            length *= extents[d]
            if extents[d] < loops[d].size:
                return length, d
        return length, None

    while True:  # double the shorter run, or finish its loop if that is near
        _, d = min(run_bytes(OUTPUT), run_bytes(INPUT), key=lambda run: run[0])
        if d is None:
            break
        size = loops[d].size
        grown = 2 * extents[d] if size > 3 * extents[d] else round_up(size, units[d])
        if math.prod(extents) // extents[d] * grown > _SLACK * elements:
            break
        extents[d] = grown
    return Tile(tuple(extents), tuple(widths))


def _with_vectors(loops: Sequence[Loop], extents: list[int], order: list[int], side: int, width: int) -> list[int]:
    """Return the least extents, from these up, whose tiles consist of aligned vectors; empty if there are none.

    A vector may span short loops, such as three channels. The tile then holds them whole.
    """
    if width == 1:
        return extents
    extents, pitch, limited = list(extents), 1, False
    for rank, d in enumerate(order):
        loop = loops[d]
        # Limits are tested on a vector's ends, so a limited loop must not wrap round at different positions in it.
        if loop.strides[side] != pitch or pitch > MAX_WHOLE or (limited and width % pitch):
            break
        unit = width // math.gcd(width, pitch)
        aligned = all(loops[slower].strides[side] % width == 0 for slower in order[rank + 1 :])
        if aligned and (loop.size % unit == 0 or loop.size > MAX_WHOLE):  # no tile needs so long a loop exactly
            extents[d] = math.lcm(extents[d], unit)
            return extents if math.prod(extents) <= _MAX_WHOLE_TILE else []
        extents[d], pitch, limited = loop.size, pitch * loop.size, limited or any(loop.limit_steps)
    return []
