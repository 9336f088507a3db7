"""What PyTorch's functions do with integers and bools, and the primitives do not: wrap round, and keep any type."""

from collections.abc import Callable

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check
from primdesc.calls.arrays import output_memory
from primdesc.calls.libraries import Array, known, library_of, type_name

NARROW = frozenset(each.numpy_name for each in DataType if each.is_integer and each != DataType.s64)
# The integers that descriptors lack, with a type that holds their values. They would otherwise be read as f64.
STAND_INS = {"bool": "uint8", "uint32": "int64"}


def held_type(array: Array) -> str:
    """Return NumPy's name for the array's type, in a way that PyTorch's compiler and tracers can follow."""
    return type_name(array.dtype) if isinstance(array, np.ndarray) else str(array.dtype).removeprefix("torch.")


def holds_integers(out: Array) -> bool:
    """Return whether `out=` is given, and is of an integer type."""
    return hasattr(out, "dtype") and "int" in held_type(out)


def check_takes_floats(out: Array) -> None:
    """Refuse an `out=` in which a floating-point result would be rounded and saturated."""
    check(not holds_integers(out), "out holds integers; expected a floating-point type, as the result has")


def wrapped(wide: Array, dtype: str, out: Array) -> Array:
    """Return an s64 result in the type that NumPy calls `dtype`, or copy that into `out=`. What overflows wraps."""
    library = library_of(wide)
    result = wide if type_name(wide.dtype) == dtype else library.copy(wide, dtype)
    if out is None:
        return result
    output_memory(out)
    check(tuple(out.shape) == tuple(wide.shape), f"out has shape {tuple(out.shape)}; expected {tuple(wide.shape)}")
    check(type(library_of(out)) is type(library), f"out is a {type(out).__name__}; expected one of the input's library")
    library.will_write(out)
    out[...] = result
    return out


def moved(move: Callable[..., Array], *inputs: Array, out: Array) -> Array:
    """Return `move(*inputs, out=out)`, which only copies elements, in the inputs' type even if primdesc lacks it."""
    array, library = known(inputs[0], "input")
    held = held_type(array)
    stand_in = "int64" if held in ("uint32", "uint64") else None  # the casts there and back keep every bit
    if stand_in is None or out is not None or library.is_tracked(array):
        return move(*inputs, out=out)
    arrays = [known(each, "input")[0] for each in inputs]
    result = move(*(library_of(each).copy(each, stand_in) for each in arrays), out=None)
    return library_of(result).copy(result, held)
