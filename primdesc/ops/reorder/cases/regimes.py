"""Random problems of reorder."""

import math
from random import Random

from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, FORWARD, Fields, Regime
from primdesc.cases.recipe import PostOpRecipe, View
from primdesc.cases.settings import Direction
from primdesc.ir.tensor import Ints

_TAGS = ("abx", "axb", "aBx8b", "aBx16b", "ABx8b8a", "ABx4b16a4b", "xba")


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


REGIMES = (
    Regime(copies, (FORWARD,) * 3, 100, 2, aims=("cuda:copy",)),
    Regime(transposes, (FORWARD,) * 5, 40, 2, aims=("cuda:tiled",)),
    Regime(anything, (FORWARD,) * 4, 24, 1, aims=("cuda:direct",)),
)
