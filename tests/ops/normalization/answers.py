"""The normalizations by their definition, a row at a time in float64. A row is all elements with one label."""

import numpy as np


def labels(kind, dims, groups=1, axis=-1):
    """Return the number of each element's statistics, and that of its scale and shift."""
    index, flat = np.indices(dims), np.arange(np.prod(dims)).reshape(dims)
    if kind == "Layer":
        return np.divmod(flat, np.prod(dims[axis:]))
    return index[1] if kind == "Batch" else index[0] * groups + index[1] // (dims[1] // groups), index[1]


def _sums(label, terms):
    return np.bincount(label.ravel(), terms.ravel())


def both_passes(rows, columns, flags, epsilon, given):
    """Return every result of the forward and the backward pass. The small ones are flat."""

    def averages(terms):
        return _sums(rows, terms) / np.bincount(rows.ravel())

    src, is_global, is_rms = given["src"], "use_global_stats" in flags, "rms_norm" in flags
    mean = 0 * averages(src) if is_rms else given["mean"].ravel() if is_global else averages(src)
    variance = given["variance"].ravel() if is_global else averages((src - mean[rows]) ** 2)
    deviation = np.sqrt(variance + epsilon)[rows]
    normalized = (src - mean[rows]) / deviation
    scale, shift = (given[name].ravel()[columns] if name in given else x for name, x in (("scale", 1), ("shift", 0)))
    dst = normalized * scale + shift + given.get("src_1", 0)
    mask = dst > 0 if any("relu" in flag for flag in flags) else np.ones(src.shape)
    diff_dst = given["diff_dst"] * mask
    gradient = diff_dst * scale
    through_mean = 0 if is_global or is_rms else averages(gradient)[rows]
    through_variance = 0 if is_global else normalized * averages(gradient * normalized)[rows]
    return {
        "dst": dst * mask,
        "workspace": 1.0 * mask,
        "mean": mean,
        "variance": variance,
        "diff_src": (gradient - through_mean - through_variance) / deviation,
        "diff_src_1": diff_dst,
        "diff_scale": _sums(columns, diff_dst * normalized),
        "diff_shift": _sums(columns, diff_dst),
    }
