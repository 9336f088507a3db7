"""The planner of kernels/reduce/lanes.cu: short rows of whole vectors, in the registers of some lanes of a warp."""

from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.reduce.rows import Rows, ceil_log2
from primdesc.cuda.reduce.staged import unaligned_plan
from primdesc.cuda.reduce.vectors import full_width, widest
from primdesc.ir.implementation import require

_THREADS = 128
# Measured on an H200. A short row has a lane for each vector, and a thread takes two rows; a longer one shares.
_SHORT_VECTORS, _SHORT_ROWS = 16, 2
_LONG_SLOTS = 4


def plans(rows: Rows, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the one plan, whose kernel depends on the length only through whether it is short."""
    width, padded_length = full_width(rows), rows.output.padded_dims[0]
    is_whole = all((t.padded_dims[0] if t.blocks else rows.length) % width == 0 for t in rows.tensors)
    require(
        is_whole and widest(rows).start_rows,
        f"rows of {rows.length} elements must be runs of whole, aligned vectors of {width}",
    )
    vectors = padded_length // width
    most = _SHORT_VECTORS if rows.inputs[0].blocks else WARP * _LONG_SLOTS  # many lanes would scatter over the blocks
    require(vectors <= most, f"rows have {vectors * width} elements, and it takes at most {most * width}")
    slots, thread_rows = (1, _SHORT_ROWS) if vectors <= _SHORT_VECTORS else (_LONG_SLOTS, 1)
    log_lanes = ceil_log2(ceil_div(vectors, slots))
    masks = padded_length != rows.length or not rows.reduction.input_holds_neutral
    config = {"threads": _THREADS, "width": width, "slots": slots, "rows": thread_rows, "masks": masks}
    params = {
        "rows": fields.s64(rows.count),
        "length": fields.s32(rows.length),
        "padded_length": fields.s32(padded_length),
        "log_lanes": fields.s32(log_lanes),
    }
    blocks = ceil_div(rows.count << log_lanes, _THREADS * thread_rows)
    launch = rows.launch("reduce/lanes.cu", config, params, blocks, width)
    summary = f"{1 << log_lanes} lanes on each row, which is read once, in vectors of {width}, and stays in registers."
    yield Plan(summary, (launch,), fallback=unaligned_plan(rows, device))
