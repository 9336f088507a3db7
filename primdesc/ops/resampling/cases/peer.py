"""Resampling in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions

_LINEAR = ("linear", "bilinear", "trilinear")


def _mode(problem: ShapeWithOptions) -> str | None:
    """Return the name that PyTorch's operator has before its rank, if one has the same rule."""
    src, dst, coordinates = problem.shape.src_dims[2:], problem.shape.dst_dims[2:], problem["coordinates"]
    if problem["alg"] == "linear":
        is_cubic = problem["filter"] == "cubic" and len(src) == 2 and problem["cubic_coefficient"] == "-0.75"
        if not (is_cubic or problem["filter"] == "triangle") or "true" in (
            problem["antialias"],
            problem["exclude_outside"],
        ):
            return None
        name = "bicubic" if is_cubic else _LINEAR[len(src) - 1]
        return f"upsample_{name}" if coordinates in ("onednn", "half_pixel", "align_corners") else None
    is_whole = all(o % i == 0 for i, o in zip(src, dst, strict=True))  # then no position is near a tie
    if coordinates == "onednn" and is_whole and problem["rounding"].startswith("round"):
        return "_upsample_nearest_exact"
    return {"pytorch_nearest": "upsample_nearest", "pytorch_nearest_exact": "_upsample_nearest_exact"}.get(coordinates)


class _Resampling(TorchPeer):
    def can_solve(self, problem: ShapeWithOptions) -> bool:
        return not problem["factors"] and _mode(problem) is not None

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        src_dims, sizes = list(problem.shape.src_dims), list(problem.shape.dst_dims[2:])
        name = f"{_mode(problem)}{len(sizes)}d"
        corners = [problem["coordinates"] == "align_corners"] * (problem["alg"] == "linear")
        if settings.is_forward:
            return partial(getattr(torch.ops.aten, name).default, tensors["src"], sizes, *corners)
        backward = getattr(torch.ops.aten, f"{name}_backward").default
        return partial(backward, tensors["diff_dst"], sizes, src_dims, *corners)


PEER = _Resampling()
