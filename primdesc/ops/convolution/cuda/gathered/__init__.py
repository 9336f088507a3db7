"""Convolutions in any direction and plain layout, as GEMMs with gathered loads: see kernels/gemm/gathered/mainloop.cuh."""

from primdesc.cuda.gemm.gathered.planner import fma_plans
from primdesc.cuda.gemm.gathered.planner import mma_plans
from primdesc.cuda.gemm.gathered.planner import unaligned_plan

__all__ = ["fma_plans", "mma_plans", "unaligned_plan"]
