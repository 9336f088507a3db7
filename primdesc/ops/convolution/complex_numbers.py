"""A complex convolution as one real one, whose channels are the real and imaginary parts in turn."""

from collections.abc import Callable

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.calls.arrays import checked_out, is_channels_last
from primdesc.calls.libraries import Array, library_of, type_name

# The types that complex64 cannot hold.
_WIDE_TYPES = ("int32", "uint32", "int64", "uint64", "float64", "float128", "complex128", "complex256")


def refuse_activation(activation: object) -> None:
    """Refuse an activation, since none is defined on complex numbers."""
    check(activation is None, f"activation is {activation!r}; expected none on complex arrays")


def convolve(
    real: Callable[[Array, Array, Array], Array], input: Array, weight: Array, bias: Array, transposed: bool, out: Array
) -> Array:
    """Extend `real(input, weight, bias)` to complex arrays. The input has a batch axis. Nothing is conjugated."""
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
