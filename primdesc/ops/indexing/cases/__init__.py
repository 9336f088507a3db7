"""Pad and gather for `primdesc bench` and `primdesc verify`."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Any, Self

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.errors import check
from primdesc.base.values import as_int, joined
from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, FLOATS, FORWARD, Fields, Recipe, Regime, View
from primdesc.cases.operation import LAYOUTS, Operation, Pass
from primdesc.cases.options import LoggedTensor, Option, Options, choices, logged_tensor, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import ShapeWithOptions, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.indexing.desc import GatherDesc, PadDesc, as_padding, gathered_dims, padded_dims
from primdesc.ops.indexing.problem import GatherProblem, PadMode, PadProblem

_TYPES = (*ALL_TYPES, "s64")
_NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


def parse_pads(text: str) -> list[Ints]:
    """Read amounts such as `1x1x2x2` as a pair (before, after) for each of the last axes."""
    amounts = [int(amount) for amount in text.split("x")]
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def parse_value(text: str) -> float:
    """Read a number, and keep every bit of an integer."""
    return int(text) if text.lstrip("-").isdecimal() else float(text)


class PadRecipe(Recipe):
    """A recipe whose options have `padding`."""

    def tensor_dims(self) -> dict[str, Ints]:
        return {
            "src": self.dims,
            "dst": padded_dims(self.dims, as_padding(self.options.get("padding"), len(self.dims))),
        }


def any_pad(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any mode, with crops and with borders wider than their axis, and any mix of types and layouts."""
    rank, mode = kind.randint(1, 4), kind.choice(list(PadMode))
    padding = [[0, 0]] * (rank > 1) + [[size.randint(-1, 6), size.randint(-1, 6)] for _ in range(max(rank - 1, 1))]
    options = {"padding": padding, "mode": str(mode), "value": size.randint(0, 9) * (mode == PadMode.constant)}
    views = {name: draw.any_view(kind, kind.choice(_TYPES), rank, name == "src") for name in ("src", "dst")}
    return {"dims": draw.spatial_sizes(size, rank, 1000, 2), "options": options, **views}


