"""Plans thousands of ordinary problems for every card, and lists those that get a slow plan. It needs no GPU.

    python -m benchmarks.cliffs [problems] [seed]

A problem falls if it runs on `cuda:direct`, and the exit status is then 1. The other convolutions are ranked by their
estimate, with any handicap, over the time that the card's memory and arithmetic would allow.
"""

import math
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import primdesc as dnn
from primdesc.cuda.cost.profile import REFERENCE, Profile
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.engine.planning import planning_engine
from primdesc.ops.convolution.cuda.limits import factors
from primdesc.ops.convolution.problem import ConvProblem
from primdesc.ops.pooling.problem import PoolingProblem

# Each profile has the boost clock in MHz, the GB/s and the size of L2.
CARDS = {
    "A100": DeviceInfo(sm=80, sm_count=108, shared_bytes=166912, profile=Profile.of(80, 1410, 2039, 40 << 20)),
    "A10": DeviceInfo(sm=86, sm_count=72, shared_bytes=101376, profile=Profile.of(86, 1695, 600, 6 << 20)),
    "RTX 4090": DeviceInfo(sm=89, sm_count=128, shared_bytes=101376, profile=Profile.of(89, 2520, 1008, 72 << 20)),
    "H200": DeviceInfo(sm=90, sm_count=132, shared_bytes=232448, profile=REFERENCE),
    "B200": DeviceInfo(sm=100, sm_count=148, shared_bytes=232448, profile=Profile.of(100, 1965, 7700, 126 << 20)),
    "RTX 5090": DeviceInfo(sm=120, sm_count=170, shared_bytes=101376, profile=Profile.of(120, 2407, 1792, 96 << 20)),
}

Describe = partial[dnn.PrimitiveDesc]  # it takes an engine

_TINY, _MAX_ELEMENTS, _MAX_TAPS = 2**14, 2**29, 4096
_SIZES = {1: (100, 1000, 16000, 2**20), 2: (7, 14, 33, 64, 224, 256, 1024, 2048), 3: (8, 32, 64, 128, 256)}
_TAGS = ("abx", "abx", "abx", "axb", "axb", "axb", "aBx8b", "aBx16b")
_BORDERS = ("zeros",) * 4 + ("reflect", "replicate", "circular", "symmetric")
# Of src, weights and dst.
_TRAINED = ("f16 f16 f16", "bf16 bf16 bf16", "f32 f32 f32") * 2 + ("f64 f64 f64", "f16 f32 f16", "f32 f64 f32")
_INFERRED = (
    *("u8 f64 f64", "u16 f64 f64", "s16 f32 f32", "u8 f32 f32", "u8 f16 f16", "s32 f64 f64", "f64 f32 f64"),
    *("f32 f16 f32", "bf16 f32 bf16", "u8 s8 u8", "s8 s8 s8", "u8 s8 s32", "s8 s8 f32", "f8_e4m3 f8_e4m3 f16"),
    *("f8_e5m2 f8_e4m3 f8_e4m3", "bf16 f8_e4m3 bf16"),
)
_CONVOLUTIONS = {
    "Forward": ("src", "weights", "dst"),
    "BackwardData": ("diff_src", "weights", "diff_dst"),
    "BackwardWeights": ("src", "diff_weights", "diff_dst"),
}
_LAUNCH_MICROSECONDS = 5


def _layer(rng: random.Random, rank: int) -> tuple[int, int, int, int, int]:
    """Draw the groups, the channels of a group in src and dst, the kernel and the stride."""
    pick = rng.choice
    widths, small = (16, 24, 32, 48, 64, 100, 128, 256, 320, 512, 1024), pick((1, 3, 3, 3, 5))
    large = pick({1: (3, 9, 31, 127, 1001), 2: (3, 5, 7, 15, 31), 3: (3, 5, 7)}[rank])
    patch = pick({1: (10, 64, 160, 320), 2: (4, 8, 14, 16, 32), 3: (2, 4, 16)}[rank])
    dense = 1, pick(widths), pick(widths), small, pick((1, 1, 2))
    grouped = pick((2, 4, 32)), pick((4, 8, 16, 48, 64)), pick((4, 8, 16, 48, 64)), small, pick((1, 1, 2))
    depthwise = pick(widths), 1, pick((1, 1, 2)), pick((3, 5, 7)), pick((1, 1, 2))
    image_filter = pick((1, 1, 3)), 1, pick((1, 1, 1, 8)), large, 1
    stem = 1, pick((1, 3, 4)), pick(widths[:7]), pick((3, 7)), pick((1, 2))
    head = 1, pick(widths[:7]), pick((1, 2, 3, 21)), small, 1
    embedding = 1, pick((1, 3)), pick((96, 768)), patch * pick((1, 1, 2)), patch
    return pick((dense, dense, dense, grouped, depthwise, image_filter, image_filter, stem, head, embedding))


