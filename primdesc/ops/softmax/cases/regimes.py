"""Random problems of softmax."""

from random import Random

from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, DGRAD, FLOATS, FORWARD, Fields, Regime
from primdesc.cases.recipe import View
from primdesc.cases.settings import Direction
from primdesc.ir.tensor import Ints


def _softmax(kind: Random, size: Random, direction: Direction, dims: Ints, axis: int, tag: str = "abx") -> Fields:
    view = View(dtype=kind.choice(FLOATS), tag=tag)
    options = {"axis": axis, "algorithm": kind.choice(("softmax_accurate", "softmax_accurate", "softmax_log"))}
    fields: Fields = {"dims": dims, "options": options, "src": view, "dst": view}
    if size.random() < 0.25:
        fields["in_place"] = "src" if direction == FORWARD else "diff_dst"
    if direction == FORWARD:
        fields["post_ops"] = draw.continuous_post_ops(kind, len(dims))
    if direction == FORWARD and kind.random() < 0.25:
        dst = View(dtype=kind.choice(("u8", "s8", "f8_e4m3")), tag=tag)
        fields |= {"dst": dst, "scales": {"src": 0, "dst": 0}, "numbers": size.random() < 0.5, "in_place": None}
    return fields


def vector_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw short rows of whole vectors."""
    return _softmax(kind, size, direction, (size.randint(1, 300), 16 * size.randint(1, kind.choice((4, 32)))), 1)


def odd_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw short rows of odd lengths, or a few channels between the images and a few pixels."""
    length = 2 * size.randint(*kind.choice(((0, 6), (6, 16), (30, 200)))) + 1
    return _softmax(kind, size, direction, (size.randint(1, 300), length, kind.choice((1, 1, 3))), 1)


def long_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw rows for a block, for a cluster, and for two passes."""
    length = size.randint(1000, size.choice((5000, 70000)))
    return _softmax(kind, size, direction, (size.randint(1, 4), length - length % kind.choice((1, 8))), 1)


def channels(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a softmax across the channels of images, in any usual layout."""
    dims = (size.randint(1, 3), size.randint(2, 150), size.randint(1, 9), 8 * size.randint(1, 3))
    return _softmax(kind, size, direction, dims, 1, kind.choice(("abx", "abx", "aBx8b", "aBx16b")))


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any axis, and any mix of types and layouts."""
    rank = kind.randint(1, 5)
    fields = _softmax(kind, size, direction, draw.spatial_sizes(size, rank, 4000, 2), kind.randrange(rank))
    fields["src"] = draw.any_view(kind, kind.choice(ALL_FLOATS), rank, direction == FORWARD)
    fields["dst"] = draw.any_view(kind, kind.choice((fields["dst"].dtype, "f8_e5m2")), rank)
    if direction == DGRAD:
        fields["diff_dst"] = draw.any_view(kind, kind.choice(ALL_FLOATS), rank, is_input=True)
    return fields | {"in_place": None}


REGIMES = (
    Regime(vector_rows, (FORWARD, DGRAD), 150, 1, aims=("cuda:lanes",)),
    Regime(odd_rows, (FORWARD, DGRAD), 150, 2, aims=("cuda:slabs",)),
    Regime(long_rows, (FORWARD, DGRAD), 30, 3, aims=("cuda:teams",)),
    Regime(channels, (FORWARD, DGRAD), 40, 2, aims=("cuda:teams",)),
    Regime(anything, (FORWARD, DGRAD), 24, 1, aims=("cuda:direct",)),
)
