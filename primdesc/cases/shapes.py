"""Problems in benchdnn's syntax: layers, as in `mb128ic64ih56oc64kh3ph1n"res2"*3`, and dims, as in `2x19x16x64`."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.ir.tensor import Ints

_ENTRY = re.compile(r"_?(g|mb|ic|oc|[ioksdp][dhw])([0-9]{1,18})_?")
_IMPLIED = {"i": 0, "o": 0, "k": 0, "s": 1, "d": 0, "p": 0}  # by a key's first letter, the value that states nothing
_COUNTED_NAME = re.compile(r"(.*)\*([1-9][0-9]{0,8})")

_DIMS = re.compile(r"[0-9]{1,18}(x[0-9]{1,18})*_?")


class ShapeRefused(InvalidArgumentError):
    """A problem that reads well, and that primdesc cannot state. A run skips it."""


def check_shape(condition: object, message: str) -> None:
    if not condition:
        raise ShapeRefused(message)


class Axis(NamedTuple):
    """One spatial axis of a layer. A dilation of 1 is dense, where benchdnn writes 0."""

    input: int
    output: int
    kernel: int
    stride: int
    dilation: int
    pad_begin: int
    pad_end: int  # negative where the last inputs are unused


@dataclass(frozen=True)
class Layer:
    """The shape of a convolution, deconvolution or pooling. It fixes no data type, layout or direction."""

    batch: int
    groups: int
    in_channels: int
    out_channels: int
    axes: tuple[Axis, ...]
    name: str = ""
    count: int = 1  # how many times its network runs this shape
    transposed: bool = False  # a deconvolution
    per_channel: bool = False  # a pooling, which has no `g` and no `oc`

    @property
    def driver(self) -> str:
        """The driver of benchdnn that runs a layer which stands alone in a list."""
        return "deconv" if self.transposed else "conv"

    @property
    def src_dims(self) -> tuple[int, ...]:
        """The dims of src: batch, channels, then space."""
        return self.batch, self.in_channels, *(axis.input for axis in self.axes)

    @property
    def weights_dims(self) -> tuple[int, ...]:
        """The dims of the weights: output channels, input channels of one group, then taps."""
        return self.out_channels, self.in_channels // self.groups, *(axis.kernel for axis in self.axes)

    @property
    def dst_dims(self) -> tuple[int, ...]:
        """The dims of dst: batch, channels, then space."""
        return self.batch, self.out_channels, *(axis.output for axis in self.axes)

    @property
    def problem(self) -> str:
        """The shape with every entry spelled out, as in oneDNN's verbose lines."""
        groups = f"g{self.groups}" if self.groups > 1 else ""
        axes = [
            f"i{x}{a.input}o{x}{a.output}k{x}{a.kernel}s{x}{a.stride}d{x}{a.dilation - 1}p{x}{a.pad_begin}"
            for x, a in zip("dhw"[-len(self.axes) :], self.axes, strict=True)
        ]
        channels = f"ic{self.in_channels}" + f"oc{self.out_channels}" * (not self.per_channel)
        return "--deconv " * self.transposed + "_".join([f"{groups}mb{self.batch}", channels, *axes])

    @property
    def label(self) -> str:
        """The layer's name, or else its shape."""
        return self.name or self.problem

    @property
    def geometry(self) -> dict[str, Any]:
        """The strides, padding and dilation, as a descriptor's keywords."""
        # Unused inputs at the end need negative padding only where there are enough of them for one more window.
        padding = [(a.pad_begin, a.pad_end if a.pad_end <= -a.stride else max(a.pad_end, 0)) for a in self.axes]
        strides, dilation = [axis.stride for axis in self.axes], [axis.dilation for axis in self.axes]
        return {"strides": strides, "padding": padding, "dilation": dilation}

    @property
    def pads_evenly(self) -> bool:
        """Whether the same padding at both ends gives the output size."""
        return all(0 <= axis.pad_begin - axis.pad_end < axis.stride for axis in self.axes)

    def with_batch(self, batch: int) -> Self:
        """Return the layer with another batch size."""
        return replace(self, batch=batch)


