"""A tiling as the structs of kernels/map/params.cuh."""

import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.map.loops import INPUT, OUTPUT, Limit, Loop, Nest, layout_field
from primdesc.cuda.map.thread_maps import ThreadMap, choose_swizzle, choose_thread_map
from primdesc.cuda.map.tiles import Tile, memory_order
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints

_MAX_LIMITS = 6
_COUNTER_BITS = 31
_TABLE_ALIGNMENT = 4  # entries, which are read 16 bytes at a time
_LINE_BYTES = 128  # the swizzle stays within such a line


class Geometry(NamedTuple):
    """The members of `Params` that say where everything lies, and the size of the launch."""

    params: Mapping[str, Field]
    tiles: int
    shared_bytes: int


def geometry_of(nest: Nest, tile: Tile, input_itemsize: int, threads: int) -> Geometry:
    """Return the geometry of a tile, or refuse what the kernel's structs and 32-bit sums cannot hold."""
    nest = _with_partial_tiles(nest, tile.extents)
    operands = len(nest.loops[0].strides) - 2
    _check_offsets(nest, tile.extents)
    limits, counters = _limits(nest, tile.extents)
    loops = _tile_loops(nest, tile.extents, counters, input_itemsize)
    read, write = (choose_thread_map(loops[side], tile.widths[side], threads) for side in (INPUT, OUTPUT))

    sizes = read.length // read.vector, read.row_count, write.length, write.row_count
    *starts, entries = itertools.accumulate((round_up(size, _TABLE_ALIGNMENT) for size in sizes), initial=0)
    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    sums, origins = 3 + operands, 2 + _MAX_LIMITS + operands
    tables = [layout_field(part, "u32", sums) for part in (read.columns, read.rows, write.columns, write.rows)]
    grid = _grid(nest, tile.extents)
    tiles = math.prod(loop.size for loop in grid)
    require(tiles < 2**31, f"there are {tiles} tiles; a grid has fewer than 2^31")
    tile_bytes = round_up(math.prod(tile.extents) * input_itemsize, _LINE_BYTES)
    params = {
        "entries": fields.s32(entries),
        "tile_bytes": fields.s32(tile_bytes),
        "iteration_bytes": fields.s32(read.height * read.length * input_itemsize),
        "swizzle_shift": fields.s32(choose_swizzle(write)),
        "thread_maps": Field("Array<ThreadMap, 2>", _packed(read, *spans[:2]) + _packed(write, *spans[2:]), 4),
        "limits": limits,
        "grid": layout_field(grid, "s64", origins),
        "tables": Field(f"Array<{tables[0].ctype}, 4>", b"".join(table.data for table in tables), 4),
    }
    return Geometry(params, tiles, tile_bytes + 8 * (origins + origins % 2) + 4 * sums * entries)


def _with_partial_tiles(nest: Nest, extents: Ints) -> Nest:
    """Return the nest with one more limit for each loop whose last tile overhangs it."""
    cut = [d for d, (loop, extent) in enumerate(zip(nest.loops, extents, strict=True)) if loop.size % extent]
    loops = (
        loop._replace(limit_steps=(*loop.limit_steps, *(int(d == c) for c in cut))) for d, loop in enumerate(nest.loops)
    )
    return Nest(tuple(loops), (*nest.limits, *(Limit(nest.loops[d].size, is_padding=False) for d in cut)))


def _check_offsets(nest: Nest, extents: Ints) -> None:
    """Refuse offsets of over 32 bits: the input's and the output's inside a tile, and the operands' throughout."""
    for tensor in range(len(nest.loops[0].strides)):
        sizes = extents if tensor in (INPUT, OUTPUT) else [loop.size for loop in nest.loops]
        reach = sum((size - 1) * loop.strides[tensor] for size, loop in zip(sizes, nest.loops, strict=True))
        require(reach < 2**32, f"a tile or an operand spans {reach + 1} elements; the limit is 2^32")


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


def _packed(thread_map: ThreadMap, columns: Ints, rows: Ints) -> bytes:
    """Return the bytes of the kernel's `ThreadMap`, whose tables have these spans of entries."""
    return fields.divisor(thread_map.width, 32).data + struct.pack("5i", thread_map.height, *columns, *rows)
