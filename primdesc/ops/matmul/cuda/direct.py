"""The implementation cuda:direct, which follows the definition and takes every matmul."""

from collections.abc import Iterator

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.expression import IDENTITY, step
from primdesc.ops.matmul.problem import MatmulProblem


def plans(problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the one plan, of kernels/matmul/direct.cu."""
    yield Plan("one thread for each output element, on CUDA cores.", lambda: _launches(problem, device))


def _launches(problem: MatmulProblem, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    output, math = problem.output, problem.math
    config: dict[str, Constant] = {"Math": math, "Accumulator": problem.accumulator, "rank": len(output.dims)}
    params = {
        "walk": fields.walk(output),
        "terms": fields.s64(problem.src.dims[-1]),
        "src": fields.tensor(problem.src.broadcast()),
        "weights": fields.tensor(problem.weights.broadcast()),
        "output": fields.tensor(output),
    }
    zero_points = {"centre_src": problem.src_zero_point, "centre_weights": problem.weights_zero_point}
    prologues = (lower(step("sub", point) if point else IDENTITY, math, name) for name, point in zero_points.items())
    expressions = (*prologues, lower(problem.expression, math))
    return grid_stride.launch("matmul/direct.cu", device, output.padded_size, config, params, (), expressions)
