"""Problems for the gathered kernels, and the engines that run them."""

import primdesc as dnn
from tests import oracle
from tests.cases import Case

MMA, FMA = "cuda:mma", "cuda:fma"
DIRECTIONS = ("Forward", "BackwardData", "BackwardWeights")
ARITHMETIC = {"f16": MMA, "bf16": MMA, "tf32": MMA, "f32": FMA, "f64": FMA}

_NAMES = {
    "Forward": ("src", "weights", "dst"),
    "BackwardData": ("diff_src", "weights", "diff_dst"),
    "BackwardWeights": ("src", "diff_weights", "diff_dst"),
}


def layer(direction, src, channels, kernel, arithmetic="f16", tags=("axb", "axb", "axb"), **keywords):
    """A convolution in one direction. `tags` are those of src, weights and dst."""
    kernel = (kernel,) * (len(src) - 2) if isinstance(kernel, int) else kernel
    geometry = {key: keywords[key] for key in ("strides", "padding", "dilation") if key in keywords}
    dims = src, (channels, src[1], *kernel), (src[0], channels, *oracle.Window.over(src[2:], kernel, **geometry).output)
    if arithmetic == "tf32":
        arithmetic, keywords["fpmath"] = "f32", "tf32"
    descs = (dnn.MemoryDesc(each, arithmetic, tag) for each, tag in zip(dims, tags, strict=True))
    return Case(f"Convolution{direction}", **dict(zip(_NAMES[direction], descs, strict=True)), **keywords)


def variants(case, engine, impl):
    """Those of one implementation, fastest first."""
    return [variant for variant in case.desc(engine, impl=impl).variants() if variant.startswith(f"{impl}:")]
