"""`conv` and `conv_transpose`."""

import functools
from typing import Any, NamedTuple

import primdesc as dnn
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_int
from primdesc.core.geometry import Padding, check_window_fits, output_sizes, transposed_sizes
from primdesc.functional import complex_numbers
from primdesc.functional.arrays import check_out, into, result_tag
from primdesc.functional.calls import Site, run
from primdesc.functional.libraries import Array, known, type_name
from primdesc.functional.windows import Sizes, per_axis, spatial_rank, split_output_padding
from primdesc.memory.exhaustion import allocating
from primdesc.ops.convolution.rules import result_type

# PyTorch's names for what oneDNN calls otherwise.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "gelu": ("gelu_erf",),
    "leaky_relu": ("relu", 0.01),
    "relu6": ("clip", 0, 6),
    "sigmoid": ("logistic",),
    "silu": ("swish",),
    "softplus": ("soft_relu",),
}


class Options(NamedTuple):
    """The arguments of either function beside its arrays, as the caller gave them."""

    transposed: bool
    stride: Sizes
    padding: Padding
    output_padding: Sizes
    dilation: Sizes
    groups: int
    padding_mode: str
    mode: str
    activation: str | dnn.Eltwise | None
    fpmath: str


def conv(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    mode: str = "cross_correlation",
    activation: str | dnn.Eltwise | None = None,
    fpmath: str = "strict",
    out: Array = None,
) -> Array:
    """Convolution of `input` ([N,] C, ...) with `weight` (O, C/groups, ...), over 1 to 3 spatial axes.

    `padding` may also be `"same"`, `"valid"` or a (begin, end) pair for each axis, and `padding_mode` is `"zeros"`,
    `"reflect"`, `"replicate"`, `"circular"` or `"symmetric"`. `mode="convolution"` flips the taps. `activation` is
    a name such as `"relu"`, or an `Eltwise`. `fpmath="tf32"` lets f32 use TF32. Complex arrays are not conjugated.
    """
    options = Options(False, stride, padding, 0, dilation, groups, padding_mode, mode, activation, fpmath)
    return _convolve(input, weight, bias, options, out)


def conv_transpose(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    mode: str = "cross_correlation",
    activation: str | dnn.Eltwise | None = None,
    fpmath: str = "strict",
    out: Array = None,
) -> Array:
    """Transposed convolution of `input` ([N,] C, ...) with `weight` (C, O/groups, ...). See `conv` for the rest."""
    options = Options(True, stride, padding, output_padding, dilation, groups, "zeros", mode, activation, fpmath)
    return _convolve(input, weight, bias, options, out)


def _convolve(input: Array, weight: Array, bias: Array, options: Options, out: Array = None) -> Array:
    (input, library), (weight, weight_library) = known(input, "input"), known(weight, "weight")
    bias = None if bias is None else known(bias, "bias")[0]
    if library.is_tracked(input, weight, bias):
        from primdesc.torch.functions import tracked_convolution

        return into(out, tracked_convolution(input, weight, bias, options))
    rank = spatial_rank(input.shape, weight.shape)
    if out is not None:
        check_out(out)
    if input.ndim == rank + 1:
        result = _convolve(input[None], weight, bias, options, None if out is None else out[None])
        return result[0] if out is None else out

    types = _classify(input.dtype, weight.dtype, None if bias is None else bias.dtype)
    if types == "complex":
        complex_numbers.refuse_activation(options.activation)
        real = functools.partial(_convolve, options=options)
        with allocating():
            return complex_numbers.convolve(real, input, weight, bias, options.transposed, out)
    if types != "as they are":
        with allocating():
            weight = weight_library.copy(weight, types)
    if options.transposed:
        weight = transposed_view(weight, options.groups)
        if not isinstance(options.output_padding, int) or options.output_padding:
            input, options = _with_small_output_padding(input, options)
    return run(_describe, options, out, src=input, weights=weight, bias=bias)[0]


