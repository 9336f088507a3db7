"""Resampling on the GPU. The backward pass is the forward one with transposed tables, so it has the same kernels."""

from primdesc.cuda.map import listed_with_unblocking
from primdesc.ops.resampling.cuda import direct, passes, patches

IMPLEMENTATIONS = listed_with_unblocking({"cuda:patches": patches.plans, "cuda:tiles": passes.plans}, direct.plans)
