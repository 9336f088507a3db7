"""Concat for `primdesc bench` and `primdesc verify`."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.errors import check
from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, FORWARD, Fields, Recipe, Regime, View
from primdesc.cases.operation import LAYOUTS, Case, Operation, Pass
from primdesc.cases.options import LoggedTensor, Option, Options, logged_tensor, tensor_in
from primdesc.cases.reference import Values, dequantized
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import Shape, ShapeWithOptions, check_shape, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.concat.desc import ConcatDesc
from primdesc.ops.concat.problem import ConcatProblem, with_length


@dataclass(frozen=True)
class Sources:
    """The dims of each source, as in `2x16x7x7:2x32x7x7`."""

    shapes: tuple[Shape, ...]

    @property
    def problem(self) -> str:
        return ":".join(shape.problem for shape in self.shapes)


class ConcatRecipe(Recipe):
    """A recipe of up to three sources, whose views stand in for `src`. `dims` are those of the first."""

    lengths: Ints = ()  # of the other sources, on the axis
    src_0: View = View()
    src_1: View = View()
    src_2: View = View()

    @property
    def views(self) -> dict[str, View]:
        sources = (self.src_0, self.src_1, self.src_2)[: len(self.lengths) + 1]
        return {f"src_{i}": view for i, view in enumerate(sources)} | {"dst": self.dst}

    def tensor_dims(self) -> dict[str, Ints]:
        axis = self.options.get("axis", 1)
        check(type(axis) is int and 0 <= axis < len(self.dims), f"axis is {axis!r}; expected an axis of {self.dims}")
        check(len(self.lengths) <= 2, f"lengths is {self.lengths}; expected at most two")
        lengths = (self.dims[axis], *self.lengths)
        named = zip(self.views, (*lengths, sum(lengths)), strict=True)
        return {name: with_length(self.dims, axis, length) for name, length in named}


def _concat(kind: Random, size: Random, dims: Ints, axis: int, lengths: Ints, views: list[View]) -> Fields:
    fields: Fields = dict(zip(("src_0", "src_1", "src_2", "dst"), views, strict=True))
    scales = {"src_1": 0} if kind.random() < 0.3 else {}
    sizes = {"dims": dims, "lengths": lengths[: size.randint(1, 2)], "options": {"axis": axis}}
    return fields | sizes | {"scales": scales, "numbers": size.random() < 0.5}


def _types(kind: Random) -> tuple[str, str]:
    src, other = kind.choices((*ALL_TYPES, "s64"), k=2)
    return src, kind.choice((src, src, other))


def channels(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw images that are joined on their channels, mostly in one layout and in whole blocks."""
    (src, dst), tag = _types(kind), kind.choice(("abx", "axb", "aBx8b"))
    views = [View(dtype=src, tag=each) for each in (tag, kind.choice((tag, "axb")), tag)] + [View(dtype=dst, tag=tag)]
    unit = kind.choice((1, 8, 64))
    first, *lengths = (unit * size.randint(1, 5) for _ in range(3))
    return _concat(kind, size, (size.randint(1, 3), first, *draw.spatial_sizes(size, 2, 60)), 1, tuple(lengths), views)


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank and axis, and any mix of types and layouts."""
    rank, (src, dst) = kind.randint(1, 5), _types(kind)
    views = [draw.any_view(kind, src, rank, is_input=True) for _ in range(3)] + [draw.any_view(kind, dst, rank)]
    lengths = size.randint(0, 9), size.randint(0, 9)
    return _concat(kind, size, draw.spatial_sizes(size, rank, 2000), kind.randrange(rank), lengths, views)


class Concat(Operation):
    """Several tensors joined along an axis. `--stag` has one layout for all, or one for each between colons."""

    kind = driver = "concat"
    problem_class = ConcatProblem
    passes = {"forward": Pass(ConcatDesc, ("dst",))}
    problem_options = {"axis": Option("1", "the axis to join", "axis", int), **LAYOUTS}
    setting_options = {"sdt": Option(""), "ddt": Option("")}
    is_copy = True
    recipe_class = ConcatRecipe
    largest_input = 100  # so that a wrong element seldom equals the right one
    regimes = (
        Regime(channels, (FORWARD,) * 3, 40, 2, aims=("cuda:map",)),
        Regime(anything, (FORWARD,) * 2, 24, 2, aims=("cuda:direct",)),
    )

    def case(self, direction: Direction, forward: Fields, inference: bool = False) -> Case:
        srcs = [desc for name, desc in forward.items() if name.startswith("src_")]
        return super().case(direction, forward | {"srcs": srcs}, inference)

    def shape(self, text: str) -> Sources:
        dims = text.partition("n")[0].partition(" ")[0]  # an older log gives dst after a space
        return Sources(tuple(map(parse_shape, dims.split(":"))))

    def caption(self, options: Options) -> str:
        return options["stag"] + f" to {options['dtag']}" * (options["dtag"] != "any") + f" axis {options['axis']}"

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        dims, tags = [shape.dims for shape in problem.shape.shapes], problem["stag"].split(":")
        axis, rank = int(problem["axis"]), min(map(len, dims))
        check_shape(-rank <= axis < rank, f"--axis is {axis}; expected {-rank} to {rank - 1}, for {rank} dims")
        check_shape(len(tags) in (1, len(dims)), f"--stag has {len(tags)} layouts; expected 1 or {len(dims)}")
        srcs = {f"src_{i}": tensor_in(tags[i % len(tags)], each, settings.types.src) for i, each in enumerate(dims)}
        joined = with_length(dims[0], axis % rank, sum(each[axis] for each in dims))
        return srcs | {"dst": tensor_in(problem["dtag"].replace("undef", "any"), joined, settings.types.dst)}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        srcs = [tensor for name, tensor in tensors.items() if name.startswith("src_")]
        srcs = srcs or [logged_tensor(tensors, "src")]
        options = super().logged_options({**tensors, "src": srcs[0]}, details)
        return options | {"stag": ":".join(src.layout for src in srcs)}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        srcs = [dequantized(desc, values, f"src_{i}") for i in range(desc.query("num_of_inputs"))]
        return {"dst": np.concatenate(srcs, desc.query("axis"))}


OPERATIONS = (Concat(),)
