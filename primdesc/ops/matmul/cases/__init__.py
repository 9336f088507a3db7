"""Matmul for `primdesc bench` and `primdesc verify`."""

import re
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt

from primdesc.base.dtypes import Array
from primdesc.base.errors import check, check_implemented
from primdesc.base.values import joined
from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, ALL_TYPES, FLOATS, FORWARD, HALVES, Fields, Recipe, Regime, View
from primdesc.cases.operation import Pass
from primdesc.cases.options import Option, Options
from primdesc.cases.reference import Values, dequantized
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import parse_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints, masked_dims
from primdesc.ops.matmul.cases.product import Product
from primdesc.ops.matmul.desc import MatmulDesc, product_dims
from primdesc.ops.matmul.problem import MatmulProblem


@dataclass(frozen=True)
class FactorShapes:
    """The dims of src and of the weights."""

    src: Ints
    weights: Ints

    @property
    def problem(self) -> str:
        """The shapes as benchdnn writes them."""
        return f"{joined(self.src, 'x')}:{joined(self.weights, 'x')}"

    def with_batch(self, batch: int) -> Self:
        """Return the shapes with another first dim of src, and of weights that have a matrix for each index of it."""
        has_batch = len(self.weights) > 2 and self.weights[0] > 1
        return replace(
            self, src=(batch, *self.src[1:]), weights=(batch, *self.weights[1:]) if has_batch else self.weights
        )


class MatmulRecipe(Recipe):
    """A recipe whose `dims` are the whole batch, M and K. A factor has size 1 on the axes that its mask names."""

    columns: PositiveInt = 1
    src_shared: NonNegativeInt = 0
    weights_shared: NonNegativeInt = 0
    bias_mask: NonNegativeInt = 0  # the axes along which the bias varies
    weights: View = View()
    bias: View | None = None

    def tensor_dims(self) -> dict[str, Ints]:
        check(len(self.dims) > 1, f"dims are {self.dims}; expected rows and terms")
        src = masked_dims(self.dims, ~self.src_shared)
        weights = masked_dims((*self.dims[:-2], self.dims[-1], self.columns), ~self.weights_shared)
        dst = product_dims(src, weights)
        return {"src": src, "weights": weights, "bias": masked_dims(dst, self.bias_mask), "dst": dst}


def _product(kind: Random, dims: Ints, columns: int, src: View, weights: View, dst: View) -> Fields:
    rank = len(dims)
    fields: Fields = {"dims": dims, "columns": columns, "src": src, "weights": weights, "dst": dst}
    if kind.random() < 0.6:
        mask = kind.choice((1 << rank - 1, kind.randrange(2**rank)))
        fields |= {"bias": View(dtype=kind.choice(FLOATS)), "bias_mask": mask}
    return fields | {"post_ops": draw.exact_post_ops(kind, rank, dst)}


def _batch(kind: Random, size: Random, src: str, weights: str, dst: str) -> Fields:
    """Draw matrices in any of the four transposes, which one factor may share, or whose heads are interleaved."""
    terms, columns = kind.choice((16, 32, 64, 208, 1040)), kind.choice((40, 64, 136, 197))
    dims = (size.randint(1, 3), kind.randint(2, 3), 8 * size.randint(1, 20) - kind.choice((0, 0, 3)), terms)
    tags = [kind.choice(("abcd", "abcd", "abdc", "abdc", "acbd")) for _ in range(2)]
    output = View(dtype=dst, tag=kind.choice(("abcd", "abcd", "acbd")))
    fields = _product(kind, dims, columns, View(dtype=src, tag=tags[0]), View(dtype=weights, tag=tags[1]), output)
    return fields | kind.choice(({}, {}, {}, {"src_shared": 3}, {"src_shared": 2}, {"weights_shared": 1}))


