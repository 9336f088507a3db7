"""Convolution and deconvolution for `primdesc bench` and `primdesc verify`. A listed problem is a bare `Layer`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PositiveInt

from primdesc.base.dtypes import Array
from primdesc.base.enums import ConvolutionMode, PaddingMode
from primdesc.base.errors import check, check_implemented
from primdesc.cases.draw import Fields, Recipe, View
from primdesc.cases.operation import TRAINING, Operation, Pass
from primdesc.cases.options import LoggedTensor, Option, Options, choices, is_strides, layouts, logged_tensor, tensor_in
from primdesc.cases.reference import Values, Windows, dequantized
from primdesc.cases.settings import Direction, Settings, data_type
from primdesc.cases.shapes import Layer, parse_layer
from primdesc.core.attributes import Binary, Eltwise
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.convolution import desc as descs
from primdesc.ops.convolution.cases.regimes import REGIMES
from primdesc.ops.convolution.problem import ConvProblem


def _passes(*classes: type[PrimitiveDesc]) -> dict[Direction, Pass]:
    forward, dgrad, wgrad = classes
    return {
        "forward": Pass(forward, ("src", "weights", "bias", "dst"), has_prop_kind=True),
        "backward_data": Pass(dgrad, ("diff_dst", "weights", "diff_src")),
        "backward_weights": Pass(wgrad, ("src", "diff_dst", "diff_weights", "diff_bias")),
    }


class ConvolutionRecipe(Recipe):
    """A recipe with weights. The channels in `dims` and in `channels` are those of one group."""

    channels: PositiveInt = 1  # of dst
    groups: PositiveInt = 1
    kernel: Ints = ()
    weights: View = View()
    bias: View | None = None
    groups_axis: bool = False  # whether the weights have one

    def parameters(self) -> Fields:
        return super().parameters() | {"groups": self.groups}

    def tensor_dims(self) -> dict[str, Ints]:
        check(len(self.dims) > 2, f"dims are {self.dims}; expected a batch, channels and spatial sizes")
        (batch, inputs, *sizes), outputs = self.dims, self.groups * self.channels
        leading = (self.groups, self.channels) if self.groups_axis else (outputs,)
        dims = {"src": (batch, self.groups * inputs, *sizes), "weights": (*leading, inputs, *self.kernel)}
        forward = descs.ConvolutionForwardDesc if self.primitive == "convolution" else descs.DeconvolutionForwardDesc
        keywords: Fields = self.parameters() | {name: MemoryDesc(dims[name], "f32") for name in dims}
        return dims | {"bias": (outputs,), "dst": forward(Engine("cpu"), **keywords).dst_desc.dims}


class Convolution(Operation):
    """Convolution, in three directions."""

    kind = family = "convolution"
    driver = "conv"
    problem_class = ConvProblem
    passes = _passes(
        descs.ConvolutionForwardDesc, descs.ConvolutionBackwardDataDesc, descs.ConvolutionBackwardWeightsDesc
    )
    problem_options = {}
    setting_options = {
        "bia-dt": Option("undef", "adds a bias of this type"),
        "stag": Option("any", "the layout of src, and by default of dst", own_default="nhwc"),
        "wtag": Option("any", "the layout of the weights"),
        "dtag": Option("any", "the layout of dst"),
        "strides": Option(""),
        **TRAINING | {"dir": Option("FWD_B")},
        "alg": Option("DIRECT", values=choices("DIRECT", "AUTO", "WINO") | {"winograd": "WINO"}),
        "conv-mode": Option("cross_correlation", "convolution flips the taps", "mode", choices(*ConvolutionMode)),
        "padding-mode": Option("zeros", ", ".join(PaddingMode), "padding_mode", choices(*PaddingMode)),
    }
    takes_dims = False
    is_gemm = True
    recipe_class = ConvolutionRecipe
    largest_input = 2  # a sum has thousands of products
    regimes = REGIMES

    def problem(self, text: str, options: Options) -> Layer:
        return parse_layer(text, transposed=self.driver == "deconv")

    def settings(self, options: Options, common: Settings) -> Settings:
        check_implemented(options["alg"] != "WINO", "primdesc has no Winograd")
        src, weights, dst = layouts(options, "stag", "wtag", "dtag")
        return replace(
            common,
            tag=src,
            weights_tag=weights,
            dst_tag="" if dst in (src, "any") and not is_strides(src) else dst,
            bias_dtype="" if options["bia-dt"] == "undef" else data_type(options["bia-dt"]),
            mode=options["conv-mode"],
            padding_mode=options["padding-mode"],
        )

    def keywords(self, problem: Layer, settings: Settings) -> Fields:
        types, weights_dims = settings.types, _weights_dims(problem, settings.weights_tag)
        attr: Fields = {}
        keywords = problem.geometry | {
            "src": tensor_in(settings.tag, problem.src_dims, types.src),
            "dst": tensor_in(settings.dst_tag or settings.tag, problem.dst_dims, types.dst),
            "weights": tensor_in(settings.weights_tag, weights_dims, types.weights),
            "groups": problem.groups,
        }
        if settings.has_bias:
            bias_type = settings.bias_dtype or ("f64" if types.dst == "f64" else "f32")
            keywords["bias"] = MemoryDesc((problem.out_channels,), bias_type)
        if types.src.itemsize == 1 and settings.attributes is None:  # it gets the usual scales
            check_implemented(settings.is_forward, f"dtype is {settings.dtype}, which is timed only forward")
            attr["scales"] = {"src": 0, "weights": 1 if weights_dims == problem.weights_dims else 3, "dst": 0}
        if settings.fused:
            check(not settings.attributes, "both --fused and attributes are given; expected only one")
            # The residual is a tensor of its own: through `Sum`, dst would grow with every repeat.
            residual = MemoryDesc(problem.dst_dims, "f16" if types.dst.itemsize == 1 else types.dst, "any")
            attr["post_ops"] = Binary("add", residual), Eltwise("relu")
        return keywords | {"mode": settings.mode, "padding_mode": settings.padding_mode, "attr": attr}

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        src, weights, dst = (logged_tensor(tensors, name) for name in ("src", "wei", "dst"))
        types, bias = [src.dtype, weights.dtype, dst.dtype], tensors.get("bia") or tensors.get("diff_bia")
        return super().logged_options(tensors, details) | {
            "dt": types[0] if len(set(types)) == 1 else ":".join(types),
            "bia-dt": bias.dtype if bias else "",
            "stag": src.asked,
            "wtag": weights.asked,
        }

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        return _convolve(desc, values)


class Deconvolution(Convolution):
    """Deconvolution. It runs the kernels of convolution, whose regimes draw it too."""

    kind = "deconvolution"
    driver = "deconv"
    passes = _passes(
        descs.DeconvolutionForwardDesc, descs.DeconvolutionBackwardDataDesc, descs.DeconvolutionBackwardWeightsDesc
    )


def _weights_dims(layer: Layer, layout: str) -> Ints:
    """Give the weights a groups axis if the layout has one, or leaves the rank open and there are groups."""
    dims, letters = layer.weights_dims, re.sub("[0-9]+[a-z]", "", layout)
    if is_strides(layout):
        has_groups_axis = layout.count("x") >= len(dims)
    else:
        has_groups_axis = layer.groups > 1 if "x" in letters else layout != "any" and len(letters) > len(dims)
    return (layer.groups, dims[0] // layer.groups, *dims[1:]) if has_groups_axis else dims


def _convolve(desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
    """Return each output of any direction, as a matrix product for each tap."""
    dims = {name.removeprefix("diff_"): tensor.dims for name, tensor in desc.arguments.items()}
    src, weights, dst = dims["src"], dims["weights"], dims["dst"]
    groups, kernel, transposed = desc.query("groups"), weights[2 - len(src) :], desc.kind == "deconvolution"
    wide, narrow = (dst, src) if transposed else (src, dst)  # the windows slide over the wide side
    windows = Windows(desc, wide[2:], narrow[2:], kernel)
    flip: Any = (..., *[slice(None, None, -1 if desc.geometry.mode == "convolution" else 1)] * len(kernel))

    def in_groups(data: Array) -> Array:
        return data.reshape(len(data), groups, data.shape[1] // groups, -1)

    if desc.query("prop_kind") == "backward_weights":
        slid, other = (values[name] for name in (("diff_dst", "src") if transposed else ("src", "diff_dst")))
        padded, other = windows.padded(slid), in_groups(other)
        sums = np.stack([(other @ in_groups(padded[index]).mT).sum(0) for _, index in windows.taps()], -1)
        sums = sums.swapaxes(1, 2) if transposed else sums
        bias = values["diff_dst"].sum((0, *range(2, len(dst))))
        gradients = {"diff_weights": sums.reshape(*sums.shape[:3], *kernel)[flip].reshape(weights), "diff_bias": bias}
        return {name: gradient for name, gradient in gradients.items() if name in desc.arguments}

    is_forward = "dst" in desc.arguments
    data = dequantized(desc, values, "src" if is_forward else "diff_dst")
    matrices = dequantized(desc, values, "weights").reshape(groups, dst[1] // groups, src[1] // groups, *kernel)[flip]
    matrices = matrices if is_forward else matrices.swapaxes(1, 2)

    def product(tap: Any, data: Array) -> Array:
        matrix = np.ascontiguousarray(matrices[(..., *tap)])
        return np.asarray(matrix @ in_groups(data)).reshape(len(data), -1, *narrow[2:])

    if is_forward != transposed:
        padded = windows.padded(data)
        result = np.asarray(sum(product(tap, padded[index]) for tap, index in windows.taps()))
    else:
        result = windows.spread(lambda tap: product(tap, data), wide[:2])
    if "bias" in desc.arguments:
        result += values["bias"].reshape(-1, *[1] * len(kernel))
    return {"dst" if is_forward else "diff_src": result}


OPERATIONS = (Convolution(), Deconvolution())
