"""From a layer and the run's settings to a convolution descriptor."""

from dataclasses import dataclass

import primdesc as dnn
from primdesc.bench.layers import Layer

CHANNELS_LAST = "axb"
CHANNELS_FIRST = "abx"
_ANY_RANK = {"nhwc": CHANNELS_LAST, "nchw": CHANNELS_FIRST}


@dataclass(frozen=True)
class Settings:
    """What a layer leaves open."""

    dtype: str = "f16"
    tag: str = "nhwc"  # of src and dst
    fused: bool = False  # with bias, residual and ReLU
    impl: str | None = None

    def __str__(self) -> str:
        fused = ", with bias, residual and ReLU" if self.fused else ""
        impl = f", on {self.impl}" if self.impl else ""
        return f"forward, {self.dtype}, {self.tag}{fused}{impl}"


def tag_for_rank(tag: str, ndims: int) -> str:
    """`tag` with benchdnn's `x` replaced by the spatial axes. `nhwc` and `nchw` also serve for 1-D and 3-D."""
    return _ANY_RANK.get(tag, tag).replace("x", "cde"[: ndims - 2])


def describe(engine: dnn.Engine, layer: Layer, settings: Settings) -> dnn.ConvolutionForwardDesc:
    """The forward convolution of `layer`, with weights in the layout that the implementation likes."""
    tag = tag_for_rank(settings.tag, len(layer.src_dims))
    dst = dnn.MemoryDesc(layer.dst_dims, settings.dtype, tag)
    # The residual is a tensor of its own: through `Sum`, dst would grow with every repeat.
    post_ops = (dnn.Binary("add", dst), dnn.Eltwise("relu")) if settings.fused else ()
    bias = dnn.MemoryDesc((layer.out_channels,), "f64" if settings.dtype == "f64" else "f32")
    return dnn.ConvolutionForwardDesc(
        engine,
        src=dnn.MemoryDesc(layer.src_dims, settings.dtype, tag),
        weights=dnn.MemoryDesc(layer.weights_dims, settings.dtype, "any"),
        bias=bias if settings.fused else None,
        dst=dst,
        strides=[axis.stride for axis in layer.axes],
        padding=[(axis.pad_begin, max(axis.pad_end, 0)) for axis in layer.axes],
        dilation=[axis.dilation for axis in layer.axes],
        groups=layer.groups,
        prop_kind="forward_inference",
        attr=dnn.Attr(post_ops=post_ops, scratchpad="user"),
        impl=settings.impl,
    )
