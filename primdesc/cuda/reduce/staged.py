"""The planner of kernels/reduce/staged.cu: a few lanes, a block, a cluster or the whole GPU on each row."""

from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.cuda.reduce.rows import Rows, ceil_log2
from primdesc.cuda.reduce.tilings import THREADS, Tiling, tilings
from primdesc.cuda.reduce.vectors import Vectors, widest
from primdesc.ir.expression import IDENTITY
from primdesc.ir.implementation import require

_MAX_BLOCKS = 2**31 - 1
_SUMMARIES = fields.pointer("summaries", "void", writable=True)


def plans(rows: Rows, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each tiling, best first, with the widest vectors that the layouts allow."""
    vectors = widest(rows)
    fallback = unaligned_plan(rows, device) if vectors.width > 1 else None
    for tiling in tilings(vectors, device):
        yield _plan(vectors, tiling, fallback)


def unaligned_plan(rows: Rows, device: DeviceInfo) -> Plan:
    """Return the best plan that moves single elements, and so asks nothing of the pointers."""
    singles = widest(rows)._replace(width=1)
    return _plan(singles, tilings(singles, device)[0], None)


def _plan(vectors: Vectors, tiling: Tiling, fallback: Plan | None) -> Plan:
    rows, blocks, summary = vectors.rows, tiling.blocks, _summary(vectors, tiling)
    require(blocks <= _MAX_BLOCKS, f"it needs {blocks} blocks, and a grid has at most {_MAX_BLOCKS}; split the batch")
    if not tiling.reads_twice:
        return Plan(summary, (_launch(vectors, tiling),), tiling.name, fallback=fallback)
    count = tiling.groups * tiling.across * vectors.width // vectors.along  # with the rows that overhang a strip
    launches = (
        _launch(vectors._replace(rows=replace(rows, expression=IDENTITY)), tiling, writes=False),
        _merge(rows, count, tiling.parts),
        _launch(vectors, tiling, summarises=False),
    )
    temporaries = {"summaries": tiling.parts * count * rows.reduction.summary_bytes}
    return Plan(summary, launches, tiling.name, temporaries, fallback=fallback)


def _summary(vectors: Vectors, tiling: Tiling) -> str:
    rows = f"each strip of {tiling.across * vectors.width} rows" if vectors.columns else "each row"
    threads = f"{tiling.across * tiling.depth} threads"
    if tiling.parts > 1:
        threads = f"{'' if tiling.reads_twice else 'a cluster of '}{tiling.parts} blocks of {threads}"
    reads = "twice, as it does not fit in shared memory" if tiling.reads_twice else "once"
    return f"{threads} on {rows}, with {tiling.slots} loads of {vectors.width} elements each. A row is read {reads}."


def _launch(vectors: Vectors, tiling: Tiling, summarises: bool = True, writes: bool = True) -> KernelLaunch:
    rows, dims = vectors.rows, vectors.rows.output.dims
    assert vectors.boundary <= tiling.depth * vectors.along, "only a thread's first vector may precede its row"
    config = {
        "threads": THREADS,
        "rank": len(dims),
        "columns": vectors.columns,
        "width": vectors.width,
        "padded": bool(rows.output.blocks),
        "cluster": 1 if tiling.reads_twice else tiling.parts,
        "summarises": summarises,
        "writes": writes,
    }
    params = {
        "summaries": _SUMMARIES if tiling.reads_twice else _SUMMARIES._replace(argument=None),
        "groups": fields.s64(tiling.groups),
        "length": fields.s64(rows.length),
        "padded_length": fields.s64(rows.output.padded_dims[0]),
        "columns": fields.s64(dims[1]),
        "parts": fields.divisor(tiling.parts, 32),
        "log_across": fields.s32(ceil_log2(tiling.across)),
        "log_depth": fields.s32(ceil_log2(tiling.depth)),
        "overhang_mask": fields.s32(vectors.boundary - 1),
        "slots": fields.s32(tiling.slots),
        "y_offset": fields.s32(THREADS * tiling.slots * vectors.width * rows.inputs[0].dtype.itemsize),
        "table_offset": fields.s32(tiling.tile_bytes),
    }
    row_sizes = (tiling.strips, *dims[2:]) if vectors.columns else dims[1:]
    return rows.launch("reduce/staged.cu", config, params, tiling.blocks, vectors.width, tiling.shared_bytes, row_sizes)


def _merge(rows: Rows, count: int, parts: int) -> KernelLaunch:
    """Return the launch that merges `count` rows' parts, in groups that are as deep as the parts are many."""
    depth = min(THREADS, 1 << ceil_log2(ceil_div(parts, 4)))
    params = {
        "summaries": _SUMMARIES,
        "rows": fields.s64(count),
        "parts": fields.s32(parts),
        "log_across": fields.s32(ceil_log2(min(WARP, THREADS // depth))),
        "log_depth": fields.s32(ceil_log2(depth)),
    }
    config, blocks = rows.config | {"threads": THREADS}, ceil_div(count * depth, THREADS)
    return KernelLaunch("reduce/merge.cu", config, params, blocks, (rows.reduction.header,))
