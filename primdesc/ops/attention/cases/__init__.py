"""Attention for `primdesc bench` and `primdesc verify`."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import check
from primdesc.base.values import joined
from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, FORWARD, HALVES, Fields, Recipe, Regime, View
from primdesc.cases.operation import LAYOUTS, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, logged_tensor, tensor_in
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction, Settings, data_type
from primdesc.cases.shapes import ShapeWithOptions, parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints, masked_dims
from primdesc.ops.attention.desc import INPUTS, AttentionDesc
from primdesc.ops.attention.problem import AttentionProblem

_TAGS = {name: f"{name[0]}tag" for name in INPUTS}
_DROPPED_BITS = {DataType.f16: 13, DataType.bf16: 16}  # of an f32. TF32 drops as many as f16


@dataclass(frozen=True)
class AttentionShape:
    """The dims of query, key, value and any mask, which are written between colons."""

    inputs: tuple[Ints, ...]

    @property
    def problem(self) -> str:
        return ":".join(joined(dims, "x") for dims in self.inputs)

    def with_batch(self, batch: int) -> Self:
        old = self.inputs[0][0]
        return type(self)(tuple((batch, *dims[1:]) if dims[0] == old else dims for dims in self.inputs))


class AttentionRecipe(Recipe):
    """A recipe whose `src` is the query. Its `dims` count the heads of key and value, and not those of the query."""

    group: PositiveInt = 1  # of query heads
    keys: NonNegativeInt = 1
    value_width: NonNegativeInt = 1
    mask_axes: NonNegativeInt = 0  # a bit for each axis along which the mask varies
    key: View = View()
    value: View = View()
    mask: View | None = None

    @property
    def views(self) -> dict[str, View]:
        return {"query" if name == "src" else name: view for name, view in super().views.items()}

    def tensor_dims(self) -> dict[str, Ints]:
        check(len(self.dims) >= 3, f"dims is {self.dims}; expected heads, a length and a width at least")
        *batch, heads, queries, width = self.dims
        rows = (*batch, heads * self.group, queries)
        return {
            "query": (*rows, width),
            "key": (*batch, heads, self.keys, width),
            "value": (*batch, heads, self.keys, self.value_width),
            "mask": masked_dims((*rows, self.keys), self.mask_axes),
            "dst": (*rows, self.value_width),
        }


def _layer(kind: Random, size: Random, dtype: str, queries: int, keys: int, widths: Ints) -> Fields:
    """Draw the layouts, masks and groups of real networks around these sizes."""
    view, width = View(dtype=dtype, tag=kind.choice(("abcd", "acbd"))), kind.choice(widths)
    mask = View(dtype=kind.choice((dtype, "f32", "bool")))
    return {
        "dims": (size.randint(1, 3), size.randint(1, 3), queries, width),
        "group": kind.choice((1, 1, 2, 3)),
        "keys": keys,
        "value_width": kind.choice((width, width, kind.choice(widths))),
        "mask": kind.choice((None, mask)),
        "mask_axes": kind.choice((0b1001, 0b1100, 0b1111)),
        "options": {"causal": kind.random() < 0.4},
        **dict.fromkeys(("src", "key", "value", "dst"), view),
    }


def layers(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw halves whose lengths lie to either side of a tile or of several."""
    queries, keys = (kind.choice((64, 128, 192, 384)) + size.randint(-15, 2) for _ in range(2))
    return _layer(kind, size, kind.choice(HALVES), queries, keys, (32, 40, 64, 64, 72, 80, 96, 128, 128, 160, 256))


