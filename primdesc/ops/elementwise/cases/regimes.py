"""The random problems of eltwise, binary and sum."""

from random import Random

from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, ALL_TYPES, DGRAD, FLOATS, FORWARD, Fields, Recipe, Regime, View
from primdesc.cases.settings import Direction
from primdesc.ir.tensor import Ints, masked_dims
from primdesc.ops.elementwise.algorithms import USE_DST, algorithms_of

_TAGS = ("abx", "axb", "aBx8b")
_PARAMETERS = {"clip": (-1, 2), "clip_v2": (-1, 2), "linear": (0.5, -1), "pow": (0.5, 2), "relu": (0.25, 0)}


class SourcesRecipe(Recipe):
    """A recipe with numbered sources. One with a mask has `dims` only along those axes, and 1 elsewhere."""

    src_0: View = View()
    src_1: View | None = None
    src_2: View | None = None
    masks: dict[str, int] | None = None

    @property
    def views(self) -> dict[str, View]:
        return {name: view for name, view in super().views.items() if name != "src"}

    def tensor_dims(self) -> dict[str, Ints]:
        return {name: masked_dims(self.dims, (self.masks or {}).get(name, -1)) for name in self.views}


def _images(kind: Random, size: Random, *names: str) -> Fields:
    """Draw images of one type, in one usual layout or in several."""
    dtype, tags = kind.choice(FLOATS), kind.sample(_TAGS, kind.choice((1, 2)))
    dims = (size.randint(1, 5), size.randint(1, 40), *draw.spatial_sizes(size, 2, 100))
    return {"dims": dims, **{name: View(dtype=dtype, tag=kind.choice(tags)) for name in names}}


def _any_tensors(kind: Random, size: Random, types: tuple[str, ...], *inputs: str) -> Fields:
    """Draw any rank, and any mix of types and layouts."""
    rank = kind.randint(1, 5)
    views = {name: draw.any_view(kind, kind.choice(types), rank, name != "dst") for name in (*inputs, "dst")}
    return {"dims": draw.spatial_sizes(size, rank, 4000), **views}


def _eltwise(kind: Random, direction: Direction, fields: Fields) -> Fields:
    algorithm = kind.choice(
        [each for each in algorithms_of("eltwise") if each.short != "round" or direction == FORWARD]
    )
    alpha, beta = _PARAMETERS.get(algorithm.short.removesuffix(USE_DST), (None, None))
    if direction == FORWARD:
        fields["post_ops"] = draw.continuous_post_ops(kind, len(fields["dims"]))
    return fields | {"options": {"algorithm": algorithm.value, "alpha": alpha, "beta": beta}}


def dense_eltwise(kind: Random, size: Random, direction: Direction) -> Fields:
    view, in_place = View(dtype=kind.choice(FLOATS)), size.choice((None, None, "src"))
    fields = {"dims": (size.randint(1, 9), size.randint(1, 900)), "src": view, "dst": view, "in_place": in_place}
    return _eltwise(kind, direction, fields) | {"post_ops": ()}


def eltwise_of_images(kind: Random, size: Random, direction: Direction) -> Fields:
    return _eltwise(kind, direction, _images(kind, size, "src", "dst"))


def any_eltwise(kind: Random, size: Random, direction: Direction) -> Fields:
    fields = _any_tensors(kind, size, ALL_FLOATS, "src" if direction == FORWARD else "diff_dst")
    return _eltwise(kind, direction, {"src": fields["dst"]} | fields)


def _binary(kind: Random, size: Random, fields: Fields) -> Fields:
    algorithm, rank = kind.choice(algorithms_of("binary")), len(fields["dims"])
    if algorithm.short == "select":
        fields["src_2"] = View(dtype=kind.choice(("u8", "s8")))
    if kind.random() < 0.3:
        fields |= {"scales": {"src_0": 0, "src_1": 0}, "numbers": size.random() < 0.5}
    if algorithm.short not in ("div", "pow"):  # a jump would magnify their rounding
        fields["post_ops"] = tuple(op for op in draw.exact_post_ops(kind, rank, fields["dst"]) if op.name != "prelu")
    mask = kind.choice((2**rank - 1, kind.randrange(2**rank)))
    return fields | {"options": {"algorithm": algorithm.value}, "masks": {kind.choice(("src_0", "src_1")): mask}}


