"""`cuda:stencil`: convolution where a group has one or a few channels, from a halo in shared memory."""

from primdesc.ops.convolution.cuda.stencil.plans import plans

__all__ = ["plans"]
