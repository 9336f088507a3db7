"""The planner for softmax/lanes.cu: short rows of whole vectors, in the registers of some lanes of a warp."""

from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import require
from primdesc.ops.softmax.cuda import teams
from primdesc.ops.softmax.cuda.tilings import WARP
from primdesc.ops.softmax.cuda.vectors import Vectors, full_width, has_neutral, overhang, widest
from primdesc.ops.softmax.cuda.view import (
    arithmetic,
    by_rows,
    data_tensors,
    digits_field,
    log2_above,
    row_count,
    tensor_fields,
)
from primdesc.ops.softmax.problem import SoftmaxProblem

_THREADS = 128
# Measured on an H200. A short row has a lane for each vector, and a thread takes two rows; a longer one shares.
_SHORT_VECTORS, _SHORT_ROWS = 16, 2
_LONG_SLOTS = 4


def plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """The one plan, whose kernel depends on the length only through whether it is short."""
    view = by_rows(problem)
    width, length = full_width(view), view.output.dims[0]
    vectors = Vectors(columns=False, width=width)
    is_whole = all((t.padded_dims[0] if t.blocks else length) % width == 0 for t in data_tensors(view))
    require(
        widest(view) == vectors and overhang(view, vectors) == 0 and is_whole,
        f"rows of {length} elements must be runs of whole, aligned vectors of {width}",
    )
    count = view.output.padded_dims[0] // width
    most = _SHORT_VECTORS if view.input.blocks else WARP * _LONG_SLOTS  # many lanes would scatter over the blocks
    require(count <= most, f"rows have {count * width} elements, and it takes at most {most * width}")
    slots, rows = (1, _SHORT_ROWS) if count <= _SHORT_VECTORS else (_LONG_SLOTS, 1)
    lanes = 1 << log2_above(ceil_div(count, slots))
    summary = f"{lanes} lanes on each row, which is read once, in vectors of {width}, and stays in registers."
    yield Plan(summary, (_launch(view, lanes, slots, rows),), fallback=teams.unaligned_plan(view, device))


def _launch(view: SoftmaxProblem, lanes: int, slots: int, rows: int) -> KernelLaunch:
    width, lowered = full_width(view), lower(view.expression, view.math)
    config = arithmetic(view) | {
        "threads": _THREADS,
        "width": width,
        "slots": slots,
        "rows": rows,
        "masks": view.output.padded_dims[0] != view.output.dims[0] or not has_neutral(view),
    }
    params = tensor_fields(view, width) | {
        "digits": digits_field(view.output.dims[1:]),
        "rows": fields.s64(row_count(view)),
        "length": fields.s32(view.output.dims[0]),
        "padded_length": fields.s32(view.output.padded_dims[0]),
        "log_lanes": fields.s32(log2_above(lanes)),
    }
    blocks = ceil_div(row_count(view) * lanes, _THREADS * rows)
    headers = ("softmax/digits.cuh",)
    return KernelLaunch("softmax/lanes.cu", config, params | lowered.params, blocks, headers, (lowered.function,))
