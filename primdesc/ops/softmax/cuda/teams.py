"""The planner for softmax/teams.cu: a team of threads, a block, a cluster or the whole GPU on each row."""

from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.expression import IDENTITY
from primdesc.ir.implementation import require
from primdesc.ops.softmax.cuda.tilings import THREADS, WARP, Tiling, Work, tilings
from primdesc.ops.softmax.cuda.vectors import Vectors, boundary, widest
from primdesc.ops.softmax.cuda.view import arithmetic, by_rows, digits_field, log2_above, tensor_fields
from primdesc.ops.softmax.problem import SoftmaxProblem

_MAX_BLOCKS = 2**31 - 1
_SUMMARIES = "summaries"


def plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """The widest vectors that the layouts allow, and single elements if a pointer turns out to be misaligned."""
    view = by_rows(problem)
    vectors = widest(view)
    fallback = unaligned_plan(view, device) if vectors.width > 1 else None
    for tiling in tilings(Work.of(view, vectors), device):
        yield replace(_plan(view, vectors, tiling), fallback=fallback)


def unaligned_plan(view: SoftmaxProblem, device: DeviceInfo) -> Plan:
    """The best plan for a problem from `by_rows` that asks nothing of its pointers."""
    singles = widest(view)._replace(width=1)
    return _plan(view, singles, tilings(Work.of(view, singles), device)[0])


def _plan(view: SoftmaxProblem, vectors: Vectors, tiling: Tiling) -> Plan:
    work = Work.of(view, vectors)
    blocks = tiling.blocks(work)
    require(blocks <= _MAX_BLOCKS, f"it needs {blocks} blocks, and a grid has at most {_MAX_BLOCKS}; split the batch")
    summary = _summary(vectors, tiling, tiling.slots(work))
    if not tiling.reads_twice:
        return Plan(summary, (_launch(view, vectors, tiling),), tiling.name)
    vector_columns = work.outer * tiling.strips(work) * tiling.across
    launches = (
        _launch(replace(view, expression=IDENTITY), vectors, tiling, writes=False),
        _merge(view, vector_columns * vectors.width // vectors.along, tiling.parts),
        _launch(view, vectors, tiling, summarises=False),
    )
    return Plan(summary, launches, tiling.name, {_SUMMARIES: tiling.parts * vector_columns * work.summary_bytes})


def _summary(vectors: Vectors, tiling: Tiling, slots: int) -> str:
    rows = f"each strip of {tiling.across * vectors.width} rows" if vectors.columns else "each row"
    team = f"{tiling.across * tiling.depth} threads"
    if tiling.parts > 1:
        team = f"{'' if tiling.reads_twice else 'a cluster of '}{tiling.parts} blocks of {team}"
    reads = "twice, as it does not fit in shared memory" if tiling.reads_twice else "once"
    return f"{team} on {rows}, with {slots} loads of {vectors.width} elements each. A row is read {reads}."


def _summaries_field(used: bool = True) -> Field:
    return fields.pointer(_SUMMARIES, "void", writable=True)._replace(argument=_SUMMARIES if used else None)


def _launch(
    view: SoftmaxProblem, vectors: Vectors, tiling: Tiling, summarises: bool = True, writes: bool = True
) -> KernelLaunch:
    work, dims = Work.of(view, vectors), view.output.dims
    assert boundary(view, vectors) <= tiling.depth * vectors.along, "only a thread's first vector may precede its row"
    cluster = 1 if tiling.reads_twice else tiling.parts
    config = arithmetic(view) | {
        "threads": THREADS,
        "rank": len(dims),
        "columns": vectors.columns,
        "width": vectors.width,
        "padded": bool(view.output.blocks),
        "cluster": cluster,
        "summarises": summarises,
        "writes": writes,
    }
    lowered, slots = lower(view.expression, view.math), tiling.slots(work)
    params = tensor_fields(view, vectors.width) | {
        "digits": digits_field((tiling.strips(work), *dims[2:]) if vectors.columns else dims[1:]),
        "summaries": _summaries_field(tiling.reads_twice),
        "teams": fields.s64(work.outer * tiling.strips(work)),
        "length": fields.s64(dims[0]),
        "padded_length": fields.s64(view.output.padded_dims[0]),
        "columns": fields.s64(dims[1]),
        "parts": fields.divisor(tiling.parts, 32),
        "log_across": fields.s32(log2_above(tiling.across)),
        "log_depth": fields.s32(log2_above(tiling.depth)),
        "overhang_mask": fields.s32(boundary(view, vectors) - 1),
        "slots": fields.s32(slots),
        "forward_dst_offset": fields.s32(THREADS * slots * vectors.width * view.input.dtype.itemsize),
        "table_offset": fields.s32(tiling.tile_bytes(work)),
    }
    return KernelLaunch(
        "softmax/teams.cu",
        config,
        params | lowered.params,
        tiling.blocks(work),
        headers=("softmax/digits.cuh",),
        functions=(lowered.function,),
        shared_bytes=tiling.shared_bytes(work),
    )


def _merge(view: SoftmaxProblem, rows: int, parts: int) -> KernelLaunch:
    """Teams as deep as the parts are many, then as wide as a block allows."""
    depth = min(THREADS, 1 << log2_above(ceil_div(parts, 4)))
    across = min(WARP, THREADS // depth)
    params = {
        "summaries": _summaries_field(),
        "rows": fields.s64(rows),
        "parts": fields.s32(parts),
        "log_across": fields.s32(log2_above(across)),
        "log_depth": fields.s32(log2_above(depth)),
    }
    config = arithmetic(view) | {"threads": THREADS}
    return KernelLaunch("softmax/merge.cu", config, params, ceil_div(rows * depth, THREADS))
