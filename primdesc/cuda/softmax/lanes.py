"""The planner for softmax/lanes.cu: short rows of whole vectors, in the registers of some lanes of a warp."""

from collections.abc import Iterator

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch, Plan
from primdesc.cuda.softmax import teams
from primdesc.cuda.softmax.tilings import WARP
from primdesc.cuda.softmax.vectors import Vectors, full_width, has_neutral, overhang, widest
from primdesc.cuda.softmax.view import arithmetic, by_rows, digits_field, inputs, log2_above, row_count, tensor_fields
from primdesc.cuda.steps import chain
from primdesc.problems import SoftmaxProblem

_THREADS = 128
_MAX_SLOTS = 4


def plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """SWEEP"""
    view = by_rows(problem)
    width, length = full_width(view), view.output.dims[0]
    vectors = Vectors(columns=False, width=width)
    is_whole = all((tensor.padded_dims[0] if tensor.blocks else length) % width == 0 for tensor in [*inputs(view), view.output])
    require(
        widest(view) == vectors and overhang(view, vectors) == 0 and is_whole,
        f"rows of {length} elements must be runs of whole, aligned vectors of {width}",
    )
    require(has_neutral(view), f"{view.input.name} is {view.input.dtype}, which has no -inf")
    count, most = view.output.padded_dims[0] // width, WARP * _MAX_SLOTS
    require(count <= most, f"rows have {length} elements, and it takes at most {most * width}")
    fallback = teams.unaligned_plan(view, device)
    for slots, rows in ((2, 1), (4, 1), (2, 2), (1, 1), (1, 2), (1, 4)):
        lanes = 1 << log2_above(-(-count // slots))
        if lanes <= WARP:
            yield Plan("", (_launch(view, lanes, slots, rows),), f"{lanes}x{slots}x{rows}", fallback=fallback)


def _launch(view: SoftmaxProblem, lanes: int, slots: int, rows: int) -> KernelLaunch:
    width, steps = full_width(view), chain(view.steps, view.math)
    config = arithmetic(view) | {
        "threads": _THREADS,
        "width": width,
        "slots": slots,
        "rows": rows,
        "padded": view.output.padded_dims[0] != view.output.dims[0],
    }
    params = tensor_fields(view, width) | {
        "digits": digits_field(view.output.dims[1:]),
        "rows": fields.s64(row_count(view)),
        "length": fields.s32(view.output.dims[0]),
        "padded_length": fields.s32(view.output.padded_dims[0]),
        "log_lanes": fields.s32(log2_above(lanes)),
    }
    blocks = -(-row_count(view) * lanes // (_THREADS * rows))
    headers = ("softmax/digits.cuh",)
    return KernelLaunch("softmax/lanes.cu", config, params | steps.params, blocks, headers, (steps.function,))
