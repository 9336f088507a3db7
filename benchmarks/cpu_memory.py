"""The peak of the CPU engine's temporaries, on problems that are each large in a different way.

    python -m benchmarks.cpu_memory [part of a name]

It fails if any problem takes more than 256 MB beyond its arguments. NumPy reports its arrays to tracemalloc;
the fixed buffers inside the BLAS library are not counted.
"""

import sys
import tracemalloc
from collections.abc import Iterator
from typing import Any

import primdesc as dnn

LIMIT_MB = 256
ARGUMENTS = (
    *("src", "weights", "dst", "workspace", "src_zero_point"),
    *("diff_src", "diff_weights", "diff_bias", "diff_dst"),
)
CPU = dnn.Engine("cpu")

Dims = tuple[int, ...]
Problems = Iterator[tuple[str, dnn.PrimitiveDesc]]


def convolutions(name: str, dims: Dims, weights_dims: Dims, dtype: str, tag: str, **geometry: Any) -> Problems:
    """Give all three directions of a convolution, with the post-op that has the most temporaries."""
    src, weights = dnn.MemoryDesc(dims, dtype, tag), dnn.MemoryDesc(weights_dims, dtype)
    attr = dnn.Attr(post_ops=[dnn.Sum(0.5), dnn.Eltwise("gelu_erf")])
    forward = dnn.ConvolutionForwardDesc(CPU, src=src, weights=weights, attr=attr, **geometry)
    dst, bias = forward.dst_desc, dnn.MemoryDesc(weights_dims[:1], dtype)
    yield f"convolution, {name}", forward
    yield (
        f"backward data, {name}",
        dnn.ConvolutionBackwardDataDesc(CPU, diff_src=src, weights=weights, diff_dst=dst, attr=attr, **geometry),
    )
    yield (
        f"backward weights, {name}",
        dnn.ConvolutionBackwardWeightsDesc(
            CPU, src=src, diff_weights=weights, diff_bias=bias, diff_dst=dst, **geometry
        ),
    )


def poolings(name: str, dims: Dims, dtype: str, tag: str, **geometry: Any) -> Problems:
    """Give max and average pooling, in both directions."""
    src = dnn.MemoryDesc(dims, dtype, tag)
    for label, algorithm in (("max", "pooling_max"), ("average", "pooling_avg_exclude_padding")):
        forward = dnn.PoolingForwardDesc(CPU, src=src, algorithm=algorithm, **geometry)
        yield f"{label} pooling, {name}", forward
        backward = dnn.PoolingBackwardDesc(CPU, diff_src=src, diff_dst=forward.dst_desc, hint=forward)
        yield f"{label} pooling backward, {name}", backward


def softmaxes(name: str, dims: Dims, axis: int) -> Problems:
    """Give a softmax in both directions."""
    data = dnn.MemoryDesc(dims, "f32")
    yield f"softmax, {name}", dnn.SoftmaxForwardDesc(CPU, src=data, axis=axis)
    yield f"softmax backward, {name}", dnn.SoftmaxBackwardDesc(CPU, diff_src=data, diff_dst=data, dst=data, axis=axis)


def problems() -> Problems:
    """Give problems that are large in batch, image, volume, channels, kernel, dilation or row length."""
    yield from convolutions("batch", (128, 64, 56, 56), (64, 64, 3, 3), "f32", "nhwc", padding=1)
    yield from convolutions("image", (1, 3, 2048, 2048), (8, 3, 3, 3), "f64", "nchw", padding=1, padding_mode="reflect")
    yield from convolutions("volume", (1, 8, 96, 96, 96), (8, 8, 3, 3, 3), "bf16", "nCdhw8c", padding=1)
    yield from convolutions("channels", (1, 1 << 22, 3), (4, 1 << 22, 3), "bf16", "nwc")
    yield from convolutions("depthwise", (32, 96, 56, 56), (96, 1, 3, 3), "f32", "nhwc", padding=1, groups=96)
    yield from convolutions("kernel", (1, 1, 1 << 25), (1, 1, 1 << 25), "f64", "ncw")
    yield from convolutions("dilation", (1, 8, 64, 64), (8, 8, 3, 3), "f32", "nchw", padding=9000, dilation=9000)
    yield from convolutions("signal", (1, 1, 1 << 24), (1, 1, 2), "f64", "ncw", padding=1, padding_mode="circular")
    u8, s8 = dnn.MemoryDesc((32, 64, 56, 56), "u8", "nhwc"), dnn.MemoryDesc((64, 64, 3, 3), "s8")
    attr = dnn.Attr(zero_points={"src": 2})
    yield "convolution, int8", dnn.ConvolutionForwardDesc(CPU, src=u8, weights=s8, dst=u8, padding=1, attr=attr)
    yield from poolings("batch", (32, 64, 112, 112), "f32", "nhwc", kernel=3, strides=2, padding=1)
    yield from poolings("global", (1, 1, 6000, 6000), "f64", "nchw", kernel=6000)
    yield from poolings("signal", (1, 1, 1 << 24), "f64", "ncw", kernel=2, strides=1)
    yield from softmaxes("one row", (1, 1 << 26), axis=1)
    yield from softmaxes("columns", (1 << 16, 1 << 10), axis=0)
    image = (1, 19, 2048, 2048)
    src, dst = dnn.MemoryDesc(image, "f32", "nchw"), dnn.MemoryDesc(image, "s8", "nChw16c")
    yield "reorder, image", dnn.ReorderDesc(CPU, src=src, dst=dst)


def peak_mb(desc: dnn.PrimitiveDesc) -> tuple[float, float]:
    """Return the size of the arguments, and the most that one execution holds besides."""
    arguments = {name: dnn.Memory(tensor, CPU) for name in ARGUMENTS if not (tensor := desc.arg_desc(name)).is_zero}
    primitive = dnn.Primitive(desc)
    tracemalloc.start()
    primitive.execute(dnn.Stream(CPU), **arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return sum(memory.desc.nbytes for memory in arguments.values()) / 1e6, peak / 1e6


def main() -> int:
    """Print a line for each problem."""
    wanted = " ".join(sys.argv[1:])
    print(f"{'problem':<36}{'arguments MB':>14}{'temporaries MB':>16}")
    worst = 0.0
    for name, desc in problems():
        if wanted in name:
            arguments, temporaries = peak_mb(desc)
            print(f"{name:<36}{arguments:>14.0f}{temporaries:>16.1f}", flush=True)
            worst = max(worst, temporaries)
    print(f"The largest is {worst:.1f} MB; the limit is {LIMIT_MB} MB.")
    return int(worst > LIMIT_MB)


if __name__ == "__main__":
    sys.exit(main())