def parse_layer(text: str, per_channel: bool = False, transposed: bool = False) -> Layer:
    """Return the layer that one benchdnn problem states, with omitted entries deduced as benchdnn does."""
    shape = text.partition("n")[0]  # no key contains an n
    try:
        entries = _entries(shape)
        if per_channel:
            check(not entries.keys() & {"g", "oc"}, "pooling has no g and no oc; expected only ic")
            entries["oc"] = entries.get("ic", 0)
        groups, channels = entries.get("g", 1), (entries.get("ic", 0), entries.get("oc", 0))
        for key, count in zip(("ic", "oc"), channels, strict=True):
            check(count, f"{key} is missing; expected a number of channels, as in {key}64")
            check_shape(count % groups == 0, f"{key} is {count}; expected a multiple of the {groups} groups")
        axes = _axes(entries, per_channel, transposed)
    except InvalidArgumentError as error:
        raise type(error)(f"problem {shape if isinstance(error, ShapeRefused) else text!r}: {error}") from None
    return Layer(entries.get("mb", 2), groups, *channels, axes, *name_and_count(text), transposed, per_channel)


def name_and_count(problem: str) -> tuple[str, int]:
    """Read what follows a problem's `n`."""
    name = problem.partition("n")[2].replace('"', "")
    counted = _COUNTED_NAME.fullmatch(name)
    return (counted[1], int(counted[2])) if counted else (name, 1)


def _entries(shape: str) -> dict[str, int]:
    entries: dict[str, int] = {}
    position = 0
    while position < len(shape):
        match = _ENTRY.match(shape, position)
        if match is None:
            raise InvalidArgumentError(f"cannot read {shape[position:]!r}; expected a key and a number, as in ih56")
        entries[match[1]] = int(match[2])  # of a key that is given twice, the last counts
        position = match.end()
    for key, value in entries.items():
        check_shape(value or re.fullmatch("[iokdp][dhw]", key), f"{key} is 0; expected 1 or more")
    return entries


def _axes(entries: dict[str, int], per_channel: bool, transposed: bool) -> tuple[Axis, ...]:
    """Return one axis for `w` keys alone, two with `h` and three with `d`. One with no keys copies the first."""
    # As in benchdnn, a key such as `pd0` or `sd1` makes no axis, and in a pooling no dilation does.
    telling = {kind: implied for kind, implied in _IMPLIED.items() if not (per_channel and kind == "d")}
    given = [
        letter for letter in "dhw" if any(entries.get(kind + letter, none) != none for kind, none in telling.items())
    ]
    check(given, "it has no spatial axis; expected an input and a kernel size, as in ih56kh3")
    check(given not in (["d", "h"], ["d", "w"]), "a 3-D problem gives both the h and the w entries, or neither")
    letters = "dhw"["dhw".index(given[0]) :]
    return tuple(_axis(entries, letter if letter in given else given[0], per_channel, transposed) for letter in letters)


def _axis(entries: dict[str, int], letter: str, per_channel: bool, transposed: bool) -> Axis:
    for key in ("i" + letter, "k" + letter):
        check(entries.get(key), f"{key} is missing; each axis needs an input and a kernel size")
    size, kernel = entries["i" + letter], entries["k" + letter]
    stride, dilation = entries.get("s" + letter, 1), entries.get("d" + letter, 0) + 1
    extent = (kernel - 1) * dilation + 1
    output, begin = entries.get("o" + letter), entries.get("p" + letter)
    if not output:
        begin = begin or 0
        padded = size + 2 * begin
        # benchdnn's division truncates, so a kernel that overhangs by less than a stride gives one output.
        fits = transposed or extent < padded + stride
        check_shape(fits, f"k{letter} spans {extent}; expected at most the padded input, {padded}")
        output = (size - 1) * stride + extent - 2 * begin if transposed else max(padded - extent, 0) // stride + 1
        check_shape(output > 0, f"p{letter} is {begin}, which leaves no output")
    wide, narrow = (output, size) if transposed else (size, output)
    total = (narrow - 1) * stride + extent - wide
    begin = math.trunc(total / 2) if begin is None else begin
    most_unused = stride if per_channel else stride - 1  # of the last inputs
    check_shape(
        begin >= 0 and begin - total <= most_unused,
        f"o{letter} is {output}; too {'large' if transposed else 'small'} for i{letter}{size} at a stride of {stride}",
    )
    return Axis(size, output, kernel, stride, dilation, begin, total - begin)


