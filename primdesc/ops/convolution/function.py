"""`conv` and `conv_transpose`, on the arrays of any library."""

import functools

from primdesc.base.errors import allocating
from primdesc.calls.arrays import batched_out, into, settled
from primdesc.calls.cache import run
from primdesc.calls.libraries import Array, known, library_of, type_name
from primdesc.calls.windows import per_axis
from primdesc.core.attributes import Eltwise
from primdesc.ir.window import Padding, PerAxis
from primdesc.ops.convolution import recipes
from primdesc.ops.convolution.recipes import Options


def conv(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    mode: str = "cross_correlation",
    activation: str | Eltwise | None = None,
    fpmath: str = "strict",
    out: Array = None,
) -> Array:
    """Convolve `input` ([N,] C, ...) with `weight` (O, C/groups, ...) over 1 to 3 spatial axes, and add `bias` (O,).

    `padding` may also be `"same"`, `"valid"` or a (begin, end) pair for each axis, and `padding_mode` is `"zeros"`,
    `"reflect"`, `"replicate"`, `"circular"` or `"symmetric"`. `mode="convolution"` flips the taps. `activation` is
    a name such as `"relu"`, or an `Eltwise`. `fpmath="tf32"` lets f32 use TF32. Complex arrays are not conjugated.
    The result has the input's memory format and a type that holds the input, or is written to `out`.
    """
    options = Options(False, stride, padding, 0, dilation, groups, padding_mode, mode, activation, fpmath)
    return settled(_convolve(input, weight, bias, options, out), input, weight, bias)


def conv_transpose(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    mode: str = "cross_correlation",
    activation: str | Eltwise | None = None,
    fpmath: str = "strict",
    out: Array = None,
) -> Array:
    """Return the transposed convolution of `input` ([N,] C, ...) with `weight` (C, O/groups, ...), plus `bias` (O,).

    `padding` is cut off the result, and `output_padding` lengthens each axis by less than its stride or dilation.
    With `padding="same"`, the result's size is the input's times the stride. The keywords are as in `conv`.
    """
    options = Options(True, stride, padding, output_padding, dilation, groups, "zeros", mode, activation, fpmath)
    return settled(_convolve(input, weight, bias, options, out), input, weight, bias)


def _convolve(input: Array, weight: Array, bias: Array, options: Options, out: Array = None) -> Array:
    (input, library), (weight, weight_library) = known(input, "input"), known(weight, "weight")
    bias = None if bias is None else known(bias, "bias")[0]
    if library.is_tracked(input, weight, bias):
        from primdesc.ops.convolution.pytorch import tracked

        return into(out, tracked(input, weight, bias, options))
    shape = weight.shape
    if input.ndim == recipes.spatial_rank(input.shape, shape) + 1:
        result = _convolve(input[None], weight, bias, options, batched_out(out))
        return result[0] if out is None else out

    promoted = _promoted_type(input.dtype, weight.dtype, None if bias is None else bias.dtype)
    if promoted == "complex":
        recipes.refuse_activation(options.activation)
        real = functools.partial(_convolve, options=options)
        with allocating():
            return recipes.convolve_complex(real, input, weight, bias, options.transposed, out)
    if promoted:
        with allocating():
            weight = weight_library.copy(weight, promoted)
    if options.transposed:
        weight = recipes.transposed_view(weight, options.groups)
        if not isinstance(options.output_padding, int) or options.output_padding:
            input, options = _with_small_output_padding(input, options)
    return run(recipes.inference, (shape, *options), {"src": input, "weights": weight, "bias": bias}, out)["dst"]


@functools.lru_cache(maxsize=128)
def _promoted_type(input: object, weight: object, bias: object) -> str | None:
    """Return `"complex"` if any of these types is, else the float type that integer weights need, if any."""
    names = [type_name(dtype) for dtype in (input, weight, bias)]
    if any(name.startswith("complex") for name in names):
        return "complex"
    if not names[1].startswith(("int", "uint", "bool")) or (names[1] == "int8" and names[0] in ("int8", "uint8")):
        return None
    return "float64" if names[0].endswith(("64", "int32")) else "float32"


@allocating()
def _with_small_output_padding(input: Array, options: Options) -> tuple[Array, Options]:
    """Trade each whole stride of the output padding for a zero at the end of the input."""
    rank, xp, remainders = input.ndim - 2, library_of(input).xp, []
    axes = zip(recipes.output_padding_of(options, rank), per_axis(options.stride, rank, "stride"), strict=True)
    for axis, (extra, stride) in enumerate(axes, start=2):
        remainders.append(extra % stride)
        if extra >= stride:
            edge = xp.zeros_like(input[(slice(None),) * axis + (slice(1),)])
            input = xp.concatenate([input, *[edge] * (extra // stride)], axis)
    return input, options._replace(output_padding=tuple(remainders))
