"""`Traced`: what a function gets in place of an array while it is traced. It has NumPy's operators and views."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_ints, is_sequence, show
from primdesc.calls.cache import CALLERS_NAMES, Site
from primdesc.calls.libraries import Library, Symbolic, requested_type
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.network import elementwise, promotion, views
from primdesc.network.graph import Node, constant_node
from primdesc.network.indexing import resolved_index
from primdesc.network.primitives import node_of
from primdesc.ops.concat.function import cat
from primdesc.ops.indexing.desc import GatherDesc
from primdesc.ops.matmul.function import matmul
from primdesc.ops.reduction import function as reductions

_NUMPY_CODES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2")


def _operator(op: str, is_reflected: bool = False) -> Callable[[Traced, Any], Traced]:
    def apply(self: Traced, other: Any) -> Traced:
        return _binary(op, other, self) if is_reflected else _binary(op, self, other)

    return apply


def _in_place(function: Callable[[Traced, Any], Traced]) -> Callable[[Traced, Any], Traced]:
    def apply(self: Traced, other: Any) -> Traced:
        is_number = not self.shape and self.base.is_writable  # NumPy's scalars are not changed, but replaced
        return function(self, other) if is_number else self._overwritten(function(self, other))

    return apply


def _reduction(function: Callable[..., Any]) -> Callable[..., Traced]:
    def reduce(self: Traced, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Traced:
        axes = range(self.ndim) if axis is None else self._axes(_unpacked([axis]))
        terms = self.astype(DataType.f64) if function is reductions.mean and self.node.dtype.is_integral else self
        kept = [1 if index in axes else dim for index, dim in enumerate(self.shape) if keepdims or index not in axes]
        # To `functional`, no axes are all axes. So it gets a new one of size 1 instead.
        result: Traced = function(terms, tuple(axes), True) if axes else function(terms[None], 0, True)
        return result.reshape(kept)

    return reduce


@dataclass(eq=False)
class Base:
    """The memory that a traced value would share with its views if they were arrays."""

    is_writable: bool = True
    writes: int = 0  # by `+=` and its kin


class Traced(Symbolic):
    """A value of a network. Its operators, indexing and methods mean what NumPy's do, and it has no elements to read.

    `desc` is the layout that the same calls on arrays would give. Only the network's outputs keep it.
    """

    __array_ufunc__ = None  # so that an array leaves `array + traced` to us

    def __init__(
        self, node: Node, desc: MemoryDesc | None = None, is_scalar: bool = False, base: Base | None = None
    ) -> None:
        self._node, self.desc, self.base = node, desc or MemoryDesc(node.shape, node.dtype), base or Base()
        self.shape: Ints = () if is_scalar else node.shape
        self._writes_seen = self.base.writes

    @property
    def node(self) -> Node:
        """The node that gives the value."""
        if self._writes_seen != self.base.writes:
            raise InvalidArgumentError(
                f"{self} is read after a value that shares its memory was changed in place; expected `a = a + b` for "
                "`a += b`, or the view to be taken afterwards"
            )
        return self._node

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type of the elements."""
        return self._node.dtype.numpy

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._node.size

    @property
    def T(self) -> Traced:
        """The value with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Traced:
        """The value with its last two axes swapped."""
        return self.swapaxes(-1, -2)

    def astype(self, dtype: Any) -> Traced:
        """Return the value in another type."""
        is_numpys = dtype is int or dtype is float or (isinstance(dtype, str) and dtype in _NUMPY_CODES)
        node = elementwise.cast(self.node, requested_type(np.dtype(dtype) if is_numpys else dtype))
        return Traced(node, self.desc.like(dtype=node.dtype), not self.shape)

    def copy(self) -> Traced:
        """Return the same value, which may be changed in place without changing this one."""
        return Traced(self.node, self.desc.like(), not self.shape)

    def reshape(self, *shape: Any) -> Traced:
        """Return the elements in row-major order under another shape, in which one dim may be -1."""
        given = as_ints(_unpacked(shape), "shape", low=-1)
        known = math.prod(dim for dim in given if dim >= 0)
        dims = tuple(self.size // known if dim < 0 and known else dim for dim in given)
        check(
            given.count(-1) <= 1 and math.prod(dims) == self.size and -1 not in dims,
            f"shape is {given}; expected one with the {self.size} elements of {self.shape}",
        )
        return self._view(views.reshape, dims or (1,), is_scalar=not dims)

    def ravel(self) -> Traced:
        """Return the elements in row-major order on one axis."""
        return self.reshape(self.size)

    def flatten(self) -> Traced:
        """Return a copy of `ravel()`."""
        return self.ravel().copy()

    def transpose(self, *axes: Any) -> Traced:
        """Return the value with these axes in this order, by default all of them reversed."""
        order = self._axes(_unpacked(axes)) if axes and axes[0] is not None else range(self.ndim)[::-1]
        check(len(order) == self.ndim, f"axes are {show(axes)}; expected each axis of {self.shape} once")
        return self._view(views.transpose, order) if order else self

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        """Return the value with two axes swapped."""
        (first,), (second,) = self._axes([axis1]), self._axes([axis2])
        return self.transpose([{first: second, second: first}.get(axis, axis) for axis in range(self.ndim)])

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Traced:
        """Return the value without these axes of size 1, or without all such."""
        ones = [index for index, dim in enumerate(self.shape) if dim == 1]
        axes = ones if axis is None else self._axes(_unpacked([axis]))
        check(set(axes) <= set(ones), f"axis is {show(axis)}; expected only axes of size 1 in {self.shape}")
        return self.reshape([dim for index, dim in enumerate(self.shape) if index not in axes])

    def broadcast_to(self, shape: Sequence[int]) -> Traced:
        """Return the value repeated along its axes of size 1, and along new leading ones."""
        dims = as_ints(shape, "shape", low=0)
        fits = self.ndim <= len(dims) and all(a in (1, b) for a, b in zip(self.shape[::-1], dims[::-1], strict=False))
        check(fits, f"shape is {dims}; expected one that {self.shape} broadcasts to")
        return self[(None,) * (len(dims) - self.ndim)]._view(views.broadcast, dims) if dims else self

    def __getitem__(self, index: Any) -> Traced:
        ranges, shape = resolved_index(index if isinstance(index, tuple) else (index,), self.shape)
        forward = [each if each.step > 0 else each[::-1] for each in ranges]
        value = self._view(views.sliced, forward) if ranges else self
        for axis, each in enumerate(ranges):
            if each.step < 0 and len(each) > 1:
                value = value.take(Traced(constant_node(np.arange(len(each))[::-1].copy(), DataType.s64)), axis)
        return Traced(value.node, value.desc, base=self.base).reshape(shape) if shape else value.reshape(()).copy()

    def take(self, indices: Traced, axis: int) -> Traced:
        """Return the slices along `axis` that `indices` names, by the rules of `GatherDesc`."""
        (axis,) = self._axes([axis])
        taken = primitive(GatherDesc, {"src": self, "indices": indices}, axis=axis)
        return taken if indices.shape else taken.squeeze(axis)

    def clip(self, min: Any = None, max: Any = None) -> Traced:
        """Return the value held between two bounds, of which one may be None."""
        above = self.copy() if min is None else _binary("max", self, min)
        return above if max is None else _binary("min", above, max)

    sum, mean = _reduction(reductions.sum), _reduction(reductions.mean)
    max, min = _reduction(reductions.amax), _reduction(reductions.amin)

    def _axes(self, axes: Sequence[Any]) -> Ints:
        given = as_ints(axes, "axes", -self.ndim, self.ndim - 1)
        check(len({axis % self.ndim for axis in given}) == len(given), f"axes are {given}; expected none twice")
        return tuple(normalize_axis_tuple(given, self.ndim))

    def _view(self, make: Callable[[Node, Any], Node], argument: Any, is_scalar: bool = False) -> Traced:
        alone = Node("input", {}, self.node.shape, self.node.dtype)  # whose view is merged with no earlier one
        view = make(alone, argument)
        desc = self.desc if view is alone else views.viewed_desc(view, self.desc)
        return Traced(make(self.node, argument), desc, is_scalar, self.base)

    def _overwritten(self, result: Traced) -> Traced:
        """Make the result this value, under all its names. Its other views do not follow, and so refuse to be read."""
        check(self.base.is_writable, f"{self} is of an argument or a constant; expected `a = a + b` for `a += b`")
        own, given = self.node.dtype, result.node.dtype
        fits = result.shape == self.shape and (not own.is_integral or np.can_cast(given.numpy, own.numpy, "same_kind"))
        check(fits, f"the result is {result}; expected one that fits {self}, to be written in place")
        self._node = elementwise.cast(result.node, own)
        self._writes_seen = self.base.writes = self.base.writes + 1
        return self

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __iadd__, __isub__, __imul__ = map(_in_place, (operator.add, operator.sub, operator.mul))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (operator.truediv, operator.floordiv, operator.mod))
    __iand__, __ior__, __ixor__ = map(_in_place, (operator.and_, operator.or_, operator.xor))
    __ipow__, __imatmul__ = map(_in_place, (operator.pow, operator.matmul))

    def __neg__(self) -> Traced:
        check(self.node.dtype != DataType.bool, "the operand of - holds bool; expected numbers, or the operator ~")
        return apply("mul", self, Traced(constant_node(-1, DataType.s8), is_scalar=True))

    __pos__ = copy

    def __abs__(self) -> Traced:
        return apply("abs", self)

    def __invert__(self) -> Traced:
        return self ^ True

    def __matmul__(self, other: Any) -> Traced:
        dtype = promotion.common_type(self.node.dtype, as_traced(other, "the operand of @").node.dtype)
        check(not dtype.is_integral, f"the operands of @ hold {dtype}; expected floats, as from astype")
        product: Traced = matmul(self.astype(dtype), other.astype(dtype))
        return product

    def __rmatmul__(self, other: Any) -> Traced:
        return as_traced(other, "the operand of @") @ self

    def __len__(self) -> int:
        check(self.shape, "the value has shape (); expected an axis, to have a length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def _refuse_reading(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidArgumentError(
            f"{self} has no elements to read; expected only primdesc.functional and operators on it, and no branch"
        )

    __bool__ = __int__ = __float__ = __array__ = _refuse_reading

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise InvalidArgumentError(f"{self} cannot be written; expected a new value, as from `where` or `cat`")

    def __repr__(self) -> str:
        return f"Traced({self.shape}, {self._node.dtype!r})"

    @staticmethod
    def record(describe: Callable[[Site], PrimitiveDesc], inputs: dict[str, Any], out: Any) -> dict[str, Any]:
        """Return the result of a call as a node. Its descriptor for the CPU checks the call, and gives its shape."""
        check(out is None, "out or inplace is given; expected neither in a traced function, whose values are immutable")
        given = {name: as_traced(x, CALLERS_NAMES.get(name, name)) for name, x in inputs.items() if x is not None}
        desc = describe(Site(Engine("cpu"), "library", {name: value.desc for name, value in given.items()}))
        return {"dst": Traced(node_of(desc, {name: value.node for name, value in given.items()}), desc.dst_desc)}


def as_traced(value: Any, name: str) -> Traced:
    """Return a traced value, and refuse an array that the function has closed over."""
    if not isinstance(value, Traced):
        raise InvalidArgumentError(
            f"{name} is a {type(value).__name__} that the traced function did not get as an argument; expected an "
            "argument, which is read on every call, or primdesc.constant(array), which takes a copy"
        )
    return value


def apply(op: str, *operands: Traced, dtype: DataType | None = None, alpha: float = 0, beta: float = 0) -> Traced:
    """Return an operation of `Expression` on values that broadcast, by default in the type of the first."""
    node = elementwise.apply(op, *(operand.node for operand in operands), dtype=dtype, alpha=alpha, beta=beta)
    model = next((operand.desc for operand in operands if operand.node.shape == node.shape), None)
    return Traced(node, model and model.like(dtype=node.dtype), not any(operand.shape for operand in operands))


def primitive(desc_class: Any, inputs: dict[str, Any], **keywords: Any) -> Traced:
    """Return the dst of a forward descriptor on these inputs, for what `functional` has no argument for."""
    outputs = Traced.record(lambda site: desc_class(site.engine, **site.tensors, **keywords), inputs, None)
    result: Traced = outputs["dst"]
    return result


def _binary(op: str, *operands: Any) -> Traced:
    values = [each if promotion.is_python_number(each) else _strong(each, op) for each in operands]
    op, common, result = promotion.resolve(op, *(x.node.dtype if isinstance(x, Traced) else x for x in values))
    numbers = (x if isinstance(x, Traced) else _scalar(promotion.number_in(x, common), common) for x in values)
    return apply(op, *numbers, dtype=result)


def _strong(value: Any, op: str) -> Traced:
    """Return an operand that has a type. NumPy's scalars are immutable, so a function may close over them."""
    if isinstance(value, np.generic):
        return _scalar(value, requested_type(value.dtype))
    return as_traced(value, f"an operand of {op}")


