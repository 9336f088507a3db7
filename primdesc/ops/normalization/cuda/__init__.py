"""Every normalization on the GPU."""

from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Implementation
from primdesc.ops.normalization.cuda import direct, resident, two_pass

IMPLEMENTATIONS = listed(
    Implementation("cuda:resident", resident.plans),
    Implementation("cuda:two_pass", two_pass.plans),
    last=direct.plans,
    with_stores=True,
)
