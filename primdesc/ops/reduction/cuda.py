"""A reduction on the GPU: its totals in the reduce pipeline, and a direct kernel that takes every problem."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.modes import Mode, coalesce, dense_strides
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.reduce import totals
from primdesc.ir.expression import IDENTITY
from primdesc.ir.formula import X
from primdesc.ir.implementation import Implementation, Unsupported, require
from primdesc.ir.problem import math_type
from primdesc.ir.tensor import Tensor, memory_order
from primdesc.ops.reduction.problem import ReductionProblem

_THREADS = 256
_BLOCKS_PER_SM = 8  # with fewer, long rows are split
_LEAST_PER_LANE = 8  # the elements that are worth another thread
_LEAST_PER_PART = 32  # the elements for each thread that are worth a second pass
_PARTIAL_BYTES = 16


def plan_reduction(problem: ReductionProblem, device: DeviceInfo) -> Plan:
    """Return the best plan for any reduction."""
    with contextlib.suppress(Unsupported):
        return next(totals_plans(problem, device))
    return next(_direct_plans(problem, device))


def totals_plans(problem: ReductionProblem, device: DeviceInfo, mapped: totals.Mapped | None = None) -> Iterator[Plan]:
    """Yield the plans of the reduce pipeline, which may write a function of each element too."""
    source, output, dtype = problem.input, problem.output, _partial_type(problem)
    if problem.gives_index:
        strides = [source.strides[axis] for axis in problem.axes if source.dims[axis] > 1]
        is_blocked = any(block.axis in problem.axes for block in source.blocks)
        is_in_order = not is_blocked and all(strides) and strides == sorted(set(strides), reverse=True)
        require(is_in_order, f"the axes {problem.axes} of src are blocked or out of order in memory; positions count")
        summary, result = totals.extremum(problem.combine, dtype), totals.Result(output, ((IDENTITY, problem.math),), 1)
    else:
        average = IDENTITY if problem.divisor == 1 else (X / problem.divisor).expression
        epilogue = problem.epilogue, problem.accumulator if problem.is_norm else dtype
        summary = totals.combined(problem.combine, dtype)
        result = totals.Result(output, ((average, dtype), epilogue, (problem.expression, problem.math)))
    return totals.plans(totals.Totals(source, output, summary, [result], [problem.prologue], mapped), device)


def _partial_type(problem: ReductionProblem) -> DataType:
    """Return the type of partial results: f32 for sums of floats of up to 16 bits, unless powers may overflow it."""
    src = problem.input.dtype
    has_room = not problem.is_norm or (src != DataType.bf16 and problem.p <= 2 and not problem.terms) or problem.p == 1
    is_narrow_sum = problem.combine == "add" and not src.is_integral and src.itemsize <= 2 and has_room
    return math_type(problem.output, *problem.prologue.operands) if is_narrow_sum else problem.accumulator


def _row(problem: ReductionProblem) -> Tensor:
    """Return the input's first row, with as few axes as can be. They are in memory order unless positions count."""
    source = problem.input
    if problem.prologue.operands:  # which are indexed like the input
        dims = tuple(dim if axis in problem.axes else 1 for axis, dim in enumerate(source.dims))
        return replace(source, dims=dims, padded_dims=dims)
    axes = [axis for axis in memory_order(source) if axis in problem.axes]
    axes = sorted(axes) if problem.gives_index else axes
    row = replace(source, blocks=tuple(block for block in source.blocks if block.axis in axes)).pick(axes)
    if row.blocks or not row.size:
        return row
    modes = coalesce(Mode(dim, (stride,)) for dim, stride in zip(row.dims[::-1], row.strides[::-1], strict=True))
    modes = modes[::-1] or [Mode(1, (0,))]
    dims = tuple(mode.size for mode in modes)
    return Tensor(row.name, row.dtype, dims, dims, tuple(mode.strides[0] for mode in modes))


