"""Convolution on the GPU: a folder or a file for each family of kernels, and what those share."""

from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Implementation
from primdesc.ops.convolution.cuda import direct, gathered, halo, narrow_groups, pointwise, stencil, toeplitz, wgmma
from primdesc.ops.convolution.cuda.staging import staged

IMPLEMENTATIONS = listed(
    *staged(
        Implementation("cuda:halo", halo.plans),
        Implementation("cuda:narrow_groups", narrow_groups.plans),
        Implementation("cuda:pointwise", pointwise.plans),
        Implementation("cuda:wgmma", wgmma.plans),
        Implementation("cuda:mma", gathered.mma_plans),
        Implementation("cuda:fma", gathered.fma_plans),
        Implementation("cuda:stencil", stencil.plans),
        Implementation("cuda:toeplitz", toeplitz.plans),
    ),
    last=direct.plans,
)