@functools.lru_cache(maxsize=128)
def _classify(input: object, weight: object, bias: object) -> str:
    """`"complex"`, `"as they are"`, or the float type that integer weights must be given."""
    names = [type_name(dtype) for dtype in (input, weight, bias)]
    if any(name.startswith("complex") for name in names):
        return "complex"
    if not names[1].startswith(("int", "uint", "bool")) or (names[1] == "int8" and names[0] in ("int8", "uint8")):
        return "as they are"
    return "float64" if names[0].endswith(("64", "int32")) else "float32"


def transposed_view(weight: Array, groups: int) -> Array:
    """PyTorch's (I, O/G, ...) as our (G, O/G, I/G, ...)."""
    channels, *rest = weight.shape
    if channels % as_int(groups, "groups", low=1):
        raise InvalidArgumentError(f"groups is {groups}; expected a divisor of the {channels} input channels")
    return weight.reshape(groups, channels // groups, *rest).swapaxes(1, 2)


@allocating()
def _with_small_output_padding(input: Array, options: Options) -> tuple[Array, Options]:
    given = [
        per_axis(getattr(options, name), input.ndim - 2, name) for name in ("output_padding", "stride", "dilation")
    ]
    zeros, rest = split_output_padding(*given)
    xp = known(input, "input")[1].xp
    for axis, count in enumerate(zeros, start=2):
        if count:
            edge = xp.zeros_like(input[(slice(None),) * axis + (slice(1),)])
            input = xp.concatenate([input, *[edge] * count], axis)
    return input, options._replace(output_padding=tuple(rest))


def as_post_op(activation: str | dnn.Eltwise) -> dnn.Eltwise:
    """The post-op that an `activation=` names."""
    if isinstance(activation, dnn.Eltwise):
        return activation
    try:
        return dnn.Eltwise(*_ACTIVATIONS.get(activation, (activation,)))
    except (InvalidArgumentError, TypeError):
        names = {*_ACTIVATIONS, *(algorithm.short for algorithm in dnn.Algorithm.family("eltwise"))}
        names -= {"clip", "clip_v2"}  # a name cannot give their bounds
        raise InvalidArgumentError(
            f"activation is {activation!r}; expected an Eltwise, or one of {', '.join(sorted(names))}"
        ) from None


def _describe(site: Site, *fields: Any) -> dnn.PrimitiveDesc:
    options, src, weights = Options(*fields), site.tensors["src"], site.tensors["weights"]
    rank = src.ndims - 2
    kind = dnn.DeconvolutionForwardDesc if options.transposed else dnn.ConvolutionForwardDesc
    arguments: dict[str, Any] = {
        "strides": per_axis(options.stride, rank, "stride"),
        "padding": options.padding if isinstance(options.padding, str) else per_axis(options.padding, rank, "padding"),
        "dilation": per_axis(options.dilation, rank, "dilation"),
    }
    dtype = "s32" if weights.dtype.is_integer else result_type(src.dtype, weights.dtype)
    dims = _result_dims(src, weights, options, dnn.ConvolutionGeometry(**arguments))
    if options.transposed:
        arguments["output_padding"] = options.output_padding
    post_ops = [] if options.activation is None else [as_post_op(options.activation)]
    return kind(
        site.engine,
        **{"dst": dnn.MemoryDesc(dims, dtype, result_tag(src)), **site.tensors},
        **arguments,
        groups=options.groups,
        mode=options.mode,
        padding_mode=options.padding_mode,
        prop_kind="forward_inference",
        attr=site.attr(post_ops=post_ops, fpmath=options.fpmath),
    )


def _result_dims(
    src: dnn.MemoryDesc, weights: dnn.MemoryDesc, options: Options, geometry: dnn.ConvolutionGeometry
) -> tuple[int, ...]:
    sizes = src.dims[2:]
    _, window = geometry.resolved(sizes, weights.dims[-len(sizes) :])
    if not options.transposed:
        outputs = output_sizes(sizes, window)
        check_window_fits(sizes, window, outputs, dst_given=False)
        return src.dims[0], weights.dims[0], *outputs
    extra = per_axis(options.output_padding, len(sizes), "output_padding")
    outputs = transposed_sizes(sizes, window, extra, is_same=options.padding == "same")
    check(min(outputs) > 0, f"the result would have spatial size {outputs}; expected less padding")
    return src.dims[0], weights.dims[0] * weights.dims[1], *outputs