@dataclass(frozen=True)
class Shape:
    """The dims of a tensor, which is all the shape that some drivers have."""

    dims: Ints

    @property
    def problem(self) -> str:
        return "x".join(map(str, self.dims))

    def with_batch(self, batch: int) -> Self:
        return replace(self, dims=(batch, *self.dims[1:]))


def parse_shape(text: str) -> Shape:
    dims = text.partition("n")[0]
    check(_DIMS.fullmatch(dims), f"problem {text!r}: expected dims, as in 2x19x16x64")
    sizes = tuple(map(int, dims.rstrip("_").split("x")))
    check_shape(all(sizes), f"problem {dims!r}: expected dims of 1 or more, as an empty tensor takes no time")
    return Shape(sizes)


@dataclass(frozen=True)
class Resize:
    """The dims of two tensors that differ only in their spatial sizes, as in `mb2ic16_ih7oh14_iw7ow14`."""

    src_dims: Ints
    dst_dims: Ints

    @property
    def problem(self) -> str:
        src, dst = self.src_dims, self.dst_dims
        axes = zip("dhw"[5 - len(src) :], src[2:], dst[2:], strict=True)
        return "_".join([f"mb{src[0]}ic{src[1]}", *(f"i{letter}{i}o{letter}{o}" for letter, i, o in axes)])

    def with_batch(self, batch: int) -> Self:
        return replace(self, src_dims=(batch, *self.src_dims[1:]), dst_dims=(batch, *self.dst_dims[1:]))


def parse_resize(text: str) -> Resize:
    """Return the dims that one benchdnn problem states. An axis with no keys copies the first that has them."""
    entries = _entries(text.partition("n")[0])
    given = [letter for letter in "dhw" if entries.keys() & {"i" + letter, "o" + letter}]
    needed = {"ic", *(kind + letter for letter in given for kind in "io")}
    check(
        given and entries.keys() - {"mb"} == needed,
        f"problem {text!r}: expected ic, and an input and an output size for each axis, as in mb2ic16ih7oh14",
    )
    check_shape(all(entries.values()), f"problem {text!r}: expected sizes of 1 or more")
    letters = [letter if letter in given else given[0] for letter in "dhw"["dhw".index(given[0]) :]]
    leading = entries.get("mb", 2), entries["ic"]
    return Resize(*((*leading, *(entries[kind + letter] for letter in letters)) for kind in "io"))


@dataclass(frozen=True)
class ShapeWithOptions:
    """A problem whose options, such as its layouts and algorithm, are part of it."""

    driver: str
    shape: Any  # a `Shape`, or what else the driver reads: it has `problem` and `with_batch`
    options: tuple[tuple[str, str], ...]
    caption: str  # the options in a few words
    name: str
    count: int  # how many times its network runs it

    def __getitem__(self, option: str) -> str:
        return dict(self.options)[option]

    @property
    def problem(self) -> str:
        """The problem as a line of a list."""
        options = [f"--{name}={value}" for name, value in self.options if value]
        return " ".join([f"--{self.driver}", *options, self.shape.problem])

    @property
    def label(self) -> str:
        """The problem as a table names it."""
        return f"{self.name or self.shape.problem} {self.caption}"

    def with_batch(self, batch: int) -> Self:
        return replace(self, shape=self.shape.with_batch(batch))


ListedProblem: TypeAlias = Layer | ShapeWithOptions  # a line of a list, which leaves the `Settings` open
