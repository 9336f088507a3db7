"""Matmul on the GPU: as a batch on the shared GEMM, as a convolution, or with a kernel of its own for few rows."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from functools import partial

from primdesc.cuda.gemm.gathered.costs import MmaCosts, Shape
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
_MANY_ROWS = 1024  # beside which the rows that a last tile lacks do not count, nor do clusters
_MAX_POINTWISE_WEIGHTS = 128 * 128


def _as_convolution(name: str, problem: MatmulProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    return _OF_CONVOLUTIONS[name](as_convolution(problem), device)


def _pointwise(problem: MatmulProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    """Return convolution's plans. Most products are refused by their size alone, before they are restated."""
    count, limit = problem.weights.size, _MAX_POINTWISE_WEIGHTS
    require(count <= limit, f"there are {count} weights, and the limit is {limit}")
    return _as_convolution("cuda:pointwise", problem, device)


def _either_way(name: str, as_batch: Planner, problem: MatmulProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans as a batch and as a convolution, or the first refusal if there are none."""
    src, weights, output = problem.src, problem.weights, problem.output
    matrices, columns = math.prod(weights.dims[:-2]), output.dims[-1]
    rows = output.size // columns // matrices
    # These bounds spare the planning where cuda:skinny or cuda:wgmma comes close to the floor.
    costs, nbytes = MmaCosts.on(device.profile), sum(each.size * each.dtype.itemsize for each in (src, weights))
    bound = 0.0
    if min(rows, columns) <= _FEW_ROWS:
        bound = costs.launch + _LEAST_START + costs.memory(nbytes * _LEAST_TRAFFIC)
    if name != "cuda:wgmma":
        itemsize, written = min(src.dtype.itemsize, weights.dtype.itemsize), output.size * output.dtype.itemsize
        shape = Shape(matrices, rows, columns, src.dims[-1], itemsize, nbytes + written)
        bound = max(bound, costs.close_bound(shape, device.sm_count))
    yield Bound(max(bound, costs.launch + _LEAST_START))

    refusals: list[Unsupported] = []

    def answers(route: Planner) -> Iterator[Plan | Bound]:
        try:
            yield from route(problem, device)
        except Unsupported as refusal:
            refusals.append(refusal)

    routes = [answers(as_batch), answers(partial(_as_convolution, name))]
    reads_src, reads_weights = batched.tma_reads(problem)
    is_aligned = batched.has_aligned_rows(output)
    if reads_src and reads_weights and is_aligned:
        # A batch can also transpose src, skip the rows that a tile lacks, go in bands, and take any size of cluster.
        is_plain = matrices == 1 and src.strides[-1] == 1 and rows > _MANY_ROWS
        as_layer = is_plain and not batched.outgrows_l2(weights, device)
        yield from itertools.chain(*reversed(routes) if as_layer else routes)
    elif reads_src and not is_aligned and output.strides[-1] == 1 and name == "cuda:wgmma":
        yield from itertools.chain(*routes)  # a batch stores whole sectors
    else:
        yield from heapq.merge(*routes, key=lambda answer: answer.microseconds or 0)
    if len(refusals) == len(routes):
        raise refusals[0]


def _unless_empty(planner: Planner, problem: MatmulProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    src, output = problem.src, problem.output
    if 0 in src.dims + output.dims:
        raise Unsupported(f"src has dims {src.dims} and dst {output.dims}; one is empty")
    return planner(problem, device)


_FAMILIES: dict[str, Planner] = {
    "cuda:skinny": skinny.plans,
    "cuda:pointwise": _pointwise,
    "cuda:wgmma": partial(_either_way, "cuda:wgmma", batched.wgmma_plans),
    "cuda:mma": partial(_either_way, "cuda:mma", batched.mma_plans),
    "cuda:fma": partial(_either_way, "cuda:fma", batched.fma_plans),
}
IMPLEMENTATIONS = listed(
    *(Implementation(name, partial(_unless_empty, planner)) for name, planner in _FAMILIES.items()), last=direct.plans
)
