"""Post-ops, scales and zero points, and the reorder, which is nothing else."""

import math

import numpy as np

erfc = np.vectorize(math.erfc, otypes=[np.float64])


def logistic(x):
    return 1 / (1 + np.exp(-x))


ELTWISE = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: x / 2 * erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x, a, b: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: logistic(x),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "pow": lambda x, a, b: a * x**b,
    "relu": lambda x, a, b: np.where(x > 0, x, a * x) if a else np.maximum(x, 0),
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: x * logistic(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": lambda x, y: 1.0 * (x >= y),
    "gt": lambda x, y: 1.0 * (x > y),
    "le": lambda x, y: 1.0 * (x <= y),
    "lt": lambda x, y: 1.0 * (x < y),
    "eq": lambda x, y: 1.0 * (x == y),
    "ne": lambda x, y: 1.0 * (x != y),
}


@np.errstate(all="ignore")
def eltwise(x, algorithm, alpha=0.0, beta=0.0):
    return ELTWISE[algorithm.removeprefix("eltwise_")](x, alpha, beta)


def masked(dims, mask):
    return tuple(dim if mask >> axis & 1 else 1 for axis, dim in enumerate(dims))


def expand(flat, mask, dims):
    """Flat scales or zero points, shaped to broadcast against a tensor of `dims`."""
    return np.reshape(flat, masked(dims, mask))


def expand_prelu(flat, mask, dims):
    """The same for oneDNN's flat PReLU weights, which lie channels last."""
    batch, channels, *spatial = masked(dims, mask)
    return np.moveaxis(np.reshape(flat, (batch, *spatial, channels)), -1, 1)


def dequantize(q, scale=1.0, zero_point=0):
    return scale * (q - zero_point)


def quantize(x, scale=1.0, zero_point=0):
    return x / scale + zero_point


def reorder(src, spatial_remap=None):
    """The values that a reorder moves: spatial position `u` takes what lies at `spatial_remap[u]`."""
    if spatial_remap is None:
        return src
    flat = src.reshape(*src.shape[:2], len(spatial_remap))
    return flat[..., list(spatial_remap)].reshape(src.shape)
