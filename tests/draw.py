"""Random layouts, geometries and post-op chains, each from a seeded generator."""

import numpy as np

import primdesc as dnn
from tests import oracle
from tests.cases import Case

LAYOUT_KINDS = ("plain", "blocked", "strided", "submemory", "leading")
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")


def one_of(rng, options):
    return options[rng.integers(len(options))]


def integers(rng, low, high, count):
    """Draw a tuple of `count` Python integers, `high` included."""
    return tuple(rng.integers(low, high + 1, count).tolist())


def tag(rng, ndims, blocks=0, leading=False):
    letters = "abcdefghijkl"[:ndims]
    inner = [(one_of(rng, (2, 3, 4, 8)), one_of(rng, letters[:3])) for _ in range(blocks)]
    first = [(one_of(rng, (2, 4)), one_of(rng, letters[:2]))] if leading else []
    blocked = {letter for _, letter in first + inner}
    outer = "".join(letter.upper() if letter in blocked else letter for letter in rng.permutation(list(letters)))
    return "".join(f"{size}{letter}" for size, letter in first) + outer + "".join(f"{n}{axis}" for n, axis in inner)


def layout(rng, dims, dtype, kinds=LAYOUT_KINDS):
    """Draw a memory descriptor of one of `kinds`, to which "any" and, for inputs, "broadcast" may be added."""
    kind, ndims = one_of(rng, kinds), len(dims)
    if kind == "any":
        return dnn.MemoryDesc(dims, dtype, "any")
    if kind in ("plain", "blocked", "leading"):
        blocks = {"plain": 0, "blocked": rng.integers(1, 4), "leading": rng.integers(1, 3)}[kind]
        return dnn.MemoryDesc(dims, dtype, tag(rng, ndims, blocks, leading=kind == "leading"))
    if kind == "submemory":
        offsets = list(integers(rng, 0, 2, ndims))
        parent_tag = tag(rng, ndims, blocks=rng.integers(2))
        for axis, size in oracle.Layout.from_tag(dims, parent_tag).inner_blocks:
            offsets[axis] *= size
        parent_dims = [  # a view of a blocked axis ends where its parent does
            dim + offset + (0 if letter.upper() in parent_tag else int(rng.integers(2)))
            for dim, offset, letter in zip(dims, offsets, "abcdefghijkl", strict=False)
        ]
        return dnn.MemoryDesc(parent_dims, dtype, parent_tag).submemory(dims, offsets)
    strides, step = [0] * ndims, one_of(rng, (1, 1, 2))
    for axis in rng.permutation(ndims):
        if kind == "strided" or rng.random() < 0.6:
            strides[axis] = step
            step = step * max(dims[axis], 1) + one_of(rng, (0, 0, 1, 3))
    return dnn.MemoryDesc(dims, dtype, strides=strides)


def input_layout(rng, dims, dtype):
    return layout(rng, dims, dtype, (*LAYOUT_KINDS, "broadcast"))


