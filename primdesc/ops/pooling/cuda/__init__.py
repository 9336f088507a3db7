"""Pooling on the GPU."""

from primdesc.cuda.map.unblocking import unblocked
from primdesc.cuda.plan.listing import listed
from primdesc.ir.implementation import Implementation
from primdesc.ops.pooling.cuda import direct, tiles, vectors, whole

IMPLEMENTATIONS = listed(
    *unblocked(
        Implementation("cuda:whole_image", whole.plans),
        Implementation("cuda:tiles", tiles.plans),
        Implementation("cuda:vectors", vectors.plans),
        last=direct.plans,
    ),
    last=direct.plans,
)
