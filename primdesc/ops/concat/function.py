"""`cat`, on the arrays of any library."""

import functools
from collections.abc import Sequence
from typing import Any

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_int, show
from primdesc.calls.arrays import check_gradients_reach, into, settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.integers import moved
from primdesc.calls.libraries import Array, known, library_of, type_name
from primdesc.ops.concat.desc import ConcatDesc


def _describe(site: Site, dim: int) -> ConcatDesc:
    srcs = [desc for name, desc in site.tensors.items() if name != "dst"]
    axis = as_int(dim, "dim", -srcs[0].ndims, srcs[0].ndims - 1)
    return ConcatDesc(site.engine, srcs=srcs, dst=site.tensors.get("dst"), axis=axis, attr=site.attr())


def _equivalent(torch: Any, *arguments: Any) -> Array:
    return torch.cat(arguments[:-1], arguments[-1])


def _gradient(ctx: Any, gradient: Array) -> Any:
    (dim,) = ctx.options
    return gradient.split([shape[dim] for shape in ctx.shapes], dim)


@functools.lru_cache(maxsize=256)
def _function_of(count: int) -> Function:
    return Function(tuple(f"src_{i}" for i in range(count)), _describe, _equivalent, gradient=_gradient)


def _of_one_type(arrays: list[Array]) -> list[Array]:
    """Return the arrays in the type that their library promotes them to."""
    if all(type_name(array.dtype) == type_name(arrays[0].dtype) for array in arrays):
        return arrays
    library = library_of(arrays[0])
    try:
        dtype = functools.reduce(library.xp.promote_types, [array.dtype for array in arrays])
    except (TypeError, RuntimeError):
        held = ", ".join(dict.fromkeys(str(array.dtype) for array in arrays))
        raise InvalidArgumentError(f"tensors hold {held}; expected types that have a common one") from None
    return [array if array.dtype == dtype else library_of(array).copy(array, type_name(dtype)) for array in arrays]


def cat(tensors: Sequence[Array], dim: int = 0, *, out: Array = None) -> Array:
    """Return `tensors` joined along `dim`, in the axis order of the longest.

    Arrays of different types are promoted as their library does. As in PyTorch, one of shape `(0,)` is left out.
    """
    if not isinstance(tensors, (list, tuple)) or not tensors:
        raise InvalidArgumentError(f"tensors is {show(tensors)}; expected a list or a tuple of at least one array")
    arrays = [known(tensor, "an entry of tensors")[0] for tensor in tensors]
    check_gradients_reach(*arrays)
    library = library_of(arrays[0])
    if library.is_tracked(*arrays) and (library.xp.compiler.is_dynamo_compiling() or not library.is_plain(*arrays)):
        return into(out, library.xp.cat(arrays, dim))
    check(all(array.ndim for array in arrays), "tensors holds an array of shape (); expected at least one axis")
    arrays = _of_one_type(arrays)
    arrays = [array for array in arrays if tuple(array.shape) != (0,)] or arrays
    function = _function_of(len(arrays))
    return settled(moved(lambda *srcs, out: function(*srcs, dim, out=out), *arrays, out=out), *tensors)