def _walk(tensor: Tensor, order: list[int], padding: bool) -> fields.Field:
    """Return a `Walk` over the tensor's positions, with its axes in `order`, slowest first."""
    return fields.walk(replace(tensor, strides=dense_strides(tensor.padded_dims, order), blocks=()), padding=padding)


def _across(problem: ReductionProblem) -> int:
    """Return how many neighbouring threads take different rows: as many as lie side by side in memory, up to a warp."""
    dims = problem.input.dims
    order = [axis for axis in memory_order(problem.input) if dims[axis] > 1]
    fastest_reduced = max((place for place, axis in enumerate(order) if axis in problem.axes), default=-1)
    return min(_power_of_two(math.prod(dims[axis] for axis in order[fastest_reduced + 1 :])), WARP)


def _lanes(length: int, across: int) -> int:
    """Return how many threads of a block share a row of this length."""
    return min(_power_of_two(length // _LEAST_PER_LANE), _THREADS // across)


def _power_of_two(number: int) -> int:
    """Return the greatest one that is not above `number`, and at least 1."""
    return 1 << max(number.bit_length() - 1, 0)


def _direct_plans(problem: ReductionProblem, device: DeviceInfo) -> Iterator[Plan]:
    output, row, accumulator = problem.output, _row(problem), problem.accumulator
    across = _across(problem)
    lanes = _lanes(problem.length, across)
    blocks = max(ceil_div(output.size * lanes, _THREADS), 1)
    parts = max(min(device.sm_count * _BLOCKS_PER_SM // blocks, problem.length // (lanes * _LEAST_PER_PART)), 1)

    config: dict[str, Constant] = {
        "threads": _THREADS,
        "Math": problem.math,
        "Value": accumulator,
        "combine": f"Combine::{problem.combine}",
        "gives_index": problem.gives_index,
        "row_rank": len(row.dims),
        "has_operands": bool(problem.prologue.operands),
    }
    # Neighbouring results have neighbouring rows. Padding on a reduced axis has no row, and comes last.
    order = sorted(memory_order(problem.input), key=lambda axis: axis not in problem.axes)
    params = {
        "results": _walk(output, order, padding=True),
        "positions": _walk(row, list(range(len(row.dims))), padding=False),
        "input": fields.tensor(problem.input),
        "row": fields.tensor(row),
        "output": fields.tensor(output),
        "partials": fields.pointer("partials" if parts > 1 else None, f"Partial<{accumulator}>", writable=True),
        "initial": fields.number(problem.initial, accumulator),
        "divisor": fields.number(problem.divisor, accumulator),
    }
    expressions = (
        lower(problem.prologue, accumulator, "evaluate_prologue"),
        lower(problem.epilogue, accumulator, "evaluate_epilogue"),
        lower(problem.expression, problem.math),
    )

    def launch(across: int, lanes: int, parts: int, parts_to_merge: int) -> tuple[KernelLaunch, ...]:
        work = ceil_div(output.padded_size * lanes, _THREADS) * parts
        sizes = {
            "work": fields.s64(work),
            "parts": fields.divisor(parts),
            "parts_to_merge": fields.s32(parts_to_merge),
            "across": fields.s32(across),
            "lanes": fields.s32(lanes),
        }
        headers = ("reduce/partial.cuh",)
        return grid_stride.launch(
            "reduce/direct.cu", device, work * _THREADS, config, params | sizes, headers, expressions
        )

    if parts == 1:
        yield Plan(f"each result takes {lanes} of a block's threads.", launch(across, lanes, 1, 0))
    else:
        yield Plan(
            f"each row is split into {parts} parts, which a second pass combines.",
            launch(across, lanes, parts, 0) + launch(1, _lanes(parts, 1), 1, parts),
            temporaries={"partials": output.padded_size * parts * _PARTIAL_BYTES},
        )


IMPLEMENTATIONS = listed(Implementation("cuda:totals", totals_plans), last=_direct_plans)
