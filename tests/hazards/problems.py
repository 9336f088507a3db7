"""Problems stated by the shape of their input, so that one hazard can be put to every operation."""

import numpy as np

import primdesc as dnn
from tests.cases import Case

DIRECTIONS = FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS = "Forward", "BackwardData", "BackwardWeights"


def convolution(direction, dims, channels, taps=3, *, groups=1, strides=1, dtype="f16", tag="axb", **keywords):
    """With the padding that keeps the size, and weights that suit the layout."""
    sizes = [(size - 1) // strides + 1 for size in dims[2:]]
    x, y = dnn.MemoryDesc(dims, dtype, tag), dnn.MemoryDesc((dims[0], channels, *sizes), dtype, tag)
    w = dnn.MemoryDesc((channels, dims[1] // groups, *[taps] * len(sizes)), dtype, "abx" if tag == "abx" else "axb")
    sums = {"diff_weights": w.like(dtype="f32"), "diff_bias": dnn.MemoryDesc((channels,), "f32")}
    tensors = {
        FORWARD: {"src": x, "weights": w, "dst": y},
        BACKWARD_DATA: {"diff_src": x, "weights": w, "diff_dst": y},
        BACKWARD_WEIGHTS: {"src": x, **sums, "diff_dst": y},
    }[direction]
    return Case(f"Convolution{direction}", **tensors, groups=groups, strides=strides, padding=taps // 2, **keywords)


def pooling(direction, dims, algorithm, dtype="f16", tag="axb", **window):
    """`direction` is Forward or Backward."""
    x = dnn.MemoryDesc(dims, dtype, tag)
    forward = Case("PoolingForward", src=x, algorithm=f"pooling_{algorithm}", **window)
    if direction == FORWARD:
        return forward
    return Case("PoolingBackward", diff_src=x, diff_dst=forward.desc(dnn.Engine("cpu")).dst_desc, hint=forward)


def softmax(direction, dims, axis, dtype="f16"):
    """`direction` is Forward or Backward."""
    x = dnn.MemoryDesc(dims, dtype)
    tensors = {"src": x} if direction == FORWARD else {"diff_src": x, "diff_dst": x, "dst": x}
    return Case(f"Softmax{direction}", **tensors, axis=axis)


def reorder(dims, src, dst):
    """Each side is a type and a tag, as in "f16 abx"."""
    return Case("Reorder", src=dnn.MemoryDesc(dims, *src.split()), dst=dnn.MemoryDesc(dims, *dst.split()))


def on_every_implementation(case, engine, inputs=None, **options):
    """The outputs of each implementation that accepts the case. All have been compared with the oracle."""
    return [case.check(engine, impl=impl, inputs=inputs, **options) for impl in case.desc(engine).implementations()]


def assert_all_give(case, engine, inputs, **wanted):
    """Every implementation gives the oracle's results, which are the `wanted` ones, broadcast."""
    for outputs in on_every_implementation(case, engine, inputs):
        for name, want in wanted.items():
            np.testing.assert_array_equal(outputs[name], np.broadcast_to(want, outputs[name].shape))
