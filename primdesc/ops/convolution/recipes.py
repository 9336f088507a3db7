"""The recipes behind the convolution functions: from PyTorch's arguments, complex ones too, to descriptors."""

from collections.abc import Callable
from typing import Any, NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.enums import Algorithm
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_int
from primdesc.calls.arrays import checked_out, format_tag, is_channels_last, result_tag
from primdesc.calls.cache import Site
from primdesc.calls.libraries import Array, library_of, requested_type, type_name
from primdesc.calls.windows import Sizes, are_integers, integers, padding_ends, per_axis
from primdesc.core.attributes import Eltwise
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.window import Padding, PerAxis, Window
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.convolution import desc
from primdesc.ops.convolution.rules import ConvolutionGeometry, result_type, transposed_sizes

# PyTorch's names for what oneDNN calls otherwise.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "gelu": ("gelu_erf",),
    "leaky_relu": ("relu", 0.01),
    "relu6": ("clip", 0, 6),
    "sigmoid": ("logistic",),
    "silu": ("swish",),
    "softplus": ("soft_relu",),
}
# The types that complex64 cannot hold.
_WIDE_TYPES = ("int32", "uint32", "int64", "uint64", "float64", "float128", "complex128", "complex256")


class Options(NamedTuple):
    """The arguments of a convolution beside its arrays, as the caller gave them."""

    transposed: bool
    stride: PerAxis
    padding: Padding
    output_padding: PerAxis
    dilation: PerAxis
    groups: int
    padding_mode: str = "zeros"
    mode: str = "cross_correlation"
    activation: str | Eltwise | None = None
    fpmath: str = "strict"


class OpGeometry(NamedTuple):
    """The options spelled out, as the last arguments of each custom op. `output_padding` is taken off `padding_end`."""

    stride: Sizes
    padding: Sizes
    padding_end: Sizes
    dilation: Sizes
    groups: int
    transposed: bool
    padding_mode: str
    channels_last: bool  # the format of the results

    def window(self, weight: Sizes) -> Window:
        """Return the window of a weight of this shape."""
        return Window(*map(tuple, (weight[2:], self.stride, self.dilation, self.padding, self.padding_end)))

    def result_shape(self, input: Sizes, weight: Sizes) -> tuple[int, ...]:
        """Return the shape of the forward result, for a batch and a weight of these shapes."""
        if self.transposed:
            return input[0], weight[1] * self.groups, *transposed_sizes(self.window(weight), input[2:])
        return input[0], weight[0], *self.window(weight).output_sizes(tuple(input[2:]))


def geometry_of(input: Sizes, weight: Sizes, options: Options, is_last: bool = False) -> OpGeometry:
    """Spell the options out for a batch and a weight of these shapes. `is_last` asks for channels last."""
    rank = len(weight) - 2
    stride, dilation = integers(options.stride, rank, "stride"), integers(options.dilation, rank, "dilation")
    begin, end = padding_ends(options.padding, input[2:], weight[2:], stride, dilation, options.transposed)
    if options.transposed:
        end = tuple([pad - extra for pad, extra in zip(end, output_padding_of(options, rank), strict=True)])
    return OpGeometry(stride, begin, end, dilation, options.groups, options.transposed, options.padding_mode, is_last)


def output_padding_of(options: Options, rank: int) -> Sizes:
    """Return the output padding of each axis. PyTorch allows up to the dilation, and a descriptor up to the stride."""
    extras = per_axis(options.output_padding, rank, "output_padding")
    stride, dilation = integers(options.stride, rank, "stride", True), integers(options.dilation, rank, "dilation")
    for extra, step, spacing in zip(extras, stride, dilation, strict=True):
        if not (are_integers(extra) and 0 <= extra < max(step, spacing)):
            raise InvalidArgumentError(
                f"output_padding is {extras}; expected integers below the stride {stride} or the dilation {dilation}"
            )
    return extras


