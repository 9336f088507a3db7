"""The definition of the normalizations in f64 NumPy, by which `primdesc bench --check` judges both engines."""

import math
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cases.reference import Values
from primdesc.core.descriptor import PrimitiveDesc


def _as_four_axes(desc: PrimitiveDesc) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """Return a shape for src, the axes in it that statistics are taken over, and those that share a parameter."""
    dims, axis, groups = desc.src_desc.dims, desc.query("axis"), desc.query("groups")
    if axis is not None:
        return (math.prod(dims[:axis]), 1, math.prod(dims[axis:]), 1), (2, 3), (0, 3)
    if groups is not None:
        return (dims[0], groups, dims[1] // groups, math.prod(dims[2:])), (2, 3), (0, 3)
    return (dims[0], 1, dims[1], math.prod(dims[2:])), (0, 3), (0, 3)


def reference(desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
    """Return each output but the workspace, before any post-ops."""
    (shape, summed, shared), flags = _as_four_axes(desc), desc.query("flags")

    def read(name: str, without: tuple[int, ...] = (), absent: float = 0) -> Any:
        dims = [1 if axis in without else size for axis, size in enumerate(shape)]
        return values[name].reshape(dims) if name in desc.arguments else absent

    def average(terms: Array) -> Any:
        return terms.mean(summed, keepdims=True)

    src, scale = read("src"), read("scale", shared, 1)
    is_global, is_centred = "use_global_stats" in flags, "rms_norm" not in flags
    results: dict[str, Any] = {}
    if is_global or "diff_dst" in desc.arguments:
        mean, variance = read("mean", summed), read("variance", summed)
    else:
        mean = results["mean"] = average(src) if is_centred else 0
        variance = results["variance"] = average((src - mean) ** 2)
    deviation = np.sqrt(variance + desc.query("epsilon"))
    normalized = (src - mean) / deviation

    if "dst" in desc.arguments:
        dst = normalized * scale + read("shift", shared) + read("src_1")
        has_relu = "fuse_norm_relu" in flags or "fuse_norm_add_relu" in flags
        results["dst"] = (np.maximum(dst, 0) if has_relu else dst) * values.get("src_scale", 1)
    else:
        diff_dst = results["diff_src_1"] = np.where(read("workspace", absent=1), read("diff_dst"), 0)
        results["diff_scale"], results["diff_shift"] = (diff_dst * normalized).sum(shared), diff_dst.sum(shared)
        gradient = diff_dst * scale
        if not is_global:
            gradient = gradient - is_centred * average(gradient) - normalized * average(gradient * normalized)
        results["diff_src"] = gradient / deviation
    return {name: results[name].reshape(tensor.dims) for name, tensor in desc.arguments.items() if name in results}