def decoding(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a few queries with so many keys that those are split."""
    fields = _layer(kind, size, kind.choice(HALVES), size.randint(1, 4), size.randint(1024, 3000), (64, 128))
    return fields | {"options": {}}


def unfused(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw the types and the widths that the fused kernels refuse."""
    dtype = kind.choice((*HALVES, "f32", "f32", "f64"))
    widths = (264, 512) if dtype in HALVES else (24, 64)
    fields = _layer(kind, size, dtype, size.randint(50, 70), size.randint(50, 70), widths)
    return fields | {"fpmath": kind.choice(("strict", "tf32"))}


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank, groups and mask, any mix of types and layouts, and sizes to either side of a warp's steps."""
    rank = kind.randint(3, 5)
    names = ["src", "key", "value", "dst", *["mask"] * (kind.random() < 0.6)]
    views = {name: draw.any_view(kind, kind.choice(ALL_FLOATS), rank, name != "dst") for name in names}
    return {
        "dims": (*draw.spatial_sizes(size, rank - 2, 4), size.randint(2, 40), size.randint(2, 70)),
        "group": size.randint(1, 3),
        "keys": size.randint(2, 70),
        "value_width": size.randint(2, size.choice((40, 140))),
        "mask_axes": kind.randrange(2**rank),
        "options": {"causal": size.random() < 0.5, "scale": size.choice((None, 0.125, -0.25))},
        **views,
    }


def _scale(text: str) -> float | None:
    return float(text) if text else None


class Attention(Operation):
    """Scaled dot-product attention. Of `--dt=src:weights:dst`, the first is the query's, and the second the key's."""

    kind = driver = "attention"
    problem_class = AttentionProblem
    passes = {"forward": Pass(AttentionDesc, (*INPUTS, "dst"))}
    problem_options = {
        "causal": Option("false", "whether a query sees no later key", "causal", {"false": False, "true": True}),
        "scale": Option("", "", "scale", _scale),
        **{tag: Option("abx") for tag in _TAGS.values()},
        "dtag": LAYOUTS["dtag"],
        "vdt": Option(""),  # where it is not the key's
        "mdt": Option(""),  # where it is not the query's
    }
    setting_options = {}
    is_gemm = True
    recipe_class = AttentionRecipe
    largest_input = 2
    regimes = (
        Regime(layers, (FORWARD,) * 4, 24, 2, aims=("cuda:wgmma", "cuda:mma")),
        Regime(decoding, (FORWARD,), 16, 2, aims=("cuda:wgmma", "cuda:mma")),
        Regime(unfused, (FORWARD,) * 2, 24, 3, aims=("cuda:composed",)),
        Regime(anything, (FORWARD,) * 2, 24, 2, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> AttentionShape:
        """Read a problem. Omitted dims of the key or the value copy those before them."""
        inputs = [parse_shape(part).dims for part in text.partition("n")[0].split(":")]
        check(len(inputs) <= 4, f"problem {text!r}: expected the dims of query, key, value and mask at most")
        return AttentionShape((*inputs, *[inputs[-1]] * (3 - len(inputs))))

    def caption(self, options: Options) -> str:
        return options["qtag"] + " causal" * (options["causal"] == "true")

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        inputs, types = problem.shape.inputs, settings.types
        dtypes = types.src, types.weights, problem["vdt"] or types.weights, problem["mdt"] or types.src
        tensors = {
            name: tensor_in(problem[_TAGS[name]], dims, data_type(dtype))
            for name, dims, dtype in zip(INPUTS, inputs, dtypes, strict=False)
        }
        return tensors | {"dst": tensor_in(problem["dtag"], (*inputs[0][:-1], inputs[2][-1]), types.dst)}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        query, key, value, dst = (logged_tensor(tensors, name) for name in ("query", "key", "value", "dst"))
        mask = tensors.get("mask", query)
        return {
            "dt": f"{query.dtype}:{key.dtype}:{dst.dtype}",
            "vdt": value.dtype * (value.dtype != key.dtype),
            "mdt": mask.dtype * (mask.dtype != query.dtype),
            "dtag": dst.asked,
            **{tag: tensors[name].layout for name, tag in _TAGS.items() if name in tensors},
            **{name: details[name] for name in ("scale", "causal") if name in details},
        }

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        if "mask" in values and desc.arguments["mask"].dtype == DataType.bool:  # the default takes every tensor as f64
            values = {**values, "mask": np.where(values["mask"], 0, -np.inf)}
        return super().reference(desc, values)

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding:
        problem = desc.resolved.problem
        assert isinstance(problem, AttentionProblem)
        # Tensor cores take the weights in the type of the factors. A term counts for a quarter of an f32's last bit.
        is_tf32 = problem.factor_type == DataType.f32 and problem.fpmath != "strict"
        dropped = _DROPPED_BITS.get(DataType.f16 if is_tf32 else problem.factor_type, 0)
        return Rounding(sum(values["key"].shape[-2:]) + 4 * 2**dropped, self.largest_input)


OPERATIONS = (Attention(),)
