"""How the threads of kernels/map/copy.cu cover the loops: the width of a vector, and the loop that a thread walks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.map.loops import INPUT, OUTPUT
from primdesc.cuda.map.operands import Access, Map, Reach, reach_of
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import Unsupported, require

# Measured on an H200, for a plain copy.
THREADS = 128
_PLAIN_BYTES_IN_FLIGHT = 32  # for each thread

_BYTES_IN_FLIGHT = 64  # with an expression, as a thread that computes is not waiting for memory
_MAX_LOADS_IN_FLIGHT = 16
_MAX_WIDTH_WITH_OPERANDS = 8  # a wider vector of f32 coefficients takes too many registers
_THREADS_PER_SM = 512  # a small tensor gets fewer steps, so that there are as many as this
_LINE_VECTORS, _SECTOR_VECTORS = 8, 2
_VECTOR_COST, _LOAD_COST, _OFFSET_COST = 100, 4, 5  # instructions, roughly
_MAX_OFFSET = 2**31 // (2 * _MAX_LOADS_IN_FLIGHT)  # from one chunk to the next, so that a thread's offsets fit in s32
_BY_ELEMENT = "ends", "elements"


class Walk(NamedTuple):
    """A cover of the loops, in the words of kernels/map/copy.cu."""

    loop: int
    width: int
    loads_in_flight: int
    steps: int
    chunk_steps: int  # of the walk
    chunk_length: int  # elements
    spans: int
    accesses: tuple[Access, ...]  # for each column


def full_width(map: Map) -> int:
    """Return the width that makes 16 bytes of the widest type among the tensors that are not broadcast."""
    sizes = [t.dtype.itemsize for t, column in zip(map.tensors, map.columns, strict=True) if map.is_full(column)]
    width = VECTOR_BYTES // max(sizes, default=VECTOR_BYTES)
    return width if all(map.is_full(column) for column in map.columns[2:]) else min(width, _MAX_WIDTH_WITH_OPERANDS)


def choose_walk(map: Map, device: DeviceInfo, width: int, is_light: bool = False, has_lookup: bool = False) -> Walk:
    """Return the cheapest walk among those with the widest vectors, up to `width`, that all full tensors hold."""
    loops = map.nest.loops
    longest = max(abs(stride) for loop in loops for stride in loop.strides)
    require(longest < 2**31, f"a stride is {longest}; a copy takes strides below 2^31")
    is_busy = has_lookup or (map.problem.expression and not is_light)
    while width:
        loads = _loads_in_flight(map, width, _BYTES_IN_FLIGHT if is_busy else _PLAIN_BYTES_IN_FLIGHT)
        candidates = (_walk(map, device, d, accesses, loads) for d, accesses in _walkable(map, width, has_lookup))
        if walks := [walk for walk in candidates if _offsets_fit(map, walk)]:
            return walks[0] if len(walks) == 1 else min(walks, key=lambda walk: _cost(map, walk))
        width //= 2
    raise Unsupported(f"the fastest axis has strides {loops[0].strides}; a copy needs smaller ones")


def _walkable(map: Map, width: int, has_lookup: bool) -> Iterator[tuple[int, tuple[Access, ...]]]:
    """Yield each loop whose slabs hold the full tensors in vectors, and how a walk along it reaches each column."""
    loops, columns = map.nest.loops, range(map.column_count)
    needed: dict[int, Reach] = {column: "vector" for column in columns if column == OUTPUT or map.is_full(column)}
    if has_lookup and width > 1:  # a vector lies in one row of the input, which one index picks
        needed |= {INPUT: "vector", map.columns[-1]: "uniform"}
    for d, loop in enumerate(loops):
        reaches = [reach_of(loops, d + 1, column, width) for column in columns]
        if all(reaches[column] == reach for column, reach in needed.items()):
            held = [not loop.strides[column] and not has_lookup for column in columns]
            yield d, tuple(Access(reaches[column], width, held[column]) for column in columns)


def _walk(map: Map, device: DeviceInfo, d: int, accesses: tuple[Access, ...], loads_in_flight: int) -> Walk:
    loops, width = map.nest.loops, accesses[OUTPUT].width
    vectors = math.prod(loop.size for loop in loops) // width
    steps = min(max(vectors // (device.sm_count * _THREADS_PER_SM), 1), loads_in_flight)
    size, pitch = loops[d].size, math.prod(loop.size for loop in loops[:d])

    def whole(vectors: int) -> int:
        """Return the fewest steps of the walk that make a multiple of this many vectors."""
        return vectors * width // math.gcd(vectors * width, pitch)

    chunk_steps = round_up(ceil_div(THREADS * width, pitch), whole(_LINE_VECTORS))
    spans = ceil_div(size, chunk_steps * steps)
    if spans < _LINE_VECTORS:  # share a short slab out evenly, so that its last span is not mostly empty
        chunk_steps = round_up(ceil_div(size, spans * steps), whole(_SECTOR_VECTORS))
        spans = ceil_div(size, chunk_steps * steps)
    return Walk(d, width, loads_in_flight, steps, chunk_steps, chunk_steps * pitch, spans, accesses)


def _loads_in_flight(map: Map, width: int, nbytes: int) -> int:
    """Return the vectors for each thread that keep this many bytes in flight, as a power of two."""
    streamed = [number for number in map.source_numbers if map.is_full(map.columns[number])]
    itemsize = max(sum(map.tensors[number].dtype.itemsize for number in streamed), map.problem.output.dtype.itemsize)
    wanted = nbytes // (width * itemsize)
    return min(1 << max(wanted - 1, 0).bit_length(), _MAX_LOADS_IN_FLIGHT)


def _offsets_fit(map: Map, walk: Walk) -> bool:
    """Return whether 32 bits hold the offsets within a span, and all those of tensors that are read by element."""
    loops = map.nest.loops
    longest = max(walk.chunk_length, walk.chunk_steps * max(abs(stride) for stride in loops[walk.loop].strides))
    return longest < _MAX_OFFSET and all(
        all(0 <= loop.size * loop.strides[column] < 2**32 // len(loops) for loop in loops)
        for column, access in enumerate(walk.accesses)
        if access.reach in _BY_ELEMENT
    )


def _cost(map: Map, walk: Walk) -> float:
    """Return a rough count of the instructions and cycles of L1 for a vector, with those of idle threads."""
    cost: float = _VECTOR_COST
    for number in map.source_numbers:
        reach, width, is_held = walk.accesses[map.columns[number]]
        lines = width * map.tensors[number].dtype.itemsize // 2
        loads = {"uniform": _LOAD_COST, "ends": 2 * _LOAD_COST + width, "elements": _LOAD_COST * width}
        cost += loads.get(reach, lines) / (walk.steps if is_held else 1)
    located = walk.width if any(access.reach in _BY_ELEMENT for access in walk.accesses) else 1
    cost += _OFFSET_COST * located * walk.loop / walk.steps
    cost *= 1 + _SECTOR_VECTORS * walk.width / walk.chunk_length  # short chunks scatter a warp's accesses
    return cost * walk.spans * walk.steps * walk.chunk_steps / map.nest.loops[walk.loop].size
