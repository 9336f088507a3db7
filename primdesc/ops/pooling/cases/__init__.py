"""Pooling for `primdesc bench` and `primdesc verify`."""

import math
import re
from collections.abc import Mapping

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cases.draw import Fields
from primdesc.cases.layers import Layer, parse_layer
from primdesc.cases.operation import TRAINING, Operation, Pass, Rounding
from primdesc.cases.options import LoggedTensor, Option, Options, is_strides, logged_tensor, tensor_in
from primdesc.cases.recipe import Recipe
from primdesc.cases.reference import Values, Windows
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.pooling.cases.regimes import REGIMES
from primdesc.ops.pooling.desc import PoolingBackwardDesc, PoolingForwardDesc
from primdesc.ops.pooling.problem import PoolingProblem

_ALGORITHMS = {
    "max": "pooling_max",
    "avg_np": "pooling_avg_exclude_padding",
    "avg_p": "pooling_avg_include_padding",
    "avg": "pooling_avg_exclude_padding",
}


class PoolingLayer(Layer):
    """A layer whose output channels are its input channels."""

    @property
    def problem(self) -> str:
        return re.sub("oc[0-9]+", "", super().problem)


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
    regimes = REGIMES

    def shape(self, text: str) -> Layer:
        return PoolingLayer(**vars(parse_layer(text, pooling=True)))

    def caption(self, options: Options) -> str:
        return f"{options['alg']} {options['tag']}" + f" to {options['pool-dtag']}" * bool(options["pool-dtag"])

    def tensors(self, problem: ShapeWithOptions, settings: Settings) -> dict[str, MemoryDesc]:
        dst_layout = problem["pool-dtag"] or ("any" if is_strides(problem["tag"]) else problem["tag"])
        return {
            "src": tensor_in(problem["tag"], problem.shape.src_dims, settings.types.src),
            "dst": tensor_in(dst_layout, problem.shape.dst_dims, settings.types.dst),
        }

    def parameters(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        kernel = [axis.kernel for axis in problem.shape.axes]
        return {**super().parameters(problem, settings), **problem.shape.geometry, "kernel": kernel}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        src, dst = logged_tensor(tensors, "src"), logged_tensor(tensors, "dst")
        layouts = {"tag": src.layout, "pool-dtag": "" if dst.asked in ("any", src.layout) else dst.layout}
        return super().logged_options(tensors, details) | layouts

    def bytes_moved(self, problem: ShapeWithOptions, desc: PrimitiveDesc) -> int:
        return super().bytes_moved(problem, desc) - int(problem.shape.unread_bytes(desc.src_desc))

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        is_forward, kernel = "dst" in desc.arguments, desc.query("kernel")
        src, dst = (desc.arg_desc(name if is_forward else f"diff_{name}") for name in ("src", "dst"))
        windows = Windows(desc, src.dims[2:], dst.dims[2:], kernel)
        inside = windows.padded(np.ones((1, 1, *src.dims[2:])))
        counts = sum(inside[index] for _, index in windows.taps())
        if desc.query("alg_kind") == "pooling_max":
            padded = windows.padded(values["src"], -np.inf)
            best, winners = np.full(dst.dims, -np.inf), np.zeros(dst.dims, np.int32)
            for tap, index in windows.taps():
                winners[padded[index] > best] = np.ravel_multi_index(tap, kernel)
                np.maximum(best, padded[index], out=best)
            if is_forward:
                return {"dst": np.where(counts, best, max(src.dtype.limits[0], dst.dtype.limits[0]))}

            def share(tap: Ints) -> Array:
                return np.asarray(values["diff_dst"] * (winners == np.ravel_multi_index(tap, kernel)))

            return {"diff_src": windows.spread(share, src.dims[:2])}
        divisor = counts if desc.query("alg_kind") == "pooling_avg_exclude_padding" else math.prod(kernel)
        if is_forward:
            padded = windows.padded(values["src"])
            return {"dst": np.asarray(sum(padded[index] for _, index in windows.taps()) / divisor)}
        shares = values["diff_dst"] / divisor
        return {"diff_src": windows.spread(lambda tap: shares, src.dims[:2])}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding | None:
        if desc.query("alg_kind") == "pooling_max":
            return None
        return Rounding(math.prod(desc.query("kernel")) if "diff_src" in values else 0)  # backward it adds up quotients


OPERATIONS = (Pooling(),)
