"""How the threads of a block cover a tile, as rows and columns, and how it is swizzled in shared memory."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.map.loops import Loop
from primdesc.cuda.plan.device import WARP

_SHARED_BYTE = 1  # as in `Sum` of map/params.cuh
_BANKS, _BANK_BYTES = 32, 4
_SWIZZLE_MASK, _SWIZZLE_SHIFTS = 0x70, range(3, 10)
_MAX_SPLIT = 512  # a longer row only needs a longer table
_ENTRY_COST, _VECTOR_COST, _ELEMENT_COST = 50, 15, 5  # instructions, roughly


class ThreadMap(NamedTuple):
    """A tile's loops in the order of one tensor's memory: those within a row, and those that count rows."""

    columns: tuple[Loop, ...]
    rows: tuple[Loop, ...]
    vector: int  # elements
    threads: int

    @property
    def length(self) -> int:
        """The number of elements in a row."""
        return math.prod(loop.size for loop in self.columns)

    @property
    def row_count(self) -> int:
        """The number of rows in the tile."""
        return math.prod(loop.size for loop in self.rows)

    @property
    def width(self) -> int:
        """The number of threads along a row."""
        return min(self.length // self.vector, self.threads)

    @property
    def height(self) -> int:
        """The number of rows that the block takes at once."""
        return min(self.threads // self.width, self.row_count)


def choose_thread_map(loops: Sequence[Loop], vector: int, threads: int) -> ThreadMap:
    """Return the map whose length of row leaves the fewest threads idle and needs the shortest tables."""
    volume = math.prod(loop.size for loop in loops)

    def cost(cut: tuple[int, int, int]) -> float:
        length = cut[0]
        vectors, rows = length // vector, volume // length
        width = min(vectors, threads)
        iterations = ceil_div(vectors, width) * ceil_div(rows, threads // width)
        return iterations * threads * (_VECTOR_COST + _ELEMENT_COST * vector) + (length + rows) * _ENTRY_COST

    _, d, low = min((cut for cut in _cuts(loops) if cut[0] % vector == 0), key=cost)
    loop = loops[d]
    lower = loop._replace(size=low)
    upper = loop._replace(size=loop.size // low, strides=tuple(stride * low for stride in loop.strides))
    columns, rows = (tuple(x for x in part if x.size > 1) for part in ((*loops[:d], lower), (upper, *loops[d + 1 :])))
    return ThreadMap(columns, rows, vector, threads)


def _cuts(loops: Sequence[Loop]) -> Iterator[tuple[int, int, int]]:
    """Yield each possible row as its length, the loop in which it ends, and how much of that loop it has."""
    pitch = 1
    for d, loop in enumerate(loops):
        longest = 0 if loop.is_remapped else min(loop.size // 2, _MAX_SPLIT // pitch)
        for low in (*(n for n in range(2, longest + 1) if loop.size % n == 0), loop.size):
            yield pitch * low, d, low
        pitch *= loop.size


def choose_swizzle(output: ThreadMap) -> int:
    """Return the shift with which the first warp's gather meets the fewest conflicts between banks."""
    addresses = set()
    for lane in range(WARP):
        position, byte = lane * output.vector, 0
        for loop in (*output.columns, *output.rows):
            position, coordinate = divmod(position, loop.size)
            byte += coordinate * loop.strides[_SHARED_BYTE]
        addresses.add(byte - byte % _BANK_BYTES)

    def conflicts(shift: int) -> int:
        banks = ((byte ^ (byte >> shift & _SWIZZLE_MASK)) // _BANK_BYTES % _BANKS for byte in addresses)
        return max(collections.Counter(banks).values())

    return min(_SWIZZLE_SHIFTS, key=conflicts)
