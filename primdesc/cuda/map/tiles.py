"""Choosing a tile: a box of digits that has long runs in the memory of both tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primdesc.base.integers import round_up
from primdesc.cuda.map.digits import INPUT, OUTPUT, Digit
from primdesc.ir.tensor import Ints

# A tile may hold this many positions of narrow digits whole, for the sake of wider vectors or of a remap.
MAX_WHOLE = 256
_MAX_WHOLE_TILE = 4096  # and this many for both tensors together
_SLACK = 1.6  # how much larger than asked a tile may be


class Tile(NamedTuple):
    """How much a tile takes of each digit, and the elements in a vector of the input and of the output."""

    extents: Ints
    widths: Ints


def memory_order(digits: Sequence[Digit], side: int) -> list[int]:
    """The digits' numbers, from the fastest in the input or the output. Those that it broadcasts come last."""
    return sorted(range(len(digits)), key=lambda d: digits[d].offsets[side] or math.inf)


def choose_tile(digits: Sequence[Digit], itemsizes: Ints, max_widths: Ints, elements: int) -> Tile:
    """A tile of about `elements`, with the widest vectors that the layouts allow."""
    orders = [memory_order(digits, side) for side in (INPUT, OUTPUT)]
    extents = [digit.size if digit.remapped else 1 for digit in digits]
    widths = [1, 1]
    for side in (OUTPUT, INPUT):
        width = max_widths[side]
        while not (wider := _with_vectors(digits, extents, orders[side], side, width)):
            width //= 2
        extents, widths[side] = wider, width
    units = list(extents)

    def run_bytes(side: int) -> tuple[int, int | None]:
        """The length of the tile's runs, and the digit that ends them."""
        length = itemsizes[side]
        for d in orders[side]:
            length *= extents[d]
            if extents[d] < digits[d].size:
                return length, d
        return length, None

    while True:  # double the shorter run, or finish its digit if that is near
        _, d = min(run_bytes(OUTPUT), run_bytes(INPUT), key=lambda run: run[0])
        if d is None:
            break
        size = digits[d].size
        grown = 2 * extents[d] if size > 3 * extents[d] else round_up(size, units[d])
        if math.prod(extents) // extents[d] * grown > _SLACK * elements:
            break
        extents[d] = grown
    return Tile(tuple(extents), tuple(widths))


def _with_vectors(digits: Sequence[Digit], extents: list[int], order: list[int], side: int, width: int) -> list[int]:
    """The least extents, from these up, whose tiles consist of aligned vectors; empty if there are none.

    A vector may span narrow digits, such as three channels. The tile then holds them whole.
    """
    if width == 1:
        return extents
    extents, pitch, limited = list(extents), 1, False
    for rank, d in enumerate(order):
        digit = digits[d]
        # Limits are tested on a vector's ends, so a limited digit must not wrap round at different places in it.
        if digit.offsets[side] != pitch or pitch > MAX_WHOLE or (limited and width % pitch):
            break
        unit = width // math.gcd(width, pitch)
        aligned = all(digits[slower].offsets[side] % width == 0 for slower in order[rank + 1 :])
        if aligned and (digit.size % unit == 0 or digit.size > MAX_WHOLE):  # no tile needs so long a digit exactly
            extents[d] = math.lcm(extents[d], unit)
            return extents if math.prod(extents) <= _MAX_WHOLE_TILE else []
        extents[d], pitch, limited = digit.size, pitch * digit.size, limited or any(digit.coordinates)
    return []
