"""The planner of kernels/map/tiled.cu, which changes the order of elements through shared memory."""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import partial

from primdesc.base.integers import round_up
from primdesc.cuda.map.direct import or_direct
from primdesc.cuda.map.geometry import geometry_of
from primdesc.cuda.map.loops import INPUT, OUTPUT, Loop, Nest, memory_order
from primdesc.cuda.map.operands import Access, Map, map_launch, map_of, reach_of
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints

_MAX_WIDTH = 8
_MAX_COLUMNS = 9  # of strides. Each takes registers in every thread, and room in the tile's tables
# Measured on an H200.
_THREADS = 128
_TILE_BYTES, _MIN_TILE_BYTES = 8192, 2048
_TILES_PER_SM = 4  # a small tensor gets smaller tiles, so that there are as many as this
_RESIDENT, _RESIDENT_WITH_EXPRESSION = 1024, 256  # threads on an SM, which bounds their registers

_BYTES_IN_FLIGHT = 64  # in a thread's registers

# A tile may hold this many positions of short loops whole, for the sake of wider vectors or of a remap.
_MAX_WHOLE = 256
_MAX_WHOLE_TILE = 4096  # and this many for both tensors together
_SLACK = 1.6  # how much larger than asked a tile may be


def plans(
    problem: CopyProblem, device: DeviceInfo, max_width: int = _MAX_WIDTH, is_light: bool = False
) -> Iterator[Plan]:
    """Yield a plan with the widest vectors that the layouts allow, and one with none, which needs no alignment.

    An expression that `is_light` needs no more registers than a plain copy, if it takes one element at a time.
    """
    require(problem.output.size, f"dims are {problem.output.dims}; there is nothing to tile")
    map = _with_best_leader(map_of(problem))
    layouts = map.column_count
    require(layouts <= _MAX_COLUMNS, f"the tensors have {layouts} layouts; a tile takes at most {_MAX_COLUMNS}")
    _check_remap(problem, map.nest)
    widths = tuple(min(VECTOR_BYTES // t.dtype.itemsize, _MAX_WIDTH, max_width) for t in map.tensors[:2])
    vectors = _plan(map, device, widths, is_light)
    elements = partial(_plan, map, device, (1, 1), is_light)
    if vectors.alignments:
        yield vectors.but(variant="vectors", fallback=or_direct(elements, problem, device))
    yield elements().but(variant="elements")


def _with_best_leader(map: Map) -> Map:
    """Return the map whose tiles are those of the largest source that lies in another order than the output."""
    if map.problem.spatial_remap is not None:
        return map
    columns = [map.columns[number] for number in map.source_numbers]
    best = max(columns, key=lambda column: (map.is_transposed(column), map.footprint(column)))
    return map if best == INPUT else map_of(map.problem, columns.index(best))


def _check_remap(problem: CopyProblem, nest: Nest) -> None:
    """Refuse a remap that is not one loop inside the tile."""
    positions = len(problem.spatial_remap or ())
    if positions < 2:
        return
    require(positions <= _MAX_WHOLE, f"spatial_remap has {positions} entries; a tile holds at most {_MAX_WHOLE}")
    require(
        [loop.size for loop in nest.loops if loop.is_remapped] == [positions]
        and problem.output.padded_dims[2:] == problem.output.dims[2:],
        "spatial_remap needs the spatial axes side by side, in order and with no padding, in both tensors",
    )
    require(
        all(math.prod(operand.dims[2:]) == 1 for operand in problem.prologue.operands),
        "src has scales or zero points that vary along the axes of spatial_remap; they must not",
    )


def _plan(map: Map, device: DeviceInfo, max_widths: Ints, is_light: bool) -> Plan:
    problem, nest, staged = map.problem, map.nest, map.columns.count(INPUT)
    source, target = map.tensors[:2]
    itemsizes = source.dtype.itemsize, target.dtype.itemsize
    share = math.prod(target.padded_dims) * max(itemsizes) // (device.sm_count * _TILES_PER_SM)
    # With an expression or padding, a larger tile spreads the cost of its tables.
    is_busy = problem.expression or target.padded_dims != target.dims
    tile_bytes = max(min(share, _TILE_BYTES * (2 if is_busy else 1) // staged), _MIN_TILE_BYTES)
    extents, widths = _choose_tile(nest.loops, itemsizes, max_widths, tile_bytes // max(itemsizes))
    params, tiles, needed = geometry_of(nest, extents, widths, itemsizes[INPUT], _THREADS, staged)
    most = device.shared_bytes
    require(needed <= most, f"a tile needs {needed} bytes of shared memory; the device has {most}")

    remap = problem.spatial_remap or ()
    needs_registers = problem.expression and not (is_light and widths[OUTPUT] == 1)
    config = {
        "threads": _THREADS,
        "blocks_per_sm": (_RESIDENT_WITH_EXPRESSION if needs_registers else _RESIDENT) // _THREADS,
        "in_width": widths[INPUT],
        "out_width": widths[OUTPUT],
        "remaps": bool(remap),
        "tiles": staged,
        "loads_in_flight": _loads_in_flight(map, widths[OUTPUT]),
    }
    params = {"remap": fields.pointer("remap" if remap else None, "u32"), **params}
    width = widths[OUTPUT]
    accesses = [Access("staged", widths[INPUT]), Access("vector", width)]
    for column in range(len(accesses), map.column_count):
        spans_loops = nest.loops[0].size % width
        accesses.append(Access("elements" if spans_loops else reach_of(nest.loops, 1, column, width), width))
    launch = map_launch(map, accesses, "map/tiled.cu", config, params, tiles, needed)
    shape = "x".join(str(extent) for extent in reversed(extents) if extent > 1) or "1"
    summary = f"tiles of {shape} through shared memory, read {widths[0]} and written {widths[1]} at a time."
    return Plan(summary, (launch,), constants={"remap": struct.pack(f"{len(remap)}I", *remap)} if remap else {})


def _loads_in_flight(map: Map, width: int) -> int:
    """Return the vectors that a thread loads at once of each source that has no tile, if one is too large for L1."""
    direct = [number for number in map.source_numbers if map.columns[number] != INPUT]
    if not any(map.is_full(map.columns[number]) for number in direct):
        return 1
    register_bytes = sum(max(width * map.tensors[number].dtype.itemsize, 4) for number in direct)
    return max(_BYTES_IN_FLIGHT // register_bytes, 1)


def _choose_tile(loops: Sequence[Loop], itemsizes: Ints, max_widths: Ints, elements: int) -> tuple[Ints, Ints]:
    """Return the extents of a tile of about `elements` with long runs in both tensors, and its widest vectors."""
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
    return tuple(extents), tuple(widths)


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
        if loop.strides[side] != pitch or pitch > _MAX_WHOLE or (limited and width % pitch):
            break
        unit = width // math.gcd(width, pitch)
        aligned = all(loops[slower].strides[side] % width == 0 for slower in order[rank + 1 :])
        if aligned and (loop.size % unit == 0 or loop.size > _MAX_WHOLE):  # no tile needs so long a loop exactly
            extents[d] = math.lcm(extents[d], unit)
            return extents if math.prod(extents) <= _MAX_WHOLE_TILE else []
        extents[d], pitch, limited = loop.size, pitch * loop.size, limited or any(loop.limit_steps)
    return []
