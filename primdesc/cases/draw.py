"""Random cases: a `Regime` draws each as a `Recipe`, which is plain values that print as a line of JSON.

A regime draws series: many sizes of one kind of problem. Sizes reach a kernel at run time, so a series compiles little.
Hence there are two generators. `kind` starts afresh for each problem, and so repeats its choices: types, layouts,
post-ops and all else that is compiled in. `size` runs on. What is drawn from `kind` never depends on `size`.
"""

import math
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveInt

from primdesc.base.errors import check
from primdesc.base.values import FrozenModel
from primdesc.cases.settings import Direction
from primdesc.core.attributes import Binary, Eltwise, PostOp, Prelu, Sum
from primdesc.ir.tensor import Ints, masked_dims
from primdesc.memory.desc import MemoryDesc

_NOT_OPTIONS = ("engine", "attr", "hint", "impl", "allow_empty")

Fields: TypeAlias = dict[str, Any]  # of a `Recipe`, or the keywords of a descriptor

FORWARD: Direction = "forward"
DGRAD: Direction = "backward_data"
WGRAD: Direction = "backward_weights"

HALVES = ("f16", "bf16")
FLOATS = ("f32", *HALVES)
ALL_FLOATS = (*FLOATS, "f64", "f8_e4m3", "f8_e5m2")
ALL_TYPES = (*ALL_FLOATS, "s32", "s16", "u16", "s8", "u8")

_AXES = "abcdefghijkl"
_BINARY = ("add", "add", "sub", "mul", "max", "min", "ge", "lt", "ne")
_SMOOTH = ("tanh", "logistic", "swish", "gelu_erf", "gelu_tanh", "elu", "mish", "soft_relu", "hardswish")


class View(FrozenModel):
    """A tensor's type, and how it lies in memory. It holds no dims, so that shrinking can change each alone."""

    dtype: str = "f32"
    tag: str | None = None
    before: dict[int, NonNegativeInt] = Field(default={})  # by axis, the elements of a parent before this view
    after: dict[int, NonNegativeInt] = Field(default={})
    step: PositiveInt = 1  # multiplies every stride
    repeats: Ints = ()  # the axes whose stride is 0
    shift: NonNegativeInt = 0  # elements between an aligned address and the buffer

    def desc(self, dims: Ints) -> MemoryDesc:
        starts = [self.before.get(axis, 0) for axis in range(len(dims))]
        whole = [starts[axis] + dim + self.after.get(axis, 0) for axis, dim in enumerate(dims)]
        desc = MemoryDesc(whole, self.dtype, self.tag)
        if self.step > 1 or self.repeats:
            strides = [0 if axis in self.repeats else self.step * stride for axis, stride in enumerate(desc.strides)]
            desc = MemoryDesc(whole, self.dtype, strides=strides)
        return desc.submemory(dims, starts) if self.before or self.after else desc


class PostOpRecipe(FrozenModel):
    """A post-op: `sum`, `prelu`, or the short name of an eltwise or binary algorithm, which has an `operand`."""

    name: str
    alpha: float | None = None
    beta: float | None = None
    operand: View | None = None
    mask: NonNegativeInt = 0  # the axes along which an operand varies

    def over(self, dims: Ints) -> PostOp:
        if self.name == "sum":
            zero_point = self.beta or 0.0
            check(zero_point.is_integer(), f"the beta of sum is {zero_point}; expected an integer, its zero point")
            return Sum(1 if self.alpha is None else self.alpha, int(zero_point))
        if self.name == "prelu":
            return Prelu(self.mask)
        if self.operand is None:
            return Eltwise(self.name, self.alpha, self.beta)
        return Binary(self.name, self.operand.desc(masked_dims(dims, self.mask)))


class Recipe(FrozenModel):
    """The line that `primdesc verify --replay` reads. Tensors have their names in the forward pass.

    In this class every tensor has the same dims. A subclass adds sizes and views, and overrides `tensor_dims`.
    """

    primitive: str
    direction: Direction = "forward"
    dims: Ints  # of src
    options: dict[str, Any] = Field(default={})  # other keywords of the descriptor
    post_ops: tuple[PostOpRecipe, ...] = ()
    scales: dict[str, int] = Field(default={})
    zero_points: dict[str, int] = Field(default={})
    src: View = View()
    dst: View = View()
    diff_dst: View | None = None  # where it differs from the forward dst
    fpmath: str = "strict"
    inference: bool = False
    in_place: str | None = None  # this and the next two are those of `Case`
    numbers: bool = False
    seed: NonNegativeInt = 0

    @property
    def line(self) -> str:
        """The recipe as JSON."""
        return self.model_dump_json(exclude_defaults=True)

    @property
    def views(self) -> dict[str, View]:
        return {name: value for name, value in self if isinstance(value, View)}

    def parameters(self) -> dict[str, Any]:
        """Return the descriptor's keywords, other than its tensors and attributes."""
        for name in self.options:
            check(name not in _NOT_OPTIONS, f"options has {name!r}; expected only parameters of the operation")
        return dict(self.options)

    def tensor_dims(self) -> dict[str, Ints]:
        """Return the dims of each tensor, by its name in the forward pass."""
        return dict.fromkeys(self.views, self.dims)


