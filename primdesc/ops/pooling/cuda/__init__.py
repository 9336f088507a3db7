"""Pooling on the GPU."""

from primdesc.cuda.map import listed_with_unblocking
from primdesc.ops.pooling.cuda import direct, patches, tiles, whole

IMPLEMENTATIONS = listed_with_unblocking(
    {"cuda:whole_image": whole.plans, "cuda:tiles": tiles.plans, "cuda:vectors": patches.vectors_plans}, direct.plans
)
