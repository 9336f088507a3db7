"""How the threads of kernels/map/copy.cu cover the loops: the width of a vector, and the loop that a thread walks."""

import math
from typing import NamedTuple

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.map.loops import INPUT, OUTPUT
from primdesc.cuda.map.operands import Access, Map, reach_of
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import Unsupported

# Measured on an H200, for a plain copy.
THREADS = 128
_PLAIN_BYTES_IN_FLIGHT = 32  # for each thread

_BYTES_IN_FLIGHT = 64  # with an expression, as a thread that computes is not waiting for memory
MAX_LOADS_IN_FLIGHT = 16
_MAX_WIDTH_WITH_OPERANDS = 8  # a wider vector of f32 coefficients takes too many registers
_THREADS_PER_SM = 512  # a small tensor gets fewer steps, so that there are as many as this
_LINE_VECTORS, _SECTOR_VECTORS = 8, 2
_VECTOR_COST, _LOAD_COST, _OFFSET_COST = 100, 4, 5  # instructions, roughly
_MAX_OFFSET = 2**31 // (2 * MAX_LOADS_IN_FLIGHT)  # from one chunk to the next, so that a thread's offsets fit in s32
_LOOKUP = "vector", "uniform"  # a vector lies in one row of the input, which one index picks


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


def choose_walk(map: Map, device: DeviceInfo, width: int, loads_in_flight: int = 0, has_lookup: bool = False) -> Walk:
    """Return the cheapest walk among those with the widest vectors, up to `width`, that all full tensors hold."""
    loops, columns = map.nest.loops, range(map.column_count)
    in_vectors = [column for column in columns if map.is_full(column) or column == OUTPUT]
    while width:
        walks = []
        for d in range(len(loops)):
            reaches = [reach_of(loops, d + 1, column, width) for column in columns]
            suits_lookup = not has_lookup or width == 1 or (reaches[INPUT], reaches[map.columns[-1]]) == _LOOKUP
            if suits_lookup and all(reaches[column] == "vector" for column in in_vectors):
                accesses = [Access(reaches[c], width, not loops[d].strides[c]) for c in columns]
                accesses[INPUT] = accesses[INPUT]._replace(is_held=accesses[INPUT].is_held and not has_lookup)
                loads = loads_in_flight or _loads_in_flight(map, width, has_lookup)
                walks.append(_walk(map, device, d, tuple(accesses), loads))
        if walks := [walk for walk in walks if _offsets_fit(map, walk)]:
            return walks[0] if len(walks) == 1 else min(walks, key=lambda walk: _cost(map, walk))
        width //= 2
    raise Unsupported(f"the fastest axis has strides {loops[0].strides}; a copy needs smaller ones")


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


def _loads_in_flight(map: Map, width: int, has_lookup: bool) -> int:
    """Return the vectors for each thread that keep enough bytes in flight, as a power of two."""
    streamed = [number for number in map.source_numbers if map.is_full(map.columns[number])]
    itemsize = max(sum(map.tensors[number].dtype.itemsize for number in streamed), map.problem.output.dtype.itemsize)
    wanted = (_BYTES_IN_FLIGHT if map.problem.expression or has_lookup else _PLAIN_BYTES_IN_FLIGHT) // (
        width * itemsize
    )
    return min(1 << max(wanted - 1, 0).bit_length(), MAX_LOADS_IN_FLIGHT)


def _offsets_fit(map: Map, walk: Walk) -> bool:
    """Return whether s32 holds the offsets within a span, and all those of tensors that are read by element."""
    loops = map.nest.loops
    longest = max(walk.chunk_length, walk.chunk_steps * max(abs(stride) for stride in loops[walk.loop].strides))
    return longest < _MAX_OFFSET and all(
        sum(loop.size * abs(loop.strides[column]) for loop in loops) < 2**30
        for column, access in enumerate(walk.accesses)
        if access.reach == "elements"
    )


def _cost(map: Map, walk: Walk) -> float:
    """Return a rough count of the instructions and cycles of L1 for a vector, with those of idle threads."""
    cost: float = _VECTOR_COST
    for number in map.source_numbers:
        reach, width, is_held = walk.accesses[map.columns[number]]
        vector_cost = width * map.tensors[number].dtype.itemsize // 2
        load_cost = {"vector": vector_cost, "uniform": _LOAD_COST, "elements": _LOAD_COST * width}[reach]
        cost += load_cost / (walk.steps if is_held else 1)
    if any(access.reach == "elements" for access in walk.accesses):
        cost += _OFFSET_COST * walk.width * (walk.loop + 1) / walk.steps
    cost *= 1 + _SECTOR_VECTORS * walk.width / walk.chunk_length  # short chunks scatter a warp's accesses
    return cost * walk.spans * walk.steps * walk.chunk_steps / map.nest.loops[walk.loop].size
