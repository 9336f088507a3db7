"""Softmax on the GPU."""

from primdesc.cuda.map.unblocking import unblocked
from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Implementation
from primdesc.ops.softmax.cuda import direct, lanes, slabs, teams

IMPLEMENTATIONS = listed(
    *unblocked(
        Implementation("cuda:lanes", lanes.plans),
        Implementation("cuda:slabs", slabs.plans),
        Implementation("cuda:teams", teams.plans),
        last=direct.plans,
    ),
    last=direct.plans,
)
