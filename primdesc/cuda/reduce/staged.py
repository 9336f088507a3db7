"""The planner of kernels/reduce/staged.cu: a few lanes, a block, a cluster or the whole GPU on each row."""

from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.cuda.reduce.rows import Rows, Vectors, ceil_log2, widest
from primdesc.ir.implementation import require

_THREADS = 256
_CLUSTERS = (2, 4, 8)
_LINE_BYTES = 128

# Measured on an H200.
_MIN_GROUP = 4  # fewer threads on neighbouring vectors use a fraction of each memory request
_THREAD_BYTES = 160  # enough to outweigh a thread's set-up and its part in the merge
_TWO_INPUT_THREAD_BYTES = 96  # along a row, where the merge is one sum
_SPLIT_TILE_BYTES = 64 * 1024
_MAX_SPLIT_SLOTS = 16

_MAX_BLOCKS = 2**31 - 1


class _Tiling:
    """Groups of `across` by `depth` threads. Rows are cut into `parts`, which are a cluster unless `reads_twice`."""

    def __init__(self, vectors: Vectors, across: int, depth: int, parts: int = 1, reads_twice: bool = False) -> None:
        self.vectors, self.across, self.depth, self.parts, self.reads_twice = vectors, across, depth, parts, reads_twice
        self.name = f"{across}x{depth}" + (f"_{'split' if reads_twice else 'cluster'}{parts}" if parts > 1 else "")
        self.slots = ceil_div(vectors.in_row, depth * parts)  # the vectors that a thread holds
        self.strip_rows = across * vectors.width if vectors.columns else 1  # the rows that a group takes
        self.strips = ceil_div(vectors.neighbours, self.strip_rows)  # the groups that lie side by side
        self.groups = vectors.rows.count // vectors.neighbours * self.strips  # on each part
        self.blocks = ceil_div(self.groups * across * depth, _THREADS) * parts
        self.tile_bytes = _THREADS * self.slots * vectors.nbytes
        # After the slots, shared memory has the table in which the warps of a group merge their summaries.
        summaries = _THREADS // WARP * self.strip_rows if across * depth > WARP else 0
        self.shared_bytes = self.tile_bytes + summaries * vectors.rows.reduction.summary_bytes


