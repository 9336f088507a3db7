"""Seeded random convolutions for the GEMM families: groups, layouts, borders and post-ops, in any direction."""

import primdesc as dnn
from tests import draw, oracle
from tests.cases import Case
from tests.cuda.plans import variants
from tests.ops.convolution.cuda.problems import NAMES, operand

DATA_TAGS = ("abx", "abx", "axb", "axb", "aBx8b", "aBx16b")
BORDERS = ("reflect", "replicate", "circular", "symmetric")

_POST_OPS = (
    lambda output: [],
    lambda output: [dnn.Sum(), dnn.Eltwise("relu")],
    lambda output: [dnn.Binary("add", output), dnn.Prelu(2)],
    lambda output: [dnn.Binary("mul", operand(output, (0, 1), "f16"))],
    lambda output: [dnn.Binary("sub", operand(output, range(5), "f16", "abx")), dnn.Sum(2.0)],
)


def random_layer(rng, dtype="f16", channels=(8, 12, 24, 40, 58, 64, 72, 96, 160), **keywords):
    """`channels` are those that a group may have."""
    direction, rank = draw.one_of(rng, tuple(NAMES)), draw.one_of(rng, (1, 2, 2, 2, 3))
    family = draw.one_of(rng, ("Convolution",) * 3 + ("Deconvolution",))
    sizes, kernel, geometry = draw.window(rng, rank)
    if rng.random() < 0.5:
        sizes, kernel = tuple(draw.one_of(rng, (4, 6, 7, 8)) for _ in sizes), (draw.one_of(rng, (1, 1, 3)),) * rank
        geometry = {"strides": draw.one_of(rng, (1, 1, 2)), "padding": kernel[0] // 2}
    outputs = oracle.Window.over(sizes, kernel, **geometry).output
    if family == "Deconvolution":
        sizes, outputs = outputs, sizes
    if rng.random() < 0.25:
        geometry["padding_mode"] = draw.one_of(rng, BORDERS)

    batch, groups = int(rng.integers(1, 6)), draw.one_of(rng, (1, 1, 2, 3))
    ic, oc, tag = draw.one_of(rng, channels), draw.one_of(rng, channels), draw.one_of(rng, DATA_TAGS)
    src = dnn.MemoryDesc((batch, groups * ic, *sizes), dtype, tag)
    dst = dnn.MemoryDesc(
        (batch, groups * oc, *outputs), dtype, tag if rng.random() < 0.7 else draw.one_of(rng, DATA_TAGS)
    )
    weights_dims = (groups, oc, ic, *kernel) if groups > 1 and rng.random() < 0.5 else (groups * oc, ic, *kernel)
    weights = dnn.MemoryDesc(weights_dims, dtype, draw.one_of(rng, ("any", "any", "abx", "xba")))

    if direction != "BackwardWeights":
        keywords["post_ops"] = draw.one_of(rng, _POST_OPS)(dst if direction == "Forward" else src)
    if direction != "BackwardData" and rng.random() < 0.5:
        keywords["bias" if direction == "Forward" else "diff_bias"] = dnn.MemoryDesc((groups * oc,), "f32")
    tensors = dict(zip(NAMES[direction], (src, weights, dst), strict=True))
    mode = draw.one_of(rng, ("cross_correlation", "convolution"))
    return Case(family + direction, **tensors, groups=groups, mode=mode, **geometry, **keywords)


def random_variant(rng, case, engine, impl):
    """One of the plans of `impl`, with as much chance for each choice of copied tensors."""
    names = variants(case, engine, impl)
    if engine.kind == "cpu":  # the host has no clusters
        names = [name for name in names if "cluster" not in name]
    copied = draw.one_of(rng, sorted({name.partition("+")[2] for name in names}))
    return draw.one_of(rng, [name for name in names if name.partition("+")[2] == copied])
