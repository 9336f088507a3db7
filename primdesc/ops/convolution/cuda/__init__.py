"""Convolution on the GPU: a folder or a file for each family of kernels, and what those share."""

from functools import partial

from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Implementation
from primdesc.ops.convolution.cuda import direct, gathered, halo, narrow_groups, pointwise, stencil, toeplitz, wgmma
from primdesc.ops.convolution.cuda.staging import staged_plans

_FAMILIES = {
    "cuda:halo": halo.plans,
    "cuda:narrow_groups": narrow_groups.plans,
    "cuda:pointwise": pointwise.plans,
    "cuda:wgmma": wgmma.plans,
    "cuda:mma": gathered.mma_plans,
    "cuda:fma": gathered.fma_plans,
    "cuda:stencil": stencil.plans,
    "cuda:toeplitz": toeplitz.plans,
}
IMPLEMENTATIONS = listed(
    *(Implementation(name, partial(staged_plans, plans)) for name, plans in _FAMILIES.items()), last=direct.plans
)
