"""Reductions for `primdesc bench` and `primdesc verify`."""

from dataclasses import dataclass
from random import Random
from typing import Any, Self

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.enums import Algorithm
from primdesc.base.errors import check
from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, ALL_TYPES, FLOATS, FORWARD, Fields, PostOpRecipe, Recipe, Regime, View
from primdesc.cases.operation import LAYOUTS, Operation, Pass, Rounding
from primdesc.cases.options import Option, Options, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import ShapeWithOptions, check_shape, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.reduction.desc import ReductionDesc, as_axes, reduced_dims
from primdesc.ops.reduction.problem import ReductionProblem

_ALGORITHMS = {algorithm.short: str(algorithm) for algorithm in Algorithm.family("reduction")}


@dataclass(frozen=True)
class ReductionShape:
    """The dims of src and the axes to reduce, which benchdnn writes as `8x64x56:8x64x1`."""

    dims: Ints
    axes: Ints

    @property
    def problem(self) -> str:
        return ":".join("x".join(map(str, dims)) for dims in (self.dims, reduced_dims(self.dims, self.axes)))

    def with_batch(self, batch: int) -> Self:
        return type(self)((batch, *self.dims[1:]), self.axes)


class ReductionRecipe(Recipe):
    """A recipe whose options have `axes`."""

    def tensor_dims(self) -> dict[str, Ints]:
        axes = as_axes(self.options.get("axes"), "axes", len(self.dims))
        return {"src": self.dims, "dst": reduced_dims(self.dims, axes)}


def long_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw few results, whose rows lie end to end or side by side, and are mostly split."""
    algorithm, view = kind.choice(("sum", "mean", "max", "argmax", "argmin")), View(dtype=kind.choice(FLOATS))
    dims = (size.randint(1, 3), size.randint(500, 20000), size.choice((1, 1, 3, 40)))
    dst = View(dtype="s32") if algorithm.startswith("arg") else view
    return {"dims": dims, "options": {"algorithm": algorithm, "axes": [1]}, "src": view, "dst": dst}


def images(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any axes of images in the usual layouts, with channels that are whole vectors and planes of any size."""
    algorithm = kind.choice(("sum", "mean", "min", "argmax", "norm_lp_sum"))
    axes = kind.choice(([1], [2, 3]) if algorithm == "argmax" else ([0], [1], [2, 3], [0, 2, 3], [1, 2, 3]))
    dims = size.randint(2, 40), 8 * size.randint(1, 12), size.randint(2, 15), size.randint(2, 15)
    view = draw.usual_view(kind, kind.choice(FLOATS), kind.choice(("abx", "axb")))
    post_ops = () if algorithm == "argmax" else draw.continuous_post_ops(kind, len(dims))
    views = {"src": view, "dst": View(dtype="s32" if algorithm == "argmax" else view.dtype)}
    return {"dims": dims, "options": {"algorithm": algorithm, "axes": axes}, "post_ops": post_ops, **views}


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any algorithm and axes, and any mix of types and layouts."""
    rank, algorithm = kind.randint(1, 5), kind.choice(list(_ALGORITHMS))
    options: Fields = {"algorithm": algorithm, "axes": kind.sample(range(rank), kind.randint(1, rank))}
    src, dst = kind.choice(ALL_TYPES), kind.choice(ALL_TYPES)
    others = draw.continuous_post_ops(kind, rank) if rank > 1 else ()  # their operands have two axes or more
    post_ops = (*[PostOpRecipe(name="sum")] * (kind.random() < 0.2), *others)
    if algorithm.startswith("norm"):
        src, options["p"], options["eps"] = kind.choice(ALL_FLOATS), kind.choice((1, 2, 2.5)), size.choice((0, 20))
    elif algorithm.startswith("arg"):
        dst, post_ops = kind.choice(("s32", "s64")), ()
    elif algorithm in ("sum", "max", "min") and kind.random() < 0.2:
        src, dst, post_ops = "s64", "s64", ()
    views = {"src": draw.any_view(kind, src, rank, is_input=True), "dst": draw.any_view(kind, dst, rank)}
    return {"dims": draw.spatial_sizes(size, rank, 8000, 2), "options": options, "post_ops": post_ops, **views}


class Reduction(Operation):
    """Reductions over any axes."""

    kind = driver = "reduction"
    problem_class = ReductionProblem
    passes = {"forward": Pass(ReductionDesc, ("src", "dst"))}
    problem_options = {
        "alg": Option("sum", ", ".join(_ALGORITHMS), "algorithm", _ALGORITHMS),
        "p": Option("1", "the power of a norm", "p", float),
        "eps": Option("0", "what a norm adds to its sum, or raises it to", "eps", float),
        **LAYOUTS,
    }
    recipe_class = ReductionRecipe
    regimes = (
        Regime(long_rows, (FORWARD,) * 3, 24, 6, aims=("cuda:totals",)),
        Regime(images, (FORWARD,) * 4, 24, 6, aims=("cuda:totals",)),
        Regime(anything, (FORWARD,) * 6, 24, 1, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> ReductionShape:
        halves = text.partition("n")[0].split(":")
        check(len(halves) == 2, f"problem {text!r}: expected the dims of src and of dst, as in 8x64x56:8x64x1")
        src, dst = (parse_shape(half).dims for half in halves)
        axes = tuple(axis for axis, dim in enumerate(dst) if dim == 1)
        check_shape(axes and reduced_dims(src, axes) == dst, f"dst has dims {dst}; expected {src} with 1 on some axes")
        return ReductionShape(src, axes)

    def caption(self, options: Options) -> str:
        layouts = options["stag"] + f" to {options['dtag']}" * (options["dtag"] != "any")
        return f"{options['alg']} {layouts}" + f" p {options['p']}" * options["alg"].startswith("norm")

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        shape, types = problem.shape, settings.types
        dtype = "s64" if problem["alg"].startswith("arg") and types.dst == types.src else types.dst
        dst = tensor_in(problem["dtag"], reduced_dims(shape.dims, shape.axes), dtype)
        return {"src": tensor_in(problem["stag"], shape.dims, types.src), "dst": dst, "axes": shape.axes}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        algorithm, axes, p, eps = desc.query("alg_kind").short, desc.query("axes"), desc.query("p"), desc.query("eps")
        rows = np.moveaxis(values["src"], axes, range(-len(axes), 0)).reshape(*desc.dst_desc.dims, -1)
        if not algorithm.startswith("norm"):
            return {"dst": getattr(np, "prod" if algorithm == "mul" else algorithm)(rows, -1).astype(np.float64)}
        total: Any = (np.abs(rows) ** p).sum(-1)
        total = np.maximum(total, eps) if algorithm.endswith("max") else total + eps
        return {"dst": total if "power" in algorithm else total ** (1 / p)}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        if desc.query("alg_kind").short in ("sum", "max", "min", "argmax", "argmin"):
            return None
        return Rounding(values["src"].size // max(values["dst"].size, 1))


OPERATIONS = (Reduction(),)