def window(rng, ndims):
    """Draw spatial sizes, a kernel and the keywords of a geometry that has at least one output."""
    kernel, strides, dilation = integers(rng, 1, 3, ndims), integers(rng, 1, 3, ndims), integers(rng, 1, 2, ndims)
    padding = [(int(rng.integers(0, 4)), int(rng.integers(1 - stride, 4))) for stride in strides]
    sizes = tuple(
        max((taps - 1) * step + 1 - sum(pair), 1) + int(rng.integers(0, 12 // ndims))
        for taps, step, pair in zip(kernel, dilation, padding, strict=True)
    )
    return sizes, kernel, {"strides": strides, "padding": padding, "dilation": dilation}


def convolution(rng, family, direction, types=("f32", "f32", "f32"), kinds=("plain",), **keywords):
    """Draw a convolution or deconvolution of any rank and grouping. `types` are those of src, weights and dst."""
    sizes, kernel, geometry = window(rng, int(rng.integers(1, 4)))
    spatial = [sizes, oracle.Window.over(sizes, kernel, **geometry).output]
    src_sizes, dst_sizes = spatial if family == "Convolution" else spatial[::-1]
    grouping = one_of(rng, ("none", "axis", "keyword"))
    batch, groups = int(rng.integers(1, 4)), 1 if grouping == "none" else int(rng.integers(1, 4))
    inputs, outputs = integers(rng, 1, 5, 2)
    dims = {
        "src": (batch, groups * inputs, *src_sizes),
        "weights": (groups, outputs, inputs, *kernel) if grouping == "axis" else (groups * outputs, inputs, *kernel),
        "dst": (batch, groups * outputs, *dst_sizes),
    }
    if direction != "BackwardData" and rng.random() < 0.5:
        dims["bias"] = (groups * outputs,)
    names = {
        "Forward": ("src", "weights", "dst", "bias"),
        "BackwardData": ("diff_src", "weights", "diff_dst", None),
        "BackwardWeights": ("src", "diff_weights", "diff_dst", "diff_bias"),
    }[direction]
    written = {"dst", "diff_src", "diff_weights", "diff_bias"}
    bias_type = types[1] if types[1] in ("f64", "f16", "bf16") and rng.random() < 0.5 else "f32"
    for name, tensor_dims, dtype in zip(names, dims.values(), (*types, bias_type), strict=False):
        allowed = [kind for kind in kinds if kind != "broadcast" or name not in written]
        keywords[name] = layout(rng, tensor_dims, dtype, allowed)
    if grouping == "keyword":
        keywords["groups"] = groups
    return Case(family + direction, mode=one_of(rng, ("cross_correlation", "convolution")), **geometry, **keywords)


def pooling(rng, algorithm, types=("f32", "f32")):
    """Draw a forward pooling, each of whose windows has a tap inside the tensor."""
    while True:
        sizes, kernel, geometry = window(rng, int(rng.integers(1, 4)))
        geometry["ceil_mode"] = bool(rng.random() < 0.4) and all(end >= 0 for _, end in geometry["padding"])
        drawn = oracle.Window.over(sizes, kernel, **geometry)
        axes = zip(sizes, kernel, drawn.dilation, drawn.padding, strict=True)
        is_legal = all(max(pair) <= (taps - 1) * step and step <= size for size, taps, step, pair in axes)
        if is_legal and oracle.pooling.divisors(drawn, "pooling_avg_exclude_padding").all():
            break
    lead = (int(rng.integers(1, 4)), int(rng.integers(1, 12)))
    src, dst = input_layout(rng, (*lead, *sizes), types[0]), layout(rng, (*lead, *drawn.output), types[1])
    return Case("PoolingForward", src=src, dst=dst, algorithm=algorithm, kernel=kernel, **geometry)


def binary(rng, dims, algorithms):
    operand_dims = [dim if rng.random() < 0.6 else 1 for dim in dims]
    dtype = one_of(rng, ("f32", "f16", "bf16", "s8", "u8", "s32"))
    return dnn.Binary(one_of(rng, algorithms), input_layout(rng, operand_dims, dtype))


def exact_post_ops(rng, dims):
    """Draw one to four post-ops of all kinds, which f32 computes exactly from small integers."""
    makers = (
        lambda: dnn.Sum(one_of(rng, (1.0, 0.5, -2.0))),
        lambda: dnn.Eltwise("relu", one_of(rng, (0.0, 0.25))),
        lambda: dnn.Eltwise("linear", one_of(rng, (0.5, -1.0)), 3.0),
        lambda: dnn.Eltwise("clip", -7.0, 9.5),
        lambda: binary(rng, dims, [name for name in oracle.BINARY if name != "div"]),
        lambda: binary(rng, dims, ("add", "sub", "mul")),
        lambda: dnn.Prelu(int(rng.integers(2 ** len(dims)))),
    )
    return [one_of(rng, makers)() for _ in range(rng.integers(1, 5))]


def continuous_post_ops(rng, dims):
    """Draw up to two post-ops that softmax and pooling take, and that do not magnify a rounding error."""
    makers = (
        lambda: dnn.Eltwise("linear", 2.0, -1.0),
        lambda: dnn.Eltwise("tanh"),
        lambda: binary(rng, dims, ("add", "mul", "max")),
    )
    return [one_of(rng, makers)() for _ in range(rng.integers(0, 3))]


def generator(*keys):
    """Return a generator seeded by all of a test's parameters, so that no two tests draw the same problems."""
    return np.random.default_rng(list(repr(keys).encode()))