class Regime(NamedTuple):
    """A kind of problem, and how much of it a run of `primdesc verify` takes."""

    draw: Callable[[Random, Random, Direction], Fields]  # from `kind`, `size` and a direction
    directions: tuple[Direction, ...]  # a series for each
    problems: int  # the most in a series
    spare_kernels: int  # that a series may compile beyond those of its first two problems
    aims: tuple[str, ...] = ()  # the implementations that each series must run, where the card has them


def usual_view(kind: Random, dtype: str, tag: str) -> View:
    """Draw mostly a whole tensor, else a slice of the channels or a crop of the last axes of a larger one."""
    if kind.random() < 0.75:
        return View(dtype=dtype, tag=tag)
    if kind.random() < 0.5:
        return View(dtype=dtype, tag=tag, before={1: 16})
    return View(dtype=dtype, tag=tag, before={2: 1}, after={2: kind.choice((1, 7))})


def any_view(kind: Random, dtype: str, rank: int, is_input: bool = False) -> View:
    """Draw axes in any order, with blocks, a leading block, gaps or a parent. An input may repeat along an axis."""
    order = kind.sample(_AXES[:rank], rank)
    form = kind.choice(("plain", "blocked", "blocked", "leading", "strided", "part", *["repeating"] * is_input))
    if form in ("blocked", "leading"):
        blocks = [f"{kind.choice((2, 3, 4, 8))}{kind.choice(_AXES[: min(rank, 3)])}" for _ in range(kind.randint(1, 2))]
        leading = f"{kind.choice((2, 4))}{kind.choice(_AXES[: min(rank, 2)])}" if form == "leading" else ""
        outer = "".join(axis.upper() if axis in "".join([leading, *blocks]) else axis for axis in order)
        return View(dtype=dtype, tag="".join([leading, outer, *blocks]))
    margins = [{axis: kind.randint(1, 3) for axis in range(rank) if kind.random() < 0.5} for _ in range(2)]
    details: dict[str, dict[str, Any]] = {
        "plain": {},
        "strided": {"step": kind.choice((2, 3)), "after": margins[0]},
        "part": {"before": margins[0], "after": margins[1]},
        "repeating": {"repeats": (kind.randrange(rank),)},
    }
    return View(dtype=dtype, tag="".join(order), **details[form])


def spatial_sizes(size: Random, rank: int, positions: int, least: int = 1) -> Ints:
    """Draw sizes with up to about that many positions. Small ones, where all is near an edge, are common."""
    longest = max(round(math.pow(positions, 1 / rank)), least)
    return tuple(size.randint(least, size.choice((longest, longest, min(longest, least + 7)))) for _ in range(rank))


def any_window(kind: Random, size: Random, rank: int) -> tuple[Ints, dict[str, Any]]:
    """Draw a kernel, and strides, dilation and padding that differ between the axes and their ends."""
    kernel, strides, dilation = (tuple(kind.randint(1, most) for _ in range(rank)) for most in (4, 3, 2))
    padding = [[size.randint(0, 3), size.randint(1 - stride, 3)] for stride in strides]
    return kernel, {"strides": strides, "dilation": dilation, "padding": padding}


def exact_post_ops(kind: Random, rank: int, output: View) -> tuple[PostOpRecipe, ...]:
    """Draw up to three post-ops of any sort, which are exact on small integers. They may end in a smooth function."""
    everywhere = 2**rank - 1
    choices = (
        PostOpRecipe(name="sum", alpha=kind.choice((1, 1, 0.5, -2))),
        PostOpRecipe(name="relu", alpha=kind.choice((0, 0, 0.25))),
        PostOpRecipe(name="linear", alpha=kind.choice((0.5, -1)), beta=3),
        PostOpRecipe(name="clip", alpha=-7, beta=9.5),
        PostOpRecipe(name="prelu", mask=kind.choice((0, 2, kind.randint(0, everywhere)))),
        PostOpRecipe(name=kind.choice(_BINARY), operand=View(dtype=output.dtype, tag=output.tag), mask=everywhere),
        _binary(kind, rank, kind.choice(_BINARY)),
    )
    smooth = [PostOpRecipe(name=kind.choice(_SMOOTH))] * (kind.random() < 0.15)
    return (*kind.sample(choices, kind.choice((0, 1, 2, 2, 3))), *smooth)


def continuous_post_ops(kind: Random, rank: int) -> tuple[PostOpRecipe, ...]:
    """Draw mostly no post-op, else eltwise and binary ones that do not magnify a rounding error."""
    choices = (
        PostOpRecipe(name="linear", alpha=2, beta=-1),
        PostOpRecipe(name=kind.choice(_SMOOTH)),
        _binary(kind, rank, kind.choice(("add", "max"))),
    )
    return tuple(kind.sample(choices, kind.choice((0, 0, 0, 1, 2))))


def _binary(kind: Random, rank: int, name: str) -> PostOpRecipe:
    operand = View(dtype=kind.choice((*FLOATS, "s8", "u8")), tag=kind.choice(("abx", "axb")) if rank > 2 else "abx")
    return PostOpRecipe(name=name, operand=operand, mask=kind.choice((2, 3, kind.randrange(2**rank))) % 2**rank)