def convolution(rng: random.Random) -> Describe | None:
    """Draw a convolution or deconvolution in any direction, or None in place of one of an unusual size."""
    rank, direction = rng.choice((1, 2, 2, 2, 3)), rng.choice(("Forward", *_CONVOLUTIONS))
    groups, ic, oc, kernel, stride = _layer(rng, rank)
    batch, size, tag = rng.choice((1, 1, 2, 8, 16, 64, 256)), rng.choice(_SIZES[rank]), rng.choice(_TAGS)
    dilation = rng.choice((1, 1, 1, 1, 2, 12)) if kernel == 3 and stride == 1 else 1
    extent = (kernel - 1) * dilation + 1
    padding = 0 if stride > 2 else extent // 2
    outputs = (size + 2 * padding - extent) // stride + 1
    src, dst = (batch, groups * ic, *[size] * rank), (batch, groups * oc, *[outputs] * rank)
    if size < extent or max(math.prod(src), math.prod(dst)) > _MAX_ELEMENTS:
        return None
    family = rng.choice(("Convolution",) * 3 + ("Deconvolution",))
    if family == "Deconvolution":
        src, dst = dst, src
    types = rng.choice(_TRAINED + _INFERRED * (direction == "Forward")).split()
    shapes = src, (dst[1], src[1] // groups, *[kernel] * rank), dst
    tags = tag, rng.choice(("abx", "abx", "axb", "any", "any", "ABx16b16a")), tag
    keywords: dict[str, Any] = dict(
        zip(_CONVOLUTIONS[direction], map(dnn.MemoryDesc, shapes, types, tags), strict=True)
    )
    if direction != "BackwardData" and rng.random() < 0.5:
        keywords["bias" if direction == "Forward" else "diff_bias"] = dnn.MemoryDesc((dst[1],), "f32")
    if types[1] == "s8" and rng.random() < 0.5:
        keywords["attr"] = dnn.Attr(scales={"src": 0}, zero_points={"src": 0})
    elif types[0] == types[1] == "f32" and rng.random() < 0.5:
        keywords["attr"] = dnn.Attr(fpmath="tf32")
    geometry = {"strides": stride, "padding": padding, "dilation": dilation, "padding_mode": rng.choice(_BORDERS)}
    return partial(getattr(dnn, f"{family}{direction}Desc"), **keywords, **geometry, groups=groups)


def _data(rng: random.Random) -> dnn.MemoryDesc | None:
    rank = rng.choice((1, 2, 2, 2, 3))
    dims = rng.choice((1, 2, 32, 256)), rng.choice((1, 3, 21, 64, 100, 512)), *[rng.choice(_SIZES[rank])] * rank
    dtype = rng.choice(("f16", "bf16", "f32", "f32", "f64"))
    return dnn.MemoryDesc(dims, dtype, rng.choice(_TAGS)) if math.prod(dims) <= _MAX_ELEMENTS else None


def pooling(rng: random.Random) -> Describe | None:
    """Draw a pooling of small windows, the whole image, or a half or a quarter of it along each axis."""
    if (src := _data(rng)) is None:
        return None
    size = src.dims[2]
    kernel, stride, padding = rng.choice(
        [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), *((size // parts, size // parts, 0) for parts in (1, 1, 2, 4))]
    )
    window = {"kernel": kernel, "strides": stride, "padding": padding}
    window["algorithm"] = rng.choice(("max", "avg_include_padding", "avg_exclude_padding"))
    forward = partial(dnn.PoolingForwardDesc, src=src, **window)
    if rng.random() < 0.6:
        return forward
    return partial(_pooling_backward, src=src, **window)


def _pooling_backward(engine: dnn.Engine, src: dnn.MemoryDesc, **window: Any) -> dnn.PrimitiveDesc:
    hint = dnn.PoolingForwardDesc(engine, src=src, prop_kind="forward_training", **window)
    return dnn.PoolingBackwardDesc(engine, diff_src=src, diff_dst=hint.dst_desc, hint=hint)


def softmax(rng: random.Random) -> Describe | None:
    """Draw a softmax along the channels or the last axis, in either direction."""
    if (src := _data(rng)) is None:
        return None
    axis = rng.choice((1, src.ndims - 1))
    if rng.random() < 0.6:
        return partial(dnn.SoftmaxForwardDesc, src=src, axis=axis)
    return partial(dnn.SoftmaxBackwardDesc, diff_src=src, diff_dst=src, dst=src, axis=axis)


def reorder(rng: random.Random) -> Describe | None:
    """Draw a reorder to any other layout and type."""
    if (src := _data(rng)) is None:
        return None
    dst = dnn.MemoryDesc(src.dims, rng.choice((src.dtype, src.dtype, "f32", "f16", "u8")), rng.choice(_TAGS))
    return partial(dnn.ReorderDesc, src=src, dst=dst)


def planned(
    draw: Callable[[random.Random], Describe | None], count: int, seed: int
) -> Iterator[tuple[str, dnn.PrimitiveDesc]]:
    """Yield `count` problems, each in words and as a descriptor. The cards take turns."""
    rng, cards = random.Random(seed), list(CARDS)
    problems = filter(None, (draw(rng) for _ in range(100 * count)))
    for number, describe in zip(range(count), problems, strict=False):
        card = cards[number % len(cards)]
        words = " ".join(f"{name}={value}" for name, value in describe.keywords.items())
        yield f"{card}: {describe.func.__name__} {words}", describe(planning_engine(CARDS[card]))


def falls_to_direct(desc: dnn.PrimitiveDesc) -> bool:
    """Return whether it runs on `cuda:direct`, though it is not tiny, nor a pooling of huge windows."""
    problem = desc.resolved.problem
    if desc.query("impl_info") != "cuda:direct":
        return False
    if isinstance(problem, PoolingProblem):
        return problem.window.taps <= _MAX_TAPS and problem.src.size >= _TINY
    return isinstance(problem, ConvProblem) or problem.output.size >= _TINY


def slowdown(desc: dnn.PrimitiveDesc) -> float:
    """Return the estimate of a convolution's plan, over the time of its bytes or its arithmetic at peak rates."""
    conv = desc.resolved.problem
    assert isinstance(conv, ConvProblem)
    card = desc.engine.backend.device
    cores = card.profile.f64_rate if conv.math == "f64" else card.profile.f32_rate
    rate = card.profile.mma_rate if max(factor.dtype.itemsize for factor in factors(conv)) <= 2 else cores
    nbytes = sum(math.prod(t.padded_dims) * t.dtype.itemsize for t in (conv.src, conv.weights, conv.dst))
    least = _LAUNCH_MICROSECONDS + max(nbytes / card.profile.bandwidth, conv.flops / (2 * rate * card.sm_count))
    return (desc.resolved.choice.plan.microseconds or 0) / least


def main(count: int = 3000, seed: int = 0) -> int:
    """Print the falls of each operation, and the slowest convolutions."""
    fallen, ranked = 0, []
    for draw, share in ((convolution, 0.7), (pooling, 0.1), (softmax, 0.1), (reorder, 0.1)):
        falls = []
        for words, desc in planned(draw, round(count * share), seed):
            if falls_to_direct(desc):
                falls.append(words)
            elif draw is convolution:
                ranked.append((slowdown(desc), desc.query("variant"), words))
        print(f"{draw.__name__}: {len(falls)} of {round(count * share)} fall to cuda:direct", *falls, sep="\n  ")
        fallen += len(falls)
    print("The slowest of the other convolutions:")
    for times, variant, words in sorted(ranked, reverse=True)[:20]:
        print(f"  {times:.0f} times, on {variant}, {words}")
    return int(fallen > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
