"""How the threads of a block go over a tile, as rows and columns, and where it lies in shared memory."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.map.digits import KernelDigit

_SHARED_BYTE = 1  # as in `Sum` of map/tiling.cuh
_WARP, _BANKS, _BANK_BYTES = 32, 32, 4
_SWIZZLE_MASK, _SWIZZLE_SHIFTS = 0x70, range(3, 10)
_MAX_SPLIT = 512  # a longer row only needs a longer table
# Instructions, roughly.
_ENTRY_COST, _VECTOR_COST, _ELEMENT_COST = 50, 15, 5


class Sweep(NamedTuple):
    """A tile's digits in the order of one tensor's memory: those within a row, and those that count rows."""

    columns: tuple[KernelDigit, ...]
    rows: tuple[KernelDigit, ...]
    vector: int  # elements
    threads: int

    @property
    def length(self) -> int:
        """Elements in a row."""
        return math.prod(digit.size for digit in self.columns)

    @property
    def row_count(self) -> int:
        """Rows in the tile."""
        return math.prod(digit.size for digit in self.rows)

    @property
    def width(self) -> int:
        """Threads along a row."""
        return min(self.length // self.vector, self.threads)

    @property
    def height(self) -> int:
        """Rows that the block takes at once."""
        return min(self.threads // self.width, self.row_count)


def choose_sweep(digits: Sequence[KernelDigit], vector: int, threads: int) -> Sweep:
    """The length of row that leaves the fewest threads idle and needs the shortest tables."""
    volume = math.prod(digit.size for digit in digits)

    def cost(cut: tuple[int, int, int]) -> float:
        length = cut[0]
        vectors, rows = length // vector, volume // length
        width = min(vectors, threads)
        turns = ceil_div(vectors, width) * ceil_div(rows, threads // width)
        return turns * threads * (_VECTOR_COST + _ELEMENT_COST * vector) + (length + rows) * _ENTRY_COST

    _, d, low = min((cut for cut in _cuts(digits) if cut[0] % vector == 0), key=cost)
    digit = digits[d]
    lower = digit._replace(size=low)
    upper = digit._replace(size=digit.size // low, steps=tuple(step * low for step in digit.steps))
    columns, rows = (tuple(x for x in part if x.size > 1) for part in ((*digits[:d], lower), (upper, *digits[d + 1 :])))
    return Sweep(columns, rows, vector, threads)


def _cuts(digits: Sequence[KernelDigit]) -> Iterator[tuple[int, int, int]]:
    """(the row's length, the digit in which it ends, how much of that digit it has)."""
    pitch = 1
    for d, digit in enumerate(digits):
        longest = 0 if digit.is_remapped else min(digit.size // 2, _MAX_SPLIT // pitch)
        for low in (*(n for n in range(2, longest + 1) if digit.size % n == 0), digit.size):
            yield pitch * low, d, low
        pitch *= digit.size


def choose_swizzle(output: Sweep) -> int:
    """The shift with which the first warp's gather meets the fewest conflicts between banks."""
    addresses = set()
    for lane in range(_WARP):
        position, byte = lane * output.vector, 0
        for digit in (*output.columns, *output.rows):
            position, value = divmod(position, digit.size)
            byte += value * digit.steps[_SHARED_BYTE]
        addresses.add(byte - byte % _BANK_BYTES)

    def conflicts(shift: int) -> int:
        banks = ((byte ^ (byte >> shift & _SWIZZLE_MASK)) // _BANK_BYTES % _BANKS for byte in addresses)
        return max(collections.Counter(banks).values())

    return min(_SWIZZLE_SHIFTS, key=conflicts)
