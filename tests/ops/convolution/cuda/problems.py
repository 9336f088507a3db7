"""Convolutions for the fast kernels, shared by the tests that plan, compile and run them."""

import primdesc as dnn
from tests import oracle
from tests.cases import Case

NAMES = {
    "Forward": ("src", "weights", "dst"),
    "BackwardData": ("diff_src", "weights", "diff_dst"),
    "BackwardWeights": ("src", "diff_weights", "diff_dst"),
}


def layer(direction, src, channels, kernel, groups=1, dtype="f16", tags=("axb",) * 3, family="Convolution", **keywords):
    """`src` and `channels` are those of a convolution, which a deconvolution takes the other way.

    `tags` are those of src, weights and dst.
    """
    kernel = (kernel,) * (len(src) - 2) if isinstance(kernel, int) else kernel
    geometry = {key: keywords[key] for key in ("strides", "padding", "dilation") if key in keywords}
    dst = (src[0], channels, *oracle.Window.over(src[2:], kernel, **geometry).output)
    src, dst = (src, dst) if family == "Convolution" else (dst, src)
    dims = src, (dst[1], src[1] // groups, *kernel), dst
    descs = (dnn.MemoryDesc(each, dtype, tag) for each, tag in zip(dims, tags, strict=True))
    return Case(family + direction, **dict(zip(NAMES[direction], descs, strict=True)), groups=groups, **keywords)


def conv(src, channels, kernel, dtype="f16", tag="axb", weights_tag="any", dst=None, bias=None, **keywords):
    """A forward case. `dst` is its (type, tag), `bias` its type, and `post_ops` a function of dst's descriptor."""
    kernel = (kernel,) * (len(src) - 2) if isinstance(kernel, int) else kernel
    geometry = {key: keywords[key] for key in ("strides", "padding", "dilation") if key in keywords}
    dims = (src[0], channels, *oracle.Window.over(src[2:], kernel, **geometry).output)
    dst = dnn.MemoryDesc(dims, *(dst or (dtype, "axb")))
    if "post_ops" in keywords:
        keywords["post_ops"] = keywords["post_ops"](dst)
    if bias:
        keywords["bias"] = dnn.MemoryDesc((channels,), bias)
    weights = dnn.MemoryDesc((channels, src[1], *kernel), dtype, weights_tag)
    return Case("ConvolutionForward", src=dnn.MemoryDesc(src, dtype, tag), weights=weights, dst=dst, **keywords)


def backward_data(forward, result=None, **keywords):
    """The backward-data case of a forward one. `result` is the (type, tag) of diff_src."""
    given = dict(forward.keywords)
    src, diff_dst = given.pop("src"), given.pop("dst")
    diff_src = dnn.MemoryDesc(src.dims, *result) if result else src
    return Case("ConvolutionBackwardData", diff_src=diff_src, diff_dst=diff_dst, **given, **keywords)


def backward_weights(forward, result=None, **keywords):
    """The backward-weights case of a forward one. `result` is the (type, tag) of diff_weights."""
    given = dict(forward.keywords)
    weights, diff_dst, diff_bias = given.pop("weights"), given.pop("dst"), given.pop("bias", None)
    diff_weights = dnn.MemoryDesc(weights.dims, *result) if result else weights
    tensors = {"diff_weights": diff_weights, "diff_dst": diff_dst, "diff_bias": diff_bias}
    return Case("ConvolutionBackwardWeights", **tensors, **given, **keywords)


def operand(dst, axes, dtype="f32", tag="axb"):
    """A post-op operand that varies along `axes` of dst."""
    return dnn.MemoryDesc([dim if axis in axes else 1 for axis, dim in enumerate(dst.dims)], dtype, tag)


def residual_relu(dst):
    return [dnn.Sum(), dnn.Eltwise("relu")]


def long_chain(dst):
    return [dnn.Eltwise("linear", -1.0, float(i)) for i in range(30)] + [dnn.Sum(0.5), dnn.Prelu(2)]


# Keywords of `conv` that reach each kind of operand in both epilogues.
EPILOGUES = {
    "none": {},
    "residual": {"bias": "f32", "post_ops": residual_relu},
    "bf16": {"dtype": "bf16", "bias": "bf16", "post_ops": lambda dst: [dnn.Binary("add", dst), dnn.Prelu(2)]},
    "other_half_type": {"dst": ("bf16", "axb"), "post_ops": lambda dst: [dnn.Sum(2.0), dnn.Sum(-0.5)]},
    "per_image": {"bias": "f16", "post_ops": lambda dst: [dnn.Binary("add", operand(dst, (0, 1), "f16"))]},
    "per_pixel": {"post_ops": lambda dst: [dnn.Binary("mul", operand(dst, (0, 2, 3), "s8")), dnn.Prelu(0)]},
    "two_residuals": {"post_ops": lambda dst: [dnn.Binary("sub", dst), dnn.Binary("max", dst)]},
    "operand_channels_first": {"post_ops": lambda dst: [dnn.Binary("add", operand(dst, range(5), "f32", "abx"))]},
    "swish": {"bias": "f32", "post_ops": lambda dst: [dnn.Eltwise("swish")]},
    "gelu": {"post_ops": lambda dst: [dnn.Eltwise("gelu_erf")]},
    "long_chain": {"post_ops": long_chain},
    "f32_channels_first": {"dst": ("f32", "abx"), "bias": "f32", "post_ops": residual_relu},
    "blocked": {"dst": ("f16", "aBx8b")},
    "s8": {"dst": ("s8", "axb"), "scales": {"weights": 1, "dst": 0}, "zero_points": {"dst": 0}},
}
