"""Shuffle for `primdesc bench` and `primdesc verify`."""

from collections.abc import Mapping
from random import Random

from primdesc.base.dtypes import Array
from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, DGRAD, FORWARD, Fields, Regime, View
from primdesc.cases.operation import LAYOUTS, TRAINING, Operation, Pass
from primdesc.cases.options import LoggedTensor, Option, Options, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ops.shuffle.desc import ShuffleBackwardDesc, ShuffleForwardDesc
from primdesc.ops.shuffle.problem import ShuffleProblem


def channels(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a shuffle of the channels of images, in a usual layout."""
    view = View(dtype=kind.choice((*ALL_TYPES, "s64")), tag=kind.choice(("abx", "axb", "aBx8b")))
    groups, group_size = kind.choice((2, 3, 4, 8)), kind.choice((1, 8)) * size.randint(1, 12)
    dims = (size.randint(1, 3), groups * group_size, *draw.spatial_sizes(size, 2, 100))
    return {"dims": dims, "options": {"group_size": group_size}, "src": view, "dst": view}


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank and axis, and any mix of types and layouts."""
    rank = kind.randint(1, 5)
    axis, group_size, dims = kind.randrange(rank), size.randint(1, 6), list(draw.spatial_sizes(size, rank, 1500))
    dims[axis] = group_size * size.randint(1, 6)
    views = {name: draw.any_view(kind, kind.choice((*ALL_TYPES, "s64")), rank) for name in ("src", "dst")}
    return {"dims": dims, "options": {"axis": axis, "group_size": group_size}, **views}


class Shuffle(Operation):
    """A transposition of the groups of one axis."""

    kind = driver = "shuffle"
    problem_class = ShuffleProblem
    passes = {
        "forward": Pass(ShuffleForwardDesc, ("src", "dst"), has_prop_kind=True),
        "backward_data": Pass(ShuffleBackwardDesc, ("diff_dst", "diff_src")),
    }
    problem_options = {
        "axis": Option("1", "the axis to shuffle", "axis", int),
        "group": Option("1", "the size of a group", "group_size", int),
        "tag": Option("abx", "the layout of src and dst"),
        "dtag": LAYOUTS["dtag"],
    }
    setting_options = TRAINING
    is_copy = True
    largest_input = 100  # so that a wrong element seldom equals the right one
    regimes = (
        Regime(channels, (FORWARD, DGRAD), 40, 2, aims=("cuda:map",)),
        Regime(anything, (FORWARD, DGRAD), 24, 1, aims=("cuda:direct",)),
    )

    def caption(self, options: Options) -> str:
        layouts = options["tag"] + f" to {options['dtag']}" * (options["dtag"] != "any")
        return f"{layouts} axis {options['axis']} group {options['group']}"

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        src = tensor_in(problem["tag"], problem.shape.dims, settings.types.src)
        return {"src": src, "dst": tensor_in(problem["dtag"], src.dims, settings.types.dst)}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        options = super().logged_options(tensors, details)
        return options | {"tag": options["stag"]}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        is_forward, axis, size = "src" in desc.arguments, desc.query("axis"), desc.query("group_size")
        x = values["src" if is_forward else "diff_dst"]
        rows = x.reshape(*x.shape[:axis], *((-1, size) if is_forward else (size, -1)), *x.shape[axis + 1 :])
        return {"dst" if is_forward else "diff_src": rows.swapaxes(axis, axis + 1).reshape(x.shape)}


OPERATIONS = (Shuffle(),)
