"""Reorder for `primdesc bench` and `primdesc verify`."""

import math
from collections.abc import Mapping
from random import Random

from primdesc.base.dtypes import Array
from primdesc.base.errors import check, check_implemented
from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, FORWARD, Fields, PostOpRecipe, Regime, View
from primdesc.cases.operation import LAYOUTS, Operation, Pass
from primdesc.cases.options import LoggedTensor, Option, Options, choices
from primdesc.cases.reference import Values, dequantized
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.reorder.desc import ReorderDesc
from primdesc.ops.reorder.problem import ReorderProblem

_TAGS = ("abx", "axb", "aBx8b", "aBx16b", "ABx8b8a", "ABx4b16a4b", "xba")

MAX_REVERSED = 2**22  # positions


def _types(kind: Random) -> list[str]:
    src, other = kind.choices((*ALL_TYPES, "s64"), k=2)
    return [src, kind.choice((src, other))]


def _reorder(kind: Random, size: Random, dims: Ints, src: View, dst: View, masks: Ints = (0,)) -> Fields:
    fields: Fields = {"dims": dims, "src": src, "dst": dst, "numbers": size.random() < 0.5}
    if kind.random() < 0.4:
        integers = [name for name, view in (("src", src), ("dst", dst)) if view.dtype[0] in "su"]
        fields["scales"] = {name: kind.choice(masks) for name in ("src", "dst")}
        fields["zero_points"] = {name: kind.choice(masks) for name in integers}
    if kind.random() < 0.25 and dst.dtype != "s64":  # a sum would lose bits, and is refused
        fields["post_ops"] = (PostOpRecipe(name="sum", alpha=kind.choice((1, -0.5))),)
    elif size.random() < 0.2:
        fields["in_place"] = "src"
    return fields


def copies(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw one layout on both sides, whole or as a slice of a larger tensor."""
    src, dst = (View(dtype=dtype, after=kind.choice(({}, {1: 16}))) for dtype in _types(kind))
    length = 64 * size.randint(1, 30) if src.after or dst.after else size.randint(1, 2000)
    return _reorder(kind, size, (size.randint(1, 30), length), src, dst)


def transposes(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw reorders between the layouts of images and weights, at times with the positions remapped."""
    src, dst = (View(dtype=dtype, tag=tag) for dtype, tag in zip(_types(kind), kind.sample(_TAGS, 2), strict=True))
    dims = (size.randint(1, 20), size.randint(1, 70), *draw.spatial_sizes(size, 2, 100))
    fields = _reorder(kind, size, dims, src, dst, masks=(0, 1, 2))
    if kind.random() < 0.25:
        positions = math.prod(dims[2:])
        fields["options"] = {"spatial_remap": size.choices(range(positions), k=positions)}
    return fields


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank, and any mix of types and layouts."""
    rank, (src, dst) = kind.randint(1, 6), _types(kind)
    views = draw.any_view(kind, src, rank, is_input=True), draw.any_view(kind, dst, rank)
    return _reorder(kind, size, draw.spatial_sizes(size, rank, 10000), *views, masks=(0, kind.randrange(2**rank)))


class Reorder(Operation):
    """A change of layout and type, which may also reverse the spatial positions."""

    kind = driver = "reorder"
    problem_class = ReorderProblem
    passes = {"forward": Pass(ReorderDesc, ("src", "dst"))}
    problem_options = LAYOUTS | {
        "dtag": Option("abx", "the layout of dst"),
        "remap": Option("none", "none, or reverse to reverse the spatial positions", values=choices("none", "reverse")),
    }
    is_copy = True
    largest_input = 300  # so that a wrong element seldom equals the right one
    regimes = (
        Regime(copies, (FORWARD,) * 3, 100, 2, aims=("cuda:copy",)),
        Regime(transposes, (FORWARD,) * 5, 40, 2, aims=("cuda:tiled",)),
        Regime(anything, (FORWARD,) * 4, 24, 1, aims=("cuda:direct",)),
    )

    def caption(self, options: Options) -> str:
        return f"{options['stag']} to {options['dtag']}" + " reversed" * (options["remap"] == "reverse")

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        tensors, positions = super().keywords(problem, settings), math.prod(problem.shape.dims[2:])
        if problem["remap"] == "none":
            return tensors
        check(positions <= MAX_REVERSED, f"--remap=reverse has {positions} positions; expected at most {MAX_REVERSED}")
        return tensors | {"spatial_remap": range(positions)[::-1]}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        check_implemented("spatial_remap" not in details, "the log does not hold the table of its spatial_remap")
        return super().logged_options(tensors, details)

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        src, remap = dequantized(desc, values, "src"), desc.query("spatial_remap")
        return {"dst": src if remap is None else src.reshape(*src.shape[:2], -1)[..., remap].reshape(src.shape)}


OPERATIONS = (Reorder(),)