def with_a_scalar(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a dense tensor and a single element, at times in place."""
    fields: Fields = dict.fromkeys(("src_0", "src_1", "dst"), View(dtype=kind.choice(FLOATS)))
    fields |= {"dims": (size.randint(1, 9), size.randint(1, 900)), "in_place": size.choice((None, "src_0"))}
    return fields | {"masks": {"src_1": 0}, "options": {"algorithm": kind.choice(("add", "mul", "div", "max"))}}


def broadcasts(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw images in one layout, and a source that broadcasts. The largest give each thread several vectors."""
    view = View(dtype=kind.choice(FLOATS), tag=kind.choice(_TAGS[:2]))
    channels, side = kind.choice((3, 21, 24, 64)), kind.choice((7, 16, 33))
    images = size.randint(1, size.choice((10**4, 10**4, 3 * 10**6)) // (channels * side * side) + 1)
    operand = View(dtype=kind.choice((view.dtype, "f32")), tag=view.tag)
    fields = {"dims": (images, channels, side, side), "src_0": view, "src_1": operand, "dst": view}
    options = {"algorithm": kind.choice(("add", "mul"))}
    return fields | {"masks": {"src_1": kind.choice((2, 3, 7, 12, 13, 15))}, "options": options}


def binary_of_images(kind: Random, size: Random, direction: Direction) -> Fields:
    return _binary(kind, size, _images(kind, size, "src_0", "src_1", "dst"))


def any_binary(kind: Random, size: Random, direction: Direction) -> Fields:
    return _binary(kind, size, _any_tensors(kind, size, ALL_TYPES, "src_0", "src_1"))


def integers(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw what is computed in s64."""
    fields = _any_tensors(kind, size, ("s64", "s32", "u8"), "src_1") | {"src_0": View(dtype="s64")}
    return fields | {"options": {"algorithm": kind.choice(("add", "sub", "mul", "max", "ge"))}}


def scaled_copy(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a sum of one source."""
    view = View(dtype=kind.choice(FLOATS))
    return {"dims": (size.randint(1, 9), size.randint(1, 900)), "src_0": view, "dst": view, "options": {"scales": [-2]}}


def sum_of_images(kind: Random, size: Random, direction: Direction) -> Fields:
    return _images(kind, size, "src_0", "src_1", "dst") | {"options": {"scales": kind.choices((1, 0.5, -2), k=2)}}


def any_sum(kind: Random, size: Random, direction: Direction) -> Fields:
    fields = _any_tensors(kind, size, ALL_TYPES, "src_0", "src_1", "src_2")
    return fields | {"options": {"scales": kind.choices((1, 0.5, -2), k=3)}}


ELTWISE = (
    Regime(dense_eltwise, (FORWARD,) * 2, 60, 1, aims=("cuda:copy",)),
    Regime(eltwise_of_images, (FORWARD, DGRAD, DGRAD), 30, 1, aims=("cuda:tiled",)),
    Regime(any_eltwise, (FORWARD, DGRAD), 24, 1, aims=("cuda:direct",)),
)
BINARY = (
    Regime(with_a_scalar, (FORWARD,), 30, 1, aims=("cuda:copy",)),
    Regime(broadcasts, (FORWARD,) * 6, 8, 1, aims=("cuda:copy",)),
    Regime(binary_of_images, (FORWARD,) * 3, 30, 1, aims=("cuda:tiled",)),
    Regime(any_binary, (FORWARD,) * 2, 24, 1, aims=("cuda:direct",)),
    Regime(integers, (FORWARD,), 24, 1, aims=("cuda:direct",)),
)
SUM = (
    Regime(scaled_copy, (FORWARD,), 30, 1, aims=("cuda:copy",)),
    Regime(sum_of_images, (FORWARD,), 30, 1, aims=("cuda:tiled",)),
    Regime(any_sum, (FORWARD,), 24, 1, aims=("cuda:direct",)),
)
