"""The geometry of a sliding window, without tensors, as cuDNN's descriptors hold it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias, TypeVar

from primdesc.base.enums import Algorithm, ConvolutionMode
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.integers import ceil_div
from primdesc.base.values import (
    MAX_ARRAY_NDIMS,
    FrozenModel,
    as_choice,
    as_instance,
    as_int,
    as_ints,
    check_length,
    is_sequence,
    show,
)
from primdesc.ir.tensor import Ints
from primdesc.ir.window import Window

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]
Pairs: TypeAlias = tuple[tuple[int, int], ...]

MAX_SPATIAL_NDIMS = 3
_LARGEST = 2**31 - 1


class _Geometry(FrozenModel):
    """Fields are tuples, and padding is (begin, end) pairs, as soon as one of them tells the number of axes."""

    strides: int | Ints
    padding: int | Literal["same"] | Pairs
    dilation: int | Ints

    @property
    def spatial_ndims(self) -> int | None:
        """The number of spatial axes, or None while every field is a single int or `"same"`."""
        return len(self.strides) if isinstance(self.strides, tuple) else None

    def for_axes(self, ndims: int) -> Self:
        """This geometry for a tensor with `ndims` spatial axes."""
        check(self.spatial_ndims in (None, ndims), f"{self!r} has {self.spatial_ndims} spatial axes; expected {ndims}")
        return self if self.spatial_ndims else self.model_copy(update={"strides": (self.strides,) * ndims})

    def resolved(self, sizes: Ints, kernel: Ints) -> tuple[Self, Window]:
        """The geometry with every field spelled out for an input of `sizes`, and the same as a window."""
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


class ConvolutionGeometry(_Geometry):
    """Strides, padding, dilation (1 is dense) and mode of a convolution or deconvolution."""

    mode: ConvolutionMode

    def __init__(
        self,
        strides: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        mode: str = "cross_correlation",
        **other: Any,
    ) -> None:
        fields = _spelled_out(padding, strides=strides, dilation=dilation)
        FrozenModel.__init__(self, mode=as_choice(mode, "mode", list(ConvolutionMode)), **fields, **other)


class PoolingGeometry(_Geometry):
    """Algorithm, kernel, strides (by default the kernel), padding and dilation (1 is dense) of a pooling."""

    algorithm: Algorithm
    kernel: int | Ints

    def __init__(
        self,
        algorithm: str | None = None,
        kernel: PerAxis | None = None,
        strides: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        **other: Any,
    ) -> None:
        chosen = as_choice(algorithm, "algorithm", Algorithm.family("pooling"), "pooling_")
        fields = _spelled_out(padding, kernel=kernel, strides=kernel if strides is None else strides, dilation=dilation)
        FrozenModel.__init__(self, algorithm=chosen, **fields, **other)


G = TypeVar("G", bound=_Geometry)


def geometry_from(kind: type[G], geometry: object, fields: Mapping[str, Any], inherited: G | None = None) -> G:
    """A descriptor's geometry: `geometry=`, or its separate `fields` that are not None, over those of a hint."""
    given = {name: value for name, value in fields.items() if value is not None}
    if geometry is not None:
        check(not given, f"both geometry and {', '.join(given)} are given; expected only one")
        return as_instance(geometry, "geometry", kind)
    return kind(**given) if inherited is None else inherited.model_copy(update=given)


def window_facts(geometry: _Geometry, window: Window) -> dict[str, Any]:
    """The answers to the queries on geometry."""
    return {
        "geometry": geometry,
        "strides": window.strides,
        "dilations": window.dilations,
        "padding_l": window.pad_begin,
        "padding_r": window.pad_end,
    }


def output_sizes(sizes: Ints, window: Window) -> Ints:
    """The number of whole windows along each axis. It is 0 or less where the kernel exceeds the padded input."""
    axes = zip(sizes, window.pad_begin, window.pad_end, window.extents, window.strides, strict=True)
    return tuple((size + begin + end - extent) // stride + 1 for size, begin, end, extent, stride in axes)


def transposed_sizes(sizes: Ints, window: Window, output_padding: Ints, is_same: bool) -> Ints:
    """The spatial sizes of a deconvolution's dst. With padding `"same"` they are src's times the strides."""
    if is_same:
        return tuple(size * stride for size, stride in zip(sizes, window.strides, strict=True))
    axes = zip(sizes, window.strides, window.extents, window.pad_begin, window.pad_end, output_padding, strict=True)
    return tuple((n - 1) * s + extent - begin - end + more for n, s, extent, begin, end, more in axes)


def check_window_fits(sizes: Ints, window: Window, outputs: Ints, dst_given: bool) -> None:
    """A kernel larger than the padded input is invalid, unless dst is given with the size 0 that results."""
    check(
        min(outputs) >= (0 if dst_given else 1),
        f"the kernel spans {window.extents}; expected it to fit the input {sizes} with padding "
        f"{tuple(zip(window.pad_begin, window.pad_end, strict=True))}",
    )


def spatial_ndims(ndims: int, name: str) -> int:
    """The spatial axes of a data tensor of rank `ndims`."""
    check(3 <= ndims <= 2 + MAX_SPATIAL_NDIMS, f"{name} has rank {ndims}; expected 3 to 5: N, C and spatial axes")
    return ndims - 2


def axes_3d(ndims: int, first_spatial: int = 2) -> tuple[int | None, ...]:
    """For `Tensor.pick`: a tensor of rank `ndims` with three spatial axes."""
    missing = MAX_SPATIAL_NDIMS - (ndims - first_spatial)
    return (*range(first_spatial), *[None] * missing, *range(first_spatial, ndims))


def window_3d(window: Window) -> Window:
    """The window with three axes."""
    ones, zeros = ((fill,) * (MAX_SPATIAL_NDIMS - len(window.kernel)) for fill in (1, 0))
    return Window(
        ones + window.kernel,
        ones + window.strides,
        ones + window.dilations,
        zeros + window.pad_begin,
        zeros + window.pad_end,
    )


def per_axis(value: object, name: str, low: int) -> int | Ints:
    """One int, or one for each axis."""
    return as_ints(value, name, low, _LARGEST) if is_sequence(value) else as_int(value, name, low, _LARGEST)


def _spelled_out(padding: object, **fields: object) -> dict[str, Any]:
    """Checked fields. If any has a value for each axis, they all get one."""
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
    check(
        1 <= min(lengths.values()) == ndims <= MAX_SPATIAL_NDIMS,
        f"{', '.join(f'{name} is {show(checked[name])}' for name in lengths)}; "
        "expected one entry for each of 1 to 3 spatial axes, the same number in each",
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
        check(len(pair) == 2, f"padding[{axis}] is {show(entry)}; expected an int or a (begin, end) pair")
        begin = as_int(pair[0], f"padding[{axis}] at the beginning", 0, _LARGEST)
        pairs.append((begin, as_int(pair[1], f"padding[{axis}] at the end", -_LARGEST, _LARGEST)))
    return tuple(pairs)
