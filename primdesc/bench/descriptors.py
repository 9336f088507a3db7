"""From a problem and the run's settings to a primitive descriptor."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import primdesc as dnn
from primdesc.base.errors import check, check_implemented
from primdesc.bench.attributes import is_strides
from primdesc.bench.layers import Axis, Layer
from primdesc.bench.settings import Settings
from primdesc.bench.shapes import POOLING_ALGORITHMS, SOFTMAX_ALGORITHMS, Pooling, Problem, Reorder, Softmax

MAX_REVERSED = 2**22

_ANY_RANK = {"nhwc": "axb", "nchw": "abx"}
_KINDS: dict[bool, tuple[Callable[..., dnn.PrimitiveDesc], ...]] = {  # by whether the layer is transposed
    False: (dnn.ConvolutionForwardDesc, dnn.ConvolutionBackwardDataDesc, dnn.ConvolutionBackwardWeightsDesc),
    True: (dnn.DeconvolutionForwardDesc, dnn.DeconvolutionBackwardDataDesc, dnn.DeconvolutionBackwardWeightsDesc),
}


def describe(engine: dnn.Engine, problem: Problem, settings: Settings) -> dnn.PrimitiveDesc:
    """The descriptor of `problem`."""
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
    if is_strides(tag):
        return dnn.MemoryDesc(dims, dtype, strides=[int(stride) for stride in tag.split("x")])
    return dnn.MemoryDesc(dims, dtype, tag_for_rank(tag, len(dims)))


def _weights(layer: Layer, dtype: str, tag: str) -> dnn.MemoryDesc:
    """With a groups axis if the tag has a letter for one, or leaves the rank open and there are groups."""
    dims = layer.weights_dims
    letters = re.sub("[0-9]+[a-z]", "", tag)
    rank = tag.count("x") + 1 if is_strides(tag) else len(dims) + (layer.groups > 1) if "x" in letters else len(letters)
    if tag != "any" and rank > len(dims):
        dims = layer.groups, dims[0] // layer.groups, *dims[1:]
    return _tensor(dims, dtype, tag)


def _attr(settings: Settings, output: tuple[int, ...], has_groups_axis: bool = False, **others: Any) -> dnn.Attr:
    """With the caller's scratchpad, because in a CUDA graph its allocation would count."""
    given = settings.attributes.keywords(output, has_groups_axis) if settings.attributes else {}
    return dnn.Attr(**{"fpmath": settings.fpmath, "scratchpad": "user", **others, **given})


def _geometry(layer: Layer) -> dict[str, Any]:
    return {
        "strides": [axis.stride for axis in layer.axes],
        "padding": [(axis.pad_begin, _pad_end(axis)) for axis in layer.axes],
        "dilation": [axis.dilation for axis in layer.axes],
    }


def _pad_end(axis: Axis) -> int:
    """Unused inputs at the end need negative padding only where there are enough of them for one more window."""
    return axis.pad_end if axis.pad_end <= -axis.stride else max(axis.pad_end, 0)


