"""Depthwise convolutions with large kernels, as products with banded matrices: see kernels/conv/toeplitz/data.cu."""

from primdesc.cuda.conv.toeplitz.plans import plans

__all__ = ["plans"]
