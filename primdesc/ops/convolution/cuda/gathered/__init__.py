"""The implementations cuda:mma and cuda:fma: convolution in any direction and plain layout, as a gathered GEMM."""

from primdesc.ops.convolution.cuda.gathered.plans import fma_plans, mma_plans, unaligned_plan

__all__ = ["fma_plans", "mma_plans", "unaligned_plan"]
