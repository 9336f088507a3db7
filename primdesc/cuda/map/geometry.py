"""A tiling as the structs of map/tiling.cuh."""

import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.map.digits import INPUT, OUTPUT, KernelDigit, Limit, Loops, digits_field
from primdesc.cuda.map.sweeps import Sweep, choose_sweep, choose_swizzle
from primdesc.cuda.map.tiles import Tile, memory_order
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints

_MAX_LIMITS = 6
_COUNTER_BITS = 32
_TABLE_ALIGNMENT = 4  # entries, which are read 16 bytes at a time
_LINE_BYTES = 128  # the swizzle stays within such a line


class Geometry(NamedTuple):
    """The members of `Params` that say where everything lies, and the size of the launch."""

    params: Mapping[str, Field]
    tiles: int
    shared_bytes: int


def geometry_of(loops: Loops, tile: Tile, input_itemsize: int, threads: int) -> Geometry:
    """Refuses what the kernel's structs and 32-bit sums cannot hold."""
    loops = _with_partial_tiles(loops, tile.extents)
    operands = len(loops.digits[0].offsets) - 2
    _check_offsets(loops, tile.extents)
    limits, counters = _limits(loops, tile.extents)
    digits = _tile_digits(loops, tile.extents, counters, input_itemsize)
    read, write = (choose_sweep(digits[side], tile.widths[side], threads) for side in (INPUT, OUTPUT))

    sizes = read.length // read.vector, read.row_count, write.length, write.row_count
    *starts, entries = itertools.accumulate((round_up(size, _TABLE_ALIGNMENT) for size in sizes), initial=0)
    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    sums, origins = 3 + operands, 2 + _MAX_LIMITS + operands
    tables = [digits_field(part, "u32", sums) for part in (read.columns, read.rows, write.columns, write.rows)]
    grid = _grid(loops, tile.extents)
    tiles = math.prod(digit.size for digit in grid)
    require(tiles < 2**31, f"there are {tiles} tiles; a grid has fewer than 2^31")
    tile_bytes = math.prod(tile.extents) * input_itemsize
    tile_bytes = round_up(tile_bytes, _LINE_BYTES)
    params = {
        "entries": fields.s32(entries),
        "tile_bytes": fields.s32(tile_bytes),
        "turn_bytes": fields.s32(read.height * read.length * input_itemsize),
        "swizzle_shift": fields.s32(choose_swizzle(write)),
        "sweeps": Field("Array<Sweep, 2>", _sweep(read, *spans[:2]) + _sweep(write, *spans[2:]), 4),
        "limits": limits,
        "grid": digits_field(grid, "s64", origins),
        "tables": Field(f"Array<{tables[0].ctype}, 4>", b"".join(table.data for table in tables), 4),
    }
    return Geometry(params, tiles, tile_bytes + 8 * (origins + origins % 2) + 4 * sums * entries)


def _with_partial_tiles(loops: Loops, extents: Ints) -> Loops:
    """One more limit for each digit whose last tile overhangs it."""
    cut = [d for d, (digit, extent) in enumerate(zip(loops.digits, extents, strict=True)) if digit.size % extent]
    digits = (
        digit._replace(coordinates=(*digit.coordinates, *(int(d == c) for c in cut)))
        for d, digit in enumerate(loops.digits)
    )
    return Loops(tuple(digits), (*loops.limits, *(Limit(loops.digits[d].size, is_padding=False) for d in cut)))


def _check_offsets(loops: Loops, extents: Ints) -> None:
    """The tensors' offsets have 32 bits inside a tile, and the operands' throughout."""
    for tensor in range(len(loops.digits[0].offsets)):
        sizes = extents if tensor in (INPUT, OUTPUT) else [digit.size for digit in loops.digits]
        reach = sum((size - 1) * digit.offsets[tensor] for size, digit in zip(sizes, loops.digits, strict=True))
        require(reach < 2**32, f"a tile or an operand spans {reach + 1} elements; the limit is 2^32")


def _limits(loops: Loops, extents: Ints) -> tuple[Field, list[int]]:
    """`Limits`, and what a turn of each digit adds to the word of counters."""
    count = len(loops.limits)
    require(count <= _MAX_LIMITS, f"{count} axes are padded or end inside a tile; the limit is {_MAX_LIMITS}")
    data, counters, flags, shift = b"", [0] * len(extents), {False: 0, True: 0}, 0
    for number, limit in enumerate(loops.limits):
        steps = [d.coordinates[number] if extent > 1 else 0 for d, extent in zip(loops.digits, extents, strict=True)]
        bits = sum(step * (extent - 1) for step, extent in zip(steps, extents, strict=True)).bit_length()
        require(
            shift + bits < _COUNTER_BITS - 1, f"a tile's padded and partial axes need over {_COUNTER_BITS - 1} bits"
        )
        data += struct.pack("qii", limit.bound, 1 << bits, shift)
        counters = [counter + (step << shift) for counter, step in zip(counters, steps, strict=True)]
        flags[limit.is_padding] |= 1 << (shift + bits)
        shift += bits + 1
    data += struct.pack("qii", 0, 0, 0) * (_MAX_LIMITS - count)
    reach = sum(counter * (extent - 1) for counter, extent in zip(counters, extents, strict=True))
    return Field("Limits", data + struct.pack("3I4x", flags[False], flags[True], reach)), counters


def _tile_digits(loops: Loops, extents: Ints, counters: Sequence[int], itemsize: int) -> list[list[KernelDigit]]:
    """The digits of a tile in the input's order, which is also that of shared memory, and in the output's."""
    orders = [memory_order(loops.digits, side) for side in (INPUT, OUTPUT)]
    pitches = itertools.accumulate((extents[d] for d in orders[INPUT]), int.__mul__, initial=itemsize)
    shared = dict(zip(orders[INPUT], pitches, strict=False))

    def tile_digit(d: int, side: int) -> KernelDigit:
        digit = loops.digits[d]
        steps = digit.offsets[side], shared[d], counters[d], *digit.offsets[2:]
        return KernelDigit(extents[d], steps, is_remapped=side == OUTPUT and digit.remapped > 0)

    return [[tile_digit(d, side) for d in orders[side]] for side in (INPUT, OUTPUT)]


def _grid(loops: Loops, extents: Ints) -> list[KernelDigit]:
    """The digits that number the tiles, with their steps in the order of `Origin`."""
    grid, unused = [], (0,) * (_MAX_LIMITS - len(loops.limits))
    for d in memory_order(loops.digits, OUTPUT):
        digit, extent = loops.digits[d], extents[d]
        if extent < digit.size:
            steps = *digit.offsets[:2], *digit.coordinates, *unused, *digit.offsets[2:]
            grid.append(KernelDigit(ceil_div(digit.size, extent), tuple(step * extent for step in steps)))
    return grid


def _sweep(sweep: Sweep, columns: Ints, rows: Ints) -> bytes:
    """`Sweep`."""
    return fields.divisor(sweep.width, 32).data + struct.pack("5i", sweep.height, *columns, *rows)