def _scalar(value: Any, dtype: DataType) -> Traced:
    return Traced(constant_node(value, dtype), is_scalar=True)


def _unpacked(arguments: Sequence[Any]) -> Any:
    """Return the integers of `f(1, 2)` or of `f((1, 2))`."""
    return arguments[0] if len(arguments) == 1 and is_sequence(arguments[0]) else arguments


class _TracedLibrary(Library):
    """What the functions need of an array library, on traced values."""

    def copy(self, array: Traced, dtype: str) -> Traced:
        check(dtype in BY_NUMPY_NAME, f"the result would hold {dtype}; expected one of primdesc's types in a network")
        return array.astype(dtype)

    def contiguous(self, array: Traced) -> Traced:
        return Traced(array.node, is_scalar=not array.shape)

    def strides(self, array: Traced) -> Ints:
        return array.desc.strides

    def scalar(self, value: float, dtype: str, like: Any) -> Traced:
        return _scalar(value, BY_NUMPY_NAME[dtype])


Traced.library = _TracedLibrary(
    SimpleNamespace(
        broadcast_to=Traced.broadcast_to,
        concatenate=cat,
        promote_types=np.promote_types,
        zeros_like=lambda like: _scalar(0, like.node.dtype).broadcast_to(like.shape),
    )
)
