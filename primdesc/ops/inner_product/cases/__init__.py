"""Inner product for `primdesc bench` and `primdesc verify`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

import numpy as np
from pydantic import PositiveInt

from primdesc.base.dtypes import Array
from primdesc.base.errors import check
from primdesc.cases import draw
from primdesc.cases.draw import (
    ALL_FLOATS,
    ALL_TYPES,
    DGRAD,
    FLOATS,
    FORWARD,
    HALVES,
    WGRAD,
    Fields,
    Recipe,
    Regime,
    View,
)
from primdesc.cases.operation import TRAINING, Pass
from primdesc.cases.options import Option
from primdesc.cases.reference import Values, dequantized
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import check_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.inner_product import desc as descs
from primdesc.ops.inner_product.problem import InnerProductProblem
from primdesc.ops.matmul.cases.product import Product

_ENTRY = re.compile(r"(mb|ic|oc|i[dhw])([0-9]{1,18})_?")


@dataclass(frozen=True)
class LayerShape:
    """The dims of src, and the number of output channels."""

    dims: Ints
    channels: int

    @property
    def problem(self) -> str:
        """The shape as benchdnn writes it."""
        keys = ("mb", "ic", *("id", "ih", "iw")[5 - len(self.dims) :])
        return "".join(f"{key}{dim}" for key, dim in zip(keys, self.dims, strict=True)) + f"oc{self.channels}"

    def with_batch(self, batch: int) -> Self:
        """Return the shape with another batch size."""
        return replace(self, dims=(batch, *self.dims[1:]))


class InnerProductRecipe(Recipe):
    """A recipe with weights, which give dst its `channels`."""

    channels: PositiveInt = 1
    weights: View = View()
    bias: View | None = None

    def tensor_dims(self) -> dict[str, Ints]:
        check(len(self.dims) > 1, f"dims are {self.dims}; expected a batch and channels")
        dst = (self.dims[0], self.channels)
        return {"src": self.dims, "weights": (self.channels, *self.dims[1:]), "bias": dst[1:], "dst": dst}


def _layer(kind: Random, direction: Direction, dims: Ints, channels: int, views: Mapping[str, View]) -> Fields:
    fields: Fields = {"dims": dims, "channels": channels, **views}
    if direction != DGRAD and kind.random() < 0.7:
        fields["bias"] = View(dtype=kind.choice(FLOATS), tag="a")
    if direction == FORWARD:
        fields["post_ops"] = draw.exact_post_ops(kind, 2, views["dst"])
    return fields


def _alike(dtype: str) -> dict[str, View]:
    return dict.fromkeys(("src", "weights", "dst"), View(dtype=dtype, tag="abx"))


def halves(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw the layers of transformers, and classifiers over small images."""
    inputs = kind.choice(((136,), (264,), (24, 3, 3)))
    return _layer(kind, direction, (size.randint(1, 300), *inputs), 136, _alike(kind.choice(HALVES)))


def narrow(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw layers whose weights stay in shared memory."""
    return _layer(kind, direction, (size.randint(2, 900), 48), 40, _alike(kind.choice(HALVES)))


def few_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a classifier at a small batch."""
    return _layer(kind, direction, (size.randint(1, 8), 1040), 200, _alike(kind.choice(HALVES)))


def floats(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw f32 layers, for the CUDA cores."""
    return _layer(kind, direction, (size.randint(1, 200), 4 * size.randint(17, 30)), 72, _alike("f32"))


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank, types and layouts."""
    rank = kind.randint(2, 5)
    views = {
        "src": draw.any_view(kind, kind.choice(ALL_TYPES), rank, direction != DGRAD),
        "weights": draw.any_view(kind, kind.choice(ALL_FLOATS), rank, direction != WGRAD),
        "dst": draw.any_view(kind, kind.choice(ALL_FLOATS), 2, direction != FORWARD),
    }
    dims = (size.randint(1, 20), *(kind.randint(1, 5) for _ in range(rank - 1)))
    return _layer(kind, direction, dims, kind.randint(1, 9), views)


class InnerProduct(Product):
    """Inner product, in three directions."""

    kind = "inner_product"
    driver = "ip"
    problem_class = InnerProductProblem
    passes = {
        "forward": Pass(descs.InnerProductForwardDesc, ("src", "weights", "bias", "dst"), has_prop_kind=True),
        "backward_data": Pass(descs.InnerProductBackwardDataDesc, ("diff_dst", "weights", "diff_src")),
        "backward_weights": Pass(
            descs.InnerProductBackwardWeightsDesc, ("src", "diff_dst", "diff_weights", "diff_bias")
        ),
    }
    setting_options = Product.setting_options | TRAINING | {"dir": Option("FWD_B")}
    takes_dims = False
    recipe_class = InnerProductRecipe
    regimes = (
        Regime(halves, (FORWARD, DGRAD, WGRAD), 40, 1, aims=("cuda:wgmma", "cuda:mma")),
        Regime(narrow, (FORWARD,), 60, 0, aims=("cuda:pointwise",)),
        Regime(few_rows, (FORWARD, DGRAD), 30, 0, aims=("cuda:skinny",)),
        Regime(floats, (FORWARD,), 40, 0, aims=("cuda:fma",)),
        Regime(anything, (FORWARD, DGRAD, WGRAD), 24, 0, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> LayerShape:
        """Read a problem such as mb64ic512ih7oc4096. As in benchdnn, an omitted size copies the first that is given."""
        shape = text.partition("n")[0]
        entries = {key: int(value) for key, value in _ENTRY.findall(shape)}
        is_whole = not _ENTRY.sub("", shape) and {"ic", "oc"} <= entries.keys()
        check(is_whole, f"problem {text!r}: expected ic and oc, and perhaps mb, id, ih and iw, as in mb64ic512ih7oc10")
        check_shape(all(entries.values()), f"problem {shape!r}: expected sizes of 1 or more")
        sizes: list[int] = []
        for key in ("id", "ih", "iw"):
            sizes += [entries[key]] if key in entries else sizes[:1]
        return LayerShape((entries.get("mb", 2), entries["ic"], *sizes), entries["oc"])

    def keywords(self, problem: Any, settings: Settings) -> Fields:
        src, channels = problem.shape.dims, problem.shape.channels
        return self.tensors(problem, settings, src, (channels, *src[1:]), (channels,), (src[0], channels))

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        if "diff_src" in desc.arguments:
            return {"diff_src": np.tensordot(values["diff_dst"], values["weights"], 1)}
        if "diff_weights" in desc.arguments:
            gradient = values["diff_dst"]
            results = {"diff_weights": np.tensordot(gradient.T, values["src"], 1), "diff_bias": gradient.sum(0)}
            return {name: result for name, result in results.items() if name in desc.arguments}
        src, weights = (dequantized(desc, values, name) for name in ("src", "weights"))
        summed = range(1, src.ndim)
        return {"dst": np.tensordot(src, weights, (summed, summed)) + values.get("bias", 0)}


OPERATIONS = (InnerProduct(),)
