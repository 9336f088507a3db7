"""What PyTorch's functions do with integers and bools, and the primitives do not: wrap round, and keep any type."""

from collections.abc import Callable

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.errors import UnimplementedError, check
from primdesc.calls.arrays import output_memory
from primdesc.calls.libraries import Array, known, library_of, type_name

NARROW = frozenset(each.numpy_name for each in DataType if each.is_integer and each != DataType.s64)
# The types that reductions lack, with one that holds their values.
STAND_INS = {"bool": "uint8", "uint32": "int64"}
_TOO_WIDE = ("uint64", "float96", "float128")


def held_type(array: Array) -> str:
    """Return NumPy's name for the type of an array to compute on, and refuse one that none of our types holds."""
    held = _traceable_name(array)
    if held in _TOO_WIDE:
        raise UnimplementedError(f"an array holds {held}, which would lose bits; expected it cast to int64 or float64")
    return held


def _traceable_name(array: Array) -> str:
    """Return NumPy's name for the array's type, in a way that PyTorch's compiler and tracers can follow."""
    return type_name(array.dtype) if isinstance(array, np.ndarray) else str(array.dtype).removeprefix("torch.")


def holds_integers(out: Array) -> bool:
    """Return whether `out=` is given, and is of an integer type."""
    return hasattr(out, "dtype") and "int" in _traceable_name(out)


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
    held = _traceable_name(array)
    if held not in ("uint32", "uint64") or out is not None or library.is_tracked(array):
        return move(*inputs, out=out)
    arrays = [known(each, "input")[0] for each in inputs]  # the casts to s64 and back keep every bit
    result = move(*(library_of(each).copy(each, "int64") for each in arrays), out=None)
    return library_of(result).copy(result, held)
