"""From a problem and the run's settings to a primitive descriptor."""

import math
from dataclasses import replace
from typing import Any

import primdesc as dnn
from primdesc.bench.layers import Layer
from primdesc.bench.settings import Settings
from primdesc.bench.shapes import POOLING_ALGORITHMS, SOFTMAX_ALGORITHMS, Pooling, Problem, Reorder, Softmax
from primdesc.errors import check_implemented

_ANY_RANK = {"nhwc": "axb", "nchw": "abx"}


def describe(engine: dnn.Engine, problem: Problem, settings: Settings) -> dnn.PrimitiveDesc:
    """The descriptor of `problem`. A convolution's weights are in the layout that the implementation likes."""
    match problem:
        case Layer():
            return _convolution(engine, problem, settings)
        case Softmax():
            return _softmax(engine, problem, settings)
        case Reorder():
            return _reorder(engine, problem, settings)
        case Pooling():
            return _pooling(engine, problem, settings)


def applicable(problem: Problem, settings: Settings) -> Settings:
    """`settings` without those that mean nothing to this problem, so that a run can mix kinds and directions."""
    if isinstance(problem, Layer):
        fpmath = settings.fpmath if settings.types.src == "f32" else "strict"
        return replace(settings, fused=settings.fused and settings.is_forward, fpmath=fpmath, inplace=False)
    direction = "FWD_I" if isinstance(problem, Reorder) else settings.direction
    inplace = settings.inplace and isinstance(problem, Softmax)
    return replace(settings, tag="", fused=False, fpmath="strict", direction=direction, inplace=inplace)


def tag_for_rank(tag: str, ndims: int) -> str:
    """`tag` with benchdnn's `x` replaced by the axes that it does not name. `nhwc` and `nchw` serve for any rank."""
    tag = _ANY_RANK.get(tag, tag)
    if ndims == 1 and tag in _ANY_RANK.values():
        return "a"
    return tag.replace("x", "".join(axis for axis in "abcdefghijkl"[:ndims] if axis not in tag.lower()))


def _tensor(dims: tuple[int, ...], dtype: str, tag: str) -> dnn.MemoryDesc:
    return dnn.MemoryDesc(dims, dtype, tag_for_rank(tag, len(dims)))


def _geometry(layer: Layer) -> dict[str, Any]:
    return {
        "strides": [axis.stride for axis in layer.axes],
        "padding": [(axis.pad_begin, max(axis.pad_end, 0)) for axis in layer.axes],
        "dilation": [axis.dilation for axis in layer.axes],
    }


def _convolution(engine: dnn.Engine, layer: Layer, settings: Settings) -> dnn.PrimitiveDesc:
    types = settings.types
    src, dst = _tensor(layer.src_dims, types.src, settings.tag), _tensor(layer.dst_dims, types.dst, settings.tag)
    weights = dnn.MemoryDesc(layer.weights_dims, types.weights, "any")
    has_bias = settings.direction.endswith("B") or (settings.fused and settings.is_forward)
    bias = dnn.MemoryDesc((layer.out_channels,), "f64" if types.dst == "f64" else "f32") if has_bias else None
    quantised = types.src.itemsize == 1
    options = {**_geometry(layer), "groups": layer.groups, "impl": settings.impl}
    if settings.is_forward:
        # The residual is a tensor of its own: through `Sum`, dst would grow with every repeat.
        residual = dst.like(dtype="f16") if types.dst.itemsize == 1 else dst
        options["attr"] = dnn.Attr(
            scales={"src": 0, "weights": 1, "dst": 0} if quantised else None,
            post_ops=(dnn.Binary("add", residual), dnn.Eltwise("relu")) if settings.fused else (),
            fpmath=settings.fpmath,
            scratchpad="user",
        )
        return dnn.ConvolutionForwardDesc(
            engine, src=src, weights=weights, bias=bias, dst=dst, prop_kind=settings.prop_kind, **options
        )
    check_implemented(not quantised, f"dtype is {settings.dtype}, which is timed only forward")
    options["attr"] = dnn.Attr(fpmath=settings.fpmath, scratchpad="user")
    if settings.direction == "BWD_D":
        return dnn.ConvolutionBackwardDataDesc(engine, diff_src=src, weights=weights, diff_dst=dst, **options)
    return dnn.ConvolutionBackwardWeightsDesc(
        engine, src=src, diff_weights=weights, diff_bias=bias, diff_dst=dst, **options
    )


def _weightless_options(settings: Settings) -> dict[str, Any]:
    check_implemented(
        settings.direction in ("FWD_I", "FWD_D", "BWD_D"),
        f"direction is {settings.direction}, which only a convolution has; expected FWD_I, FWD_D or BWD_D",
    )
    return {"attr": dnn.Attr(scratchpad="user"), "impl": settings.impl}


def _softmax(engine: dnn.Engine, softmax: Softmax, settings: Settings) -> dnn.PrimitiveDesc:
    src = _tensor(softmax.shape.dims, settings.types.src, softmax.src_tag)
    dst = _tensor(src.dims, settings.types.dst, softmax.src_tag if softmax.dst_tag == "any" else softmax.dst_tag)
    check_implemented(src == dst or not settings.inplace, f"src is {src} and dst is {dst}; in place they must be equal")
    options = _weightless_options(settings)
    options.update(axis=softmax.axis, algorithm=SOFTMAX_ALGORITHMS[softmax.algorithm])
    if settings.is_forward:
        return dnn.SoftmaxForwardDesc(engine, src=src, dst=dst, prop_kind=settings.prop_kind, **options)
    return dnn.SoftmaxBackwardDesc(engine, diff_src=src, diff_dst=dst, dst=dst, **options)


def _reorder(engine: dnn.Engine, reorder: Reorder, settings: Settings) -> dnn.PrimitiveDesc:
    dims = reorder.shape.dims
    return dnn.ReorderDesc(
        engine,
        src=_tensor(dims, settings.types.src, reorder.src_tag),
        dst=_tensor(dims, settings.types.dst, reorder.dst_tag),
        spatial_remap=list(reversed(range(math.prod(dims[2:])))) if reorder.remap == "reverse" else None,
        impl=settings.impl,
    )


def _pooling(engine: dnn.Engine, pooling: Pooling, settings: Settings) -> dnn.PrimitiveDesc:
    layer, types = pooling.shape, settings.types
    src, dst = _tensor(layer.src_dims, types.src, pooling.tag), _tensor(layer.dst_dims, types.dst, pooling.tag)
    options = _weightless_options(settings)
    forward = dnn.PoolingForwardDesc(
        engine,
        src=src,
        dst=dst,
        algorithm=POOLING_ALGORITHMS[pooling.algorithm],
        kernel=[axis.kernel for axis in layer.axes],
        prop_kind=settings.prop_kind,
        **_geometry(layer),
        **(options if settings.is_forward else {}),
    )
    if settings.is_forward:
        return forward
    return dnn.PoolingBackwardDesc(engine, diff_src=src, diff_dst=dst, hint=forward, **options)
