"""Depthwise convolutions with large kernels, as products with banded matrices: see kernels/conv/toeplitz/data.cu."""

from primdesc.ops.convolution.cuda.toeplitz.plans import plans

__all__ = ["plans"]
