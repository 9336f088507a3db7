"""Convolutions in any direction and plain layout, as GEMMs with gathered loads: see kernels/conv/gathered/gemm.cuh."""

from primdesc.ops.convolution.cuda.gathered.plans import fma_plans, mma_plans, unaligned_plan

__all__ = ["fma_plans", "mma_plans", "unaligned_plan"]