def batches(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw the products of attention."""
    dtype = kind.choice(HALVES)
    return _batch(kind, size, dtype, dtype, kind.choice((dtype, dtype, "f32")))


def floats(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw f32 and f64 batches, for the CUDA cores and for TF32."""
    dtype = kind.choice(("f32", "f32", "f64"))
    return _batch(kind, size, dtype, dtype, dtype) | {"fpmath": kind.choice(("strict", "tf32"))}


def quantised(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw batches of int8 or fp8, with scales."""
    types = kind.choice((("u8", "s8", "s8"), ("s8", "s8", "s32"), ("f8_e4m3", "f8_e5m2", "f16")))
    scales = {"src": kind.choice((0, 4, 7)), "weights": kind.choice((0, 8)), "dst": 0}
    return _batch(kind, size, *types) | {"scales": scales, "numbers": size.random() < 0.5}


def layers(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw one matrix of weights for the whole batch, which runs as a convolution."""
    dtype, dims = kind.choice(HALVES), (size.randint(2, 4), size.randint(2, 100), kind.choice((104, 128)))
    view, weights = View(dtype=dtype, tag="abc"), View(dtype=dtype, tag=kind.choice(("abc", "acb")))
    return _product(kind, dims, 112, view, weights, view) | {"weights_shared": 1}


def few_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw products with up to 16 rows or columns, in any of the four transposes, with odd sizes or 8-bit weights."""
    data = kind.choice((*HALVES, *HALVES, "f32"))
    dtype, terms = kind.choice((data, data, data, "s8", "f8_e4m3")), kind.choice((37, 96, 1040, 4112))
    few, many = size.randint(*kind.choice(((1, 1), (2, 8), (9, 16)))), kind.choice((77, 264))
    rows, columns = kind.choice(((few, many), (few, many), (many, kind.choice((1, 8, 11)))))
    src, weights = (View(dtype=each, tag=kind.choice(("abc", "acb"))) for each in (data, dtype))
    fields = _product(kind, (kind.randint(1, 2), rows, terms), columns, src, weights, View(dtype=data, tag="abc"))
    return fields | {"weights_shared": kind.randint(0, 1)}


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any rank, broadcast, types, layouts and zero points."""
    rank, is_integer = kind.randint(2, 6), kind.random() < 0.3
    types = kind.choices(("s8", "u8"), k=2) if is_integer else [kind.choice(ALL_TYPES), kind.choice(ALL_FLOATS)]
    src, weights = (draw.any_view(kind, dtype, rank, is_input=True) for dtype in types)
    dims = (size.randint(2, 5), *(kind.randint(1, 3) for _ in range(rank - 2)), kind.randint(1, 12))
    fields = _product(kind, dims, kind.randint(1, 9), src, weights, draw.any_view(kind, kind.choice(ALL_TYPES), rank))
    zero_points = {
        name: kind.choice((0, 1 << rank - 1)) for name in kind.sample(("src", "weights"), kind.randint(0, 2))
    }
    shared = {name: kind.randrange(2 ** (rank - 2)) for name in ("src_shared", "weights_shared")}
    return fields | shared | {"zero_points": zero_points if is_integer else {}}


class Matmul(Product):
    """Batches of matrix products."""

    kind = driver = "matmul"
    problem_class = MatmulProblem
    passes = {"forward": Pass(MatmulDesc, ("src", "weights", "bias", "dst"))}
    problem_options = Product.problem_options | {"bia_mask": Option("2", "the axes of dst that a bias has", values=int)}
    setting_options = Product.setting_options | {"runtime_dims_masks": Option("0")}
    recipe_class = MatmulRecipe
    regimes = (
        Regime(batches, (FORWARD,) * 4, 40, 1, aims=("cuda:wgmma", "cuda:mma")),
        Regime(floats, (FORWARD,), 30, 0, aims=("cuda:fma",)),
        Regime(quantised, (FORWARD,) * 2, 30, 0),
        Regime(layers, (FORWARD,), 60, 0, aims=("cuda:pointwise",)),
        Regime(few_rows, (FORWARD,) * 4, 30, 0, aims=("cuda:skinny",)),
        Regime(anything, (FORWARD,) * 3, 24, 0, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> FactorShapes:
        """Read a problem such as 12x197x64:12x64x197. The dims of dst may follow."""
        dims = [parse_shape(part).dims for part in text.partition("n")[0].split(":")]
        check(len(dims) in (2, 3), f"problem {text!r}: expected the dims of src and of the weights, as in 4x5:5x6")
        product = product_dims(dims[0], dims[1])
        check(dims[2:] in ([], [product]), f"problem {text!r}: expected dst to have dims {product}")
        return FactorShapes(dims[0], dims[1])

    def settings(self, options: Options, common: Settings) -> Settings:
        check_implemented(re.fullmatch("[0:]*", options["runtime_dims_masks"]), "primdesc has no run-time dims")
        return super().settings(options, common)

    def keywords(self, problem: Any, settings: Settings) -> Fields:
        src, weights = problem.shape.src, problem.shape.weights
        dst = product_dims(src, weights)
        return self.tensors(problem, settings, src, weights, masked_dims(dst, int(problem["bia_mask"])), dst)

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        return {"dst": dequantized(desc, values, "src") @ dequantized(desc, values, "weights") + values.get("bias", 0)}


OPERATIONS = (Matmul(),)
