"""What every primitive should compute, in float64 and in logical order. Nothing here imports primdesc."""

from tests.oracle import convolution, deconvolution, pooling, softmax
from tests.oracle.attributes import BINARY, ELTWISE, dequantize, eltwise, expand, expand_prelu, quantize, reorder
from tests.oracle.layouts import Layout, letter_form
from tests.oracle.numbers import FLOATS, INTEGERS, NUMPY, convert, decode, encode, limits
from tests.oracle.windows import Window

__all__ = [
    "BINARY",
    "ELTWISE",
    "FLOATS",
    "INTEGERS",
    "NUMPY",
    "Layout",
    "Window",
    "convert",
    "convolution",
    "decode",
    "deconvolution",
    "dequantize",
    "eltwise",
    "encode",
    "expand",
    "expand_prelu",
    "letter_form",
    "limits",
    "pooling",
    "quantize",
    "reorder",
    "softmax",
]
