"""Problems for the gathered kernels."""

from tests.ops.convolution.cuda import problems

MMA, FMA = "cuda:mma", "cuda:fma"
DIRECTIONS = tuple(problems.NAMES)
ARITHMETIC = {"f16": MMA, "bf16": MMA, "tf32": MMA, "f32": FMA, "f64": FMA}


def layer(direction, src, channels, kernel, arithmetic="f16", tags=("axb",) * 3, **keywords):
    """A dense convolution in one of `ARITHMETIC`."""
    keywords |= {"dtype": "f32", "fpmath": "tf32"} if arithmetic == "tf32" else {"dtype": arithmetic}
    return problems.layer(direction, src, channels, kernel, tags=tags, **keywords)
