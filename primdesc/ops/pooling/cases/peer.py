"""Pooling in PyTorch."""

import math
from dataclasses import replace
from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer, image, per_axis
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions


class _Pooling(TorchPeer):
    def can_solve(self, problem: ShapeWithOptions) -> bool:
        """PyTorch's pooling takes few kinds of padding, and its averages take no dilation."""
        axes, algorithm = problem.shape.axes, problem["alg"]
        if any(axis.pad_begin > axis.kernel // 2 or (axis.dilation > 1 and algorithm != "max") for axis in axes):
            return False
        rounds_up = all(
            0 <= a.pad_end - a.pad_begin < a.stride and (a.output - 1) * a.stride < a.input + a.pad_begin for a in axes
        )
        return bool(problem.shape.pads_evenly) or (rounds_up and algorithm != "avg_p")

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        layer, aten, src = problem.shape, torch.ops.aten, image(tensors, "src", problem["tag"])
        diff_dst = None if settings.is_forward else image(tensors, "diff_dst", problem["tag"])
        window = [per_axis(layer, field) for field in ("kernel", "stride", "pad_begin")]
        ceil_mode, rank = not layer.pads_evenly, f"{src.ndim - 2}d"
        if problem["alg"] == "max":
            geometry = *window, per_axis(layer, "dilation"), ceil_mode
            if settings.is_forward:
                return partial(getattr(torch, f"max_pool{rank}"), src, *geometry)
            _, indices = getattr(aten, f"max_pool{rank}_with_indices")(src, *geometry)
            return partial(getattr(aten, f"max_pool{rank}_with_indices_backward"), diff_dst, src, *geometry, indices)

        if all(axis.kernel == axis.input and axis.pad_begin == axis.pad_end == 0 for axis in layer.axes):
            if settings.is_forward:  # as `adaptive_avg_pool2d` does it, which is far faster than a window
                return partial(torch.mean, src, tuple(range(2, src.ndim)), True)
            taps = math.prod(src.shape[2:])
            return partial(lambda gradient, x: torch.empty_like(x).copy_(gradient / taps), diff_dst, src)
        rest = *window, ceil_mode, problem["alg"] == "avg_p", None
        if settings.is_forward:
            return partial(getattr(aten, f"avg_pool{rank}"), src, *rest)
        return partial(getattr(aten, f"avg_pool{rank}_backward"), diff_dst, src, *rest)

    def exact_outputs(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Tensors:
        """Pool with channels first: otherwise PyTorch 2.11's CUDA average with padding has a wrong gradient."""
        channels_first = replace(problem, options=(("alg", problem["alg"]), ("tag", "abx")))
        return super().exact_outputs(channels_first, settings, tensors)


PEER = _Pooling()
