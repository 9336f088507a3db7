"""Matmul on the GPU: as a batch on the shared GEMM, as a convolution, or with a kernel of its own for few rows."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from functools import partial

from primdesc.cuda.cost.model import Costs
from primdesc.cuda.gemm.wgmma.pipeline import SLICE
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Bound, Implementation, Plan, Planner, Unsupported, require
from primdesc.ops.convolution import cuda as convolution
from primdesc.ops.matmul.cuda import batched, direct, skinny
from primdesc.ops.matmul.cuda.axes import as_convolution
from primdesc.ops.matmul.problem import MatmulProblem

_OF_CONVOLUTIONS = dict(convolution.IMPLEMENTATIONS)
# With few rows or columns, the tiled GEMMs take at least this many microseconds and this many times their bytes' time.
_FEW_ROWS, _LEAST_START, _LEAST_TRAFFIC = 16, 0.7, 1.12
_MANY_ROWS = 1024  # beside which the rows that a last tile lacks do not count


def _as_convolution(name: str, problem: MatmulProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    return _OF_CONVOLUTIONS[name](as_convolution(problem), device)


def _either_way(name: str, as_batch: Planner, problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans as a batch and as a convolution, or the first refusal if there are none."""
    src, weights, output = problem.src, problem.weights, problem.output
    matrices, columns = math.prod(weights.dims[:-2]), output.dims[-1]
    rows = output.size // columns // matrices
    if min(rows, columns) <= _FEW_ROWS:  # this spares the planning where cuda:skinny comes close to the floor
        costs, nbytes = Costs.on(device.profile), sum(each.size * each.dtype.itemsize for each in (src, weights))
        yield Bound(costs.launch + _LEAST_START + costs.memory(nbytes * _LEAST_TRAFFIC))

    refusals: list[Unsupported] = []

    def answers(route: Planner) -> Iterator[Plan | Bound]:
        try:
            yield from route(problem, device)
        except Unsupported as refusal:
            refusals.append(refusal)

    routes = [answers(as_batch), answers(partial(_as_convolution, name))]
    if not batched.needs_no_copy(problem):
        yield from heapq.merge(*routes, key=lambda answer: answer.microseconds or 0)
    else:
        # The two then differ only in how they load src. A batch can transpose it, and skips the rows that a tile lacks.
        is_plain = matrices == 1 and src.strides[-1] == 1 and (rows % SLICE == 0 or rows > _MANY_ROWS)
        yield from itertools.chain(*reversed(routes) if is_plain else routes)
    if len(refusals) == len(routes):
        raise refusals[0]


def _unless_empty(planner: Planner, problem: MatmulProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    src, output = problem.src, problem.output
    require(output.size and src.size, f"src has dims {src.dims} and dst {output.dims}; one is empty")
    return planner(problem, device)


_FAMILIES: dict[str, Planner] = {
    "cuda:skinny": skinny.plans,
    "cuda:pointwise": partial(_as_convolution, "cuda:pointwise"),
    "cuda:wgmma": partial(_either_way, "cuda:wgmma", batched.wgmma_plans),
    "cuda:mma": partial(_either_way, "cuda:mma", batched.mma_plans),
    "cuda:fma": partial(_either_way, "cuda:fma", batched.fma_plans),
}
IMPLEMENTATIONS = listed(
    *(Implementation(name, partial(_unless_empty, planner)) for name, planner in _FAMILIES.items()), last=direct.plans
)
