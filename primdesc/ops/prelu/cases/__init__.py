"""PReLU for `primdesc bench` and `primdesc verify`."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Self

import numpy as np
from pydantic import NonNegativeInt

from primdesc.base.dtypes import Array
from primdesc.base.errors import check
from primdesc.base.values import joined
from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, DGRAD, FLOATS, FORWARD, Fields, Recipe, Regime, View
from primdesc.cases.operation import TRAINING, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, logged_tensor, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import ShapeWithOptions, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints, masked_dims
from primdesc.ops.prelu.desc import PreluBackwardDesc, PreluForwardDesc
from primdesc.ops.prelu.problem import PreluProblem


@dataclass(frozen=True)
class PreluShape:
    """The dims of src and of weights, which benchdnn writes as `8x64x56:1x64x1`."""

    dims: Ints
    weights_dims: Ints

    @property
    def problem(self) -> str:
        return f"{joined(self.dims, 'x')}:{joined(self.weights_dims, 'x')}"

    def with_batch(self, batch: int) -> Self:
        first, *others = self.weights_dims
        return type(self)((batch, *self.dims[1:]), (1 if first == 1 else batch, *others))


class PreluRecipe(Recipe):
    """A recipe with weights, which vary along the axes in `mask`."""

    weights: View = View()
    mask: NonNegativeInt = 0

    def tensor_dims(self) -> dict[str, Ints]:
        return {"src": self.dims, "weights": masked_dims(self.dims, self.mask), "dst": self.dims}


def images(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw images in a usual layout, with one slope or one for each channel."""
    view = View(dtype=kind.choice(FLOATS), tag=kind.choice(("abx", "axb")))
    weights = View(dtype=kind.choice((view.dtype, "f32", "f64")))
    dims = (size.randint(2, 4), 8 * size.randint(1, 8), 8 * size.randint(1, 3), 8)
    return {"dims": dims, "mask": kind.choice((0, 2, 2)), "src": view, "dst": view, "weights": weights}


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank and broadcast, and any mix of types and layouts."""
    rank = kind.randint(1, 5)
    views = {name: draw.any_view(kind, kind.choice(ALL_TYPES), rank) for name in ("src", "weights", "dst")}
    return {"dims": draw.spatial_sizes(size, rank, 4000, 2), "mask": kind.randrange(2**rank), **views}


class Prelu(Operation):
    """A leaky ReLU whose slopes are a tensor."""

    kind = driver = "prelu"
    problem_class = PreluProblem
    passes = {
        "forward": Pass(PreluForwardDesc, ("src", "weights", "dst"), has_prop_kind=True),
        "backward_data": Pass(PreluBackwardDesc, ("diff_dst", "src", "weights", "diff_src", "diff_weights")),
    }
    problem_options = {"stag": Option("abx", "the layout of src"), "dtag": Option("any", "the layout of dst")}
    setting_options = TRAINING | {"sdt": Option("")}
    recipe_class = PreluRecipe
    regimes = (
        Regime(images, (FORWARD, DGRAD), 16, 2, aims=("cuda:totals", "cuda:copy", "cuda:tiled")),
        Regime(anything, (FORWARD, DGRAD), 16, 1, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> PreluShape:
        halves = text.partition("n")[0].split(":")
        check(len(halves) == 2, f"problem {text!r}: expected the dims of src and of weights, as in 8x64x56:1x64x1")
        src, weights = (parse_shape(half).dims for half in halves)
        return PreluShape(src, weights + (1,) * (len(src) - len(weights)))

    def caption(self, options: Options) -> str:
        return options["stag"] + f" to {options['dtag']}" * (options["dtag"] != "any")

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        shape, types = problem.shape, settings.types
        src_tag, _, weights_tag = problem["stag"].partition(":")  # benchdnn names both layouts there
        return {
            "src": tensor_in(src_tag, shape.dims, types.src),
            "weights": tensor_in(weights_tag or "any", shape.weights_dims, types.weights),
            "dst": tensor_in(problem["dtag"], shape.dims, types.dst),
        }

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        src, weights = logged_tensor(tensors, "src"), logged_tensor(tensors, "wei")
        dst = tensors.get("dst") or tensors.get("diff_dst") or src
        types = f"{src.dtype}:{weights.dtype}:{dst.dtype}"
        return {"dt": types, "stag": f"{src.layout}:{weights.asked}", "dtag": dst.asked}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        src, weights = values["src"], values["weights"]
        if "dst" in desc.arguments:
            return {"dst": np.where(src > 0, src, src * weights)}
        diff_dst, axes = values["diff_dst"], tuple(axis for axis, dim in enumerate(weights.shape) if dim == 1)
        return {
            "diff_src": np.where(src > 0, diff_dst, diff_dst * weights),
            "diff_weights": np.where(src > 0, 0, src * diff_dst).sum(axes, keepdims=True),
        }

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        return None


OPERATIONS = (Prelu(),)
