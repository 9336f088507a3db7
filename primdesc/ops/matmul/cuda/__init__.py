"""Matmul on the GPU. With one matrix of weights it is a convolution, and else a batch on the shared GEMM."""

from collections.abc import Iterable
from functools import partial

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Bound, Implementation, Plan, Unsupported, require
from primdesc.ops.convolution import cuda as convolution
from primdesc.ops.matmul.cuda import batched, direct
from primdesc.ops.matmul.cuda.axes import as_convolution
from primdesc.ops.matmul.problem import MatmulProblem

_OF_CONVOLUTIONS = dict(convolution.IMPLEMENTATIONS)
_OF_BATCHES = {"cuda:wgmma": batched.wgmma_plans, "cuda:mma": batched.mma_plans, "cuda:fma": batched.fma_plans}


def _plans(name: str, problem: MatmulProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    output = problem.output
    require(output.size and problem.src.size, f"src has dims {problem.src.dims} and dst {output.dims}; one is empty")
    require(output.padded_dims == output.dims, "dst has partly filled blocks; use a layout without")
    try:
        conv = as_convolution(problem)
    except Unsupported:
        if name not in _OF_BATCHES:
            raise
        return _OF_BATCHES[name](problem, device)
    return _OF_CONVOLUTIONS[name](conv, device)


IMPLEMENTATIONS = listed(
    *(Implementation(name, partial(_plans, name)) for name in ("cuda:pointwise", *_OF_BATCHES)), last=direct.plans
)
