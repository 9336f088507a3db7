"""Matmul on the GPU: as a batch on the shared GEMM, as a convolution, or with a kernel of its own for few rows."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from functools import partial

from primdesc.cuda.gemm.wgmma.pipeline import SLICE
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.tensor_map import ALIGNMENT
from primdesc.ir.implementation import Bound, Implementation, Plan, Planner, Unsupported, require
from primdesc.ops.convolution import cuda as convolution
from primdesc.ops.matmul.cuda import batched, direct, skinny
from primdesc.ops.matmul.cuda.axes import as_convolution, as_product
from primdesc.ops.matmul.problem import MatmulProblem

_OF_CONVOLUTIONS = dict(convolution.IMPLEMENTATIONS)
_MANY_ROWS = 1024  # beside which the rows that a last tile lacks do not count


def _as_convolution(name: str, problem: MatmulProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    return _OF_CONVOLUTIONS[name](as_convolution(problem), device)


def _either_way(name: str, as_batch: Planner, problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Return the plans as a batch and as a convolution, fastest first, or the refusal of both."""
    routes = [as_batch, partial(_as_convolution, name)]
    accepted, refusals = [], []
    for route in routes[1:] if _is_plain_layer(problem) else routes:
        try:
            answers = iter(route(problem, device))
            accepted.append(itertools.chain([next(answers)], answers))
        except Unsupported as refusal:
            refusals.append(refusal)
    if not accepted:
        raise refusals[0]
    return heapq.merge(*accepted, key=lambda answer: answer.microseconds or 0)


def _is_plain_layer(problem: MatmulProblem) -> bool:
    """Return whether a convolution reads src by TMA, in tiles that are full, so that a batch could gain nothing."""
    try:
        as_convolution(problem)
        a, _, target = as_product(problem)
        is_full = target.width % SLICE == 0 or target.width > _MANY_ROWS
        is_aligned = target.channels * problem.output.dtype.itemsize % ALIGNMENT == 0
        return is_full and is_aligned and target.lines == 1 and batched.has_k_innermost(a.in_place())
    except Unsupported:
        return False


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
