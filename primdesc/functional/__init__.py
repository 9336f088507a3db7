"""One call for each operation, on NumPy, CuPy, PyTorch and JAX arrays, with PyTorch's arguments and weight orders.

A function runs on the input's device and on its library's current stream, and the result has the input's library and
memory format. The first call with new shapes, strides or options plans and compiles; later ones find that in a cache.
"""

from primdesc.calls.cache import clear_cache
from primdesc.ops.attention.function import scaled_dot_product_attention
from primdesc.ops.concat.function import cat
from primdesc.ops.convolution.function import conv, conv_transpose
from primdesc.ops.elementwise.binary_functions import add, div, maximum, minimum, mul, pow, sub, where
from primdesc.ops.elementwise.unary_functions import (
    abs,
    clamp,
    elu,
    exp,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log,
    logsigmoid,
    mish,
    relu,
    relu6,
    rsqrt,
    sigmoid,
    silu,
    softplus,
    sqrt,
    square,
    tanh,
)
from primdesc.ops.indexing.function import embedding, pad
from primdesc.ops.inner_product.function import linear
from primdesc.ops.lrn.function import local_response_norm
from primdesc.ops.matmul.function import matmul
from primdesc.ops.normalization.function import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from primdesc.ops.pooling.function import avg_pool, max_pool
from primdesc.ops.prelu.function import prelu
from primdesc.ops.reduction.function import amax, amin, argmax, mean, sum
from primdesc.ops.reorder.function import reorder
from primdesc.ops.resampling.function import adaptive_avg_pool, interpolate
from primdesc.ops.shuffle.function import channel_shuffle
from primdesc.ops.softmax.function import log_softmax, softmax

__all__ = [
    "abs",
    "adaptive_avg_pool",
    "add",
    "amax",
    "amin",
    "argmax",
    "avg_pool",
    "batch_norm",
    "cat",
    "channel_shuffle",
    "clamp",
    "clear_cache",
    "conv",
    "conv_transpose",
    "div",
    "elu",
    "embedding",
    "exp",
    "gelu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "instance_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log",
    "log_softmax",
    "logsigmoid",
    "matmul",
    "max_pool",
    "maximum",
    "mean",
    "minimum",
    "mish",
    "mul",
    "pad",
    "pow",
    "prelu",
    "relu",
    "relu6",
    "reorder",
    "rms_norm",
    "rsqrt",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "sub",
    "sum",
    "tanh",
    "where",
]
