"""A sliding window: `Geometry` as a user states it, like cuDNN's descriptors, and `Window` once it is resolved."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.integers import ceil_div
from primdesc.base.values import (
    MAX_ARRAY_NDIMS,
    FrozenModel,
    as_instance,
    as_int,
    as_ints,
    check_length,
    is_sequence,
    joined,
    show,
)
from primdesc.ir.tensor import Ints

MAX_SPATIAL_NDIMS = 3

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]
Pairs: TypeAlias = tuple[tuple[int, int], ...]

WINDOW_QUERIES = ("strides", "dilations", "padding_l", "padding_r")
_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Window:
    """A window whose tap `k` at dst position `o` is at src position `o*stride + k*dilation - pad_begin`, on each axis.

    The window of a problem always has the three axes (D, H, W).
    """

    kernel: Ints
    strides: Ints
    dilations: Ints
    pad_begin: Ints
    pad_end: Ints

    @cached_property
    def taps(self) -> int:
        """The number of taps."""
        return math.prod(self.kernel)

    @cached_property
    def extents(self) -> Ints:
        """The distance from the first tap to the last along each axis, both included."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def tuning_key(self) -> str:
        """The window as the tuning file stores it."""
        return (
            f"kernel={joined(self.kernel, 'x')} strides={joined(self.strides)} dilation={joined(self.dilations)} "
            f"padding={joined(self.pad_begin)}+{joined(self.pad_end)}"
        )

    def in_3d(self) -> Window:
        """Return the window with leading axes of one tap, up to three axes."""
        ones, zeros = ((fill,) * (MAX_SPATIAL_NDIMS - len(self.kernel)) for fill in (1, 0))
        padding = zeros + self.pad_begin, zeros + self.pad_end
        return Window(ones + self.kernel, ones + self.strides, ones + self.dilations, *padding)

    def output_sizes(self, sizes: Ints) -> Ints:
        """Return the number of whole windows along each axis: 0 or less where the kernel exceeds the padded input."""
        axes = zip(sizes, self.pad_begin, self.pad_end, self.extents, self.strides, strict=True)
        return tuple((size + begin + end - extent) // stride + 1 for size, begin, end, extent, stride in axes)

    def check_fits(self, sizes: Ints, outputs: Ints, dst_given: bool) -> None:
        """Refuse a kernel that is larger than the padded input, unless dst is given with the size 0 that results."""
        if min(outputs) < (0 if dst_given else 1):
            raise InvalidArgumentError(
                f"the kernel spans {self.extents}; expected it to fit the input {sizes} with padding "
                f"{tuple(zip(self.pad_begin, self.pad_end, strict=True))}"
            )

    def in_benchdnn(self, sizes: Ints, outputs: Ints) -> str:
        """Write the last axes, one for each of `sizes`, in benchdnn's syntax, where a dilation of 0 is dense."""
        own = (values[-len(sizes) :] for values in ("dhw", self.kernel, self.strides, self.dilations, self.pad_begin))
        axes = zip(sizes, outputs, *own, strict=True)
        return "_".join(f"i{x}{i}o{x}{o}k{x}{k}s{x}{s}d{x}{d - 1}p{x}{p}" for i, o, x, k, s, d, p in axes)


def spatial_ndims(ndims: int, name: str) -> int:
    """Return the number of spatial axes of the data tensor `name`, whose rank is `ndims`."""
    check(3 <= ndims <= 2 + MAX_SPATIAL_NDIMS, f"{name} has rank {ndims}; expected 3 to 5: N, C and spatial axes")
    return ndims - 2


def axes_3d(ndims: int, first_spatial: int = 2) -> tuple[int | None, ...]:
    """Return the axes for `Tensor.pick` that give a tensor of rank `ndims` three spatial axes."""
    missing = MAX_SPATIAL_NDIMS - (ndims - first_spatial)
    return (*range(first_spatial), *[None] * missing, *range(first_spatial, ndims))


class Geometry(FrozenModel):
    """Strides, padding and dilation. All become tuples as soon as one of them tells the number of axes."""

    strides: int | Ints
    padding: int | Literal["same"] | Pairs
    dilation: int | Ints

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], inherited: Self | None = None) -> Self:
        """Return a descriptor's `geometry=`, or else its separate fields that are not None, over those of a hint."""
        given = {name: keywords[name] for name in cls.model_fields if keywords.get(name) is not None}
        if (geometry := keywords.get("geometry")) is not None:
            check(not given, f"both geometry and {', '.join(given)} are given; expected only one")
            return as_instance(geometry, "geometry", cls)
        return cls(**given) if inherited is None else inherited.model_copy(update=given)

    @property
    def spatial_ndims(self) -> int | None:
        """The number of spatial axes, or None while every field is a single int or `"same"`."""
        return len(self.strides) if isinstance(self.strides, tuple) else None

    def for_axes(self, ndims: int) -> Self:
        """Return this geometry for a tensor with `ndims` spatial axes."""
        if self.spatial_ndims not in (None, ndims):
            raise InvalidArgumentError(f"{self!r} has {self.spatial_ndims} spatial axes; expected {ndims}")
        return self if self.spatial_ndims else self.model_copy(update={"strides": (self.strides,) * ndims})

    def resolved(self, sizes: Ints, kernel: Ints) -> tuple[Self, Window]:
        """Return the geometry with every field spelled out for an input of `sizes`, and the window that it gives."""
        geometry = self.for_axes(len(sizes))
        assert isinstance(geometry.strides, tuple) and isinstance(geometry.dilation, tuple)
        window = Window(kernel, geometry.strides, geometry.dilation, (), ())
        if geometry.padding == "same":
            axes = zip(sizes, window.strides, window.extents, strict=True)
            totals = [max((ceil_div(size, s) - 1) * s + extent - size, 0) if size else 0 for size, s, extent in axes]
            geometry = geometry.model_copy(update={"padding": [(total // 2, total - total // 2) for total in totals]})
        assert isinstance(geometry.padding, tuple)
        begin, end = zip(*geometry.padding, strict=True)
        return geometry, Window(kernel, window.strides, window.dilations, begin, end)


def window_facts(geometry: Geometry, window: Window) -> dict[str, Any]:
    """Return the answers to the query `geometry` and to `WINDOW_QUERIES`."""
    answers = window.strides, window.dilations, window.pad_begin, window.pad_end
    return {"geometry": geometry, **dict(zip(WINDOW_QUERIES, answers, strict=True))}


def per_axis(value: object, name: str, low: int) -> int | Ints:
    """Return one checked int, or one for each axis."""
    return as_ints(value, name, low, _LARGEST) if is_sequence(value) else as_int(value, name, low, _LARGEST)


def spelled_out(padding: object, **fields: object) -> dict[str, Any]:
    """Return the checked fields of a geometry. If any has a value for each axis, they all get one."""
    checked: dict[str, Any] = {}
    for name, value in fields.items():
        try:
            checked[name] = per_axis(value, name, low=1)
        except InvalidArgumentError as failure:
            hint = ": 1 is dense here, where oneDNN writes 0" if name == "dilation" else ""
            raise InvalidArgumentError(f"{failure}{hint}") from None
    checked["padding"] = _padding(padding)

    lengths = {name: len(value) for name, value in checked.items() if isinstance(value, tuple)}
    if not lengths:
        return checked
    ndims = max(lengths.values())
    if not 1 <= min(lengths.values()) == ndims <= MAX_SPATIAL_NDIMS:
        given = ", ".join(f"{name} is {show(checked[name])}" for name in lengths)
        raise InvalidArgumentError(
            f"{given}; expected one entry for each of 1 to 3 spatial axes, the same number in each"
        )
    for name, value in checked.items():
        if isinstance(value, int):
            checked[name] = ((value, value) if name == "padding" else value,) * ndims
    return checked


def _padding(padding: Any) -> int | str | Pairs:
    if isinstance(padding, str):
        check(padding in ("same", "valid"), f"padding is {show(padding)}; expected numbers, 'same' or 'valid'")
        return 0 if padding == "valid" else "same"
    if not is_sequence(padding):
        return as_int(padding, "padding", 0, _LARGEST)
    check_length(padding, "padding", MAX_ARRAY_NDIMS)
    pairs = []
    for axis, entry in enumerate(padding):
        pair = entry if is_sequence(entry) else (entry, entry)
        if len(pair) != 2:
            raise InvalidArgumentError(f"padding[{axis}] is {show(entry)}; expected an int or a (begin, end) pair")
        begin = as_int(pair[0], f"padding[{axis}] at the beginning", 0, _LARGEST)
        pairs.append((begin, as_int(pair[1], f"padding[{axis}] at the end", -_LARGEST, _LARGEST)))
    return tuple(pairs)
