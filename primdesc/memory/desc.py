"""`MemoryDesc`: the dims, type and layout of a tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from pydantic import model_serializer, model_validator

from primdesc.base.dtypes import DataType, as_dtype
from primdesc.base.errors import InvalidArgumentError, check, check_implemented
from primdesc.base.values import MAX_INT, FrozenModel, as_instance, as_int, as_ints, refuse_unknown, show
from primdesc.ir.tensor import Ints, Tensor
from primdesc.memory.layout import Layout, order_of
from primdesc.memory.tags import MAX_NDIMS, AxisBlock, Tag, parse_tag, parse_tag_for

# The stored form, which JSON and pickle share. Later releases must keep reading it.
_VERSION = 1
_STORED_FIELDS = ("version", "dims", "dtype", "tag")  # a dense layout, or `any`
_VIEW_FIELDS = ("strides", "padded_dims", "leading_stride", "offset0")


class MemoryDesc(FrozenModel):
    """The dims, type and layout of a tensor. Dims are always in logical order, and offsets count elements.

    Give a `tag` such as `"nhwc"`, `"OIhw8i8o"` or `"any"`, or give `strides`; with neither it is row-major.
    `MemoryDesc()` is the zero descriptor, which stands for an absent tensor. Descriptors are equal when their
    layouts are, however they were spelled.
    """

    dims: Ints
    dtype: DataType
    layout: Layout | None  # None for `any` and for the zero descriptor

    def __init__(
        self,
        dims: Sequence[int] = (),
        dtype: Any = None,
        tag: str | None = None,
        strides: Sequence[int] | None = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown("MemoryDesc", unknown)
        dims = _as_dims(dims)
        if tag is not None and strides is not None:
            raise InvalidArgumentError(f"tag is {show(tag)} and strides are {show(strides)}; expected only one")
        if tag is not None:
            as_instance(tag, "tag", str)
        if not dims or tag == "undef":
            self._fill((), DataType.undef, None)
        elif tag == "any":
            self._fill(dims, as_dtype(dtype), None)
        elif strides is not None:
            self._fill(dims, as_dtype(dtype), Layout.strided(dims, as_ints(strides, "strides")))
        else:
            parsed = Tag(tuple(range(len(dims)))) if tag is None else parse_tag_for(tag, len(dims))
            self._fill(dims, as_dtype(dtype), Layout.dense(dims, parsed))

    @classmethod
    def from_layout(cls, layout: Layout, dtype: DataType) -> MemoryDesc:
        """Return the descriptor of a layout that is known to be consistent."""
        desc = cls.__new__(cls)
        desc._fill(layout.dims, dtype, layout)
        return desc

    def _fill(self, dims: Ints, dtype: DataType, layout: Layout | None) -> None:
        extent = max(math.prod(dims), layout.offset0 + layout.size(), *layout.strides) if layout else math.prod(dims)
        if extent * dtype.itemsize > MAX_INT:
            given = f"dims are {dims}" + (f" and strides {layout.strides}" if layout else "")
            raise InvalidArgumentError(f"{given}: the size overflows; expected under 2**63 bytes")
        fields = {"dims": dims, "dtype": dtype, "layout": layout}
        self.__setstate__({"__dict__": fields, "__pydantic_fields_set__": set(fields)})

    @property
    def ndims(self) -> int:
        """The rank."""
        return len(self.dims)

    @property
    def is_zero(self) -> bool:
        """Whether this is the zero descriptor. A tensor with a dim of 0 is not."""
        return not self.dims

    @property
    def is_any(self) -> bool:
        """Whether the layout is left to a primitive descriptor."""
        return self.layout is None and not self.is_zero

    @property
    def padded_dims(self) -> Ints:
        """The dims, rounded up to whole blocks."""
        return self.layout.padded_dims if self.layout else self.dims

    @property
    def strides(self) -> Ints:
        """The step of each axis, over whole blocks."""
        return self.layout.strides if self.layout else ()

    @property
    def offset0(self) -> int:
        """The offset of the first element in the buffer."""
        return self.layout.offset0 if self.layout else 0

    @property
    def inner_blocks(self) -> tuple[AxisBlock, ...]:
        """The (axis, size) of each inner block, slowest first."""
        return self.layout.tag.inner_blocks if self.layout else ()

    @property
    def leading_block(self) -> AxisBlock | None:
        """The (axis, size) of the block that is outermost in memory and the lowest part of its axis, or None."""
        return self.layout.tag.leading_block if self.layout else None

    @property
    def nbytes(self) -> int:
        """The size as oneDNN counts it: with padding and trailing gaps, and without `offset0`."""
        return self.layout.size() * self.dtype.itemsize if self.layout else 0

    @functools.cached_property
    def span_bytes(self) -> int:
        """The bytes from the start of the first element to the end of the last."""
        return self.layout.span() * self.dtype.itemsize if self.layout else 0

    @property
    def tag(self) -> str | None:
        """The tag in abc form, or None where no tag gives this layout."""
        return str(self.layout.tag) if self.layout and self.layout.is_dense(self.layout.tag) else None

    def matches(self, tag: str) -> bool:
        """Tell whether `tag` gives this layout, `offset0` aside. A tag of another rank does not."""
        if as_instance(tag, "tag", str) in ("any", "undef"):
            return self.is_any if tag == "any" else self.is_zero
        parsed = parse_tag(tag, self.ndims)
        return self.layout is not None and len(parsed.order) == self.ndims and self.layout.is_dense(parsed)

    def offset(self, index: Sequence[int]) -> int:
        """Return the offset in the buffer of the element at `index`."""
        tensor, index = self.as_tensor("the descriptor"), as_ints(index, "index")
        check(
            len(index) == self.ndims and all(0 <= i < n for i, n in zip(index, self.padded_dims, strict=True)),
            f"index is {index}; expected one within {self.padded_dims}",
        )
        return self.offset0 + sum(tensor.offset_along(axis, i) for axis, i in enumerate(index))

    def reshape(self, dims: Sequence[int]) -> MemoryDesc:
        """Describe the same bytes under other dims. That is invalid where data would have to move."""
        dims = _as_dims(dims)
        check(
            dims and self.dims and math.prod(dims) == math.prod(self.dims),
            f"cannot reshape {self.dims} to {dims}: expected an equal number of elements",
        )
        if self.layout is None:
            return MemoryDesc(dims, self.dtype, "any")
        return self.from_layout(self.layout.reshaped(dims), self.dtype)

    def permute_axes(self, permutation: Sequence[int]) -> MemoryDesc:
        """Describe the same bytes with axis `i` renamed `permutation[i]`, which is the inverse of `numpy.transpose`."""
        permutation = as_ints(permutation, "permutation")
        check(
            self.dims and sorted(permutation) == list(range(self.ndims)),
            f"permutation is {permutation}; expected each axis of {self.dims} once",
        )
        if self.layout is None:
            return MemoryDesc([self.dims[permutation.index(axis)] for axis in range(self.ndims)], self.dtype, "any")
        return self.from_layout(self.layout.permuted(permutation), self.dtype)

    def submemory(self, dims: Sequence[int], offsets: Sequence[int]) -> MemoryDesc:
        """Return the part of `dims` elements that starts at `offsets`, in the same buffer."""
        dims, offsets = _as_dims(dims), as_ints(offsets, "offsets", low=0)
        check(
            len(dims) == len(offsets) == self.ndims > 0
            and all(start + dim <= whole for start, dim, whole in zip(offsets, dims, self.dims, strict=True)),
            f"submemory has dims {dims} at offsets {offsets}; expected it to lie within {self.dims}",
        )
        check_implemented(not self.is_any, f"{self} has no layout to take a submemory of")
        return self.from_layout(self.require_layout("the descriptor").window(dims, offsets), self.dtype)

    def like(self, dims: Sequence[int] | None = None, dtype: Any = None) -> MemoryDesc:
        """Return a dense descriptor with this axis order and blocks, and other dims of equal rank or another type."""
        tag = self.require_layout("the descriptor").tag
        dims, dtype = self.dims if dims is None else _as_dims(dims), self.dtype if dtype is None else dtype
        if len(dims) != self.ndims:
            return MemoryDesc(dims, dtype, str(tag))  # which is refused, or is the zero descriptor
        return dense(dims, as_dtype(dtype), tag)

    def require_layout(self, name: str) -> Layout:
        """Return the layout, or refuse `any` and the zero descriptor with `name` in the message."""
        if self.layout is None:
            raise InvalidArgumentError(f"{name} is {self}; expected a descriptor with a layout")
        return self.layout

    def as_tensor(self, name: str) -> Tensor:
        """Return this tensor as implementations see it, under the argument name `name`."""
        return _tensor(name, self.dtype, self.require_layout(name))

    def check_no_broadcast(self, name: str) -> None:
        """Refuse to describe the output `name` if several elements share an address."""
        layout = self.layout
        if layout and 0 in layout.strides and self.span_bytes and any(s == 0 for _, s in layout.physical_axes()):
            raise InvalidArgumentError(f"{name} has strides {self.strides}; expected no stride of 0 in an output")

    @functools.cached_property
    def _identity(self) -> tuple[object, ...]:
        return self.dtype, self.layout.identity() if self.layout else self.dims

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, MemoryDesc) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        if self.is_zero:
            return "MemoryDesc()"
        fields = self._layout_fields()
        parts = [repr(self.dims), repr(self.dtype), *([repr(fields.pop("tag"))] if "tag" in fields else [])]
        parts += [f"{name}={tuple(value) if isinstance(value, list) else value}" for name, value in fields.items()]
        return f"MemoryDesc({', '.join(parts)})"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).model_validate, (self.model_dump(),)

    @model_serializer
    def _store(self) -> dict[str, Any]:
        return {"version": _VERSION, "dims": list(self.dims), "dtype": self.dtype.value, **self._layout_fields()}

    def _layout_fields(self) -> dict[str, Any]:
        """Return the fewest stored fields that give the layout back."""
        if (layout := self.layout) is None:
            return {"tag": "any"} if self.is_any else {}
        if layout == Layout.dense(layout.dims, layout.tag):
            return {"tag": str(layout.tag)}
        fields = {
            "tag": str(layout.tag) if layout.tag != Tag(order_of(layout.dims, layout.strides)) else None,
            "strides": list(layout.strides),
            "padded_dims": list(layout.padded_dims) if layout.padded_dims != layout.dims else None,
            "leading_stride": layout.leading_stride,
            "offset0": layout.offset0,
        }
        return {name: value for name, value in fields.items() if value}

    @model_validator(mode="wrap")
    @classmethod
    def _restore(cls, data: Any, _: Any) -> MemoryDesc:
        if isinstance(data, MemoryDesc):
            return data
        version, dims, dtype, tag = map(as_instance(data, "the stored descriptor", dict).get, _STORED_FIELDS)
        is_known = type(version) is int and version == _VERSION  # first, as a later one may have other fields
        check(is_known, f"descriptor version is {show(version)}; this release reads version {_VERSION}")
        refuse_unknown("MemoryDesc", {name: data[name] for name in data if name not in _STORED_FIELDS + _VIEW_FIELDS})
        dims, dtype = _as_dims(dims), as_instance(dtype, "dtype", str)
        if view := {name: data[name] for name in _VIEW_FIELDS if data.get(name) is not None}:
            return cls.from_layout(_stored_view(dims, tag, **view), as_dtype(dtype))
        return cls(dims, dtype, tag)


@functools.lru_cache(maxsize=256)  # layers share their shapes
def dense(dims: Ints, dtype: DataType, tag: Tag) -> MemoryDesc:
    """Return the descriptor that a parsed tag gives, for arguments that are already checked."""
    return MemoryDesc.from_layout(Layout.dense(dims, tag), dtype)


@functools.lru_cache(maxsize=256)
def _tensor(name: str, dtype: DataType, layout: Layout) -> Tensor:
    strides = tuple([stride if n > 1 else 0 for n, stride in zip(layout.counts(), layout.strides, strict=True)])
    return Tensor(name, dtype, layout.dims, layout.padded_dims, strides, layout.blocks())


def _stored_view(
    dims: Ints, tag: Any, strides: Any = None, padded_dims: Any = None, leading_stride: Any = 0, offset0: Any = 0
) -> Layout:
    check(dims, "dims are empty, yet a layout is given")
    strides = as_ints(strides, "strides")
    tag = Layout.strided(dims, strides).tag if tag is None else parse_tag_for(as_instance(tag, "tag", str), len(dims))
    padded_dims = dims if padded_dims is None else as_ints(padded_dims, "padded_dims", low=0)
    leading_stride = as_int(leading_stride, "leading_stride", *((1, MAX_INT) if tag.leading_block else (0, 0)))
    return Layout(dims, padded_dims, strides, tag, leading_stride, as_int(offset0, "offset0", low=0)).checked()


def _as_dims(values: object) -> Ints:
    if type(values) is tuple and len(values) <= MAX_NDIMS and all(type(n) is int and 0 <= n <= MAX_INT for n in values):
        return values  # the usual case, for which no name of an entry need be spelled
    dims = as_ints(values, "dims", low=0)
    check(len(dims) <= MAX_NDIMS, f"dims are {dims}: {len(dims)} axes; expected at most {MAX_NDIMS}")
    return dims


ZERO = MemoryDesc()
