"""`sum`, `mean`, `amax`, `amin` and `argmax`, on the arrays of any library."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from primdesc.base.dtypes import DataType
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show
from primdesc.calls.arrays import checked_out
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.integers import NARROW, STAND_INS, held_type, holds_integers, wrapped
from primdesc.calls.libraries import Array, known, library_of, requested_type, type_name
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.reduction.desc import ReductionDesc, as_axes, reduced_dims

Dim: TypeAlias = int | Sequence[int] | None


def _axes(dims: Ints | None, rank: int) -> Ints:
    return tuple(range(rank)) if dims is None else as_axes(dims, "dim", rank)


def _describe(algorithm: str, site: Site, dims: Ints | None, dtype: Any) -> ReductionDesc:
    """Describe a reduction that keeps its axes. A new result is row-major, as PyTorch's is."""
    src = site.tensors["src"]
    axes, wanted = _axes(dims, src.ndims), None if dtype is None else requested_type(dtype)
    is_s64 = algorithm == "argmax" or (algorithm == "sum" and src.dtype.is_integer)
    default = DataType.s64 if is_s64 else src.dtype
    dst = site.tensors.get("dst") or MemoryDesc(reduced_dims(src.dims, axes), wanted or default)
    check(wanted in (None, dst.dtype), f"dtype is {wanted}; expected that of out, {dst.dtype}")
    check(
        not dst.dtype.is_integer or (default.is_integer and algorithm != "mean"),
        f"the {algorithm} of {src.dtype} would be {dst.dtype}; expected a floating-point dtype or out",
    )
    check(
        algorithm in ("sum", "mean") or all(src.dims[axis] for axis in axes),
        f"input has shape {src.dims}; expected elements along dim {axes}, to take the {algorithm} of",
    )
    return ReductionDesc(site.engine, src=src, dst=dst, algorithm=algorithm, axes=axes, attr=site.attr())


def _in_pytorch(name: str, torch: Any, input: Array, dims: Ints | None, dtype: Any) -> Array:
    if name == "argmax":
        return torch.argmax(input, dims[0] if dims else None, keepdim=True)
    if dtype is None:
        return getattr(torch, name)(input, dims or (), keepdim=True)
    dtype = dtype if isinstance(dtype, torch.dtype) else getattr(torch, requested_type(dtype).numpy_name)
    return getattr(torch, name)(input, dims or (), keepdim=True, dtype=dtype)


def _sum_gradient(ctx: Any, gradient: Array) -> list[Array]:
    return [gradient.expand(ctx.shapes[0])]


def _mean_gradient(ctx: Any, gradient: Array) -> list[Array]:
    shape, dims = ctx.shapes[0], ctx.options[0]
    length = math.prod([shape[axis] for axis in dims] if dims and shape else shape)
    return [(gradient / length).expand(shape)]


def _extremum_gradient(ctx: Any, gradient: Array) -> list[Array]:
    """Share the gradient evenly among the elements that tie."""
    input, result = ctx.saved_tensors
    ties = input == result
    return [gradient / ties.sum(ctx.options[0] or (), keepdim=True) * ties]


def _function(algorithm: str, name: str, **derivative: Any) -> Function:
    return Function(("src",), partial(_describe, algorithm), partial(_in_pytorch, name), **derivative)


_sum = _function("sum", "sum", gradient=_sum_gradient)
_mean = _function("mean", "mean", gradient=_mean_gradient)
_amax = _function("max", "amax", gradient=_extremum_gradient, saves=("src", "dst"))
_amin = _function("min", "amin", gradient=_extremum_gradient, saves=("src", "dst"))
_argmax = _function("argmax", "argmax")


def _reduce(function: Function, input: Array, dim: Dim, keepdim: bool, dtype: Any, out: Array) -> Array:
    """Call a function whose result keeps the reduced axes, and drop those unless `keepdim`."""
    check(isinstance(keepdim, bool), f"keepdim is {keepdim!r}; expected True or False")
    array, library = known(input, "input")
    dims: Any = (tuple(dim) or None) if isinstance(dim, Sequence) else None if dim is None else (dim,)
    held = held_type(array)
    if held in STAND_INS:
        input = library.copy(array, STAND_INS[held])
    is_scalar = isinstance(array.shape, tuple) and not array.shape  # the shape of a traced value has no truth
    drops_axes = not keepdim and not is_scalar
    if out is not None:
        function(input, dims, dtype, out=_with_axes(out, array.shape, dims) if drops_axes else out)
        return out
    result = function(input, dims, dtype)
    if held in STAND_INS and (function is _amax or function is _amin):
        result = library_of(result).copy(result, held)
    if not drops_axes:
        return result
    return result.squeeze(dims) if dims else result.squeeze()


def _with_axes(out: Array, shape: Ints, dims: Ints | None) -> Array:
    """Return a view of `out` that has the reduced axes of an input of `shape`."""
    axes = _axes(dims, len(shape))
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    check(tuple(checked_out(out).shape) == kept, f"out has shape {tuple(out.shape)}; expected {kept}")
    return out[tuple(None if axis in axes else slice(None) for axis in range(len(shape)))]


def sum(input: Array, dim: Dim = None, keepdim: bool = False, *, dtype: Any = None, out: Array = None) -> Array:
    """Return the sum of `input` over `dim`, by default over all axes. Integers give int64, or wrap round in `dtype`."""
    if dtype is not None or holds_integers(out):
        array, library = known(input, "input")
        if not library.is_tracked(array) and "float" not in type_name(array.dtype):
            wanted = type_name(checked_out(out).dtype) if dtype is None else requested_type(dtype).numpy_name
            if wanted in NARROW and (out is None or type_name(checked_out(out).dtype) == wanted):
                return wrapped(_reduce(_sum, input, dim, keepdim, "s64", None), wanted, out)
    return _reduce(_sum, input, dim, keepdim, dtype, out)


def mean(input: Array, dim: Dim = None, keepdim: bool = False, *, dtype: Any = None, out: Array = None) -> Array:
    """Return the mean of `input` over `dim`, by default over all axes. Integers need a floating-point `dtype`."""
    return _reduce(_mean, input, dim, keepdim, dtype, out)


def amax(input: Array, dim: Dim = (), keepdim: bool = False, *, out: Array = None) -> Array:
    """Return the maximum of `input` over `dim`, by default over all axes. It is NaN if any element is."""
    return _reduce(_amax, input, dim, keepdim, None, out)


def amin(input: Array, dim: Dim = (), keepdim: bool = False, *, out: Array = None) -> Array:
    """Return the minimum of `input` over `dim`, by default over all axes. It is NaN if any element is."""
    return _reduce(_amin, input, dim, keepdim, None, out)


def argmax(input: Array, dim: int | None = None, keepdim: bool = False, *, out: Array = None) -> Array:
    """Return the first index of the maximum along `dim`, or in the flattened input, as int64. NaN is the greatest."""
    if isinstance(dim, Sequence):
        raise InvalidArgumentError(f"dim is {show(dim)}; expected an integer or None")
    return _reduce(_argmax, input, dim, keepdim, None, out)
