"""Random problems of convolution and deconvolution. Together they launch every kernel."""

from random import Random
from typing import Any

from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, ALL_TYPES, DGRAD, FLOATS, FORWARD, HALVES, WGRAD, Fields, Regime, View
from primdesc.cases.settings import Direction

_BORDERS = ("reflect", "replicate", "circular", "symmetric")
_USUAL_TAGS = ("axb", "axb", "axb", "abx", "abx", "aBx8b")


def _layer(kind: Random, size: Random, direction: Direction, **given: Any) -> Fields:
    """Draw a layer as networks have them. `given` narrows the choices, and gives (inputs, outputs) of a group."""

    def choice(name: str, *usual: Any) -> Any:
        return kind.choice(given.get(name, usual))

    rank, taps, stride = choice("ranks", 1, 2, 2, 2, 2, 3), choice("taps", 2, 3, 3, 3), choice("strides", 1, 1, 1, 2)
    dilation, border = choice("dilations", 1, 1, 1, 1, 2), choice("borders", *["zeros"] * 16, *_BORDERS)
    dtype, tag, (inputs, outputs) = choice("types", *HALVES), choice("tags", *_USUAL_TAGS), given["channels"]
    reach = (taps - 1) * dilation
    ends = [[size.choice((reach // 2, size.randint(0, reach))) for _ in range(2)] for _ in range(rank)]
    options = {"strides": stride, "dilation": dilation, "padding_mode": border}
    options["padding"] = ends if kind.random() < 0.5 else reach // 2
    options["mode"] = size.choice(("cross_correlation", "convolution"))
    fields = {
        "dims": (size.randint(1, 5), inputs, *draw.spatial_sizes(size, rank, given.get("positions", 700))),
        "channels": outputs,
        "groups": given.get("groups", 1),
        "kernel": (taps,) * rank,
        "options": options,
        "src": draw.usual_view(kind, dtype, tag),
        "weights": View(dtype=dtype, tag=choice("weights_tags", "any", "any", "any", "abx")),
        "dst": draw.usual_view(kind, dtype, tag),
        "groups_axis": kind.random() < 0.5,
    }
    if kind.random() < 0.2:  # a wider result
        output = {FORWARD: "dst", DGRAD: "src", WGRAD: "weights"}[direction]
        fields[output] = fields[output].model_copy(update={"dtype": "f64" if dtype == "f64" else "f32"})
    return _with_epilogue(kind, size, direction, fields)


def _with_epilogue(kind: Random, size: Random, direction: Direction, fields: Fields) -> Fields:
    rank = len(fields["dims"])
    if direction != DGRAD and kind.random() < 0.7:
        fields["bias"] = View(dtype=kind.choice(FLOATS), tag="a")
    if direction == WGRAD:
        return fields
    output = fields["dst" if direction == FORWARD else "src"]
    fields["post_ops"] = post_ops = draw.exact_post_ops(kind, rank, output)
    for index, op in enumerate(post_ops):
        if op.operand == output and op.mask == 2**rank - 1 and size.random() < 0.5:
            fields["in_place"] = f"post_op_{index}"
    return fields


def _near(size: Random, channels: int, unit: int = 8) -> int:
    """Draw that many channels or a few less, with the same alignment."""
    return max(channels - unit * size.randint(0, 2), channels % unit or unit)


def dense(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw too many channels for a halo, so that the GEMMs run. Few pixels and long sums make them split K."""
    channels = _near(size, kind.choice((120, 144, 256))), _near(size, kind.choice((120, 136, 200)))
    return _layer(kind, size, direction, channels=channels, positions=300)


def narrow(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw stems, final layers and other narrow ones, for the halo."""
    channels = kind.choice(((3, 32), (4, 24), (32, 3), (16, 16), (24, 40), (32, 64), (12, 20), (48, 8)))
    return _layer(kind, size, direction, channels=channels, taps=(2, 3, 3, 3, 4), tags=("axb", "axb", "abx"))


def transposed(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a strided deconvolution to few channels, whose phases may be merged. With TF32, all three GEMMs take it."""
    channels, stride = (_near(size, 128), kind.choice((3, 4, 8))), kind.choice((2, 2, 3))
    given = {"ranks": (1, 2, 2), "strides": (stride,), "taps": (3, 4), "dilations": (1,), "borders": ("zeros",)}
    fields = _layer(kind, size, direction, channels=channels, positions=150, tags=("axb",), types=("f32",), **given)
    fields["options"]["output_padding"] = size.randrange(stride)
    return fields | {"primitive": "deconvolution", "fpmath": "tf32"}


def bordered(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw borders that the GEMMs take through a padded or a folded temporary."""
    given = {"borders": _BORDERS, "taps": (3,), "tags": ("axb",), "positions": 200}
    return _layer(kind, size, direction, channels=(_near(size, 128), _near(size, 120)), **given)


def pointwise(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw 1x1 layers, too wide for the many tilings of a halo."""
    channels = kind.choice((104, 112, 128, 144)), kind.choice((104, 128, 144))
    given = {"taps": (1,), "strides": (1,), "borders": ("zeros",), "tags": ("axb",), "positions": 400}
    fields = _layer(kind, size, direction, channels=channels, **given)
    return fields | {name: View(dtype=fields[name].dtype, tag="axb") for name in ("src", "dst")}


def grouped(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw narrow groups, as in ResNeXt and RegNet."""
    width = kind.choice((4, 8, 8, 16, 24))
    given = {"ranks": (1, 2, 2, 2), "taps": (3,), "dilations": (1,), "borders": ("zeros",), "tags": ("axb",)}
    return _layer(kind, size, direction, channels=(width, width), groups=kind.choice((4, 6, 8)), **given)


def depthwise(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw small depthwise filters. With a border, backward data adds up the rim apart."""
    given: Fields = {"types": HALVES, "tags": ("axb",), "ranks": (2,)} if direction == WGRAD else {"types": ("f32",)}
    given |= {"borders": _BORDERS} if direction == DGRAD else {}
    return _layer(kind, size, direction, channels=(1, 1), groups=_near(size, 32), taps=(3, 3, 4), **given)


def large_depthwise(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw large depthwise filters, for the banded matrices. Tiles follow the image, so its size varies little."""
    given = {"ranks": (2,), "taps": (5, 7, 9, 13), "strides": (1,), "dilations": (1,), "borders": ("zeros",)}
    fields = _layer(kind, size, direction, channels=(1, 1), groups=_near(size, 32), **given)
    fields["options"]["padding"] = fields["kernel"][0] // 2
    sizes = (kind.choice((8, 16, 32, 48)) - size.randint(0, 3) for _ in range(2))
    return fields | {"dims": (*fields["dims"][:2], *sizes)}


def images(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw filter banks over integer or float images, and long 1-D signals."""
    given = {"types": ("f32",), "tags": ("abx", "axb"), "ranks": (1, 2, 2), "taps": (3, 5, 8), "positions": 5000}
    fields = _layer(kind, size, direction, channels=(kind.choice((1, 3)), kind.choice((1, 2, 5))), **given)
    if direction == FORWARD:
        fields["src"] = fields["src"].model_copy(update={"dtype": kind.choice(("u8", "u16", "f16"))})
    return fields


def floats(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw f32 and f64 layers, for the CUDA cores."""
    unit = kind.choice((1, 4))
    channels = _near(size, 36 + unit * kind.randint(2, 9), 4), _near(size, 36 + unit * kind.randint(2, 9), 4)
    fields = _layer(kind, size, direction, channels=channels, types=("f32", "f32", "f64"), tags=("axb", "abx"))
    return fields | {"groups": kind.choice((1, 1, 2))}


def _quantised(kind: Random, size: Random, direction: Direction, src: str, weights: str, dst: str) -> Fields:
    channels, given = (_near(size, 96, 16), _near(size, 80, 16)), {"tags": ("axb",), "borders": ("zeros",)}
    fields = _layer(kind, size, direction, channels=channels, types=(weights,), positions=300, **given)
    read, written = ("src", "dst") if direction == FORWARD else ("dst", "src")
    fields |= {read: View(dtype=src, tag="axb"), written: View(dtype=dst, tag="axb"), "in_place": None}
    if direction == FORWARD:
        fields["scales"] = {"src": 0, "weights": kind.choice((0, 3 if fields["groups_axis"] else 1)), "dst": 0}
        fields["zero_points"] = {"src": kind.choice((0, 2)), "dst": kind.choice((0, 2))} if weights == "s8" else {}
    return fields | {"numbers": size.random() < 0.5}


def int8(kind: Random, size: Random, direction: Direction) -> Fields:
    return _quantised(kind, size, direction, kind.choice(("s8", "u8")), "s8", kind.choice(("s8", "u8", "s32", "f32")))


def fp8(kind: Random, size: Random, direction: Direction) -> Fields:
    src, weights = kind.choices(("f8_e4m3", "f8_e5m2"), k=2)
    return _quantised(kind, size, direction, src, weights, kind.choice((src, *FLOATS)))


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any mix of types, layouts and geometry. Most of these run on few implementations."""
    rank = kind.randint(1, 3)
    kernel, options = draw.any_window(kind, size, rank)
    options["padding_mode"] = kind.choice(("zeros", "zeros", kind.choice(_BORDERS)))
    options["mode"] = size.choice(("cross_correlation", "convolution"))
    src, weights = kind.choice(ALL_TYPES), kind.choice(ALL_FLOATS)
    dst = kind.choice(ALL_FLOATS if direction == WGRAD else ALL_TYPES)
    groups_axis = kind.random() < 0.5
    fields = {
        "primitive": kind.choice(("convolution", "deconvolution")),
        "dims": (size.randint(1, 3), kind.randint(1, 7), *draw.spatial_sizes(size, rank, 400, 3)),
        "channels": kind.randint(1, 7),
        "groups": kind.randint(1, 3),
        "kernel": kernel,
        "options": options,
        "src": draw.any_view(kind, src, rank + 2, direction != DGRAD),
        "weights": draw.any_view(kind, weights, rank + 2 + groups_axis, direction != WGRAD),
        "dst": draw.any_view(kind, dst, rank + 2, direction != FORWARD),
        "groups_axis": groups_axis,
    }
    return _with_epilogue(kind, size, direction, fields)


REGIMES = (
    Regime(narrow, (WGRAD, FORWARD, DGRAD), 50, 2, aims=("cuda:halo",)),
    Regime(grouped, (WGRAD, FORWARD), 40, 2, aims=("cuda:narrow_groups",)),
    Regime(large_depthwise, (WGRAD, FORWARD), 40, 4, aims=("cuda:toeplitz",)),
    Regime(dense, (WGRAD, FORWARD, DGRAD), 50, 2, aims=("cuda:wgmma", "cuda:mma")),
    Regime(depthwise, (WGRAD, FORWARD, DGRAD), 40, 2, aims=("cuda:stencil",)),
    Regime(transposed, (FORWARD,), 40, 2),
    Regime(bordered, (FORWARD, DGRAD), 30, 0),
    Regime(pointwise, (FORWARD, DGRAD), 160, 2, aims=("cuda:pointwise",)),
    Regime(images, (FORWARD,), 30, 2),
    Regime(floats, (FORWARD, DGRAD, WGRAD), 50, 1, aims=("cuda:fma",)),
    Regime(int8, (FORWARD,), 30, 1),
    Regime(fp8, (FORWARD,), 30, 1),
    Regime(anything, (FORWARD, DGRAD, WGRAD) * 2, 24, 0, aims=("cuda:direct",)),
)
