"""Pooling for `primdesc bench` and `primdesc verify`."""

import math
from collections.abc import Mapping
from random import Random

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cases import draw
from primdesc.cases.draw import ALL_TYPES, DGRAD, FLOATS, FORWARD, Fields, Recipe, Regime, View
from primdesc.cases.operation import TRAINING, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, is_strides, logged_tensor, tensor_in
from primdesc.cases.reference import Values, Windows
from primdesc.cases.settings import Direction, Settings
from primdesc.cases.shapes import Layer, ShapeWithOptions, parse_layer
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.pooling.desc import PoolingBackwardDesc, PoolingForwardDesc
from primdesc.ops.pooling.problem import PoolingProblem

_ALGORITHMS = {
    "max": "pooling_max",
    "avg_np": "pooling_avg_exclude_padding",
    "avg_p": "pooling_avg_include_padding",
    "avg": "pooling_avg_exclude_padding",
}


def _pooling(kind: Random, direction: Direction, fields: Fields) -> Fields:
    fields["options"]["algorithm"] = _ALGORITHMS[kind.choice(("max", "max", "avg_p", "avg_np"))]
    if direction == FORWARD:
        fields |= {"inference": kind.random() < 0.3, "post_ops": draw.continuous_post_ops(kind, len(fields["dims"]))}
    return fields


def _windows(kind: Random, size: Random, direction: Direction, channels: int, tag: str) -> Fields:
    rank, taps = kind.choice((1, 2, 2, 2, 3)), kind.choice((2, 3, 3))
    view = View(dtype=kind.choice((*FLOATS, "s8", "u8") if direction == FORWARD else FLOATS), tag=tag)
    options = {"strides": kind.choice((1, 2, 2, taps)), "padding": kind.randint(0, taps // 2)}
    options["ceil_mode"] = kind.random() < 0.3
    dims = (size.randint(1, 4), channels, *draw.spatial_sizes(size, rank, 1500, taps))
    fields = {"dims": dims, "kernel": (taps,) * rank, "options": options, "src": view, "dst": view}
    return _pooling(kind, direction, fields)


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
        dims = (1, min(channels, 8), *[2] * (rank - 1), size.randint(4000, 20000))
    return _pooling(kind, direction, {"dims": dims, "kernel": dims[2:], "options": {}, "src": view, "dst": view})


def whole_planes(kind: Random, size: Random, direction: Direction) -> Fields:
    return _whole(kind, size, direction, size.randint(1, 40), "abx")


def whole_pixels(kind: Random, size: Random, direction: Direction) -> Fields:
    return _whole(kind, size, direction, 8 * size.randint(1, 8), "axb")


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any mix of types, layouts and geometry."""
    rank = kind.randint(1, 3)
    kernel, options = draw.any_window(kind, size, rank)
    axes = zip(options["padding"], kernel, options["dilation"], strict=True)
    options["padding"] = [[min(end, (taps - 1) * step) for end in ends] for ends, taps, step in axes]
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


class PoolingRecipe(Recipe):
    """A recipe with a window."""

    kernel: Ints = ()

    def parameters(self) -> Fields:
        return super().parameters() | {"kernel": self.kernel}

    def tensor_dims(self) -> dict[str, Ints]:
        keywords: Fields = self.parameters() | {"src": MemoryDesc(self.dims, "f32")}
        return {"src": self.dims, "dst": PoolingForwardDesc(Engine("cpu"), **keywords).dst_desc.dims}


class Pooling(Operation):
    """Max and average pooling."""

    kind = "pooling"
    driver = "pool"
    problem_class = PoolingProblem
    passes = {
        "forward": Pass(PoolingForwardDesc, ("src", "dst"), has_prop_kind=True),
        "backward_data": Pass(PoolingBackwardDesc, ("diff_dst", "diff_src"), reads_forward=True),
    }
    problem_options = {
        "alg": Option("max", "max, avg_np or avg_p", "algorithm", _ALGORITHMS),
        "tag": Option("nchw", "the layout of src and dst"),
        "pool-dtag": Option(""),  # the layout of a dst that differs, as in a log
    }
    setting_options = TRAINING
    takes_dims = False
    recipe_class = PoolingRecipe
    largest_input = 12  # so that a wrong element seldom equals the right one
    regimes = (
        Regime(planes, (FORWARD, FORWARD, DGRAD, DGRAD), 50, 1, aims=("cuda:tiles",)),
        Regime(pixels, (FORWARD, FORWARD, DGRAD, DGRAD), 40, 1, aims=("cuda:vectors",)),
        Regime(whole_planes, (FORWARD, DGRAD), 90, 2, aims=("cuda:whole_image",)),
        Regime(whole_pixels, (FORWARD, DGRAD), 90, 2, aims=("cuda:whole_image",)),
        Regime(anything, (FORWARD, DGRAD) * 2, 24, 1, aims=("cuda:direct",)),
    )

    def shape(self, text: str) -> Layer:
        return parse_layer(text, per_channel=True)

    def caption(self, options: Options) -> str:
        return f"{options['alg']} {options['tag']}" + f" to {options['pool-dtag']}" * bool(options["pool-dtag"])

    def keywords(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        layer: Layer = problem.shape
        dst_layout = problem["pool-dtag"] or ("any" if is_strides(problem["tag"]) else problem["tag"])
        return layer.geometry | {
            "src": tensor_in(problem["tag"], layer.src_dims, settings.types.src),
            "dst": tensor_in(dst_layout, layer.dst_dims, settings.types.dst),
            "kernel": [axis.kernel for axis in layer.axes],
        }

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        src, dst = logged_tensor(tensors, "src"), logged_tensor(tensors, "dst")
        layouts = {"tag": src.layout, "pool-dtag": "" if dst.asked in ("any", src.layout) else dst.layout}
        return super().logged_options(tensors, details) | layouts

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        is_forward, kernel = "dst" in desc.arguments, desc.query("kernel")
        src, dst = (desc.arg_desc(name if is_forward else f"diff_{name}") for name in ("src", "dst"))
        windows, channels = Windows(desc, src.dims[2:], dst.dims[2:], kernel), src.dims[:2]
        inside = windows.padded(np.ones((1, 1, *src.dims[2:])))
        counts = sum(inside[index] for _, index in windows.taps())
        if desc.query("alg_kind") == "pooling_max":
            padded, numbers = windows.padded(values["src"], -np.inf), np.arange(math.prod(kernel)).reshape(kernel)
            best, winners = np.full(dst.dims, -np.inf), np.zeros(dst.dims, np.int32)
            for tap, index in windows.taps():
                winners[padded[index] > best] = numbers[tap]
                np.maximum(best, padded[index], out=best)
            if is_forward:
                return {"dst": np.where(counts, best, max(src.dtype.limits[0], dst.dtype.limits[0]))}
            return {"diff_src": windows.spread(lambda tap: values["diff_dst"] * (winners == numbers[tap]), channels)}
        divisor = counts if desc.query("alg_kind") == "pooling_avg_exclude_padding" else math.prod(kernel)
        if is_forward:
            padded = windows.padded(values["src"])
            return {"dst": np.asarray(sum(padded[index] for _, index in windows.taps()) / divisor)}
        shares = values["diff_dst"] / divisor
        return {"diff_src": windows.spread(lambda tap: shares, channels)}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        if desc.query("alg_kind") == "pooling_max":
            return None
        return Rounding(math.prod(desc.query("kernel")) if "diff_src" in values else 0)  # backward it adds up quotients


OPERATIONS = (Pooling(),)
