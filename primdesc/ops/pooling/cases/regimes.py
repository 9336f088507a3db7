"""Random problems of pooling."""

import itertools
from random import Random

from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, DGRAD, FLOATS, FORWARD, Fields, Regime
from primdesc.cases.recipe import View
from primdesc.cases.settings import Direction

_ALGORITHMS = ("pooling_max", "pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding")


def _pooling(kind: Random, direction: Direction, fields: Fields) -> Fields:
    fields["options"]["algorithm"] = kind.choice(_ALGORITHMS)
    if direction == FORWARD:
        fields |= {"inference": kind.random() < 0.3, "post_ops": draw.continuous_post_ops(kind, len(fields["dims"]))}
    return fields


def _windows(kind: Random, size: Random, direction: Direction, channels: int, tag: str) -> Fields:
    rank, taps = kind.choice((1, 2, 2, 2, 3)), kind.choice((2, 3, 3))
    view = View(dtype=kind.choice((*FLOATS, "s8", "u8") if direction == FORWARD else FLOATS), tag=tag)
    options = {"strides": kind.choice((1, 2, 2, taps)), "padding": kind.randint(0, taps // 2)}
    options["ceil_mode"] = kind.random() < 0.3
    dims = (size.randint(1, 4), channels, *draw.spatial_sizes(size, rank, 1500, taps))
    return _pooling(
        kind, direction, {"dims": dims, "kernel": (taps,) * rank, "options": options, "src": view, "dst": view}
    )


def planes(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw windows with channels first, or pixels that are not whole vectors."""
    if kind.random() < 0.3:
        return _windows(kind, size, direction, kind.choice((3, 5, 7)), "axb")
    return _windows(kind, size, direction, size.randint(4, 40), "abx")


def pixels(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw windows with channels last or in blocks."""
    return _windows(kind, size, direction, 16 * size.randint(1, 4), kind.choice(("axb", "axb", "aBx8b", "aBx16b")))


def _whole(kind: Random, size: Random, direction: Direction, channels: int, tag: str) -> Fields:
    view, rank = View(dtype=kind.choice(FLOATS), tag=tag), kind.choice((1, 2, 2, 3))
    sizes = draw.spatial_sizes(size, rank, 3000, {1: 300, 2: 17, 3: 7}[rank])  # too many taps for the others
    dims = (size.randint(1, 4), channels, *sizes)
    if size.random() < 0.2:  # few and large images are cut into parts
        dims = (1, min(channels, 8), *itertools.repeat(2, rank - 1), size.randint(4000, 20000))
    return _pooling(kind, direction, {"dims": dims, "kernel": dims[2:], "options": {}, "src": view, "dst": view})


def whole_planes(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw global pooling, channels first."""
    return _whole(kind, size, direction, size.randint(1, 40), "abx")


def whole_pixels(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw global pooling, channels last."""
    return _whole(kind, size, direction, 8 * size.randint(1, 8), "axb")


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any mix of types, layouts and geometry."""
    rank = kind.randint(1, 3)
    kernel, options = draw.any_window(kind, size, rank)
    reaches = [(taps - 1) * step for taps, step in zip(kernel, options["dilation"], strict=True)]
    options["padding"] = [
        [min(end, reach) for end in ends] for ends, reach in zip(options["padding"], reaches, strict=True)
    ]
    fields: Fields = {
        "dims": (size.randint(1, 3), size.randint(1, 12), *draw.spatial_sizes(size, rank, 600, 4)),
        "kernel": kernel,
        "options": options | {"ceil_mode": size.random() < 0.3},
        "src": draw.any_view(kind, kind.choice(ALL_TYPES), rank + 2, direction == FORWARD),
        "dst": draw.any_view(kind, kind.choice(ALL_TYPES), rank + 2),
    }
    if direction == DGRAD:
        fields["diff_dst"] = draw.any_view(kind, kind.choice(FLOATS), rank + 2, is_input=True)
    fields = _pooling(kind, direction, fields)
    if direction == FORWARD and kind.random() < 0.15:  # s64 stays s64 only in a plain maximum
        fields |= {name: fields[name].model_copy(update={"dtype": "s64"}) for name in ("src", "dst")}
        fields["options"]["algorithm"], fields["post_ops"] = "pooling_max", ()
    return fields


REGIMES = (
    Regime(planes, (FORWARD, FORWARD, DGRAD, DGRAD), 50, 1, aims=("cuda:tiles",)),
    Regime(pixels, (FORWARD, FORWARD, DGRAD, DGRAD), 40, 1, aims=("cuda:vectors",)),
    Regime(whole_planes, (FORWARD, DGRAD), 90, 2, aims=("cuda:whole_image",)),
    Regime(whole_pixels, (FORWARD, DGRAD), 90, 2, aims=("cuda:whole_image",)),
    Regime(anything, (FORWARD, DGRAD) * 2, 24, 1, aims=("cuda:direct",)),
)