def _convolution(engine: dnn.Engine, layer: Layer, settings: Settings) -> dnn.PrimitiveDesc:
    types = settings.types
    src = _tensor(layer.src_dims, types.src, settings.tag)
    dst = _tensor(layer.dst_dims, types.dst, settings.dst_tag or settings.tag)
    weights = _weights(layer, types.weights, settings.weights_tag)
    bias_type = settings.bias_dtype or ("f64" if types.dst == "f64" else "f32")
    bias = dnn.MemoryDesc((layer.out_channels,), bias_type) if settings.has_bias else None
    has_groups_axis, gets_scales = weights.ndims > src.ndims, types.src.itemsize == 1 and settings.attributes is None
    options = {**_geometry(layer), "groups": layer.groups, "impl": settings.impl}
    options.update(mode=settings.mode, padding_mode=settings.padding_mode)
    forward, backward_data, backward_weights = _KINDS[layer.transposed]
    if settings.is_forward:
        check(not (settings.fused and settings.attributes), "both --fused and attributes are given; expected only one")
        # The residual is a tensor of its own: through `Sum`, dst would grow with every repeat.
        residual = dnn.MemoryDesc(dst.dims, "f16" if types.dst.itemsize == 1 else types.dst, "any")
        options["attr"] = _attr(
            settings,
            dst.dims,
            has_groups_axis,
            scales={"src": 0, "weights": 3 if has_groups_axis else 1, "dst": 0} if gets_scales else None,
            post_ops=(dnn.Binary("add", residual), dnn.Eltwise("relu")) if settings.fused else (),
        )
        return forward(engine, src=src, weights=weights, bias=bias, dst=dst, prop_kind=settings.prop_kind, **options)
    check_implemented(not gets_scales, f"dtype is {settings.dtype}, which is timed only forward")
    options["attr"] = _attr(settings, src.dims, has_groups_axis)
    if settings.direction == "BWD_D":
        return backward_data(engine, diff_src=src, weights=weights, diff_dst=dst, **options)
    return backward_weights(engine, src=src, diff_weights=weights, diff_bias=bias, diff_dst=dst, **options)


def _weightless_options(settings: Settings, output: tuple[int, ...]) -> dict[str, Any]:
    check_implemented(
        settings.direction in ("FWD_I", "FWD_D", "BWD_D"),
        f"direction is {settings.direction}, which only a convolution has; expected FWD_I, FWD_D or BWD_D",
    )
    return {"attr": _attr(settings, output), "impl": settings.impl}


def _softmax(engine: dnn.Engine, softmax: Softmax, settings: Settings) -> dnn.PrimitiveDesc:
    src = _tensor(softmax.shape.dims, settings.types.src, softmax.src_tag)
    dst = _tensor(src.dims, settings.types.dst, softmax.dst_tag)
    dst = src.like(dtype=dst.dtype) if dst.is_any else dst
    src = dst.like(dtype=src.dtype) if src.is_any else src  # the forward pass before a backward one needs a layout
    check_implemented(src == dst or not settings.inplace, "in place, src and dst must have one type and layout")
    options = _weightless_options(settings, dst.dims)
    options.update(axis=softmax.axis, algorithm=SOFTMAX_ALGORITHMS[softmax.algorithm])
    if settings.is_forward:
        return dnn.SoftmaxForwardDesc(engine, src=src, dst=dst, prop_kind=settings.prop_kind, **options)
    return dnn.SoftmaxBackwardDesc(engine, diff_src=src, diff_dst=dst, dst=dst, **options)


def _reorder(engine: dnn.Engine, reorder: Reorder, settings: Settings) -> dnn.PrimitiveDesc:
    dims, remap = reorder.shape.dims, None
    src, dst = _tensor(dims, settings.types.src, reorder.src_tag), _tensor(dims, settings.types.dst, reorder.dst_tag)
    if reorder.remap == "reverse":
        positions = math.prod(dims[2:])
        check(positions <= MAX_REVERSED, f"--remap=reverse has {positions} positions; expected at most {MAX_REVERSED}")
        remap = range(positions)[::-1]
    return dnn.ReorderDesc(
        engine,
        src=src,
        dst=dst,
        spatial_remap=remap,
        attr=_attr(settings, dims, scratchpad="library"),  # it needs one only in place
        impl=settings.impl,
    )


def _pooling(engine: dnn.Engine, pooling: Pooling, settings: Settings) -> dnn.PrimitiveDesc:
    layer, types = pooling.shape, settings.types
    src = _tensor(layer.src_dims, types.src, pooling.tag)
    dst = _tensor(layer.dst_dims, types.dst, pooling.dst_tag or ("any" if is_strides(pooling.tag) else pooling.tag))
    options = _weightless_options(settings, dst.dims)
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
