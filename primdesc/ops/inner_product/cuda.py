"""Inner product on the GPU: by matmul's planners where it is a plain product, and else by convolution's."""

from collections.abc import Iterable
from functools import lru_cache, partial

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.implementation import Bound, Implementation, Plan, Planner, require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution import cuda as convolution
from primdesc.ops.convolution.products import PRODUCT_IMPLEMENTATIONS, merged
from primdesc.ops.inner_product.problem import InnerProductProblem
from primdesc.ops.matmul import cuda as matmul
from primdesc.ops.matmul.problem import MatmulProblem

_OF_CONVOLUTIONS = {name: plans for name, plans in convolution.IMPLEMENTATIONS if name in PRODUCT_IMPLEMENTATIONS}


@lru_cache(maxsize=8)  # every family asks
def _as_matmul(problem: InnerProductProblem) -> MatmulProblem | None:
    """Return a forward or backward-data pass of one tap as a matmul. Only a convolution also sums diff_bias."""
    output = problem.output
    if problem.direction == "backward_weights" or problem.window.taps > 1 or output.padded_dims != output.dims:
        return None

    def matrix(tensor: Tensor) -> Tensor:
        return merged(tensor, [(0, 4), (1,)])

    weights = merged(problem.weights, [(2,), (1,)] if problem.direction == "forward" else [(1,), (2,)])
    expression = problem.expression.with_tensors(matrix)
    return MatmulProblem(matrix(problem.input), weights, matrix(output), expression, fpmath=problem.fpmath)


def _plans(name: str, of_matmul: Planner, problem: InnerProductProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    if product := _as_matmul(problem):
        return of_matmul(product, device)
    require(name in _OF_CONVOLUTIONS, "it takes only the forward and backward-data passes of a plain matrix product")
    return _OF_CONVOLUTIONS[name](problem, device)


IMPLEMENTATIONS = (
    *(Implementation(name, partial(_plans, name, plans)) for name, plans in matmul.IMPLEMENTATIONS[:-1]),
    convolution.IMPLEMENTATIONS[-1],
)