def _tilings(vectors: Vectors, device: DeviceInfo) -> list[_Tiling]:
    """Return the legal tilings, best first. The number of rows decides only a group's depth, which compiles nothing."""
    side_by_side = min(WARP, 1 << ceil_log2(ceil_div(vectors.neighbours, vectors.width)))
    across = min(side_by_side, 1 << ceil_log2(_LINE_BYTES * len(vectors.rows.inputs) // vectors.nbytes))
    clusters = [_Tiling(vectors, across, _THREADS // across, size) for size in _CLUSTERS if device.allows_cluster(size)]
    once = [t for t in (_in_a_block(vectors, across, device), *clusters) if t.shared_bytes <= device.shared_bytes]
    # With two blocks on an SM, one loads while the other computes. Failing that, a smaller tile waits less.
    half = device.shared_bytes_each(2)
    once.sort(key=lambda tiling: max(tiling.shared_bytes, half))

    depth, tile_bytes = _THREADS // side_by_side, min(_SPLIT_TILE_BYTES, half)
    slots = min(_MAX_SPLIT_SLOTS, tile_bytes // (_THREADS * vectors.nbytes))
    split = _Tiling(vectors, side_by_side, depth, ceil_div(vectors.in_row, depth * slots), reads_twice=True)
    return [*once, split] if split.parts > 1 else once


def _in_a_block(vectors: Vectors, across: int, device: DeviceInfo) -> _Tiling:
    """Return the shallowest group that is deep enough, or a deeper one while that would leave SMs idle."""
    tiling, blocks = _Tiling(vectors, across, 1), vectors.rows.inputs[0].blocks
    thread_bytes = _TWO_INPUT_THREAD_BYTES if len(vectors.rows.inputs) == 2 and across == 1 else _THREAD_BYTES
    half = device.shared_bytes_each(2)
    while tiling.depth < _THREADS // across and tiling.slots > 1:
        if blocks and not vectors.columns:  # shallow groups on neighbouring rows read neighbouring blocks
            is_enough = tiling.depth * vectors.along >= blocks[0].size and tiling.shared_bytes <= half
        else:
            is_enough = across * tiling.depth >= _MIN_GROUP and tiling.slots * vectors.nbytes <= thread_bytes
        if is_enough and tiling.blocks >= 2 * device.sm_count:
            break
        tiling = _Tiling(vectors, across, 2 * tiling.depth)
    return tiling


def plans(rows: Rows, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each tiling, best first, with the widest vectors that the layouts allow."""
    vectors = widest(rows)
    fallback = unaligned_plan(rows, device) if vectors.width > 1 else None
    return (_plan(tiling, fallback) for tiling in _tilings(vectors, device))


def unaligned_plan(rows: Rows, device: DeviceInfo) -> Plan:
    """Return the best plan that moves single elements, and so asks nothing of the pointers."""
    return _plan(_tilings(Vectors(rows, widest(rows).columns, 1), device)[0], None)


def _plan(tiling: _Tiling, fallback: Plan | None) -> Plan:
    rows, blocks, summary = tiling.vectors.rows, tiling.blocks, _summary(tiling)
    require(blocks <= _MAX_BLOCKS, f"it needs {blocks} blocks, and a grid has at most {_MAX_BLOCKS}; split the batch")
    if not tiling.reads_twice:
        return Plan(summary, (_launch(tiling),), tiling.name, fallback=fallback)
    count = tiling.groups * tiling.strip_rows  # with the rows that overhang a strip
    launches = _launch(tiling, writes=False), _merge(rows, count, tiling.parts), _launch(tiling, summarises=False)
    temporaries = {"summaries": tiling.parts * count * rows.reduction.summary_bytes}
    return Plan(summary, launches, tiling.name, temporaries, fallback=fallback)


def _summary(tiling: _Tiling) -> str:
    rows = f"each strip of {tiling.strip_rows} rows" if tiling.vectors.columns else "each row"
    threads, width = f"{tiling.across * tiling.depth} threads", tiling.vectors.width
    if tiling.parts > 1:
        threads = f"{'' if tiling.reads_twice else 'a cluster of '}{tiling.parts} blocks of {threads}"
    reads = "twice, as it does not fit in shared memory" if tiling.reads_twice else "once"
    return f"{threads} on {rows}, with {tiling.slots} loads of {width} elements each. A row is read {reads}."


def _launch(tiling: _Tiling, summarises: bool = True, writes: bool = True) -> KernelLaunch:
    vectors, rows, dims = tiling.vectors, tiling.vectors.rows, tiling.vectors.rows.output.dims
    assert vectors.boundary <= tiling.depth * vectors.along, "only a thread's first vector may precede its row"
    config = {
        "threads": _THREADS,
        "rank": len(dims),
        "columns": vectors.columns,
        "width": vectors.width,
        "padded": bool(rows.output.blocks),
        "cluster": 1 if tiling.reads_twice else tiling.parts,
        "summarises": summarises,
        "writes": writes,
    }
    params = {
        "summaries": fields.pointer("summaries" if tiling.reads_twice else None, "void", writable=True),
        "groups": fields.s64(tiling.groups),
        "length": fields.s64(rows.length),
        "padded_length": fields.s64(rows.output.padded_dims[0]),
        "columns": fields.s64(dims[1]),
        "parts": fields.divisor(tiling.parts, 32),
        "log_across": fields.s32(ceil_log2(tiling.across)),
        "log_depth": fields.s32(ceil_log2(tiling.depth)),
        "overhang_mask": fields.s32(vectors.boundary - 1),
        "slots": fields.s32(tiling.slots),
        "y_offset": fields.s32(_THREADS * tiling.slots * vectors.width * rows.inputs[0].dtype.itemsize),
        "table_offset": fields.s32(tiling.tile_bytes),
    }
    row_sizes = (tiling.strips, *dims[2:]) if vectors.columns else dims[1:]
    return rows.launch(
        "reduce/staged.cu", config, params, tiling.blocks, vectors.width, tiling.shared_bytes, row_sizes, writes
    )


def _merge(rows: Rows, count: int, parts: int) -> KernelLaunch:
    """Return the launch that merges `count` rows' parts, in groups that are as deep as the parts are many."""
    depth = min(_THREADS, 1 << ceil_log2(ceil_div(parts, 4)))
    params = {
        "summaries": fields.pointer("summaries", "void", writable=True),
        "rows": fields.s64(count),
        "parts": fields.s32(parts),
        "log_across": fields.s32(ceil_log2(min(WARP, _THREADS // depth))),
        "log_depth": fields.s32(ceil_log2(depth)),
    }
    blocks = ceil_div(count * depth, _THREADS)
    return rows.launch("reduce/merge.cu", {"threads": _THREADS}, params, blocks, width=1, writes=False)
