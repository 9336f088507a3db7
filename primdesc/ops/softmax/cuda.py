"""Softmax on the GPU: its formulas in the reduce pipeline, and a direct kernel that takes every problem."""

from collections.abc import Callable, Iterator
from functools import partial

from primdesc.base.dtypes import DataType
from primdesc.cuda.map import listed_with_unblocking
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.cuda.reduce import short, staged
from primdesc.cuda.reduce.rows import Reduction, Rows
from primdesc.ops.softmax.problem import SoftmaxProblem

_HOLD_INFINITY = (DataType.f64, DataType.f32, DataType.f16, DataType.bf16, DataType.f8_e5m2)


def _reduce_plans(
    planner: Callable[[Rows, DeviceInfo], Iterator[Plan]], problem: SoftmaxProblem, device: DeviceInfo
) -> Iterator[Plan]:
    backward = problem.forward_dst is not None
    reduction = Reduction(
        header="softmax/reduction.cuh",
        ctype=f"Softmax<{problem.math}, {backward:d}, {problem.log:d}>",
        math=problem.math,
        summary_bytes=2 * problem.math.itemsize,
        input_holds_neutral=backward or problem.input.dtype in _HOLD_INFINITY,  # which is 0 backward, and else -inf
    )
    inputs = (problem.input, problem.forward_dst) if problem.forward_dst else (problem.input,)
    return planner(Rows(problem.axis, reduction, inputs, problem.output, problem.expression), device)


def _direct_plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    output, axis = problem.output, problem.axis
    config: dict[str, Constant] = {
        "Math": problem.math,
        "rank": len(output.dims),
        "axis": axis,
        "backward": problem.forward_dst is not None,
        "log": problem.log,
    }
    params = {
        "rows": fields.walk(output, without=axis),
        "length": fields.s64(output.dims[axis]),
        "padded_length": fields.s64(output.padded_dims[axis]),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(output),
        "forward_dst": fields.tensor(problem.forward_dst or problem.input),
    }
    threads = output.padded_size // max(output.padded_dims[axis], 1) * WARP
    expressions = (lower(problem.expression, problem.math),)
    yield Plan("one warp for each row.", launch("softmax/direct.cu", device, threads, config, params, (), expressions))


_PLANNERS = {"cuda:lanes": short.lanes_plans, "cuda:slabs": short.slabs_plans, "cuda:teams": staged.plans}
IMPLEMENTATIONS = listed_with_unblocking(
    {name: partial(_reduce_plans, planner) for name, planner in _PLANNERS.items()}, _direct_plans
)
