"""Attention on the GPU: two fused kernels, matmul and softmax for what they refuse, and a plain kernel."""

from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Implementation
from primdesc.ops.attention.cuda import composed, direct, mma, wgmma

IMPLEMENTATIONS = listed(
    Implementation("cuda:wgmma", wgmma.plans),
    Implementation("cuda:mma", mma.plans),
    Implementation("cuda:composed", composed.plans),
    last=direct.plans,
)
