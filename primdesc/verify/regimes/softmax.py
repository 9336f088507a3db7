"""Regimes of softmax."""

from random import Random

from primdesc.ir.tensor import Ints
from primdesc.verify.regimes import parts
from primdesc.verify.regimes.parts import ALL_FLOATS, FLOATS
from primdesc.verify.regimes.series import D, F, Fields, Regime
from primdesc.verify.trial import Direction, View


def _softmax(kind: Random, size: Random, direction: Direction, dims: Ints, axis: int, tag: str = "abx") -> Fields:
    view = View(dtype=kind.choice(FLOATS), tag=tag)
    options = {"axis": axis, "algorithm": kind.choice(("softmax_accurate", "softmax_accurate", "softmax_log"))}
    fields: Fields = {"primitive": "softmax", "dims": dims, "options": options, "src": view, "dst": view}
    if size.random() < 0.25:
        fields["in_place"] = "src" if direction == F else "diff_dst"
    if direction == F:
        fields["post_ops"] = parts.continuous_post_ops(kind, len(dims))
    if direction == F and kind.random() < 0.25:
        dst = View(dtype=kind.choice(("u8", "s8", "f8_e4m3")), tag=tag)
        fields |= {"dst": dst, "scales": {"src": 0, "dst": 0}, "numbers": size.random() < 0.5, "in_place": None}
    return fields


def vector_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Short rows of whole vectors."""
    return _softmax(kind, size, direction, (size.randint(1, 300), 16 * size.randint(1, kind.choice((4, 32)))), 1)


def odd_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Short rows of odd lengths, or a few channels between the images and a few pixels."""
    length = 2 * size.randint(*kind.choice(((0, 6), (6, 16), (30, 200)))) + 1
    return _softmax(kind, size, direction, (size.randint(1, 300), length, kind.choice((1, 1, 3))), 1)


def long_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Rows for a block, for a cluster, and for two passes."""
    length = size.randint(1000, size.choice((5000, 70000)))
    return _softmax(kind, size, direction, (size.randint(1, 4), length - length % kind.choice((1, 8))), 1)


def channels(kind: Random, size: Random, direction: Direction) -> Fields:
    """Across the channels of images, in any usual layout."""
    dims = (size.randint(1, 3), size.randint(2, 150), size.randint(1, 9), 8 * size.randint(1, 3))
    return _softmax(kind, size, direction, dims, 1, kind.choice(("abx", "abx", "aBx8b", "aBx16b")))


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Any axis, and any mix of types and layouts."""
    rank = kind.randint(1, 5)
    fields = _softmax(kind, size, direction, parts.spatial_sizes(size, rank, 4000, 2), kind.randrange(rank))
    fields["src"] = parts.any_view(kind, kind.choice(ALL_FLOATS), rank, direction == F)
    fields["dst"] = parts.any_view(kind, kind.choice((fields["dst"].dtype, "f8_e5m2")), rank)
    if direction == D:
        fields["diff_dst"] = parts.any_view(kind, kind.choice(ALL_FLOATS), rank, is_input=True)
    return fields | {"in_place": None}


REGIMES = (
    Regime(vector_rows, (F, D), 150, 1, aims=("cuda:lanes",)),
    Regime(odd_rows, (F, D), 150, 2, aims=("cuda:slabs",)),
    Regime(long_rows, (F, D), 30, 3, aims=("cuda:teams",)),
    Regime(channels, (F, D), 40, 2, aims=("cuda:teams",)),
    Regime(anything, (F, D), 24, 1, aims=("cuda:direct",)),
)