def spatial_rank(input: Sizes, weight: Sizes) -> int:
    """Return the number of spatial axes for an input and a weight of these shapes. The input may lack a batch axis."""
    rank = len(weight) - 2
    if not 1 <= rank <= 3:
        raise InvalidArgumentError(f"weight has shape {tuple(weight)}; expected two channel axes and 1 to 3 more")
    if len(input) - rank not in (1, 2):
        raise InvalidArgumentError(
            f"input has shape {tuple(input)}; expected an optional batch axis, channels and {rank} spatial axes, "
            f"for weight {tuple(weight)}"
        )
    return rank


def transposed_view(weight: Array, groups: int) -> Array:
    """Return PyTorch's transposed weight, (I, O/G, ...), as a descriptor's (G, O/G, I/G, ...)."""
    channels, *rest = weight.shape
    if channels % as_int(groups, "groups", low=1):
        raise InvalidArgumentError(f"groups is {groups}; expected a divisor of the {channels} input channels")
    return weight.reshape(groups, channels // groups, *rest).swapaxes(1, 2)


def as_post_op(activation: str | Eltwise) -> Eltwise:
    """Return the post-op that an `activation=` names."""
    if isinstance(activation, Eltwise):
        return activation
    try:
        return Eltwise(*_ACTIVATIONS.get(activation, (activation,)))
    except (InvalidArgumentError, TypeError):
        names = {*_ACTIVATIONS, *(algorithm.short for algorithm in Algorithm.family("eltwise"))}
        names -= {"clip", "clip_v2"}  # a name cannot give their bounds
        raise InvalidArgumentError(
            f"activation is {activation!r}; expected an Eltwise, or one of {', '.join(sorted(names))}"
        ) from None


def refuse_activation(activation: object) -> None:
    """Refuse an activation, since none is defined on complex numbers."""
    check(activation is None, f"activation is {activation!r}; expected none on complex arrays")


def convolve_complex(
    real: Callable[[Array, Array, Array], Array], input: Array, weight: Array, bias: Array, transposed: bool, out: Array
) -> Array:
    """Extend `real(input, weight, bias)` to a complex batch, by taking the two parts of a channel as two channels."""
    library = library_of(input)
    dtype = "complex128" if type_name(input.dtype) in _WIDE_TYPES else "complex64"

    def pairs(array: Array) -> Array:
        own = library_of(array)
        return own.as_pairs(array if str(array.dtype).endswith(dtype) else own.copy(array, dtype))

    xp, weight_xp = library.xp, library_of(weight).xp
    pixels = pairs(xp.moveaxis(input, 1, -1))  # with channels last, no data moves
    pixels = xp.moveaxis(pixels.reshape(*pixels.shape[:-2], 2 * input.shape[1]), -1, 1)
    parts = pairs(weight)
    re, im = parts[..., 0], parts[..., 1]
    rows = [(re, im), (-im, re)] if transposed else [(re, -im), (im, re)]
    matrix = weight_xp.stack([weight_xp.stack(row, 2) for row in rows], 1)
    matrix = matrix.reshape(2 * weight.shape[0], 2 * weight.shape[1], *weight.shape[2:])

    try:
        result = xp.moveaxis(real(pixels, matrix, None if bias is None else pairs(bias).reshape(-1)), 1, -1)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{error} (each complex channel counts as two)") from None
    result = xp.moveaxis(library.from_pairs(result.reshape(*result.shape[:-1], result.shape[-1] // 2, 2)), -1, 1)
    if out is None:
        return result if is_channels_last(input.shape, library.strides(input)) else library.contiguous(result)
    check(
        "complex" in str(checked_out(out).dtype) and out.shape == result.shape and type(out) is type(result),
        f"out has shape {tuple(out.shape)} and holds {out.dtype}; expected {tuple(result.shape)} and a complex type, "
        "in the input's library",
    )
    check(getattr(getattr(out, "flags", None), "writeable", True), "out is read-only; expected an array to write")
    out[...] = result
    return out


def inference(site: Site, weight_shape: Sizes, *fields: Any) -> PrimitiveDesc:
    """Describe a call on plain arrays, from the fields of `Options`.

    The padding goes to the descriptor as it was given, so that the call finds what was tuned for that descriptor.
    """
    options, src, weights = Options(*fields), site.tensors["src"], site.tensors["weights"]
    geometry, rank = geometry_of(src.dims, weight_shape, options), src.ndims - 2
    padding = options.padding if isinstance(options.padding, str) else per_axis(options.padding, rank, "padding")
    post_ops = [] if options.activation is None else [as_post_op(options.activation)]
    keywords = {
        "geometry": ConvolutionGeometry(geometry.stride, padding, geometry.dilation, options.mode),
        "groups": options.groups,
        "padding_mode": options.padding_mode,
        "prop_kind": "forward_inference",
        "attr": site.attr(post_ops=post_ops, fpmath=options.fpmath),
    }
    if options.transposed:
        keywords["output_padding"] = options.output_padding
    dtype = DataType.s32 if weights.dtype.is_integer else result_type(src.dtype, weights.dtype)
    return _forward(site, geometry, weight_shape, dtype, result_tag(src), keywords)


def forward(site: Site, weight_shape: Sizes, held: Any, fpmath: str, *fields: Any) -> PrimitiveDesc:
    """Describe the forward pass on tensors, from the fields of `OpGeometry`. `held` is PyTorch's type of the input."""
    check(held.is_floating_point, f"input holds {held}; expected a floating-point type")
    geometry = OpGeometry(*fields)
    dtype, tag = site.tensors["src"].dtype, format_tag(geometry.channels_last)
    return _forward(site, geometry, weight_shape, dtype, tag, _keywords(site, geometry, fpmath))


def backward_data(site: Site, input_shape: Sizes, fpmath: str, *fields: Any) -> PrimitiveDesc:
    """Describe the gradient of the input, from the fields of `OpGeometry`."""
    geometry = OpGeometry(*fields)
    diff_src = MemoryDesc(input_shape, site.tensors["diff_dst"].dtype, format_tag(geometry.channels_last))
    kind = desc.DeconvolutionBackwardDataDesc if geometry.transposed else desc.ConvolutionBackwardDataDesc
    return kind(site.engine, diff_src=diff_src, **site.tensors, **_keywords(site, geometry, fpmath))


def backward_weights(site: Site, shape: Sizes, dtype: Any, bias: bool, fpmath: str, *fields: Any) -> PrimitiveDesc:
    """Describe the gradients of a weight of `shape` and of its bias, with the elements in PyTorch's order."""
    geometry, dtype = OpGeometry(*fields), requested_type(dtype)
    diff_weights = MemoryDesc(shape, dtype, format_tag(geometry.channels_last))
    if geometry.transposed:
        dims = geometry.groups, shape[1], shape[0] // geometry.groups, *shape[2:]
        diff_weights = MemoryDesc(dims, dtype, "acxb" if geometry.channels_last else "acbx")
    diff_bias = MemoryDesc(site.tensors["diff_dst"].dims[1:2], dtype) if bias else None
    kind = desc.DeconvolutionBackwardWeightsDesc if geometry.transposed else desc.ConvolutionBackwardWeightsDesc
    keywords = _keywords(site, geometry, fpmath)
    return kind(site.engine, diff_weights=diff_weights, diff_bias=diff_bias, **site.tensors, **keywords)


def _forward(
    site: Site, geometry: OpGeometry, weight_shape: Sizes, dtype: DataType, tag: str, keywords: dict[str, Any]
) -> PrimitiveDesc:
    src = site.tensors["src"]
    dims, extents = geometry.result_shape(src.dims, weight_shape), geometry.window(weight_shape).extents
    check(
        min(dims[2:]) > 0,
        f"the kernel spans {extents} and the padding is {geometry.padding} + {geometry.padding_end}, so the result "
        f"for input {src.dims} would have spatial size {dims[2:]}; expected 1 or more",
    )
    kind = desc.DeconvolutionForwardDesc if geometry.transposed else desc.ConvolutionForwardDesc
    return kind(site.engine, **{"dst": MemoryDesc(dims, dtype, tag), **site.tensors}, **keywords)


def _keywords(site: Site, geometry: OpGeometry, fpmath: str) -> dict[str, Any]:
    padding = list(zip(geometry.padding, geometry.padding_end, strict=True))
    return {
        "geometry": ConvolutionGeometry(geometry.stride, padding, geometry.dilation),
        "groups": geometry.groups,
        "padding_mode": geometry.padding_mode,
        "attr": site.attr(fpmath=fpmath),
    }
