"""How a block's threads cover a tile, and how it lies in shared memory, as the structs of kernels/map/params.cuh."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.map.loops import INPUT, OUTPUT, Limit, Loop, Nest, layout_field, memory_order
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, bank_passes
from primdesc.cuda.plan.fields import Field
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints

_SHARED_BYTE = 1  # as in `Sum` of map/params.cuh
_BANK_BYTES = 4
_SWIZZLE_MASK, _SWIZZLE_SHIFTS = 0x70, range(3, 10)
_MAX_SPLIT = 512  # a longer row only needs a longer table
_ENTRY_COST, _VECTOR_COST, _ELEMENT_COST = 50, 15, 5  # instructions, roughly

_MAX_LIMITS = 6
_COUNTER_BITS = 31
_TABLE_ALIGNMENT = 4  # entries, which are read 16 bytes at a time
_LINE_BYTES = 128  # the swizzle stays within such a line


class _ThreadMap(NamedTuple):
    """A tile's loops in the order of one tensor's memory: those within a row, and those that count rows."""

    columns: tuple[Loop, ...]
    rows: tuple[Loop, ...]
    vector: int  # elements
    length: int  # elements in a row
    row_count: int
    width: int  # threads along a row
    height: int  # rows that the block takes at once


def _choose_thread_map(loops: Sequence[Loop], vector: int, threads: int) -> _ThreadMap:
    """Return the map whose length of row leaves the fewest threads idle and needs the shortest tables."""
    volume = math.prod(loop.size for loop in loops)

    def cost(cut: tuple[int, int, int]) -> float:
        length = cut[0]
        vectors, rows = length // vector, volume // length
        width = min(vectors, threads)
        iterations = ceil_div(vectors, width) * ceil_div(rows, threads // width)
        return iterations * threads * (_VECTOR_COST + _ELEMENT_COST * vector) + (length + rows) * _ENTRY_COST

    length, d, low = min((cut for cut in _cuts(loops) if cut[0] % vector == 0), key=cost)
    loop = loops[d]
    lower = loop._replace(size=low)
    upper = loop._replace(size=loop.size // low, strides=tuple(stride * low for stride in loop.strides))
    columns, rows = (tuple(x for x in part if x.size > 1) for part in ((*loops[:d], lower), (upper, *loops[d + 1 :])))
    width, row_count = min(length // vector, threads), volume // length
    return _ThreadMap(columns, rows, vector, length, row_count, width, min(threads // width, row_count))


def _cuts(loops: Sequence[Loop]) -> Iterator[tuple[int, int, int]]:
    """Yield each possible row as its length, the loop in which it ends, and how much of that loop it has."""
    pitch = 1
    for d, loop in enumerate(loops):
        longest = 0 if loop.is_remapped else min(loop.size // 2, _MAX_SPLIT // pitch)
        for low in (*(n for n in range(2, longest + 1) if loop.size % n == 0), loop.size):
            yield pitch * low, d, low
        pitch *= loop.size


def _choose_swizzle(output: _ThreadMap) -> int:
    """Return the shift with which the first warp's gather meets the fewest conflicts between banks."""
    addresses = set()
    for lane in range(WARP):
        position, byte = lane * output.vector, 0
        for loop in (*output.columns, *output.rows):
            position, coordinate = divmod(position, loop.size)
            byte += coordinate * loop.strides[_SHARED_BYTE]
        addresses.add(byte - byte % _BANK_BYTES)

    def conflicts(shift: int) -> int:
        return bank_passes([(byte ^ (byte >> shift & _SWIZZLE_MASK)) // _BANK_BYTES for byte in addresses])

    return min(_SWIZZLE_SHIFTS, key=conflicts)


def geometry_of(
    nest: Nest, extents: Ints, widths: Ints, input_itemsize: int, threads: int, staged: int
) -> tuple[dict[str, Field], int, int]:
    """Return the params that say where all lies, the blocks, and the shared bytes for `staged` tiles, or refuse."""
    nest = _with_partial_tiles(nest, extents)
    operands = len(nest.loops[0].strides) - 2
    _check_offsets(nest, extents)
    limits, counters = _limits(nest, extents)
    loops = _tile_loops(nest, extents, counters, input_itemsize)
    read, write = (_choose_thread_map(loops[side], widths[side], threads) for side in (INPUT, OUTPUT))

    sizes = read.length // read.vector, read.row_count, write.length, write.row_count
    *starts, entries = itertools.accumulate((round_up(size, _TABLE_ALIGNMENT) for size in sizes), initial=0)
    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    sums, origins = 3 + operands, 2 + _MAX_LIMITS + operands
    tables = [layout_field(part, "u32", sums) for part in (read.columns, read.rows, write.columns, write.rows)]
    grid = _grid(nest, extents)
    tiles = math.prod(loop.size for loop in grid)
    require(tiles < 2**31, f"there are {tiles} tiles; a grid has fewer than 2^31")
    tile_bytes = round_up(math.prod(extents) * input_itemsize, _LINE_BYTES)
    params = {
        "entries": fields.s32(entries),
        "tile_bytes": fields.s32(tile_bytes),
        "iteration_bytes": fields.s32(read.height * read.length * input_itemsize),
        "swizzle_shift": fields.s32(_choose_swizzle(write)),
        "thread_maps": Field("Array<ThreadMap, 2>", _packed(read, *spans[:2]) + _packed(write, *spans[2:]), 4),
        "limits": limits,
        "grid": layout_field(grid, "s64", origins),
        "tables": Field(f"Array<{tables[0].ctype}, 4>", b"".join(table.data for table in tables), 4),
    }
    return params, tiles, staged * tile_bytes + 8 * (origins + origins % 2) + 4 * sums * entries


def _with_partial_tiles(nest: Nest, extents: Ints) -> Nest:
    """Return the nest with one more limit for each loop whose last tile overhangs it."""
    cut = [d for d, (loop, extent) in enumerate(zip(nest.loops, extents, strict=True)) if loop.size % extent]
    loops = (
        loop._replace(limit_steps=(*loop.limit_steps, *(int(d == c) for c in cut))) for d, loop in enumerate(nest.loops)
    )
    return Nest(tuple(loops), (*nest.limits, *(Limit(nest.loops[d].size, is_padding=False) for d in cut)))


def _check_offsets(nest: Nest, extents: Ints) -> None:
    """Refuse offsets of over 32 bits inside a tile."""
    for column in range(len(nest.loops[0].strides)):
        reach = sum((extent - 1) * loop.strides[column] for extent, loop in zip(extents, nest.loops, strict=True))
        require(reach < 2**32, f"a tile spans {reach + 1} elements; the limit is 2^32")


def _limits(nest: Nest, extents: Ints) -> tuple[Field, list[int]]:
    """Return the kernel's `Limits`, and what a step along each loop adds to the word of counters."""
    count = len(nest.limits)
    require(count <= _MAX_LIMITS, f"{count} axes are padded or end inside a tile; the limit is {_MAX_LIMITS}")
    data, counters, flags, shift = b"", [0] * len(extents), {False: 0, True: 0}, 0
    for number, limit in enumerate(nest.limits):
        steps = [d.limit_steps[number] if extent > 1 else 0 for d, extent in zip(nest.loops, extents, strict=True)]
        bits = sum(step * (extent - 1) for step, extent in zip(steps, extents, strict=True)).bit_length()
        require(shift + bits < _COUNTER_BITS, f"a tile's padded and partial axes need over {_COUNTER_BITS} bits")
        data += struct.pack("qii", limit.bound, 1 << bits, shift)
        counters = [counter + (step << shift) for counter, step in zip(counters, steps, strict=True)]
        flags[limit.is_padding] |= 1 << (shift + bits)
        shift += bits + 1
    data += struct.pack("qii", 0, 0, 0) * (_MAX_LIMITS - count)
    reach = sum(counter * (extent - 1) for counter, extent in zip(counters, extents, strict=True))
    return Field("Limits", data + struct.pack("3I4x", flags[False], flags[True], reach)), counters


def _tile_loops(nest: Nest, extents: Ints, counters: Sequence[int], itemsize: int) -> list[list[Loop]]:
    """Return the loops of a tile in the input's order, which is also that of shared memory, and in the output's."""
    orders = [memory_order(nest.loops, side) for side in (INPUT, OUTPUT)]
    pitches = itertools.accumulate((extents[d] for d in orders[INPUT]), int.__mul__, initial=itemsize)
    shared = dict(zip(orders[INPUT], pitches, strict=False))

    def tile_loop(d: int, side: int) -> Loop:
        loop = nest.loops[d]
        strides = loop.strides[side], shared[d], counters[d], *loop.strides[2:]
        return Loop(extents[d], strides, is_remapped=side == OUTPUT and loop.is_remapped)

    return [[tile_loop(d, side) for d in orders[side]] for side in (INPUT, OUTPUT)]


def _grid(nest: Nest, extents: Ints) -> list[Loop]:
    """Return the loops that number the tiles, with their strides in the order of `Origin`."""
    grid, unused = [], (0,) * (_MAX_LIMITS - len(nest.limits))
    for d in memory_order(nest.loops, OUTPUT):
        loop, extent = nest.loops[d], extents[d]
        if extent < loop.size:
            steps = *loop.strides[:2], *loop.limit_steps, *unused, *loop.strides[2:]
            grid.append(Loop(ceil_div(loop.size, extent), tuple(step * extent for step in steps)))
    return grid


def _packed(thread_map: _ThreadMap, columns: Ints, rows: Ints) -> bytes:
    """Return the bytes of the kernel's `ThreadMap`, whose tables have these spans of entries."""
    return fields.divisor(thread_map.width, 32).data + struct.pack("5i", thread_map.height, *columns, *rows)
