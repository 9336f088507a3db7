"""The implementation cuda:narrow_groups: mma.sync with the weights in registers. See kernels/conv/narrow_groups/."""

from primdesc.ops.convolution.cuda.narrow_groups.plans import plans

__all__ = ["plans"]
