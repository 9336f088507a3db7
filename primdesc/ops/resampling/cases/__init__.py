"""Resampling for `primdesc bench` and `primdesc verify`."""

import math
from collections.abc import Mapping
from random import Random

from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, DGRAD, FLOATS, FORWARD, Fields, Recipe, Regime, View
from primdesc.cases.operation import LAYOUTS, TRAINING, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, choices, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import Resize, ShapeWithOptions, parse_resize
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.resampling.coordinates import COORDINATES, FILTERS, ROUNDINGS
from primdesc.ops.resampling.desc import ResamplingBackwardDesc, ResamplingForwardDesc
from primdesc.ops.resampling.problem import ResamplingProblem

_ALGORITHMS = {"nearest": "resampling_nearest", "linear": "resampling_linear"}
_FLAG = {"false": False, "true": True}


def _resampling(kind: Random, size: Random, direction: Direction, rank: int, src: View, dst: View) -> Fields:
    rule: dict[str, object] = {"coordinates": size.choice(COORDINATES), "rounding": size.choice(list(ROUNDINGS))}
    algorithm = kind.choice(list(_ALGORITHMS))
    if algorithm == "linear" and kind.random() < 0.4:
        rule |= {"filter": kind.choice(FILTERS), "antialias": kind.random() < 0.5}
    # The number of taps and the width of vectors are compiled in, so `kind` decides what most affects them.
    channels = kind.choice((1, 3, 8, 8)) * size.choice((1, 3, 5))
    old, factor = draw.spatial_sizes(size, rank, 900), kind.choice((0.3, 0.5, 1.5, 2, 2, None))
    new = tuple(math.ceil(each * factor) for each in old) if factor else draw.spatial_sizes(size, rank, 600)
    return {
        "dims": (size.randint(1, 3), channels, *old),
        "sizes": new,
        "options": {"algorithm": algorithm, **rule},
        "src": src,
        "dst": dst,
        "post_ops": draw.continuous_post_ops(kind, rank + 2) if direction == FORWARD else (),
    }


def images(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw images of one float type, in a usual layout."""
    view = View(dtype=kind.choice(FLOATS), tag=kind.choice(("abx", "axb", "aBx8b")))
    return _resampling(kind, size, direction, 2, view, view)


def mixed_layouts(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw images of one float type, with channels first in one tensor and last in the other."""
    dtype, tags = kind.choice(FLOATS), kind.sample(("abx", "axb"), 2)
    return _resampling(kind, size, direction, 2, *(View(dtype=dtype, tag=tag) for tag in tags))


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank, and any mix of types and layouts."""
    rank = kind.randint(1, 3)
    src = draw.any_view(kind, kind.choice(ALL_TYPES), rank + 2, is_input=direction == FORWARD)
    return _resampling(kind, size, direction, rank, src, draw.any_view(kind, kind.choice(ALL_TYPES), rank + 2))


def _factors(text: str) -> list[float] | None:
    return [float(factor) for factor in text.split("x")] if text else None


class ResamplingRecipe(Recipe):
    """A recipe with the spatial sizes of dst."""

    sizes: Ints = ()

    def tensor_dims(self) -> dict[str, Ints]:
        return {"src": self.dims, "dst": (*self.dims[:2], *self.sizes)}


class Resampling(Operation):
    """Nearest and linear resampling."""

    kind = driver = "resampling"
    problem_class = ResamplingProblem
    passes = {
        "forward": Pass(ResamplingForwardDesc, ("src", "dst"), has_prop_kind=True),
        "backward_data": Pass(ResamplingBackwardDesc, ("diff_dst", "diff_src")),
    }
    problem_options = {
        "alg": Option("nearest", "nearest or linear", "algorithm", _ALGORITHMS),
        "coordinates": Option("onednn", "the rule that places dst in src", "coordinates", choices(*COORDINATES)),
        "rounding": Option("round_prefer_ceil", "", "rounding", choices(*ROUNDINGS)),
        "filter": Option("triangle", "what a linear resampling weighs by", "filter", choices(*FILTERS)),
        "antialias": Option("false", "", "antialias", _FLAG),
        "exclude_outside": Option("false", "", "exclude_outside", _FLAG),
        "cubic_coefficient": Option("-0.75", "", "cubic_coefficient", float),
        "factors": Option("", "", "factors", _factors),  # as in 1.5x1.5
        "tag": Option("abx", "the layout of src and dst"),
        "dtag": LAYOUTS["dtag"],
    }
    setting_options = TRAINING | {"sdt": Option(""), "ddt": Option("")}
    takes_dims = False
    recipe_class = ResamplingRecipe
    largest_input = 12  # so that a wrong element seldom equals the right one
    regimes = (
        Regime(images, (FORWARD, DGRAD), 40, 4, aims=("cuda:patches",)),
        Regime(mixed_layouts, (FORWARD, DGRAD), 24, 4, aims=("cuda:tiles",)),
        Regime(anything, (FORWARD, DGRAD) * 2, 24, 2, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> Resize:
        return parse_resize(text)

    def caption(self, options: Options) -> str:
        layouts = options["tag"] + f" to {options['dtag']}" * (options["dtag"] != "any")
        names = "filter", "coordinates", "rounding"
        rule = (name for name in names if options[name] != self.problem_options[name].default)
        return " ".join([options["alg"], *(options[name] for name in rule), layouts])

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        src = tensor_in(problem["tag"], problem.shape.src_dims, settings.types.src)
        return {"src": src, "dst": tensor_in(problem["dtag"], problem.shape.dst_dims, settings.types.dst)}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        options = super().logged_options(tensors, details)
        return options | {"tag": options["stag"]}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        if desc.query("alg_kind") == "resampling_nearest":
            return None
        old, new = (
            values[name].shape[2:] for name in (("src", "dst") if "dst" in values else ("diff_dst", "diff_src"))
        )
        if "dst" in values and desc.query("filter") == "triangle" and not desc.query("antialias"):
            return Rounding(floor=self.largest_input)
        reach = 4 if desc.query("filter") == "cubic" else 2
        taps = (reach * max(i // max(o, 1), 1) + 1 for i, o in zip(old, new, strict=True))
        return Rounding(math.prod(taps), self.largest_input)


OPERATIONS = (Resampling(),)
