"""The geometry of a convolution or deconvolution."""

from typing import Any

from primdesc.base.enums import ConvolutionMode
from primdesc.base.values import FrozenModel, as_choice
from primdesc.ir.geometry import Geometry, Padding, PerAxis, spelled_out
from primdesc.ir.tensor import Ints
from primdesc.ir.window import Window


class ConvolutionGeometry(Geometry):
    """The strides, padding, dilation and mode of a convolution or deconvolution, as one frozen value for `geometry=`.

    The arguments are those of `ConvolutionForwardDesc`.
    """

    mode: ConvolutionMode

    def __init__(
        self,
        strides: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        mode: str = "cross_correlation",
        **other: Any,
    ) -> None:
        fields = spelled_out(padding, strides=strides, dilation=dilation)
        FrozenModel.__init__(self, mode=as_choice(mode, "mode", list(ConvolutionMode)), **fields, **other)


def transposed_sizes(sizes: Ints, window: Window, output_padding: Ints, is_same: bool) -> Ints:
    """Return the spatial sizes of a deconvolution's dst. With padding `"same"` they are src's times the strides."""
    if is_same:
        return tuple(size * stride for size, stride in zip(sizes, window.strides, strict=True))
    axes = zip(sizes, window.strides, window.extents, window.pad_begin, window.pad_end, output_padding, strict=True)
    return tuple((n - 1) * s + extent - begin - end + more for n, s, extent, begin, end, more in axes)
