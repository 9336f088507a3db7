"""The implementation cuda:narrow_groups: mma.sync with the weights in registers. See kernels/conv/narrow_groups/."""

from primdesc.cuda.conv.narrow_groups.plans import plans

__all__ = ["plans"]
