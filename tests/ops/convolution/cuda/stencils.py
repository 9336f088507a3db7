"""Problems for the stencil kernels."""

import primdesc as dnn
from tests import draw, oracle
from tests.cases import Case

STENCIL = "cuda:stencil"
BORDERS = ("reflect", "replicate", "circular", "symmetric")
FORWARD, DATA, WEIGHTS = DIRECTIONS = ("Forward", "BackwardData", "BackwardWeights")

_NAMES = {
    FORWARD: ("src", "weights", "dst", "bias"),
    DATA: ("diff_src", "weights", "diff_dst", None),
    WEIGHTS: ("src", "diff_weights", "diff_dst", "diff_bias"),
}


def grouped(direction, src, kernel, group=(1, 1), types="f16", tags="axb", family="Convolution", **keywords):
    """Groups of `group` (src, dst) channels. `types` and `tags` are one for all, or those of src, weights and dst.

    `bias` is its type, and `post_ops` a function of the output's descriptor. For a deconvolution, `src` has the
    spatial sizes of its dst.
    """
    kernel = (kernel,) * (len(src) - 2) if isinstance(kernel, int) else kernel
    geometry = {key: keywords[key] for key in ("strides", "padding", "dilation") if key in keywords}
    sizes = [src[2:], oracle.Window.over(src[2:], kernel, **geometry).output]
    groups = src[1] // group[0]
    outputs = groups * group[1]
    sizes = sizes if family == "Convolution" else sizes[::-1]
    dims = (*src[:2], *sizes[0]), (outputs, group[0], *kernel), (src[0], outputs, *sizes[1])
    types, tags = ((each,) * 3 if isinstance(each, str) else each for each in (types, tags))
    descs = [dnn.MemoryDesc(*parts) for parts in zip(dims, types, tags, strict=True)]
    if "post_ops" in keywords:
        keywords["post_ops"] = keywords["post_ops"](descs[0 if direction == DATA else 2])
    if bias := keywords.pop("bias", None):
        descs.append(dnn.MemoryDesc((outputs,), bias))
    return Case(family + direction, **dict(zip(_NAMES[direction], descs, strict=False)), groups=groups, **keywords)


def random_case(seed):
    """Any rank, geometry, grouping and layout, with sizes at which there are several tiles and wide copies."""
    rng = draw.generator("stencil", seed)
    direction, ndims = DIRECTIONS[seed % 3], int(rng.integers(1, 4))
    longest = (40, 9, 4)[ndims - 1] if rng.random() < 0.4 else 3
    kernel = draw.integers(rng, 1, longest, ndims)
    strides = tuple(draw.one_of(rng, (1, 1, 1, 2, 2, 3)) for _ in kernel)
    dilation = tuple(draw.one_of(rng, (1, 1, 1, 2, 5)) for _ in kernel)
    extents = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    padding = [
        (int(rng.integers(0, extent + 1)), int(rng.integers(1 - stride, extent + 1)))
        for extent, stride in zip(extents, strides, strict=True)
    ]
    border = draw.one_of(rng, BORDERS) if rng.random() < 0.35 else "zeros"
    least = [
        max(extent - sum(pair), 1, 2 * max(pair) + 3 if border != "zeros" and rng.random() < 0.9 else 0)
        for extent, pair in zip(extents, padding, strict=True)
    ]
    sizes = [size + int(rng.integers(0, (300, 30, 9)[ndims - 1])) for size in least]
    sizes[-1] += -sizes[-1] % draw.one_of(rng, (1, 2, 8, 16))
    group = draw.one_of(rng, ((1, 1), (1, 1), (1, 1), (1, 1), (1, 2), (1, 3), (1, 12), (2, 2), (4, 8), (3, 1)))
    groups = draw.one_of(rng, (1, 3, 6, 8, 16, 20, 48) if group == (1, 1) else (1, 2, 8))
    layouts = ("axb", "axb", "abx", "abx", *(("aBx8b",) if groups % 8 == 0 else ()))
    tags = [draw.one_of(rng, layouts), draw.one_of(rng, ("abx", "xba"))]
    tags.append(tags[0] if rng.random() < 0.8 else draw.one_of(rng, layouts))
    family = draw.one_of(rng, ("Convolution", "Convolution", "Deconvolution"))
    types = [draw.one_of(rng, ("f16", "bf16", "f32"))] * 3
    if direction == FORWARD and rng.random() < 0.3:
        types = [draw.one_of(rng, ("u8", "u16", "s16")), "f32", "f32"]
    keywords = {"strides": strides, "dilation": dilation, "padding": padding, "padding_mode": border}
    keywords["mode"] = draw.one_of(rng, ("cross_correlation", "convolution"))
    if direction != DATA and rng.random() < 0.5:
        keywords["bias"] = "f32"
    if direction != WEIGHTS and rng.random() < 0.5:
        keywords["post_ops"] = lambda output: draw.exact_post_ops(rng, output.dims)
    src = (int(rng.integers(1, 5)), groups * group[0], *sizes)
    return grouped(direction, src, kernel, group, types, tags, family, **keywords)