def pad_of_images(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw images in a usual layout, with borders that are narrower than they are."""
    view, mode = View(dtype=kind.choice(FLOATS), tag=kind.choice(("abx", "axb"))), kind.choice(list(PadMode))
    padding = [[size.randint(-1, 3), size.randint(0, 3)] for _ in range(2)]
    options = {"padding": padding, "mode": str(mode), "value": size.randint(0, 9) * (mode == PadMode.constant)}
    dims = (size.randint(1, 3), 8 * size.randint(1, 5), size.randint(4, 20), size.randint(4, 40))
    return {"dims": dims, "options": options, "src": view, "dst": view}


class Pad(Operation):
    """A copy with a border."""

    kind = driver = "pad"
    problem_class = PadProblem
    passes = {"forward": Pass(PadDesc, ("src", "dst"))}
    problem_options = {
        "alg": Option("constant", ", ".join(PadMode), "mode", choices(*PadMode)),
        "pads": Option("1x1", "the amounts before and after each of the last axes, as 1x1x2x2", "padding", parse_pads),
        "value": Option("0", "what a constant border holds", "value", parse_value),
        **LAYOUTS,
    }
    is_copy = True
    largest_input = 100  # so that a wrong element seldom equals the right one
    recipe_class = PadRecipe
    regimes = (
        Regime(pad_of_images, (FORWARD,) * 3, 24, 1, aims=("cuda:map",)),
        Regime(any_pad, (FORWARD,) * 5, 24, 1, aims=("cuda:direct",)),
    )

    def caption(self, options: Options) -> str:
        return f"{options['alg']} {options['pads']} {_layouts(options)}"

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        src = tensor_in(problem["stag"], problem.shape.dims, settings.types.src)
        dims = padded_dims(src.dims, as_padding(parse_pads(problem["pads"]), src.ndims))
        return {"src": src, "dst": tensor_in(problem["dtag"], dims, settings.types.dst)}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        mode, pairs = desc.query("mode"), np.array(desc.query("padding"))
        border: Any = {"constant_values": desc.query("value")} if mode == "constant" else {}
        border["mode"] = _NUMPY_MODES.get(mode, str(mode))
        whole = np.pad(values["src"], pairs.clip(0), **border)
        starts = (-pairs[:, 0]).clip(0)
        return {"dst": whole[tuple(map(slice, starts, starts + desc.dst_desc.dims))]}


@dataclass(frozen=True)
class GatherShape:
    """The dims of src and of indices, written as `30522x768:32x128`."""

    dims: Ints
    index_dims: Ints

    @property
    def problem(self) -> str:
        return f"{joined(self.dims, 'x')}:{joined(self.index_dims, 'x')}"

    def with_batch(self, batch: int) -> Self:
        return type(self)(self.dims, (batch, *self.index_dims[1:]))


class GatherRecipe(Recipe):
    """A recipe with indices, whose options may have `axis`."""

    indices: View = View(dtype="s32")
    index_dims: Ints = (1,)

    def tensor_dims(self) -> dict[str, Ints]:
        dst = _gathered(self.dims, self.index_dims, self.options.get("axis", 0))
        return {"src": self.dims, "indices": self.index_dims, "dst": dst}


def any_gather(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any ranks, types and layouts. The axis is short enough for some indices to be out of range."""
    rank, index_rank = kind.randint(1, 3), kind.randint(1, 2)
    axis, dims = kind.randrange(rank), list(draw.spatial_sizes(size, rank, 500))
    dims[axis] = size.randint(1, 2 * Gather.largest_input)
    return {
        "dims": dims,
        "index_dims": draw.spatial_sizes(size, index_rank, 60),
        "options": {"axis": axis},
        "src": draw.any_view(kind, kind.choice(_TYPES), rank, is_input=True),
        "indices": draw.any_view(kind, kind.choice(("s64", "s32", "u8")), index_rank, is_input=True),
        "dst": draw.any_view(kind, kind.choice(_TYPES), rank + index_rank - 1),
    }


def embeddings(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a look-up of the rows of a table, which consist of whole vectors or of half ones."""
    view, indices = View(dtype=kind.choice(FLOATS)), View(dtype=kind.choice(("s64", "s32")))
    dims = (size.randint(1, 2 * Gather.largest_input), 4 * size.randint(1, 80))
    return {"dims": dims, "index_dims": draw.spatial_sizes(size, 2, 200), "src": view, "indices": indices, "dst": view}


class Gather(Operation):
    """A look-up of slices along one axis."""

    kind = driver = "gather"
    problem_class = GatherProblem
    passes = {"forward": Pass(GatherDesc, ("src", "indices", "dst"))}
    problem_options = {
        "axis": Option("0", "the axis that the indices select along", "axis", int),
        "idt": Option("s64", "the type of indices"),
        **LAYOUTS,
    }
    is_copy = True
    largest_input = 16
    recipe_class = GatherRecipe
    regimes = (
        Regime(embeddings, (FORWARD,) * 2, 24, 1, aims=("cuda:map",)),
        Regime(any_gather, (FORWARD,) * 3, 24, 1, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> GatherShape:
        halves = text.partition("n")[0].split(":")
        check(len(halves) == 2, f"problem {text!r}: expected the dims of src and of indices, as in 1000x64:8x16")
        return GatherShape(*(parse_shape(half).dims for half in halves))

    def caption(self, options: Options) -> str:
        return f"axis {options['axis']} {_layouts(options)}"

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        shape, types = problem.shape, settings.types
        return {
            "src": tensor_in(problem["stag"], shape.dims, types.src),
            "indices": tensor_in("abx", shape.index_dims, problem["idt"]),
            "dst": tensor_in(problem["dtag"], _gathered(shape.dims, shape.index_dims, int(problem["axis"])), types.dst),
        }

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        return super().logged_options(tensors, details) | {"idt": logged_tensor(tensors, "indices").dtype}

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        src, indices, axis = values["src"], values["indices"].astype(np.int64), desc.query("axis")
        length = src.shape[axis]
        rows = np.where((indices >= -length) & (indices < length), indices % length, length)
        return {"dst": np.insert(src, length, 0, axis).take(rows, axis)}


def _gathered(dims: Ints, index_dims: Ints, axis: object) -> Ints:
    return gathered_dims(dims, index_dims, as_int(axis, "axis", -len(dims), len(dims) - 1) % len(dims))


def _layouts(options: Options) -> str:
    return options["stag"] + f" to {options['dtag']}" * (options["dtag"] != "any")


OPERATIONS = (Pad(), Gather())
