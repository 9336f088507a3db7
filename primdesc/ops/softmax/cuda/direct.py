"""The implementation cuda:direct, which follows the definition and takes every softmax."""

from collections.abc import Iterator

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ops.softmax.problem import SoftmaxProblem


def plans(problem: SoftmaxProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One warp for each row."""
    output, axis = problem.output, problem.axis
    config: dict[str, Constant] = {"Math": problem.math, "rank": len(output.dims), "axis": axis, "log": problem.log}
    params = {
        "rows": fields.walk(output, without=axis),
        "length": fields.s64(output.dims[axis]),
        "padded_length": fields.s64(output.padded_dims[axis]),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(output),
    }
    if problem.forward_dst:
        params["forward_dst"] = fields.tensor(problem.forward_dst)
    path = "softmax/direct_backward.cu" if problem.forward_dst else "softmax/direct_forward.cu"
    rows = output.padded_size // max(output.padded_dims[axis], 1)
    launches = launch(path, device, rows * WARP, config, params, expressions=(lower(problem.expression, problem.math),))
    yield Plan("one warp for each row.", launches)
